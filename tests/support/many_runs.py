"""Runs the trainings listed in a JSON file, one after another, so that ranks are started only once.

Beside its settings, a run may have:

- `sgd`: plain SGD takes AdamW's place. The weights then move by the gradient itself, whereas Adam hides a wrong scale.
- `stop_after`: the process sends itself SIGUSR1 in time to stop after that step.
"""

import gc
import json
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import streamdistill
from streamdistill.engine import backend
from streamdistill.engine.trainer import Trainer
from tests.support.running import deepspeed, run


def train(*, sgd=False, stop_after=None, **values):
    def plain_sgd(groups, *_):
        return torch.optim.SGD([{"params": group["params"]} for group in groups], fused=True)

    def signalled(self, batch, take=Trainer.train_step):
        if batch.step == stop_after and self.ranks.rank == self.ranks.world_size - 1:
            signal.raise_signal(signal.SIGUSR1)
        return take(self, batch)

    with ExitStack() as stack:
        if sgd:
            stack.enter_context(patch.object(backend, "adamw", plain_sgd))
        if stop_after:
            stack.enter_context(patch.object(Trainer, "train_step", signalled))
            stack.enter_context(pytest.raises(streamdistill.Stopped, match=f"SIGUSR1 after step {stop_after},"))
        streamdistill.train(**values)


def train_all(runs):
    for values in runs:
        train(**values)
        gc.freeze()  # DeepSpeed collects garbage many times as it starts, which would be most of these runs' time


def train_on_ranks(ranks, runs, folder):
    if ranks == 1:
        return train_all(runs)
    listing = folder / "runs.json"
    listing.write_text(json.dumps(runs, default=str))
    return run(*deepspeed(ranks), "--module", __name__, listing)


if __name__ == "__main__":
    gc.freeze()
    train_all(json.loads(Path(sys.argv[-1]).read_text()))
