"""Train small students that each differ from the defaults for pairs in one way, at equal tokens, and score them.

    python tools/pair_ablation.py DATA mt --out runs/pairs

DATA holds corpora/LANG.jsonl.gz, parallel/ntrex.LANG, parallel/dictionary.en-LANG.tsv and tasks/topic-LANG. For `mt`
the student starts from multilingual BERT, with no word-level teacher. For `de` it is merged from two live ones.
The same command continues after an interruption.
"""

import csv
from pathlib import Path
from typing import Annotated, Any

import typer

import streamdistill
from streamdistill.cli.terminal import terminal_progress
from streamdistill.evaluation.protocol import Suite, TaskSettings
from streamdistill.runs.metrics import read_metrics
from streamdistill.utils.markup import markdown_table

SENTENCE_TEACHER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
STARTS: dict[str, dict[str, Any]] = {
    "mt": {
        "teachers": "mt=none,en=none",
        "init": "google-bert/bert-base-multilingual-cased",
        "extend_vocab": "mt=8000",
    },
    "de": {"teachers": "en,de"},
}
SIZE: dict[str, Any] = {"student": "mini", "vocabulary": "used", "batch_size": 16, "seq_len": 64}


def variants(data: Path, language: str, anchor_weight: float | None = None) -> dict[str, dict[str, Any]]:
    sentences = f"{language},en={data}/parallel/ntrex.{language},{data}/parallel/ntrex.en"
    dictionary = f"en,{language}={data}/parallel/dictionary.en-{language}.tsv"
    pairs: dict[str, Any] = {
        "parallel": [sentences, dictionary],
        "parallel_share": 0.5,
        "sentence_teacher": f"en={SENTENCE_TEACHER}",
    }
    pairs["anchor_weight"] = anchor_weight
    return {
        "defaults": pairs,
        "no pairs": {},
        "no anchoring": pairs | {"anchor_weight": 0},
        "no contrastive loss": pairs | {"contrastive_weight": 0},
        "no sentence teacher": pairs | {"sentence_teacher": {}},
        "no dictionary": pairs | {"parallel": [sentences]},
        "half of the pairs in TLM": pairs | {"tlm_share": 0.5},
    }


def retrieval_file(data: Path, language: str, out: Path) -> str:
    """Write the dev and test sentences of a topic set, which are the same in each language, one a line."""
    texts = []
    for split in ("dev", "test"):
        with (data / "tasks" / f"topic-{language}" / f"{split}.tsv").open(encoding="utf-8") as file:
            texts += [row["text"] for row in csv.DictReader(file, delimiter="\t")]
    (path := out / f"sentences.{language}").write_text("\n".join(texts), encoding="utf-8")
    return str(path)


def main(
    data: Path,
    language: str,
    out: Annotated[Path, typer.Option()],
    steps: int = 200,
    seed: int = 0,
    anchor_weight: float | None = None,
) -> None:
    """Run the ablation, and print its table."""
    out.mkdir(parents=True, exist_ok=True)
    corpus = {name: data / "corpora" / f"{name}.jsonl.gz" for name in (language, "en")}
    shared: dict[str, Any] = STARTS[language] | SIZE | {"corpus": corpus, "steps": steps, "seed": seed, "save_every": 0}
    runs = {name: out / f"{language}-{name.replace(' ', '-')}-{seed}" for name in variants(data, language)}
    topic: dict[str, Any] = {"epochs": 3, "lr": 3e-4, "batch_size": 16, "dropout": 0.1, "seeds": (1, 2)}
    tests = {f"topic-{language}": f"{data}/tasks/topic-{language}"}
    tasks = (
        TaskSettings(task="retrieval", data=",".join(retrieval_file(data, name, out) for name in (language, "en"))),
        TaskSettings(task="classify", data=f"{data}/tasks/topic-en", test_data=tests, **topic),
    )
    with terminal_progress() as progress:
        for name, values in variants(data, language, anchor_weight).items():
            streamdistill.train(**shared | values, out=runs[name], progress=progress)
        suite = Suite(model={name: str(run) for name, run in runs.items()}, tasks=tasks)
        results = streamdistill.evaluate(suite, progress=progress).results
        scores = {(result.model, result.metric): result.mean for result in results if result.test != "topic-en"}
        rows = [
            [name, *(f"{scores[name, metric]:.1f}" for metric in ("p_at_1", "reverse_p_at_1", "accuracy"))]
            + [f"{read_metrics(run)[-1]['validation'][own]['loss']:.2f}" for own in (language, "en")]
            for name, run in runs.items()
        ]
        header = ["", f"{language}→en P@1", f"en→{language} P@1", f"topic en→{language}", f"{language} loss", "en loss"]
        progress.note(markdown_table(header, rows))


if __name__ == "__main__":
    typer.run(main)
