"""Measure what a merge does for a language with little text, and when live teachers pay.

    python tools/small_language.py DATA --out runs/small [--only miniature]

DATA holds corpora/LANG.jsonl.gz for en, de and it, and in tasks/ the sets qa-en, qa-de and pos-de. Models are scored on
the contexts of the qa sets' dev and test files, which no corpus has. The same command continues after an interruption.
"""

import gzip
import json
import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import streamdistill
from streamdistill import Progress, Settings
from streamdistill.cli.terminal import terminal_progress
from streamdistill.config.languages import NO_TEACHER
from streamdistill.config.settings import BERT_MASK_RATE
from streamdistill.data.batch import Rows
from streamdistill.data.masking import mask_keys
from streamdistill.data.packing import StudentTokenizedRows
from streamdistill.data.store import TokenStore
from streamdistill.distributed import hardware
from streamdistill.engine.prepare import prepare
from streamdistill.engine.spec import plan_spec
from streamdistill.models import load as loading
from streamdistill.runs.metrics import read_metrics
from streamdistill.teachers.live import Scorer, load_teachers
from streamdistill.teachers.scores import best_reading
from streamdistill.utils.files import write_json

TINY_BERT, MBERT = "google/bert_uncased_L-2_H-128_A-2", "google-bert/bert-base-multilingual-cased"
SEQ_LEN, PARAGRAPH_CHARACTERS = 64, 200
Values = dict[str, Any]


class Texts:
    """Cuts small corpora and the test texts from DATA."""

    def __init__(self, data: Path, folder: Path) -> None:
        self.data, self._folder = data, folder

    def corpus(self, language: str) -> Path:
        return self.data / "corpora" / f"{language}.jsonl.gz"

    def paragraphs(self, language: str, kilobytes: int, lower: bool = False) -> Path:
        lines = [line for document in self._documents(language) for line in document.split("\n")]
        lines = [line for line in lines if len(line) > PARAGRAPH_CHARACTERS]
        random.Random(0).shuffle(lines)
        sizes = accumulate(len(line.encode()) for line in lines)
        chosen = [line for line, size in zip(lines, sizes, strict=True) if size <= 1000 * kilobytes]
        return self._write(f"{language}-{kilobytes}kB", chosen, lower)

    def documents(self, language: str, count: int, lower: bool) -> Path:
        return self._write(f"{language}-{count}", self._documents(language)[:count], lower)

    def test(self, language: str, lower: bool = False) -> Path:
        files = (self.data / "tasks" / f"qa-{language}" / f"{split}.json" for split in ("dev", "test"))
        articles = [article for file in files for article in json.loads(file.read_bytes())["data"]]
        contexts = [paragraph["context"] for article in articles for paragraph in article["paragraphs"]]
        return self._write(f"{language}-test", contexts, lower)

    def _documents(self, language: str) -> list[str]:
        with gzip.open(self.corpus(language)) as lines:
            return [json.loads(line)["text"] for line in lines]

    def _write(self, name: str, texts: list[str], lower: bool) -> Path:
        if not (path := self._folder / f"{name}{'-lower' * lower}.jsonl").exists():
            path.write_text("".join(json.dumps({"text": text.lower() if lower else text}) + "\n" for text in texts))
        return path


def experiments(texts: Texts, plain_steps: int) -> Iterator[tuple[str, Values]]:
    def miniature(kilobytes: int, steps: int, lower: bool = True) -> Values:
        return {
            "teachers": {"en": TINY_BERT, "it": NO_TEACHER},
            "corpus": {"en": texts.paragraphs("en", kilobytes, lower), "it": texts.documents("it", 1500, lower)},
            "validation": {"en": texts.test("en", lower)},
            "extend_vocab": {"it": 4000},
            "student": "tiny",
            "steps": steps,
            "lr": 3e-4,
        }

    for seed in (1, 2):
        yield f"miniature-{seed}", miniature(24, 2000) | {"seed": seed}
        yield f"miniature-third-{seed}", miniature(8, 667) | {"seed": seed}
        yield f"miniature-triple-{seed}", miniature(72, 6000) | {"seed": seed}
        yield f"miniature-cased-{seed}", miniature(24, 2000, lower=False) | {"seed": seed}
    yield "miniature-cased-start", miniature(24, 1, lower=False) | {"lr": 0}
    yield "miniature-start", miniature(24, 1) | {"lr": 0}
    yield "miniature-plain", miniature(24, 2000) | {"kd_weight": 0}

    def of(corpus: dict[str, Path]) -> Values:
        return {"teachers": [*corpus], "corpus": corpus, "validation": {name: texts.test(name) for name in corpus}}

    both, little = {name: texts.corpus(name) for name in ("en", "de")}, {"de": texts.paragraphs("de", 100)}
    yield "base", of(both) | {"steps": 244}
    yield "base-weighted", of(both) | {"steps": 244, "loss_weight": "de=3"}
    yield "mini", of(both) | {"student": "mini", "steps": 490}
    yield "mini-plain", of(both) | {"student": "mini", "steps": 490, "kd_weight": 0}
    yield "mbert", of(both) | {"init": MBERT, "steps": 120}
    yield "mbert-plain", of(both) | {"init": MBERT, "steps": 120, "kd_weight": 0}
    yield "100kB", of(little) | {"init": MBERT, "steps": 120}
    yield "100kB-start", of(little) | {"init": MBERT, "steps": 1, "lr": 0}
    yield "100kB-plain", of(little) | {"init": MBERT, "steps": plain_steps, "kd_weight": 0}
    yield "100kB-partner", of(both | little) | {"init": MBERT, "steps": 120}


