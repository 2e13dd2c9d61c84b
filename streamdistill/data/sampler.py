"""Which rows a step has: the languages' shares, and the order of each one's rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from streamdistill.config.settings import Settings
from streamdistill.data import rng
from streamdistill.data.batch import Batch, language_ranges
from streamdistill.data.corpus import RowSource

BLOCK_ROWS = 128
WINDOW_BLOCKS = 128


class Sampler:
    """A step's global batch is a pure function of the seed, the step, the corpora and the data settings.

    Its rows are grouped by language, in sorted order, so that a part of it needs as few teachers as it can.
    """

    def __init__(self, corpora: Mapping[str, RowSource], settings: Settings, pair_rows: int = 0) -> None:
        """`pair_rows` of each batch hold pairs, and are not this sampler's."""
        self._corpora, self._seed, self.batch_size = corpora, settings.seed, settings.batch_size - pair_rows
        sizes = {language: len(corpus) for language, corpus in corpora.items()}
        self.shares = sampling_shares(sizes, settings.alpha, settings.share)
        self._orders = {language: RowOrder(size, settings.seed, language) for language, size in sizes.items()}
        self.drawn = lru_cache(maxsize=2)(self._drawn)

    def row_counts(self, step: int) -> dict[str, int]:
        """Return each language's number of rows in a step, counted from 1."""
        before, after = self.drawn(step - 1), self.drawn(step)
        return {language: after[language] - before[language] for language in sorted(self._corpora)}

    def batches(self, step: int, start: int = 0, stop: int | None = None) -> dict[str, Batch]:
        """Build rows `start` to `stop` of a step's global batch, and no others."""
        return self.batches_of([step], start, self.batch_size if stop is None else stop)[0]

    def batches_of(self, steps: Sequence[int], start: int, stop: int) -> list[dict[str, Batch]]:
        """Build the same rows of several steps. A few rows take NumPy almost as long as many."""
        picks: dict[str, dict[int, tuple[NDArray[np.int64], NDArray[np.int64]]]] = defaultdict(dict)
        for index, step in enumerate(steps):
            before = self.drawn(step - 1)
            for language, first, last in language_ranges(self.row_counts(step), start, stop):
                picks[language][index] = self._orders[language].take(before[language] + first, before[language] + last)
        batches: list[dict[str, Batch]] = [{} for _ in steps]
        for language, by_step in sorted(picks.items()):
            joined, first = self._corpora[language].masked(*map(np.concatenate, zip(*by_step.values(), strict=True))), 0
            for index, (rows, _) in by_step.items():
                batches[index][language] = joined.cut(first, first := first + len(rows))
        return batches

    def _drawn(self, steps: int) -> dict[str, int]:
        """Count each language's rows in the first `steps` steps."""
        return rows_drawn(self.shares, self._seed, steps * self.batch_size)


def sampling_shares(row_counts: Mapping[str, int], alpha: float, fixed: Mapping[str, float]) -> dict[str, float]:
    """Return q_i = n_i^α / Σ n_j^α, over what the fixed shares leave."""
    free = {language: count for language, count in row_counts.items() if language not in fixed}
    weights = {language: (count / max(free.values())) ** alpha for language, count in free.items()}
    left, total = 1 - sum(fixed.values()), sum(sorted(weights.values()))
    return {
        language: fixed[language] if language in fixed else left * weights[language] / total for language in row_counts
    }


def rows_drawn(shares: Mapping[str, float], seed: int, total: int) -> dict[str, int]:
    """Count how many of a run's first `total` rows come from each language.

    This is systematic sampling: each language in turn takes its part of the remaining rows at even intervals, from a
    random offset. Any row is of a language with that language's probability, a rare language is never rounded away,
    and the counts at any step need no record of the steps before it.
    """
    drawn = dict.fromkeys(shares, 0)
    share_left = sum(map(Fraction, shares.values()))
    for language in sorted(shares):
        if share := Fraction(shares[language]):
            offset = Fraction(rng.key("mixture", seed, language), 2**64)
            drawn[language] = int(total * share / share_left + offset)
            total -= drawn[language]
            share_left -= share
    return drawn


class RowOrder:
    """An endless sequence of rows, in which each pass holds every row once.

    Each pass shuffles blocks of rows, and then the rows within a window of blocks. Reading thus stays within a few
    thousand rows at a time, however large the corpus is.
    """

    def __init__(self, row_count: int, seed: int, language: str) -> None:
        self._row_count, self._key = row_count, rng.key("order", seed, language)
        self._windows = lru_cache(maxsize=2)(self._plan_windows)
        self._window_rows = lru_cache(maxsize=2)(self._shuffle_window)

    def take(self, start: int, stop: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the rows from `start` to `stop` of the sequence, and the pass of each."""
        passes = np.arange(start, stop) // self._row_count
        pieces = [np.zeros(0, dtype=np.int64)]
        while start < stop:
            pass_number, offset = divmod(start, self._row_count)
            _, window_starts = self._windows(pass_number)
            window = int(np.searchsorted(window_starts, offset, side="right")) - 1
            pieces.append(self._window_rows(pass_number, window)[offset - window_starts[window] :][: stop - start])
            start += len(pieces[-1])
        return np.concatenate(pieces), passes

    def _plan_windows(self, pass_number: int) -> tuple[list[NDArray[np.int64]], NDArray[np.int64]]:
        """Return each window's blocks, and the offset in the pass at which it starts."""
        block_count = -(-self._row_count // BLOCK_ROWS)
        blocks = rng.shuffled(np.arange(block_count), rng.key(self._key, "blocks", pass_number))
        windows = np.array_split(blocks, -(-block_count // WINDOW_BLOCKS))
        sizes = [np.minimum(BLOCK_ROWS, self._row_count - window * BLOCK_ROWS).sum() for window in windows]
        return windows, np.cumsum([0, *sizes])

    def _shuffle_window(self, pass_number: int, window: int) -> NDArray[np.int64]:
        blocks = self._windows(pass_number)[0][window]
        rows = (blocks[:, None] * BLOCK_ROWS + np.arange(BLOCK_ROWS)).ravel()
        return rng.shuffled(rows[rows < self._row_count], rng.key(self._key, "rows", pass_number))
