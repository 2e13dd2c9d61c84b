"""The token store: a corpus tokenized once, as memory-mapped files that later runs reuse."""

import json
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

FORMAT_VERSION = 1
TOKENS, PASSAGES, COUNTS, SUMMARY = "tokens.bin", "passages.bin", "counts.npy", "store.json"
# A passage is a document, or a stretch of a very long one: the unit that is held out for validation.
PASSAGE = np.dtype([("hash", "<u8"), ("start", "<i8"), ("end", "<i8"), ("bytes", "<u4"), ("spare", "?")])


@dataclass(frozen=True)
class TokenStore:
    folder: Path
    dtype: str
    documents: int
    fingerprint: str  # of the text, whichever files it came in
    text_bytes: int  # of the whole corpus, of which a cap keeps a sample
    text_passages: int

    @classmethod
    def open(cls, folder: Path) -> Self:
        summary = json.loads((folder / SUMMARY).read_text(encoding="utf-8"))
        return cls(folder, **{field.name: summary[field.name] for field in fields(cls)[1:]})

    @cached_property
    def tokens(self) -> NDArray[np.unsignedinteger[Any]]:
        """The teacher's ids of all documents, each followed by a separator."""
        return np.asarray(np.memmap(self.folder / TOKENS, dtype=self.dtype, mode="r"))

    @property
    def passages(self) -> NDArray[np.void]:
        return np.memmap(self.folder / PASSAGES, dtype=PASSAGE, mode="r")

    @property
    def counts(self) -> NDArray[np.int64]:
        """How often each id occurs in `tokens`."""
        return np.load(self.folder / COUNTS)


def is_whole(folder: Path) -> bool:
    """A cluster's scratch space is purged file by file."""
    if not all((folder / name).is_file() for name in (TOKENS, PASSAGES, COUNTS, SUMMARY)):
        return False
    summary = json.loads((folder / SUMMARY).read_text(encoding="utf-8"))
    return (folder / TOKENS).stat().st_size == summary["tokens"] * np.dtype(summary["dtype"]).itemsize
