"""Downloading only as many of a Hub data set's files as `--max-text` needs."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from streamdistill.data import rng
from streamdistill.data.work_folder import TextCache
from streamdistill.readers.common import Reading, as_document, find_column
from streamdistill.readers.sources import explaining_hub_failure, load_from_hub
from streamdistill.utils.progress import Progress

_FILE = "text.jsonl"


def hub_sample(source: str, reading: Reading, cap: int, work_folder: Path, version: int, progress: Progress) -> Path:
    """Return a JSON Lines file of whole shards, taken in a fixed random order until they hold `cap` bytes of text.

    It stays in the work folder, so that later commands need no network.
    """

    def build(folder: Path) -> dict[str, Any]:
        dataset, size = load_from_hub(source, "train", streaming=True), 0
        with progress.task(f"downloading {source}", max(cap, 1)) as advance, (folder / _FILE).open("wb") as file:
            for shard in rng.shuffled(np.arange(dataset.num_shards), rng.key("shards")).tolist():
                for row in explaining_hub_failure(source, dataset.shard(dataset.num_shards, shard)):
                    field = find_column(source, [*row], reading.text_field)
                    text = as_document(source, field, row[field])
                    file.write(json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n")
                    advance(min(size := size + len(text.encode()), cap))
                if size >= cap:
                    break
        return {}

    return TextCache(work_folder, version, [source], [source]).folder("hub", [reading.text_field, cap], build) / _FILE
