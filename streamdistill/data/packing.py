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
        """The ids [rows, seq_len], and each row's length without padding [rows]."""
        return self.read_from(rows * (self.seq_len - 2))[:2]

    def read_from(self, starts: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """The same for rows that start anywhere, and where their text is stored [rows, seq_len - 2]."""
        places = starts[:, None] + np.arange(self.seq_len - 2)
        filled = places < self.token_count
        stored = self.stored_at(np.minimum(places, self.token_count - 1))

        lengths = filled.sum(axis=1) + 2
        ids = np.full((len(starts), self.seq_len), self._special.pad, dtype=np.int64)
        ids[:, 0] = self._special.cls
        ids[:, 1:-1] = np.where(filled, self._tokens[stored], self._special.pad)
        ids[np.arange(len(starts)), lengths - 1] = self._special.sep
        return ids, lengths, stored

    def stored_at(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """From places in the stream to places in `tokens`."""
        span = np.searchsorted(self._starts, places, side="right") - 1
        return self._spans[span, 0] + places - self._starts[span]

    def place_of(self, stored: NDArray[np.int64]) -> NDArray[np.int64]:
        """The other way round."""
        span = np.searchsorted(self._spans[:, 0], stored, side="right") - 1
        return self._starts[span] + stored - self._spans[span, 0]
