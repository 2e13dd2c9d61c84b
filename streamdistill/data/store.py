"""The token store: a corpus tokenized once, as memory-mapped files that later runs reuse."""

import json
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamdistill.data.marks import Marks

FORMAT_VERSION = 1
TOKENS, PASSAGES, COUNTS, SUMMARY = "tokens.bin", "passages.bin", "counts.npy", "store.json"
# A store for `--tokenization student` also has the student's tokens, and on both sides a mark where a segment opens.
STUDENT_TOKENS, STUDENT_COUNTS = "student-tokens.bin", "student-counts.npy"
STUDENT_MARKS, TEACHER_MARKS = "student-marks.bin", "teacher-marks.bin"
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
    student_dtype: str | None = None

    @classmethod
    def open(cls, folder: Path) -> Self:
        summary = json.loads((folder / SUMMARY).read_text(encoding="utf-8"))
        return cls(folder, **{field.name: summary[field.name] for field in fields(cls)[1:] if field.name in summary})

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

    @cached_property
    def student_tokens(self) -> NDArray[np.unsignedinteger[Any]]:
        """The same documents in the ids of the union, before any pruning."""
        return np.asarray(np.memmap(self.folder / STUDENT_TOKENS, dtype=self.student_dtype or "", mode="r"))

    @property
    def student_counts(self) -> NDArray[np.int64]:
        return np.load(self.folder / STUDENT_COUNTS)

    @cached_property
    def student_marks(self) -> Marks:
        return Marks(self.folder / STUDENT_MARKS)

    @cached_property
    def teacher_marks(self) -> Marks:
        return Marks(self.folder / TEACHER_MARKS)


def is_whole(folder: Path) -> bool:
    """A cluster's scratch space is purged file by file."""
    if not (folder / SUMMARY).is_file():
        return False
    sizes = json.loads((folder / SUMMARY).read_text(encoding="utf-8")).get("files")
    return bool(sizes) and all((folder / it).is_file() and (folder / it).stat().st_size == sizes[it] for it in sizes)
