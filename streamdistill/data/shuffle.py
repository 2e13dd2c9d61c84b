"""The order of a language's rows: in each pass, blocks are shuffled, and then rows within a window of blocks.

Reading thus stays within a few thousand rows at a time, however large the corpus is.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from streamdistill.data import draws

BLOCK_ROWS = 128
WINDOW_BLOCKS = 128


class RowOrder:
    """An endless sequence of rows, in which each pass holds every row once."""

    def __init__(self, row_count: int, seed: int, language: str) -> None:
        self._row_count, self._key = row_count, draws.key("order", seed, language)
        self._windows = lru_cache(maxsize=2)(self._plan_windows)
        self._window_rows = lru_cache(maxsize=2)(self._shuffle_window)

    def take(self, start: int, stop: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The rows at these places of the sequence, and the pass of each."""
        passes = np.arange(start, stop) // self._row_count
        pieces = [np.zeros(0, dtype=np.int64)]
        while start < stop:
            pass_number, place = divmod(start, self._row_count)
            _, window_starts = self._windows(pass_number)
            window = int(np.searchsorted(window_starts, place, side="right")) - 1
            pieces.append(self._window_rows(pass_number, window)[place - window_starts[window] :][: stop - start])
            start += len(pieces[-1])
        return np.concatenate(pieces), passes

    def _plan_windows(self, pass_number: int) -> tuple[list[NDArray[np.int64]], NDArray[np.int64]]:
        """Each window's blocks, and the place in the pass at which it starts."""
        block_count = -(-self._row_count // BLOCK_ROWS)
        blocks = draws.shuffled(np.arange(block_count), draws.key(self._key, "blocks", pass_number))
        windows = np.array_split(blocks, -(-block_count // WINDOW_BLOCKS))
        sizes = [np.minimum(BLOCK_ROWS, self._row_count - window * BLOCK_ROWS).sum() for window in windows]
        return windows, np.cumsum([0, *sizes])

    def _shuffle_window(self, pass_number: int, window: int) -> NDArray[np.int64]:
        blocks = self._windows(pass_number)[0][window]
        rows = (blocks[:, None] * BLOCK_ROWS + np.arange(BLOCK_ROWS)).ravel()
        return draws.shuffled(rows[rows < self._row_count], draws.key(self._key, "rows", pass_number))
