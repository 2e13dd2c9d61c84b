"""Start this machine's ranks through DeepSpeed's launcher."""

import base64
import json
import os
import pickle
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

from streamdistill.config.fields import flag, listed
from streamdistill.config.settings import Settings
from streamdistill.distributed import hardware
from streamdistill.distributed.ranks import LAUNCHER_MODULE, SIGNALS, Ranks
from streamdistill.distributed.signals import COMMAND_VARIABLE, STARTED_VARIABLE, handling_signals, is_alive
from streamdistill.utils.errors import RanksRefused, RunError, UserError

T = TypeVar("T")

_PREPARED_VARIABLE = "STREAMDISTILL_PREPARED"


def rank_count(devices: int | None) -> int:
    """Return the number of ranks to start: `--devices`, or else one per visible GPU, and at least one."""
    return devices or max(len(hardware.visible_gpus()), 1)


def slots(devices: int | None) -> list[str]:
    """Return each rank's item in `CUDA_VISIBLE_DEVICES`: its GPU, or -1 for a CPU rank."""
    count, gpus = rank_count(devices), hardware.visible_gpus()
    if gpus and count > len(gpus):
        raise UserError(
            f"--devices {count} is more than the {len(gpus)} visible GPUs; for CPU ranks, set CUDA_VISIBLE_DEVICES=''"
        )
    return gpus[:count] or ["-1"] * count


def prepared_once(ranks: Ranks, prepare: Callable[[], T]) -> T:
    """Return what the launching command has prepared, or else call `prepare` once on each machine."""
    if path := os.environ.get(_PREPARED_VARIABLE):
        return pickle.loads(Path(path).read_bytes())
    return ranks.once_per_machine(prepare)


def launch(command: str, settings: Settings, prepared: object, started: float = 0) -> None:
    """Run a streamdistill subcommand on this machine's ranks, hand them `prepared`, and wait for them to exit."""
    # This is the process that the `deepspeed` command starts on each machine. Going to it directly keeps the GPUs
    # that the user named (--num_gpus overrides them), and reads no host file.
    world_info = base64.urlsafe_b64encode(json.dumps({"localhost": slots(settings.devices)}).encode()).decode()
    launcher = [sys.executable, "-m", LAUNCHER_MODULE, f"--world_info={world_info}", "--log_level=critical"]
    arguments = [*launcher, "--module", "streamdistill", command, *_as_flags(settings)]
    accelerator = {} if hardware.visible_gpus() else {"DS_ACCELERATOR": "cpu"}
    rank_variables = {STARTED_VARIABLE: str(started), COMMAND_VARIABLE: str(os.getpid())}
    # The launcher overwrites inherited RANK, LOCAL_RANK, WORLD_SIZE and MASTER_* variables, but not this one.
    rank_variables["LOCAL_WORLD_SIZE"] = str(rank_count(settings.devices))
    with tempfile.NamedTemporaryFile(prefix="streamdistill-") as file:
        pickle.dump(prepared, file)
        file.flush()
        status = _supervise(arguments, os.environ | accelerator | rank_variables | {_PREPARED_VARIABLE: file.name})
    if status == 2:
        raise RanksRefused("the ranks refused to start, and printed the reason")
    if status in (-signal.SIGKILL, 256 - signal.SIGKILL):
        raise RunError("a rank was killed; if the machine ran out of memory, lower --micro-batch-size")
    if status:
        raise RunError(f"a rank ended with status {status}")


def _supervise(arguments: list[str], environment: Mapping[str, str]) -> int:
    """Run the launcher, and return its exit status once all ranks have exited. Signal the ranks directly."""
    ranks: set[psutil.Process] = set()
    received: list[int] = []
    with handling_signals(lambda number, _frame: received.append(number)):
        # On a signal, the launcher would kill ranks that take over 30 seconds to save. It inherits this signal mask.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            launcher = psutil.Popen(arguments, env=environment)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        terminated: set[psutil.Process] = set()
        while launcher.poll() is None or any(map(is_alive, ranks)):
            with suppress(psutil.NoSuchProcess):
                ranks.update(launcher.children() if launcher.returncode is None else ())
                for rank in ranks - terminated if received else ():
                    terminated.add(rank)
                    rank.terminate()
            time.sleep(0.2)
    if received and launcher.returncode:
        raise RunError(f"{signal.Signals(received[0]).name} ended the ranks before they could save")
    return launcher.returncode


def _as_flags(settings: Settings) -> Iterator[str]:
    """Yield the explicitly given settings as command-line flags."""
    for name, value in settings.given().items():
        if isinstance(value, bool):
            yield from [flag(name)] * value
            continue
        if name == "teachers":
            values = [",".join(f"{language}={model}" for language, model in value.items())]
        elif isinstance(value, dict):
            values = [f"{language}={item}" for language, items in value.items() for item in listed(items)]
        else:
            values = [value]
        yield from (f"{flag(name)}={item}" for item in values)
