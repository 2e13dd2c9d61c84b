"""Time the commands that load no model, in CPU seconds, beside another checkout of streamdistill.

    python tools/command_speed.py RUN --baseline ../first-release

RUN is a run folder that both can read. The checkouts take turns, through the program and through the Python API.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from streamdistill.utils.markup import markdown_table


def commands(run: Path) -> dict[str, list[str]]:
    program, api = ["-m", "streamdistill"], "import streamdistill; streamdistill."
    return {
        "export": [*program, "export", str(run), "--out", "model"],
        "report": [*program, "report", str(run)],
        "train, with a mistyped corpus": [*program, "train", "--teachers", "mt", "--corpus", "mt=typo.txt"],
        "evaluate, with mistyped data": [*program, "evaluate", "--model", str(run), "--task", "ner", "--data", "typo"],
        "export, in Python": ["-c", f"{api}export({str(run)!r}, 'model')"],
        "report, in Python": ["-c", f"{api}report({str(run)!r})"],
    }


def cpu_seconds(checkout: Path, arguments: list[str]) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        ended = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True)
    if ended.returncode != (2 if "typo" in arguments[-1] else 0):
        sys.exit(ended.stderr.decode())
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main(run: Path, baseline: Annotated[Path, typer.Option()], turns: int = 3) -> None:
    """Print the median of each."""
    rows, checkouts = [], (Path(__file__).parents[1], baseline)
    for checkout in checkouts:  # as an installed package is
        subprocess.run([sys.executable, "-m", "compileall", "-q", checkout / "streamdistill"], check=True)
    for name, arguments in commands(run.resolve()).items():
        timings = [[cpu_seconds(checkout, arguments) for checkout in checkouts] for _ in range(turns)]
        own, other = map(median, zip(*timings, strict=True))
        rows.append([name, f"{own:.2f}", f"{other:.2f}", f"{other / own:.1f}×"])
    print(markdown_table(("CPU seconds", "this checkout", "the baseline", "speed-up"), rows))


if __name__ == "__main__":
    typer.run(main)
