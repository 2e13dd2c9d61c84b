import sys

import pytest

from streamdistill.cli.app import main


@pytest.fixture
def cli(monkeypatch, capsys):
    """The program in this process. It returns what was printed to stdout, or to stderr on a failure."""

    def call(*arguments, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["streamdistill", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert stop.value.code == status, printed
        return printed.err if status else printed.out

    return call
