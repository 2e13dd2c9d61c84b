"""A run's training state, to and from the files of a checkpoint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

from streamdistill.runs import checkpoints
from streamdistill.runs.checkpoints import OPTIMIZER
from streamdistill.student.model import PROJECTIONS


@dataclass(frozen=True)
class TrainState:
    """All that a run needs to continue, whole and by parameter name."""

    weights: Mapping[str, Tensor]  # fp32
    optimizer_state: Mapping[str, Tensor] = field(default_factory=dict)  # as "exp_avg/NAME"; none before the first step
    step: int = 0
    skipped_steps: int = 0  # in which fp16 overflowed
    loss_scaler: dict[str, Any] = field(default_factory=dict)


def save_state(run: Path, state: TrainState, write_model: Callable[[Path], None], keep: int) -> None:
    def write(folder: Path) -> None:
        write_model(folder)
        projections = {name: tensor for name, tensor in state.weights.items() if name.startswith(PROJECTIONS)}
        save_file({**state.optimizer_state, **projections}, folder / OPTIMIZER)

    counters = {"skipped_steps": state.skipped_steps, "loss_scaler": state.loss_scaler}
    checkpoints.save(run, state.step, counters, write, keep)


def load_state(folder: Path) -> TrainState:
    record = checkpoints.read_record(folder)
    mapped = (item for path in folder.glob("model*.safetensors") for item in load_file(path).items())
    weights = {name: tensor.clone() for name, tensor in mapped}  # the student trains in their memory
    optimizer_state = load_file(folder / OPTIMIZER)
    weights |= {name: optimizer_state.pop(name) for name in list(optimizer_state) if name.startswith(PROJECTIONS)}
    return TrainState(weights, optimizer_state, record["step"], record["skipped_steps"], record["loss_scaler"])
