"""`checkpoints/step-N/`: the student as a stock model, with Adam's moments and the counters beside it. No pickles."""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

from streamdistill.student.model import PROJECTIONS
from streamdistill.utils.errors import UserError
from streamdistill.utils.files import atomic_write, check_format_version, discard, file_digest, write_json
from streamdistill.utils.progress import Progress

FORMAT_VERSION = 1
CHECKPOINTS, RECORD, OPTIMIZER = "checkpoints", "checkpoint.json", "optimizer.safetensors"
# What a save or a pruning leaves when it is killed.
_LEFTOVER = re.compile(r"\.step-\d{7,}(\.streamdistill)?\.(partial|discarded)")


@dataclass(frozen=True)
class TrainState:
    """All that a run needs to continue, whole and by parameter name."""

    weights: Mapping[str, Tensor]  # fp32
    optimizer_state: Mapping[str, Tensor] = field(default_factory=dict)  # as "exp_avg/NAME"; none before the first step
    step: int = 0
    skipped_steps: int = 0  # in which fp16 overflowed
    loss_scaler: dict[str, Any] = field(default_factory=dict)


def save(run: Path, state: TrainState, write_model: Callable[[Path], None], keep: int) -> None:
    """Write a checkpoint, and only then delete all but the newest `keep` and those that the user has added to."""
    folder = run / CHECKPOINTS / f"step-{state.step:07}"
    folder.parent.mkdir(exist_ok=True)
    for entry in folder.parent.iterdir():
        if _LEFTOVER.fullmatch(entry.name) and entry.is_dir():
            shutil.rmtree(entry)
    with atomic_write(folder) as draft:
        write_model(draft)
        projections = {name: tensor for name, tensor in state.weights.items() if name.startswith(PROJECTIONS)}
        save_file({**state.optimizer_state, **projections}, draft / OPTIMIZER)
        record = {"step": state.step, "skipped_steps": state.skipped_steps, "loss_scaler": state.loss_scaler}
        files = {name: file_digest(draft / name) for name in _file_names(draft)}
        write_json(draft / RECORD, {"format_version": FORMAT_VERSION, **record, "files": files})
    for older in [other for step, other in _newest_first(run) if step <= state.step][keep:]:
        if _is_untouched(older):
            discard(older)


def newest_whole(run: Path, progress: Progress) -> Path | None:
    """Return the newest undamaged checkpoint, or None if there is none at all. Refuse a run with only damaged ones."""
    problems = []
    for _, folder in _newest_first(run):
        if (problem := _damage(folder)) is None:
            return folder
        problems.append(problem)
        progress.note(f"passing over a damaged checkpoint: {problem}")
    if problems:
        raise UserError(
            f"no checkpoint is whole ({problems[0]}); restore one, or delete {run / CHECKPOINTS} to start again"
        )
    return None


def size(parameters: int, with_initial_weights: bool = False) -> int:
    """Return a checkpoint's bytes: the weights and two moments, in fp32, and any weights that they decay to."""
    return 4 * (3 + with_initial_weights) * parameters


def check_visible(folder: Path) -> None:
    if not folder.is_dir():
        raise UserError(f"{folder} is not on every machine; put the run folder on a disk that they share")


def exists(run: Path) -> bool:
    return any(_newest_first(run))


def load(folder: Path) -> TrainState:
    record = _record(folder)
    mapped = (item for path in folder.glob("model*.safetensors") for item in load_file(path).items())
    weights = {name: tensor.clone() for name, tensor in mapped}  # the student trains in their memory
    optimizer_state = load_file(folder / OPTIMIZER)
    weights |= {name: optimizer_state.pop(name) for name in list(optimizer_state) if name.startswith(PROJECTIONS)}
    return TrainState(weights, optimizer_state, record["step"], record["skipped_steps"], record["loss_scaler"])


def _newest_first(run: Path) -> Iterator[tuple[int, Path]]:
    named = (re.fullmatch(r"step-(\d+)", path.name) for path in (run / CHECKPOINTS).glob("step-*"))
    yield from sorted(((int(match[1]), run / CHECKPOINTS / match[0]) for match in named if match), reverse=True)


def _is_untouched(folder: Path) -> bool:
    """Tell whether a folder is a checkpoint that holds only the files that were saved in it."""
    try:
        saved = {RECORD, *_record(folder)["files"]}
        return not folder.is_symlink() and {*_file_names(folder)} <= saved
    except (KeyError, OSError, TypeError, UserError, ValueError):
        return False


def _file_names(folder: Path) -> list[str]:
    """Return all below a folder but the folders that hold something, by its path from there."""
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not (path.is_dir() and any(path.iterdir())))
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def _record(folder: Path) -> dict[str, Any]:
    record = dict(json.loads((folder / RECORD).read_text(encoding="utf-8")))
    if "format_version" not in record:
        raise ValueError("not a checkpoint record")
    check_format_version(folder, record, FORMAT_VERSION)
    return record


def _damage(folder: Path) -> str | None:
    try:
        for name, digest in _record(folder)["files"].items():
            if file_digest(folder / name) != digest:
                return f"{folder / name} was cut or altered"
    except OSError as error:
        return f"{error.filename} cannot be read: {error.strerror}"
    except (KeyError, TypeError, ValueError):
        return f"{folder / RECORD} was cut or altered"
    return None
