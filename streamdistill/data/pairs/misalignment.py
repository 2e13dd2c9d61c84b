"""Noticing pairs that are no translations of each other. A long sentence has a long one (Gale & Church 1993)."""

import numpy as np
from numpy.typing import NDArray

_WINDOW, _FEWEST_PAIRS = 100, 30
_SENTENCE_CHARACTERS = 20  # the lengths of words tell too little
_LEAST_SPREAD = 0.2  # of the logarithms; text that is sorted by length has less
_LEAST_CORRELATION = 0.4  # translations have about 0.9, and neighbouring sentences up to 0.3


def describe_misalignment(lengths: NDArray[np.int64], copies: int) -> str | None:
    """Say what looks wrong, given each pair's characters [pairs, 2] and how many pairs have equal sides."""
    if len(lengths) < _FEWEST_PAIRS:
        return None
    if 2 * copies > len(lengths):
        return f"{copies:,} of its {len(lengths):,} pairs have the same text on both sides"
    windows = np.array_split(np.arange(len(lengths)), max(len(lengths) // _WINDOW, 1))
    unrelated = [window for window in windows if _are_unrelated(lengths[window])]
    if not unrelated or 50 * len(unrelated) < len(windows):
        return None
    return (
        f"about {sum(map(len, unrelated)):,} of its {len(lengths):,} pairs look misaligned, as the lengths of their "
        f"sides are unrelated; the first are near pairs {unrelated[0][0] + 1:,} to {unrelated[0][-1] + 1:,}"
    )


def _are_unrelated(lengths: NDArray[np.int64]) -> bool:
    logarithms = np.log(lengths)
    if np.median(lengths.max(axis=1)) < _SENTENCE_CHARACTERS or logarithms.std(axis=0).min() < _LEAST_SPREAD:
        return False
    return bool(np.corrcoef(logarithms.T)[0, 1] < _LEAST_CORRELATION)
