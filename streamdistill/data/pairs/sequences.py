"""Token sequences of any length, and packing them into rows of one length."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamdistill.data.batch import Packing, Rows


@dataclass(frozen=True)
class Sequences:
    tokens: NDArray[np.int64]  # of one sequence after another
    lengths: NDArray[np.int64]

    @classmethod
    def of(cls, sequences: Sequence[list[int]]) -> Self:
        return cls(np.fromiter(chain(*sequences), dtype=np.int64), np.array([*map(len, sequences)]))

    @classmethod
    def gather(cls, tokens: NDArray[Any], starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> Self:
        return cls(tokens.take(ranges(starts, lengths)).astype(np.int64), lengths)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([part.tokens for part in parts]), np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        return np.cumsum(self.lengths) - self.lengths

    def take(self, numbers: NDArray[np.int64]) -> Self:
        return self.gather(self.tokens, self.starts[numbers], self.lengths[numbers])

    def truncated(self, limits: NDArray[np.int64] | int) -> Self:
        """Cut the sequences to these lengths. Each keeps its last token, the separator."""
        cut = self.gather(self.tokens, self.starts, np.minimum(self.lengths, limits))
        cut.tokens[cut.starts + cut.lengths - 1] = self.tokens[self.starts + self.lengths - 1]
        return cut


class Placement(NamedTuple):
    """Where each of some sequences lies."""

    row: NDArray[np.int64]
    column: NDArray[np.int64]
    rank: NDArray[np.int64]  # among its row's sequences

    def take(self, numbers: NDArray[Any]) -> "Placement":
        return Placement(self.row[numbers], self.column[numbers], self.rank[numbers])


@dataclass(frozen=True)
class Packer:
    length: int  # of a row
    pad_id: int
    shares_rows: bool  # False for a model that cannot keep a row's sequences apart

    def sizes(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return how much of a row each sequence takes."""
        return np.minimum(lengths, self.length) if self.shares_rows else np.full_like(lengths, self.length)

    def place(self, lengths: NDArray[np.int64]) -> Placement:
        """Fill row after row, each time with the longest sequence that fits (first-fit decreasing)."""
        sizes = self.sizes(lengths)
        order = np.argsort(-sizes, kind="stable")[::-1]
        numbers, left, places = order.tolist(), sizes[order].tolist(), [(0, 0, 0)] * len(sizes)
        row = column = rank = 0
        while left:
            if (at := bisect_right(left, self.length - column) - 1) < 0:
                row, column, rank, at = row + 1, 0, 0, -1
            places[numbers.pop(at)] = row, column, rank
            column, rank = column + left.pop(at), rank + 1
        return Placement(*np.array(places, dtype=np.int64).reshape(-1, 3).T)

    def rows(self, sequences: Sequences, places: Placement, start: int, stop: int) -> tuple[Rows, NDArray[np.int64]]:
        """Build rows `start` to `stop`, unmasked and to be pooled. Also return the numbers of their sequences."""
        inside = np.flatnonzero((places.row >= start) & (places.row < stop))
        sequences, places, shape = sequences.take(inside), places.take(inside), (stop - start, self.length)
        cells = ranges((places.row - start) * self.length + places.column, sequences.lengths)
        input_ids, sequence_index, position_ids = (np.full(shape, fill) for fill in (self.pad_id, -1, 0))
        input_ids.put(cells, sequences.tokens)
        sequence_index.put(cells, places.rank.repeat(sequences.lengths))
        position_ids.put(cells, ranges(0 * sequences.lengths, sequences.lengths))
        packing = Packing(sequence_index, position_ids, stop - start, places.row - start, places.rank)
        return Rows(input_ids, None, cells[:0], cells[:0], packing=packing), inside

    def all_rows(self, sequences: Sequences, step: int = 1) -> Rows:
        """Pack the sequences into the rows that they need. More than `step` are rounded up to a multiple of it."""
        places = self.place(sequences.lengths)
        count = int(places.row.max()) + 1
        return self.rows(sequences, places, 0, count + -count % step * (count > step))[0]


def ranges(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Join `range(start, start + length)` for each start and length."""
    return (starts - (np.cumsum(lengths) - lengths)).repeat(lengths) + np.arange(lengths.sum())
