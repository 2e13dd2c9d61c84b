"""Runs the trainings listed in a JSON file, one after another, so that ranks are started only once.

With `"sgd": true`, plain SGD takes AdamW's place: the weights then move by the gradient itself, whereas Adam would
hide a wrong scale. `"command"` names another function of the package than `train`.
"""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import torch

import streamdistill
from streamdistill.engine import library
from tests.support.running import deepspeed, run


def _sgd(student, lr, weight_decay, options):
    return torch.optim.SGD(student.parameters(), lr=lr)


def train_all(runs):
    for values in map(dict, runs):
        with patch.object(library, "adamw", _sgd) if values.pop("sgd", False) else nullcontext():
            getattr(streamdistill, values.pop("command", "train"))(**values)


def train_on_ranks(ranks, runs, folder):
    if ranks == 1:
        return train_all(runs)
    listing = folder / "runs.json"
    listing.write_text(json.dumps(runs, default=str))
    return run(*deepspeed(ranks), "--module", __name__, listing)


if __name__ == "__main__":
    train_all(json.loads(Path(sys.argv[-1]).read_text()))
