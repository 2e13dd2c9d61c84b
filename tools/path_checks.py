"""Checks of the real training path on this machine's device. Each gives figures that must not pass their limits."""

import json
import signal
import statistics
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

import streamdistill
from streamdistill import Progress, Settings, Stopped
from streamdistill.distributed.ranks import join
from streamdistill.engine.loop import start
from streamdistill.engine.spec import plan_spec
from streamdistill.runs.metrics import read_metrics

STEPS = 8
_EXACT: dict[str, Any] = {"steps": STEPS, "dropout": 0, "precision": "fp32", "compile": "off"}
_QUIET: dict[str, Any] = {"log_every": 1, "eval_every": 0, "save_every": 0}
_READS = {"item", "tolist", "numpy", "nonzero", "masked_select", "__bool__", "__float__", "__int__", "__index__"}

Records = list[dict[str, Any]]


class Figure(NamedTuple):
    name: str
    value: float
    limit: float


@dataclass(frozen=True)
class PathChecks:
    values: dict[str, Any]
    folder: Path  # for this check alone

    def half_precision(self) -> list[Figure]:
        exact = self._train("fp32")
        return [
            Figure(f"{precision} against fp32, relative difference", _relative_difference(records, exact), 0.02)
            for precision in ("bf16", "fp16")
            for records in [self._train(precision, precision=precision, deepspeed=self._config(stage=0))]
        ]

    def cache_parity(self) -> list[Figure]:
        cache = streamdistill.cache(**self.values | _EXACT, out=self.folder / "cache")
        cached, live = self._train("cached", recipe="thesis", cache=cache), self._train("live", recipe="thesis")
        return [Figure("cached against live, difference in loss", _loss_difference(cached, live), 2e-3)]

    def compiled(self) -> list[Figure]:
        """Compare a compiled run, in the device's own precision, with an eager one and with one that is resumed."""
        changes: dict[str, Any] = {"precision": "auto", "compile": "on", "save_every": STEPS}
        unbroken, eager = self._train("compiled", **changes), self._train("eager", precision="auto")
        with suppress(Stopped):
            self._train("resumed", _StopHalfway(), **changes)
        if len(read_metrics(self.folder / "resumed")) == STEPS:
            raise RuntimeError("the run did not stop, so nothing was resumed")
        resumed = self._train("resumed", **changes, eval_every=STEPS)
        return [
            Figure("compiled against eager, relative difference", _relative_difference(unbroken, eager), 0.02),
            Figure("resumed against unbroken, relative difference", _relative_difference(resumed, unbroken), 0.005),
        ]

    def zero_stages(self) -> list[Figure]:
        eager = self._train("eager", precision="auto")
        return [
            Figure(
                f"ZeRO {stage} compiled against ZeRO 0 eager, relative difference",
                _relative_difference(records, eager),
                0.02,
            )
            for stage in (2, 3)
            for records in [self._train(f"zero{stage}", precision="auto", compile="on", deepspeed=self._config(stage))]
        ]

    def pairs(self) -> list[Figure]:
        """Pair the starts of the two corpora's lines, with one word-level teacher as the sentence teacher too."""
        (first, one), (second, other) = self.values["corpus"].items()
        lines = zip(*(Path(corpus).read_text(encoding="utf-8").splitlines() for corpus in (one, other)), strict=False)
        pairs = (
            "\t".join(" ".join(side.split()[: 1 + number % 12]) for side in pair) for number, pair in enumerate(lines)
        )
        (file := self.folder / "pairs.tsv").write_text("\n".join(pairs), encoding="utf-8")
        values = {"parallel": f"{first},{second}={file}", "sentence_teacher": {second: self.values["teachers"][second]}}
        paired = replace(self, values=self.values | values | {"parallel_share": 0.75, "tlm_share": 0.25})
        compiled, eager = paired._train("on", precision="auto", compile="on"), paired._train("off", precision="auto")
        difference = Figure("compiled against eager, relative difference", _relative_difference(compiled, eager), 0.02)
        return [figure._replace(name=f"with pairs, {figure.name}") for figure in (difference, *paired.waits())]

    def waits(self) -> list[Figure]:
        """Count how often the host waits for the device in steps of two micro-batches, and then to read the metrics."""
        changes = {"precision": "auto", "compile": "auto", "dropout": 0.1 * torch.cuda.is_available()}
        halves = {"micro_batch_size": self.values["batch_size"] // 2}
        spec = plan_spec(Settings(**self.values | _EXACT | _QUIET | changes | halves), 1, Progress())
        trainer, _ = start(spec, join(), Progress())
        first, *batches = trainer.batches.build(range(1, STEPS + 1))
        trainer.train_step(first)
        with _noting_waits() as waits:
            for batch in batches:
                trainer.train_step(batch)
            in_steps = len(waits)
            trainer.read_metrics()
        return [
            Figure(
                f"waits for the device in {len(batches)} steps, before {len(waits) - in_steps} for their metrics",
                in_steps,
                0,
            )
        ]

    def all_reduce(self, devices: int) -> list[Figure]:
        """Compare several ranks, which sum their gradients, with one that takes the same batches."""
        alone, shared = self._train("alone"), self._train("shared", devices=devices, micro_batch_size=None)
        return [Figure(f"{devices} ranks against one, relative difference", _relative_difference(shared, alone), 1e-3)]

    def step_seconds(self, devices: int, rows: int) -> float:
        """Time a run's steps with so many rows on each device."""
        usual: dict[str, Any] = {
            "steps": 6 * STEPS,
            "log_every": STEPS,
            "dropout": 0.1,
            "precision": "auto",
            "compile": "auto",
        }
        records = self._train(
            f"timed-{devices}", **usual, devices=devices, batch_size=devices * rows, micro_batch_size=rows
        )
        return statistics.median(record["seconds"] for record in records[2:])

    def _config(self, stage: int) -> Path:
        """From its usual loss scale, fp16 may skip the first updates and so lag behind."""
        config = {"fp16": {"enabled": "auto", "initial_scale_power": 8}, "zero_optimization": {"stage": stage}}
        (file := self.folder / f"zero{stage}.json").write_text(json.dumps(config))
        return file

    def _train(self, name: str, progress: Progress | None = None, **changes: Any) -> Records:
        streamdistill.train(**self.values | _EXACT | _QUIET | changes, out=self.folder / name, progress=progress)
        return [record for record in read_metrics(self.folder / name) if "loss" in record]


class _StopHalfway(Progress):
    def step(self, record: Mapping[str, Any], steps: int) -> None:
        if record["step"] == steps // 2 - 1:
            signal.raise_signal(signal.SIGUSR1)


def _loss_difference(first: Records, second: Records) -> float:
    return max(abs(one["loss"] - other["loss"]) for one, other in zip(first, second, strict=True))


def _relative_difference(records: Records, reference: Records) -> float:
    """Return the largest in a step's loss, or a tenth of that in its gradient norm."""
    return max(
        weight * abs((record[name] or 0) / expected[name] - 1)
        for record, expected in zip(records, reference, strict=True)
        for name, weight in (("loss", 1), ("grad_norm", 0.1))
    )


class _Reads(TorchFunctionMode):
    """A CPU never waits, so this notes the calls that on a GPU would."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[Any] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.found += [function] * (function.__name__ in _READS)
        return function(*args, **kwargs or {})


@contextmanager
def _noting_waits() -> Iterator[list[Any]]:
    if not torch.cuda.is_available():
        with _Reads() as reads:
            yield reads.found
        return
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True, action="ignore") as found:
            warnings.filterwarnings("always", message=".*synchronizing CUDA operation")
            yield found
    finally:
        torch.cuda.set_sync_debug_mode("default")
