"""The `streamdistill` program."""

import io
import os
import signal
import sys
import time
from importlib.metadata import version as installed_version
from typing import Annotated

import typer

from streamdistill.cli import bench, commands, demo, evaluate, plan
from streamdistill.cli.options import Command
from streamdistill.cli.terminal import make_console, printable
from streamdistill.utils.errors import RankError, RanksRefused, RunError, Stopped, UserError
from streamdistill.utils.startup import spare_garbage_collection

_SECONDS_FOR_RANK_0 = 30

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _add(panel: str, *functions: Command) -> None:
    for function in functions:
        app.command(rich_help_panel=panel)(function)


_add("Train", demo.demo, plan.plan, commands.prepare, commands.train)
_add("Evaluate and publish", evaluate.evaluate, commands.report, commands.export)
_add("Store the teachers' predictions", commands.cache, bench.bench)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"streamdistill {installed_version('streamdistill')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
    # The deepspeed launcher puts this before the command. The environment says the same.
    local_rank: Annotated[int, typer.Option("--local_rank", hidden=True)] = 0,
) -> None:
    """Merge monolingual BERTs into one multilingual student, distilled from live teachers."""


def main() -> None:
    spare_garbage_collection()
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # or each retry of a download gets a line
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a λ must not end a run whose log is ASCII
    # Where streamdistill starts the launcher it blocks these, and the ranks inherit that.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1))
    try:
        app(prog_name="streamdistill")
    except Stopped:
        sys.exit(0)
    except RanksRefused:
        sys.exit(2)
    except (UserError, RunError) as error:
        if os.environ.get("LOCAL_RANK", "0") != "0" and not isinstance(error, RankError):
            # The first rank says it for all, and the launcher then ends this one.
            time.sleep(_SECONDS_FOR_RANK_0)
        make_console(stderr=True).print(f"error: {printable(str(error))}", soft_wrap=True)
        sys.exit(2 if isinstance(error, UserError) else 1)
