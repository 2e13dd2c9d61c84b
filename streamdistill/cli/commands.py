"""The commands that only pass their flags to `api`. Their docstrings are the text of `--help`."""

from pathlib import Path
from typing import Annotated

import typer

from streamdistill import api
from streamdistill.cli.options import INPUT_FLAGS, with_settings
from streamdistill.cli.terminal import TerminalProgress, terminal_progress
from streamdistill.config.settings import Settings

_PREPARE_FLAGS = INPUT_FLAGS | {"validation", "cache", "recipe", "init", "tokenization", "extend_vocab"}
_PREPARE_FLAGS |= {"parallel", "sentence_teacher"}
_CACHE_FLAGS = INPUT_FLAGS | {"seq_len", "mask_rate", "seed", "top_k", "devices", "precision"}
_CACHE_HELP = {
    "mask_passes": "Masks to store for each sequence. Default: 1.",
    "micro_batch_size": "Sequences in one call of a teacher.",
    "out": "The cache folder. Default: cache.",
}
_EVALUATION_HELP = "Also show what `evaluate --json` wrote. Repeats. A run's own evaluation*.json is shown anyway."


@with_settings(shown=_PREPARE_FLAGS)
def prepare(settings: Settings) -> None:
    """Download the teachers and corpora and tokenize them, with no GPU. Training then needs no network."""
    with terminal_progress() as progress:
        api.prepare(settings, progress=progress)


@with_settings()
def train(settings: Settings) -> None:
    """Train a merged student from live teachers, or from a cache of their predictions."""
    with terminal_progress() as progress:
        api.train(settings, progress=progress)


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder for the model.")],
    best: Annotated[str | None, typer.Option(metavar="LANG", help="The step that --keep-best LANG kept.")] = None,
) -> None:
    """Write a run's newest student as a stock model, with its task scores on its card. The run may still be going."""
    api.export(run, out, best=best, progress=TerminalProgress())


def report(
    runs: Annotated[list[Path] | None, typer.Argument(metavar="RUN…", help="Run folders, finished or not.")] = None,
    evaluation: Annotated[list[Path] | None, typer.Option(metavar="FILE", help=_EVALUATION_HELP)] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = api.REPORT,
) -> None:
    """Draw runs and their evaluations on one HTML page, which needs no network."""
    page = api.report(*runs or (), evaluations=evaluation or (), out=out)
    TerminalProgress().note(f"the report is in {page}")


@with_settings(shown=_CACHE_FLAGS | _CACHE_HELP.keys(), helps=_CACHE_HELP)
def cache(settings: Settings) -> None:
    """Score each corpus once and store the predictions as parquet shards. Run it again to continue."""
    with terminal_progress() as progress:
        api.cache(settings, progress=progress)
