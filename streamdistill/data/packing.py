"""Cutting a stream of tokens into `[CLS] … [SEP]` rows that are addressed by index."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdistill.vocabulary.teacher import SpecialIds


class PackedRows:
    """The `spans` of `tokens`, end to end. Only the last row is padded."""

    def __init__(self, tokens: NDArray[Any], spans: NDArray[np.int64], special: SpecialIds, seq_len: int) -> None:
        self._tokens, self._spans, self._special, self.seq_len = tokens, spans, special, seq_len
        self._starts = np.concatenate([[0], np.cumsum(spans[:, 1] - spans[:, 0])])  # of each span, in the stream
        # The last row's own [SEP] closes the last document.
        self.token_count = int(self._starts[-1]) - int(len(spans) > 0 and tokens[spans[-1, 1] - 1] == special.sep)

    def __len__(self) -> int:
        return -(-self.token_count // (self.seq_len - 2))

    def read(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The teacher's ids [rows, seq_len], and each row's length without padding [rows]."""
        width = self.seq_len - 2
        place = rows[:, None] * width + np.arange(width)
        filled = place < self.token_count
        place = np.minimum(place, self.token_count - 1)
        span = np.searchsorted(self._starts, place, side="right") - 1
        text = self._tokens[self._spans[span, 0] + place - self._starts[span]]

        lengths = filled.sum(axis=1) + 2
        teacher_ids = np.full((len(rows), self.seq_len), self._special.pad, dtype=np.int64)
        teacher_ids[:, 0] = self._special.cls
        teacher_ids[:, 1:-1] = np.where(filled, text, self._special.pad)
        teacher_ids[np.arange(len(rows)), lengths - 1] = self._special.sep
        return teacher_ids, lengths
