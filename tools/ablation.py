"""Train students that each differ from the defaults in one way, at equal tokens, and score them beside their teachers.

    python tools/ablation.py DATA --out runs/ablation

DATA holds corpora/LANG.jsonl.gz, and in tasks/ the sets pos-LANG, ner-LANG and qa-LANG, for en and de. The contexts of
the qa sets, which the corpora do not have, are the text for `mlm`. The same command continues after an interruption.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, variance
from typing import Annotated, Any, NamedTuple

import typer

import streamdistill
from streamdistill import Progress
from streamdistill.cli.terminal import terminal_progress
from streamdistill.config import presets
from streamdistill.config.settings import FORMAT_VERSION
from streamdistill.evaluation.loading import load_splits
from streamdistill.evaluation.protocol import Suite, TaskSettings
from streamdistill.runs.metrics import read_metrics

LANGUAGES = ("en", "de")
BATCH_SIZE, SEQ_LEN = 16, 64
Figures = dict[str, float]


class Size(NamedTuple):
    tokens: int
    validations: int
    seeds: tuple[int, ...]
    fine_tuning_lr: float
    variants: dict[str, dict[str, Any]]


SIZES = {
    "mini": Size(
        250_000,
        4,
        (1, 2),
        1e-3,
        {
            "defaults": {},
            # Its own 1e-4 and 1% warm-up are meant for long runs, and would make it an easy opponent.
            "thesis": {"recipe": "thesis", "lr": 1e-3, "warmup": 0.1},
            "no-distillation": {"kd_weight": 0},
            "no-hidden-states": {"hidden_weight": 0},
            "teacher-tokens": {"tokenization": "teacher"},
            "top-k": {"targets": "topk"},
        },
    ),
    "base": Size(125_000, 1, (1,), 1e-4, {"defaults": {}, "no-distillation": {"kd_weight": 0}}),
}


def train(data: Path, folder: Path, size: str, variant: str, scale: float, progress: Progress, **values: Any) -> None:
    steps = round(scale * SIZES[size].tokens / (BATCH_SIZE * SEQ_LEN))
    streamdistill.train(
        teachers=LANGUAGES,
        corpus={language: data / "corpora" / f"{language}.jsonl.gz" for language in LANGUAGES},
        student=size,
        steps=steps,
        batch_size=BATCH_SIZE,
        seq_len=SEQ_LEN,
        devices=1,
        eval_every=-(-steps // SIZES[size].validations),
        save_every=0,
        out=folder,
        progress=progress,
        **SIZES[size].variants[variant] | values,
    )


def tasks(data: Path, out: Path, languages: Sequence[str], lr: float, seed: int) -> Iterator[TaskSettings]:
    """Short fine-tunings on little data, as a low-resource language would have."""
    for language in languages:
        splits = load_splits(TaskSettings(task="qa", data=str(data / "tasks" / f"qa-{language}")), Progress())
        questions = (question for part in (splits.validation, *splits.tests.values()) for question in part)
        contexts = {" ".join(question.context.split()) for question in questions}
        (text := out / f"words-{language}.txt").write_text("\n".join(sorted(contexts)), encoding="utf-8")
        yield TaskSettings(task="mlm", data=str(text), name=f"words-{language}", seeds=(1, 2), max_length=64)
    short: dict[str, Any] = {"max_train": 300, "max_eval": 300, "epochs": 2, "batch_size": 16, "lr": lr, "seeds": seed}
    for name in (f"{task}-{language}" for task in ("pos", "ner") for language in languages):
        yield TaskSettings(task=name[:3], data=str(data / "tasks" / name), **short)  # type: ignore[arg-type]


def score(model: str, settings: Iterator[TaskSettings], progress: Progress) -> Figures:
    evaluation = streamdistill.evaluate(
        Suite(model={Path(model).name: model}, tasks=tuple(settings)), progress=progress
    )
    if Path(model).is_dir():
        Path(model, "evaluation.json").write_text(json.dumps(evaluation.as_json()), encoding="utf-8")
    results = (result for result in evaluation.results if not result.metric.startswith("subword"))
    return {f"{result.data} {result.metric}": result.mean for result in results}


def validation(run: Path, prefix: str = "") -> Figures:
    last = read_metrics(run)[-1]["validation"]
    scales = {"loss": 1, "accuracy": 100}
    return {
        f"{language} {name}": scale * last[language][prefix + name]
        for language in LANGUAGES
        for name, scale in scales.items()
    }


def markdown(rows: dict[str, list[Figures]]) -> str:
    """Means over seeds. Two means of two seeds differ by noise alone with the standard deviation of one seed."""
    columns = list(next(iter(rows.values()))[0])
    means = {name: [fmean(seed[column] for seed in seeds) for column in columns] for name, seeds in rows.items()}
    if repeated := [seeds for seeds in rows.values() if len(seeds) > 1]:
        pooled = [fmean(variance(seed[column] for seed in seeds) for seeds in repeated) for column in columns]
        means["noise: twice the seeds' standard deviation"] = [2 * spread**0.5 for spread in pooled]
    digits = [2 if column.endswith("loss") else 1 for column in columns]
    lines = [["", *columns], ["---", *["--:"] * len(columns)]]
    lines += [[name, *(f"{mean:.{n}f}" for mean, n in zip(row, digits, strict=True))] for name, row in means.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main(
    data: Path,
    out: Annotated[Path, typer.Option()],
    scale: Annotated[float, typer.Option(help="Train on this many times the usual tokens.")] = 1,
    only: Annotated[str, typer.Option(help="Only runs whose names start so, as in mini-top-k-1.")] = "",
    scoring: Annotated[bool, typer.Option(help="Also evaluate, and write the tables.")] = True,
    format_version: Annotated[int, typer.Option(help="1 for the first release's defaults.")] = FORMAT_VERSION,
) -> None:
    """Run the ablation, and write its tables to tables.md."""
    out.mkdir(parents=True, exist_ok=True)
    held_out: dict[str, list[Figures]] = {}
    scores: dict[str, list[Figures]] = {}
    with terminal_progress() as progress:
        for name, size in SIZES.items():
            for variant, seed in ((variant, seed) for variant in size.variants for seed in size.seeds):
                if (run := out / f"{name}-{variant}-{seed}").name.startswith(only):
                    train(data, run, name, variant, scale, progress, seed=seed, format_version=format_version)
                    held_out.setdefault(f"{name} {variant}", []).append(validation(run))
                    if scoring:
                        figures = score(str(run), tasks(data, out, LANGUAGES, size.fine_tuning_lr, seed), progress)
                        scores.setdefault(f"{name} {variant}", []).append(figures)
        if scoring and not only:
            for label, prefix in (("teachers", "teacher_"), ("token frequencies", "frequency_")):
                held_out[label] = [validation(out / "mini-defaults-1", prefix)]
            own_languages: Figures = {}
            for language in LANGUAGES:
                settings = tasks(data, out, [language], SIZES["base"].fine_tuning_lr, seed=1)
                own_languages |= score(presets.TEACHERS[language], settings, progress)
            scores["teachers"] = [own_languages]
        if scoring:
            (out / "tables.md").write_text(tables := f"{markdown(held_out)}\n{markdown(scores)}", encoding="utf-8")
            progress.note(tables)


if __name__ == "__main__":
    typer.run(main)
