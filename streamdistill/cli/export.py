"""`streamdistill export`"""

from pathlib import Path
from typing import Annotated

import typer

from streamdistill import api
from streamdistill.cli.terminal import TerminalProgress


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder for the model.")],
) -> None:
    """Write the student of a run's newest checkpoint as a stock model. The run may still be going."""
    api.export(run, out, progress=TerminalProgress())
