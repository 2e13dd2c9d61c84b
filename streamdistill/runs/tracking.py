"""Log metrics to `metrics.jsonl`, TensorBoard and Weights & Biases."""

import importlib.util
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import constants as hub
from torch.utils.tensorboard import SummaryWriter

from streamdistill.runs.metrics import METRICS, read_metrics
from streamdistill.utils.errors import UserError
from streamdistill.utils.files import atomic_write


class MetricsLog:
    """Log a run's metrics from `step` on. Drop an earlier attempt's later records, as those steps are run again."""

    def __init__(self, folder: Path, run: Mapping[str, Any], step: int) -> None:
        kept = [record for record in read_metrics(folder) if record["step"] <= step]
        self.validations: dict[int, Any] = {
            record["step"]: record["validation"] for record in kept if "validation" in record
        }
        self.retrievals: dict[int, Any] = {
            record["step"]: record["retrieval"] for record in kept if "retrieval" in record
        }
        with atomic_write(folder / METRICS) as draft:
            draft.write_text("".join(map(_line, kept)), encoding="utf-8")
        self._lines = (folder / METRICS).open("ab", buffering=0)
        self._tensorboard = SummaryWriter(str(folder / "tensorboard"), flush_secs=30, purge_step=step + 1)
        self._wandb = _start_wandb(folder, run) if run["settings"]["track"] == "wandb" else None

    def write(self, record: Mapping[str, Any]) -> None:
        if "validation" in record:
            self.validations[record["step"]] = record["validation"]
        if "retrieval" in record:
            self.retrievals[record["step"]] = record["retrieval"]
        line = _line(record).encode()
        while line:  # a write that fills the disk comes up short, and only the next one fails
            line = line[self._lines.write(line) :]
        scalars = dict(_scalars(record))
        for tag in scalars.keys() - {"step"}:
            self._tensorboard.add_scalar(tag, scalars[tag], record["step"])
        if self._wandb:
            self._wandb.log(scalars)

    def flush(self) -> None:
        """Flush the logs to disk. Call it before saving a checkpoint, whose steps will not be logged again."""
        os.fsync(self._lines)
        self._tensorboard.flush()

    def close(self) -> None:
        self._lines.close()
        self._tensorboard.close()
        if self._wandb:
            self._wandb.finish()


def check_tracker(track: str | None) -> None:
    """Raise `UserError` if the package that `--track` names is not installed."""
    if track and importlib.util.find_spec(track) is None:
        raise UserError(f"--track {track} needs that package; run `pip install {track}`")


def _start_wandb(folder: Path, run: Mapping[str, Any]) -> Any:
    import wandb

    # A node that is declared offline for the Hub has no way to Weights & Biases either.
    no_network = hub.HF_HUB_OFFLINE and "WANDB_MODE" not in os.environ
    try:
        configured = wandb.setup().settings  # from WANDB_* variables, and the file that `wandb offline` writes
        offline = no_network or configured.mode in ("offline", "dryrun")
        tracker = wandb.init(
            # An offline id cannot be resumed: syncing a later attempt would overwrite the earlier ones.
            id=f"{run['id']}-{uuid.uuid4().hex[:8]}" if offline else run["id"],
            resume=None if offline else "allow",
            group=configured.run_group or run["id"],
            name=folder.resolve().name,
            project=os.environ.get("WANDB_PROJECT", "streamdistill"),
            config=run["settings"],
            dir=folder,
            mode="offline" if offline else None,
            settings={"console": "off", "silent": True},
        )
    except wandb.Error as error:
        raise UserError(f"--track wandb: {error}; run `wandb login`, or set WANDB_MODE=offline") from None
    tracker.define_metric("*", step_metric="step")  # its own counter cannot go back to a checkpoint
    return tracker


def _line(record: Mapping[str, Any]) -> str:
    return json.dumps(record, ensure_ascii=False) + "\n"


def _scalars(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield the values of a nested record, with names such as `validation/mt/loss`."""
    for name, value in record.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, f"{prefix}{name}/")
        elif value is not None:
            yield prefix + name, value
