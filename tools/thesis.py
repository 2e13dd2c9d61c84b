"""Repeat the thesis's experiments on Maltese, add its open questions, evaluate, and write the report.

    python tools/thesis.py --tasks DATA/tasks --out runs/thesis
    python tools/thesis.py --tasks DATA/tasks --corpora DATA/corpora --out runs/thesis-small --small

--tasks holds pos-mt, ner-mt and sentiment-mt. The same command continues after an interruption.
"""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from matplotlib.figure import Figure

import streamdistill
from streamdistill import Progress
from streamdistill.cli.output import save_json
from streamdistill.cli.terminal import terminal_progress
from streamdistill.config import presets
from streamdistill.config.fields import read_toml
from streamdistill.evaluation import formats
from streamdistill.evaluation.protocol import Suite, TaskSettings
from streamdistill.evaluation.results import Evaluation
from streamdistill.runs.folder import read_run
from streamdistill.utils.files import write_output

MULTILINGUAL = "google-bert/bert-base-multilingual-cased"
TASKS: dict[str, Any] = {"pos-mt": "pos", "ner-mt": "ner", "sentiment-mt": "classify"}
ALONE: dict[str, dict[str, Any]] = {"no-distillation": {"kd_weight": 0}, "mt": {}}
MERGES = ("mt+it", "mt+ar", "mt+en", "mt+it+ar", "mt+it+ar+en")
TEACHER = "mt-teacher"


class Scale(NamedTuple):
    stand_ins: dict[str, str]  # for presets
    teacher: dict[str, Any] | None  # how to train a Maltese one
    training: dict[str, Any]
    steps_alone: int  # of the runs on Maltese only
    partner_text: str | None  # a cap on each other language
    corpus_sizes: tuple[str, ...]  # of Maltese, beside the whole corpus
    fine_tuning: dict[str, Any]


FULL = Scale({}, None, {}, 30_000, None, ("1MB", "4MB", "16MB"), {})
_TINY = {"student": "tiny", "batch_size": 16, "seq_len": 64, "lr": 1e-3, "warmup": 0.1}
SMALL = Scale(
    {"it": MULTILINGUAL, "ar": MULTILINGUAL},
    _TINY | {"steps": 4000, "extend_vocab": "mt=4000"},
    _TINY | {"steps": 80, "eval_every": 40, "save_every": 40},
    400,
    "500kB",
    ("50kB", "200kB"),
    {"seeds": (1, 2), "epochs": 5, "lr": 1e-3, "batch_size": 16, "max_train": 300, "max_eval": 200},
)


def experiments(scale: Scale) -> Iterator[tuple[str, list[str], dict[str, Any]]]:
    """Each run's name, languages and own settings."""
    alone = {name: changes | {"steps": scale.steps_alone} for name, changes in ALONE.items()}
    yield from ((name, ["mt"], changes) for name, changes in alone.items())
    for name in MERGES:
        languages, cap = name.split("+"), scale.partner_text
        yield name, languages, {"max_text": dict.fromkeys(languages[1:], cap)} if cap else {}
    for size in scale.corpus_sizes:
        yield from ((f"{name}-{size}", ["mt"], changes | {"max_text": f"mt={size}"}) for name, changes in alone.items())


def train_all(
    scale: Scale, given: Mapping[str, str], corpora: Path | None, common: dict[str, Any], out: Path, progress: Progress
) -> dict[str, str]:
    """Returns the students by name, and the Maltese teacher."""

    def train(name: str, teachers: dict[str, str], values: dict[str, Any]) -> str:
        progress.note(f"run {name}")
        corpus = {language: corpora / f"{language}.jsonl.gz" for language in teachers} if corpora else {}
        values = values | common | {"teachers": teachers, "corpus": corpus, "out": out / name}
        return str(streamdistill.train(**values, progress=progress))

    teachers = presets.TEACHERS | scale.stand_ins | dict(given)
    if scale.teacher and "mt" not in given:
        teachers["mt"] = train(TEACHER, {"mt": "none"}, scale.teacher)
    students = {
        name: train(name, {code: teachers[code] for code in languages}, {"recipe": "thesis"} | scale.training | changes)
        for name, languages, changes in experiments(scale)
    }
    return students | {TEACHER: teachers["mt"]}


def draw_curves(evaluation: Evaluation, scale: Scale, out: Path) -> None:
    """Each task's first metric over the Maltese text that was trained on."""
    figure = Figure(figsize=(3.6 * len(TASKS), 3), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(TASKS)), TASKS, strict=True):
        for curve in ALONE:
            names = [*(f"{curve}-{size}" for size in scale.corpus_sizes), curve]
            runs = [read_run(out / name) or {} for name in names]
            tokens = [run["languages"]["mt"]["rows"] * run["settings"]["seq_len"] for run in runs]
            of_task = [result for result in evaluation.results if result.data == task]
            results = [next(result for result in of_task if result.model == name) for name in names]
            means, spreads = [result.mean for result in results], [result.std or 0 for result in results]
            axes.errorbar(tokens, means, spreads, fmt="o-", label=curve)
        axes.set(title=task, xscale="log", xlabel="Maltese tokens in the corpus", ylabel=results[0].metric)
    axes.legend()
    figure.savefig(picture := io.StringIO(), format="svg")
    write_output(out / "corpus-size.svg", picture.getvalue())


def main(
    tasks: Annotated[Path, typer.Option(help=f"A folder with {', '.join(TASKS)}.")],
    out: Annotated[Path, typer.Option()],
    corpora: Annotated[Path | None, typer.Option(help="A folder of LANG.jsonl.gz, for the Wikipedias.")] = None,
    small: Annotated[bool, typer.Option(help="Tiny students and stand-in teachers, for a CPU.")] = False,
    teacher: Annotated[list[str] | None, typer.Option(metavar="LANG=MODEL", help="For a preset. Repeats.")] = None,
    config: Annotated[Path | None, typer.Option(help="Flags of `train` as TOML, which hold for every run.")] = None,
) -> None:
    """Train, evaluate, and write results.md, corpus-size.svg and report.html."""
    scale, given = SMALL if small else FULL, dict(pair.partition("=")[::2] for pair in teacher or ())
    if missing := [name for name in TASKS if not (tasks / name).is_dir()]:
        raise typer.BadParameter(f"{tasks} has no {missing[0]}")
    common = read_toml(config, "--config") if config else {}
    if own := sorted(common.keys() & {"teachers", "corpus", "max_text", "kd_weight", "out"}):
        raise typer.BadParameter(f"--config sets {own[0]}, in which the experiments differ")
    sets = tuple(TaskSettings(task=task, data=str(tasks / name), **scale.fine_tuning) for name, task in TASKS.items())
    with terminal_progress() as progress:
        models = train_all(scale, given, corpora, common, out, progress)
        evaluation = streamdistill.evaluate(Suite(model=models, reference=TEACHER, tasks=sets), progress=progress)
        save_json(out / "evaluation.json", evaluation.as_json())
        write_output(out / "results.md", formats.as_markdown(evaluation))
        draw_curves(evaluation, scale, out)
        runs = [out / name for name in models if name != TEACHER]
        report = streamdistill.report(*runs, evaluations=[out / "evaluation.json"], out=out / "report.html")
        progress.note(f"the report is {report}")


if __name__ == "__main__":
    try:
        typer.run(main)
    except (streamdistill.RunError, streamdistill.Stopped, streamdistill.UserError) as error:
        raise SystemExit(str(error)) from None
