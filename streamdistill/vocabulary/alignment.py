"""Aligning two tokenizations of one text. A segment is the text between two token boundaries that both have."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

Spans = Sequence[tuple[int, int]]  # each token's characters; a closing separator's lie just past the text's end


def segment_starts(
    texts: Sequence[str], first: Sequence[Spans], second: Sequence[Spans]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return, for each tokenization, a mask of the tokens that start a segment, over all texts concatenated.

    The nth segment covers the same characters in both.
    """
    characters = np.frombuffer("".join(text + "." for text in texts).encode("utf-32-le"), dtype="<u4")
    # Spaces are not counted, as tokenizers differ in whether a word's span includes the one before it.
    nonspace_before = np.concatenate([[0], np.cumsum(characters > ord(" "))])
    origins = np.cumsum([0, *(len(text) + 1 for text in texts[:-1])])
    cuts = [_cuts(side, origins, nonspace_before) for side in (first, second)]
    shared = np.zeros((2, nonspace_before[-1] + 2), dtype=np.bool_)  # its last column stands for no cut
    for side, positions in enumerate(cuts):
        shared[side, positions[positions >= 0]] = True
    both = shared[0] & shared[1]
    return both[cuts[0]], both[cuts[1]]


def split_equal_segments(
    starts: tuple[NDArray[np.bool_], NDArray[np.bool_]], first: NDArray[np.int64], second: NDArray[np.int64]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Where a segment has the same ids on both sides, such as the bytes of one character, make each a segment."""
    lengths = [np.diff(np.flatnonzero(side), append=len(side)) for side in starts]
    is_equal = lengths[0] == lengths[1]
    inside = [np.repeat(is_equal, side) for side in lengths]
    numbers = np.repeat(np.arange(len(is_equal)), lengths[0])[inside[0]]
    is_equal[numbers[first[inside[0]] != second[inside[1]]]] = False
    return starts[0] | np.repeat(is_equal, lengths[0]), starts[1] | np.repeat(is_equal, lengths[1])


def _cuts(spans: Sequence[Spans], origins: NDArray[np.int64], nonspace_before: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each token's start, counted in non-space characters, or -1 if it overlaps an earlier token."""
    counts = np.array([len(text_spans) for text_spans in spans], dtype=np.int64)
    flat = np.fromiter(chain.from_iterable(chain.from_iterable(spans)), dtype=np.int64).reshape(-1, 2)
    flat[(np.cumsum(counts) - counts)[counts > 0], 0] = 0  # whatever a tokenizer drops at the start of a text
    starts, ends = nonspace_before[flat + np.repeat(origins, counts)[:, None]].T
    free_from = np.maximum.accumulate(np.maximum(ends, starts + 1))
    return np.where(starts >= np.concatenate([[0], free_from])[:-1], starts, -1)
