"""Do fresh masks beat MergeDistill's static ones when a small corpus is read many times?

    python tools/mask_experiment.py en.jsonl.gz --out runs/masks

Students train on the file's first documents, with a live teacher and from a one-mask cache. They are then scored on
other documents of the file, since a corpus this small holds out too little to tell them apart.
"""

import json
import math
import statistics
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import typer
from transformers import BertForMaskedLM

import streamdistill
from streamdistill import Progress, Settings
from streamdistill.cli.output import table
from streamdistill.cli.terminal import terminal_progress
from streamdistill.data import transfer
from streamdistill.engine.spec import RunSpec, plan_spec
from streamdistill.models.scores import mean_scores, score_sums
from streamdistill.readers.common import Reading
from streamdistill.readers.formats import read_file
from streamdistill.teachers.live import LiveTeacher

CPU = torch.device("cpu")


def spec_on(documents: list[str], path: Path, settings: Settings) -> RunSpec:
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents), encoding="utf-8")
    settings = Settings(**settings.given(), corpus={"xx": path})
    return plan_spec(settings, 1, Progress())


@torch.no_grad()
def score(model_folder: Path, spec: RunSpec) -> tuple[float, float]:
    """Return the loss and the accuracy on every row of the corpus."""
    model, corpus, sums = LiveTeacher(BertForMaskedLM.from_pretrained(model_folder)), spec.corpora["xx"], []
    for numbers in np.array_split(np.arange(len(corpus)), math.ceil(len(corpus) / 32)):
        rows = transfer.load(corpus.masked(numbers, 0 * numbers).student, CPU)
        sums.append(score_sums(model.logits(rows), rows))
    scores = mean_scores(torch.stack(sums).sum(dim=0))
    return scores["loss"], scores["accuracy"]


def main(
    corpus: Path,
    out: Path = Path("runs/masks"),
    teacher: str = "distilbert/distilbert-base-cased",
    student: str = "tiny",
    documents: int = 10,
    test_documents: int = 40,
    passes: int = 24,
    seeds: int = 2,
) -> None:
    """Train on fresh and on static masks, and score both on unseen text."""
    out.mkdir(parents=True, exist_ok=True)
    texts = [text for text, _ in islice(read_file(corpus, Reading()), documents + test_documents)]
    base = Settings(
        teachers={"xx": teacher}, student=student, seq_len=64, batch_size=16, lr=1e-3, warmup=0.1, devices=1
    )
    published = {"init": "random", "tokenization": "teacher", "targets": "topk", "kd_weight": "anneal"}
    base = Settings(**base.given(), **published, hidden_weight=0, dropout=0.1)
    results: dict[str, list[tuple[float, float]]] = {"fresh": [], "static": []}
    with terminal_progress() as progress:
        train, test = (
            spec_on(texts[:documents], out / "train.jsonl", base),
            spec_on(texts[documents:], out / "test.jsonl", base),
        )
        rows = len(train.corpora["xx"])
        steps = math.ceil(passes * rows / base.batch_size)
        for seed in range(seeds):
            settings = Settings(**train.settings.given(), seed=seed, steps=steps, eval_every=0)
            cache = streamdistill.cache(settings, out=out / f"cache-{seed}")
            for masks, source in (("fresh", None), ("static", cache)):
                model = streamdistill.train(settings, cache=source, out=out / f"{masks}-{seed}")
                results[masks].append(score(model, test))
                progress.note(f"seed {seed}, {masks} masks: loss {results[masks][-1][0]:.3f}")
    lines = [
        {
            "masks": masks,
            "loss": " / ".join(f"{loss:.3f}" for loss, _ in scores),
            "accuracy": " / ".join(f"{accuracy:.1%}" for _, accuracy in scores),
            "mean loss": f"{statistics.mean(loss for loss, _ in scores):.3f}",
        }
        for masks, scores in results.items()
    ]
    title = (
        f"{passes} passes over {rows} rows ({steps} steps), scored on {len(test.corpora['xx'])} unseen rows, by seed"
    )
    progress.console.print(table(title, lines))


if __name__ == "__main__":
    typer.run(main)
