"""Child Python processes, for work that needs its own device or its own peak memory.

Unlike those of `multiprocessing`, they do not run the caller's script again.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from streamdistill.utils.errors import RunError, UserError

T = TypeVar("T")

_QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error", "HF_HUB_VERBOSITY": "error"}
_START = """\
import runpy, sys
from streamdistill.utils.startup import spare_garbage_collection
spare_garbage_collection()
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)"""


@contextmanager
def child_process(
    module: str, *arguments: object, environment: Mapping[str, str] = os.environ, pass_fds: Sequence[int] = ()
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `python -m module` with Hugging Face's logging silenced. Kill the process when the block ends."""
    # Without -P, a datasets.py in the user's folder would hide the library.
    command = [sys.executable, "-P", "-c", _START, module, *map(str, arguments)]
    with subprocess.Popen(command, env={**environment, **_QUIET}, pass_fds=pass_fds) as process:
        try:
            yield process
        finally:
            process.kill()


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, called in a child process so that its peak memory can be measured alone."""
    with tempfile.TemporaryDirectory() as folder:
        call = Path(folder, "call")
        call.write_bytes(pickle.dumps((function, arguments)))
        with child_process(__name__, call) as process:
            status = process.wait()
        if status:
            raise RunError(f"a measurement ended with status {status}; if memory ran out, lower --micro-batch-size")
        result = pickle.loads(call.read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def _run_call(call: Path) -> None:
    """Run the call that is pickled in the file, and overwrite the file with its result or its error."""
    function, arguments = pickle.loads(call.read_bytes())
    try:
        result = function(*arguments)
    except (UserError, RunError) as error:
        result = error
    call.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _run_call(Path(sys.argv[1]))
