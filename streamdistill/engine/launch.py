"""Starting this machine's ranks through DeepSpeed's launcher."""

import base64
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from streamdistill.engine import hardware
from streamdistill.engine.ranks import LAUNCHER_MODULE
from streamdistill.errors import RanksRefused, RunError, UserError
from streamdistill.settings import Settings, flag


def rank_count(settings: Settings) -> int:
    return settings.devices or max(len(hardware.visible_gpus()), 1)


def slots(settings: Settings) -> list[str]:
    """The GPU of each rank to start. The launcher shows them to the ranks, so a CPU rank's is -1: none."""
    count, gpus = rank_count(settings), hardware.visible_gpus()
    if gpus and count > len(gpus):
        raise UserError(
            f"--devices {count} is more than the {len(gpus)} visible GPUs; for CPU ranks, set CUDA_VISIBLE_DEVICES=''"
        )
    return gpus[:count] or ["-1"] * count


def launch(command: str, settings: Settings) -> None:
    """Run a command of ours on this machine's ranks, and wait for them."""
    # This is the process that the `deepspeed` command starts on each machine. Going to it directly keeps the GPUs
    # that the user named (--num_gpus overrides them), reads no host file, and lets signals reach the ranks.
    world = base64.urlsafe_b64encode(json.dumps({"localhost": slots(settings)}).encode()).decode()
    launcher = [sys.executable, "-m", LAUNCHER_MODULE, f"--world_info={world}", "--log_level=critical"]
    arguments = [*launcher, "--module", "streamdistill", command, *_as_flags(settings)]
    on_cpu = {} if hardware.visible_gpus() else {"DS_ACCELERATOR": "cpu"}
    with subprocess.Popen(arguments, env=os.environ | on_cpu) as process, _signals_passed_to(process):
        status = process.wait()
    if status == 2:
        raise RanksRefused("the ranks refused to start, and printed the reason")
    if status:
        raise RunError(f"the ranks ended with status {status}")


@contextmanager
def _signals_passed_to(process: subprocess.Popen[bytes]) -> Iterator[None]:
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: process.terminate()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _as_flags(settings: Settings) -> Iterator[str]:
    for name, value in settings.given().items():
        if name == "teachers":
            values = [",".join(f"{language}={model}" for language, model in value.items())]
        elif name == "corpus":
            values = [f"{language}={source}" for language, sources in value.items() for source in sources]
        elif isinstance(value, dict):
            values = [f"{language}={item}" for language, item in value.items()]
        else:
            values = [value]
        yield from (f"{flag(name)}={item}" for item in values)
