"""A bit for each token of a store, which can be counted and searched at any place in constant memory."""

from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

_BLOCK_BITS = 192
_BLOCK = np.dtype([("before", "<i8"), ("bits", "u1", _BLOCK_BITS // 8)])


class Marks:
    """The place just past the last token is marked too."""

    def __init__(self, path: Path) -> None:
        self._blocks = np.asarray(np.memmap(path, dtype=_BLOCK, mode="r"))
        self._bytes = self._blocks.view(np.uint8)

    def at(self, places: NDArray[np.int64]) -> NDArray[np.bool_]:
        block, bit = np.divmod(places, _BLOCK_BITS)
        return (self._bytes[block * _BLOCK.itemsize + 8 + (bit >> 3)] << (bit & 7)) & 128 != 0

    def before(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """How many marks come before each place."""
        block, bit = np.divmod(places, _BLOCK_BITS)
        blocks = self._blocks[block]
        inside = np.unpackbits(blocks["bits"], axis=-1) * (np.arange(_BLOCK_BITS) < bit[..., None])
        return blocks["before"] + inside.sum(axis=-1, dtype=np.int64)

    def place_of(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        """Of each mark, counted from 0."""
        low, high = np.zeros_like(numbers), np.full_like(numbers, len(self._blocks))
        for _ in range(len(self._blocks).bit_length()):  # np.searchsorted would copy the whole column first
            middle = (low + high) // 2
            reached = self._blocks["before"][middle] <= numbers
            low, high = np.where(reached, middle, low), np.where(reached, high, middle)
        blocks = self._blocks[low]
        counted = blocks["before"][..., None] + np.unpackbits(blocks["bits"], axis=-1).cumsum(axis=-1, dtype=np.int64)
        return low * _BLOCK_BITS + (counted > numbers[..., None]).argmax(axis=-1)


class MarkWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._count, self._rest = file, 0, np.zeros(0, dtype=np.bool_)

    def write(self, marks: NDArray[np.bool_]) -> None:
        marks = np.concatenate([self._rest, marks])
        whole, self._rest = np.split(marks, [len(marks) - len(marks) % _BLOCK_BITS])
        bits, blocks = whole.reshape(-1, _BLOCK_BITS), np.zeros(len(whole) // _BLOCK_BITS, dtype=_BLOCK)
        counts = bits.sum(axis=1)
        blocks["bits"], blocks["before"] = np.packbits(bits, axis=1), self._count + np.cumsum(counts) - counts
        self._count += int(counts.sum())
        self._file.write(blocks.tobytes())

    def finish(self) -> None:
        self.write(np.arange(_BLOCK_BITS - len(self._rest)) == 0)
