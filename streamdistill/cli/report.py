"""`streamdistill report`"""

from pathlib import Path
from typing import Annotated

import typer

from streamdistill import api
from streamdistill.cli.terminal import TerminalProgress

_EVALUATION = "Also show what `evaluate --json` wrote. Repeats. A run's own evaluation*.json is shown anyway."


def report(
    runs: Annotated[list[Path] | None, typer.Argument(metavar="RUN…", help="Run folders, finished or not.")] = None,
    evaluation: Annotated[list[Path] | None, typer.Option(metavar="FILE", help=_EVALUATION)] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = api.REPORT,
) -> None:
    """Draw runs and their evaluations on one HTML page, which needs no network."""
    page = api.report(*runs or (), evaluations=evaluation or (), out=out)
    TerminalProgress().note(f"the report is in {page}")
