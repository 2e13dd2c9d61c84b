"""What needs no model must not wait for PyTorch to be imported."""

import subprocess
import sys
from pathlib import Path

import pytest

STOPPED = Path(__file__).parents[1] / "release/stored/stopped"
PROGRAM = """
import atexit, sys
atexit.register(lambda: print("imported", sorted({"torch", "transformers"} & sys.modules.keys())))
from streamdistill.cli.app import main
main()
"""


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (f"export {STOPPED} --out model", 0, "is in model"),
        (f"report {STOPPED}", 0, "report.html"),
        ("export typo --out model", 2, "typo is not a run folder"),
        ("train --teachers mt --corpus mt=typo.txt", 2, "corpus for 'mt': typo.txt does not exist"),
        ("plan --teachers mt=./typo", 2, "teacher for 'mt': ./typo is neither a folder"),
        ("prepare --teachers mt,en --parallel mt,en=a.mt,a.en", 2, "'a.mt' does not exist"),
        ("bench --teachers mt --init ../no/typo", 2, "../no/typo is neither a folder"),
        ("evaluate --model . --task ner --data typo", 2, "typo does not exist"),
    ],
)
def test_it_ends_without_importing_them(command, status, message, tmp_path):
    ended = subprocess.run(
        [sys.executable, "-c", PROGRAM, *command.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert ended.returncode == status and message in ended.stdout + ended.stderr
    assert ended.stdout.endswith("imported []\n")
