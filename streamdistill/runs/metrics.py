"""Reading `metrics.jsonl`."""

import json
from pathlib import Path
from typing import Any

METRICS = "metrics.jsonl"


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """Return the records of `metrics.jsonl`, up to the first line that a kill or a power cut left unfinished."""
    records = []
    path = folder / METRICS
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            records.append(json.loads(line))
        except ValueError:
            break
    return records
