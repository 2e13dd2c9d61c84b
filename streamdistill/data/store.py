"""The token store: a corpus tokenized once, as memory-mapped files that later runs reuse.

`TokenStore` reads it. `SegmentIndex` says where the segments start that align the student's tokens with the teacher's
(see `vocabulary.alignment`).
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

TOKENS, PASSAGES, COUNTS, SUMMARY = "tokens.bin", "passages.bin", "counts.npy", "store.json"
VALIDATION = "validation.npy"  # from format version 2
# A store for `--tokenization student` also has the student's tokens, and a segment index for each tokenization.
STUDENT_TOKENS, STUDENT_COUNTS = "student-tokens.bin", "student-counts.npy"
STUDENT_SEGMENTS, TEACHER_SEGMENTS = "student-marks.bin", "teacher-marks.bin"
# A passage is a document, or a stretch of a very long one: the unit that is held out for validation.
PASSAGE = np.dtype([("hash", "<u8"), ("start", "<i8"), ("end", "<i8"), ("bytes", "<u4"), ("spare", "?")])
# A segment index is stored in blocks: the count of segment starts before the block, then a bit for each token.
_BLOCK_BITS = 192
_BLOCK = np.dtype([("before", "<i8"), ("bits", "u1", _BLOCK_BITS // 8)])
_SCAN = 2**20  # passages looked at in one go, which keeps memory flat


class SegmentIndex:
    """A bit for each token that says whether it starts a segment. The position past the last token is a start too."""

    def __init__(self, path: Path) -> None:
        self._blocks = np.asarray(np.memmap(path, dtype=_BLOCK, mode="r"))
        self._bytes = self._blocks.view(np.uint8)

    def at(self, positions: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return whether a segment starts at each position."""
        block, bit = np.divmod(positions, _BLOCK_BITS)
        return (self._bytes[block * _BLOCK.itemsize + 8 + (bit >> 3)] << (bit & 7)) & 128 != 0

    def before(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """Count the segment starts before each position."""
        block, bit = np.divmod(positions, _BLOCK_BITS)
        blocks = self._blocks[block]
        inside = np.unpackbits(blocks["bits"], axis=-1) * (np.arange(_BLOCK_BITS) < bit[..., None])
        return blocks["before"] + inside.sum(axis=-1, dtype=np.int64)

    def place_of(self, segments: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the position at which each segment starts. Segments are numbered from 0."""
        low, high = np.zeros_like(segments), np.full_like(segments, len(self._blocks))
        for _ in range(len(self._blocks).bit_length()):  # np.searchsorted would copy the whole column first
            middle = (low + high) // 2
            reached = self._blocks["before"][middle] <= segments
            low, high = np.where(reached, middle, low), np.where(reached, high, middle)
        blocks = self._blocks[low]
        counted = blocks["before"][..., None] + np.unpackbits(blocks["bits"], axis=-1).cumsum(axis=-1, dtype=np.int64)
        return low * _BLOCK_BITS + (counted > segments[..., None]).argmax(axis=-1)


class SegmentIndexWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._count, self._rest = file, 0, np.zeros(0, dtype=np.bool_)

    def write(self, starts: NDArray[np.bool_]) -> None:
        starts = np.concatenate([self._rest, starts])
        whole, self._rest = np.split(starts, [len(starts) - len(starts) % _BLOCK_BITS])
        bits, blocks = whole.reshape(-1, _BLOCK_BITS), np.zeros(len(whole) // _BLOCK_BITS, dtype=_BLOCK)
        counts = bits.sum(axis=1)
        blocks["bits"], blocks["before"] = np.packbits(bits, axis=1), self._count + np.cumsum(counts) - counts
        self._count += int(counts.sum())
        self._file.write(blocks.tobytes())

    def finish(self) -> None:
        """Write the final start, just past the last token, and pad the last block."""
        self.write(np.arange(_BLOCK_BITS - len(self._rest)) == 0)


@dataclass(frozen=True)
class TokenStore:
    folder: Path
    dtype: str
    documents: int
    fingerprint: str  # of the text, whichever files it came in
    text_bytes: int  # of the whole corpus, of which a cap keeps a sample
    text_passages: int
    student_dtype: str | None = None
    repeated_share: float = 0.0  # of a validation text's paragraphs: those that the corpus has, which are left out

    @classmethod
    def open(cls, folder: Path) -> Self:
        summary = json.loads((folder / SUMMARY).read_text(encoding="utf-8"))
        return cls(folder, **{field.name: summary[field.name] for field in fields(cls)[1:] if field.name in summary})

    @cached_property
    def tokens(self) -> NDArray[np.unsignedinteger[Any]]:
        """Return the teacher ids of all documents, each followed by a separator."""
        return np.asarray(np.memmap(self.folder / TOKENS, dtype=self.dtype, mode="r"))

    @property
    def passages(self) -> NDArray[np.void]:
        return np.memmap(self.folder / PASSAGES, dtype=PASSAGE, mode="r")

    def find_passages(self, wanted: Callable[[NDArray[np.void]], NDArray[np.bool_]]) -> NDArray[np.void]:
        """Return the passages for which `wanted`, which takes many at once, is true."""
        passages = self.passages
        chunks = (passages[start : start + _SCAN] for start in range(0, len(passages), _SCAN))
        return np.concatenate([chunk[wanted(chunk)] for chunk in chunks])

    @property
    def validation_hashes(self) -> NDArray[np.uint64]:
        """Return the hashes of the passages that are held out."""
        return np.load(self.folder / VALIDATION)

    @property
    def counts(self) -> NDArray[np.int64]:
        """Return how often each id occurs in `tokens`."""
        return np.load(self.folder / COUNTS)

    @cached_property
    def student_tokens(self) -> NDArray[np.unsignedinteger[Any]]:
        """Return the same documents in student ids, as numbered before any pruning of the vocabulary."""
        return np.asarray(np.memmap(self.folder / STUDENT_TOKENS, dtype=self.student_dtype or "", mode="r"))

    @property
    def student_counts(self) -> NDArray[np.int64]:
        return np.load(self.folder / STUDENT_COUNTS)

    @cached_property
    def student_segments(self) -> SegmentIndex:
        return SegmentIndex(self.folder / STUDENT_SEGMENTS)

    @cached_property
    def teacher_segments(self) -> SegmentIndex:
        return SegmentIndex(self.folder / TEACHER_SEGMENTS)


def is_whole(folder: Path) -> bool:
    """Return whether all of a store's files exist at their recorded sizes. Clusters purge scratch file by file."""
    try:
        sizes = json.loads((folder / SUMMARY).read_text(encoding="utf-8"))["files"]
        return bool(sizes) and all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (AttributeError, FileNotFoundError, KeyError, NotADirectoryError, TypeError, ValueError):
        return False
