"""`metrics.jsonl`, and the same figures for TensorBoard."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

METRICS = "metrics.jsonl"


class MetricsLog:
    def __init__(self, folder: Path) -> None:
        self._lines = (folder / METRICS).open("w", encoding="utf-8", buffering=1)
        self._board = SummaryWriter(str(folder / "tensorboard"), flush_secs=30)

    def write(self, record: Mapping[str, Any]) -> None:
        self._lines.write(json.dumps(record, ensure_ascii=False) + "\n")
        for tag, value in _scalars(record):
            if tag != "step":
                self._board.add_scalar(tag, value, record["step"])

    def close(self) -> None:
        self._lines.close()
        self._board.close()


def _scalars(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in record.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, f"{prefix}{name}/")
        elif value is not None:
            yield prefix + name, value
