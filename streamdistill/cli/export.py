"""`streamdistill export`"""

from pathlib import Path
from typing import Annotated

import typer

from streamdistill import api
from streamdistill.cli.terminal import TerminalProgress


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder for the model.")],
    best: Annotated[str | None, typer.Option(metavar="LANG", help="The step that --keep-best LANG kept.")] = None,
) -> None:
    """Write a run's newest student as a stock model, with its task scores on its card. The run may still be going."""
    api.export(run, out, best=best, progress=TerminalProgress())