def hidden_token_scores(settings: Settings, student: Path, teacher_scores: Path) -> Values:
    """Score the student, and each teacher on its own tokens, where the same text has become the mask token."""
    device, languages, figures = hardware.local_device(), prepare(settings, Progress()).languages, {}
    union, dtype = plan_spec(settings, 1, Progress()).union, hardware.DTYPES[hardware.choose_precision("auto", device)]

    def score(model: loading.TeacherInfo, rows: Rows) -> dict[str, float]:
        scorer = Scorer(load_teachers({"": model.source}, dtype, device)[""], 1, device)
        hidden = rows.input_ids.take(rows.positions) == model.vocabulary.special.mask
        rows = replace(rows, positions=rows.positions[hidden], labels=rows.labels[hidden])
        if model.source.name != student_info.source.name:
            return best_reading(scorer.score_with_labels, rows, model.vocabulary).scores
        scored, logprobs = scorer.score_with_labels(rows)
        assert scored.topk_ids is not None
        return {"loss": -float(logprobs.mean()), "accuracy": scored.accuracy(scored.topk_ids[:, 0])}

    student_info, draws = loading.inspect(loading.locate(str(student))), 8 if settings.student == "tiny" else 2
    for name, language in languages.items():
        if language.validation:
            store = TokenStore.open(language.validation)
            text = StudentTokenizedRows(name, store, np.array([[0, len(store.tokens)]]), union, SEQ_LEN, None)
            passes, rows = np.divmod(np.arange(draws * len(text)), len(text))
            batch = text.masked(rows, mask_keys("test", name, rows, passes), BERT_MASK_RATE)
            if not (known := teacher_scores / f"teacher-{store.folder.name}.json").exists():
                write_json(known, score(language.teacher, batch.teacher))
            figures[name] = score(student_info, batch.student) | {"teacher": json.loads(known.read_text())}
    return figures


def tagging(model: Path, data: Path, progress: Progress) -> list[float | None]:
    """Return the mean and standard deviation of German POS accuracy, after short fine-tunings on little data."""
    short: Values = {"max_train": 100, "max_eval": 300, "epochs": 3, "batch_size": 8, "lr": 1e-4, "seeds": "1,2,3"}
    found = streamdistill.evaluate(model=str(model), task="pos", data=str(data), progress=progress, **short)
    return next([result.mean, result.std] for result in found.results if result.metric == "accuracy")


def main(
    data: Path,
    out: Annotated[Path, typer.Option()],
    only: Annotated[str, typer.Option(help="Only runs whose names match this glob, as in 'miniature-*'.")] = "*",
    plain_steps: Annotated[int, typer.Option(help="Steps without teachers that take as long as 120 with them.")] = 175,
) -> None:
    """Run the experiments, and write each one's figures to NAME.json."""
    (out / "texts").mkdir(parents=True, exist_ok=True)
    with terminal_progress() as progress:
        for name, values in experiments(Texts(data, out / "texts"), plain_steps):
            if not Path(name).match(only):
                continue
            if not (result := out / f"{name}.json").exists():
                # Only a language without a teacher is scored by the run's own validation.
                common: Values = {"batch_size": 16, "seq_len": SEQ_LEN, "seed": 1, "devices": 1, "save_every": 0}
                common |= {"eval_every": values["steps"] * ("it" in values["teachers"]), "out": out / name}
                model = streamdistill.train(settings := Settings(**common | values), progress=progress)
                records = read_metrics(out / name)
                figures = records[-1].get("validation", {}) | hidden_token_scores(settings, model, out / "texts")
                figures["seconds a step"] = np.median([record["seconds"] for record in records if "seconds" in record])
                if name.startswith("100kB"):
                    figures["pos-de"] = tagging(model, data / "tasks" / "pos-de", progress)
                write_json(result, figures)
            progress.note(f"{name}: {json.dumps(json.loads(result.read_text()))}")


if __name__ == "__main__":
    typer.run(main)
