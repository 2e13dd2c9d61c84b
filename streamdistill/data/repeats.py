"""Finding the held-out paragraphs that the training text repeats, whole or in part.

Case, punctuation and spacing are ignored. Every letter of the corpus passes here, so all is hashed in NumPy.
"""

import sys
from collections.abc import Sequence
from functools import cache
from itertools import compress

import numpy as np
import regex
from numpy.typing import NDArray

from streamdistill.data import rng

NGRAM_WORDS = 13
# Words tell little in a script without spaces, or in a short sentence. Letters count as shared in runs of this many.
RUN_LETTERS = 32
_MULTIPLIER, _FILTER_BITS = 0x9E3779B97F4A7C15, 24
_SYLLABLES = r"[\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}\p{Ethiopic}\p{Yi}]+"  # each counts as two letters

Sightings = tuple[NDArray[np.int64], ...]  # of whole paragraphs, of n-grams and of runs of letters


class _Text:
    """Hashes of a text's paragraphs, of its n-grams of words and of its runs of letters."""

    def __init__(self, texts: Sequence[str]) -> None:
        characters = np.frombuffer(("\n".join(texts).casefold() + "\n").encode("utf-32-le"), dtype="<u4")
        value_table, weight_table = _letter_tables()
        values, weights = value_table.take(characters), weight_table.take(characters)
        self._weights, self._ends = weights, np.flatnonzero(characters == ord("\n"))
        self.runs = _window_hashes(values.repeat(weights), RUN_LETTERS)

        starts = np.flatnonzero((weights > 0) & (np.roll(weights, 1) == 0))
        values[1:] *= (values[:-1] >> np.uint64(1)) | np.uint64(1)  # each by the one before it, so that order counts
        words = np.add.reduceat(values, starts)
        self.ngrams = _window_hashes(words, NGRAM_WORDS)

        self.paragraph_of_word = self._ends.searchsorted(starts)
        first_words = np.flatnonzero(np.diff(self.paragraph_of_word, prepend=-1))
        place = np.arange(len(words)) - np.repeat(first_words, np.diff(first_words, append=len(words)))
        self.paragraphs = np.add.reduceat(rng.bits(words, place), first_words)  # of those that have words

    def paragraph_of_letter(self) -> NDArray[np.int64]:
        return self._ends.searchsorted(np.arange(len(self._weights))).repeat(self._weights)


class _Watched:
    """Hashes, and which of them have been seen."""

    def __init__(self, hashes: NDArray[np.uint64]) -> None:
        self._sorted, self._order = np.unique(hashes, return_inverse=True)
        self._seen = np.zeros(len(self._sorted), dtype=np.bool_)
        self._filter: NDArray[np.bool_] | None = None  # far quicker than a search, for the many misses

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_filter": None}

    def find(self, hashes: NDArray[np.uint64]) -> NDArray[np.int64]:
        """Return the places of those that are watched."""
        if self._filter is None:
            self._filter = np.zeros(2**_FILTER_BITS, dtype=np.bool_)
            self._filter[_top_bits(self._sorted)] = True
        likely = hashes[self._filter.take(_top_bits(hashes))]
        places = np.minimum(self._sorted.searchsorted(likely), len(self._sorted) - 1)
        return places[self._sorted[places] == likely]

    def note(self, places: NDArray[np.int64]) -> None:
        self._seen[places] = True

    def covered(self, width: int, length: int) -> NDArray[np.bool_]:
        """Return which of `length` items lie in a window of `width` that has been seen."""
        starts = np.flatnonzero(self._seen[self._order])
        edges = np.bincount(starts, minlength=length + 1) - np.bincount(starts + width, minlength=length + 1)
        return edges.cumsum()[:length] > 0


class RepeatFinder:
    def __init__(self, paragraphs: Sequence[str]) -> None:
        """`paragraphs` are the held-out ones, and hold no line breaks."""
        self._paragraphs, self._text = paragraphs, _Text(paragraphs)
        self._paragraph_of_letter = self._text.paragraph_of_letter()
        self._whole, self._ngrams, self._runs = map(
            _Watched, (self._text.paragraphs, self._text.ngrams, self._text.runs)
        )

    def find(self, texts: Sequence[str]) -> Sightings:
        """Look for the paragraphs in some of the training text. It changes nothing, so any process can do it."""
        text = _Text(texts)
        return self._whole.find(text.paragraphs), self._ngrams.find(text.ngrams), self._runs.find(text.runs)

    def note(self, found: Sightings) -> None:
        for watched, places in zip((self._whole, self._ngrams, self._runs), found, strict=True):
            watched.note(places)

    def see(self, texts: Sequence[str]) -> None:
        self.note(self.find(texts))

    def unrepeated(self) -> list[str]:
        """Return the paragraphs that are not repeated in the training text, which the others join."""
        joined = np.zeros(len(self._paragraphs), dtype=np.bool_)
        has_no_words = ~np.isin(np.arange(len(joined)), self._text.paragraph_of_word)  # such as "* * *"
        while (new := (self.seen() | has_no_words) & ~joined).any():
            joined |= new
            self.see(list(compress(self._paragraphs, new)))
        return list(compress(self._paragraphs, ~joined))

    def seen(self) -> NDArray[np.bool_]:
        """Tell for each paragraph whether it was seen whole, or an n-gram of it, or over a third of its letters."""
        count, of_word, of_letter = len(self._paragraphs), self._text.paragraph_of_word, self._paragraph_of_letter
        is_repeated = np.zeros(count, dtype=np.bool_)
        with_words = np.unique(of_word)
        is_repeated[with_words] = self._whole.covered(1, len(with_words))
        is_repeated[of_word[self._ngrams.covered(NGRAM_WORDS, len(of_word))]] = True
        shared = np.bincount(of_letter[self._runs.covered(RUN_LETTERS, len(of_letter))], minlength=count)
        return is_repeated | (3 * shared > np.bincount(of_letter, minlength=count))


def _window_hashes(values: NDArray[np.uint64], width: int) -> NDArray[np.uint64]:
    """Hash each `width` values in a row, by joining two shorter windows that may overlap."""
    reached, multiplier = 1, _MULTIPLIER
    while reached < width:
        shift = min(reached, width - reached)
        values = values[:-shift] * np.uint64(multiplier) + values[shift:]
        reached, multiplier = reached + shift, (multiplier**2 + 2 * shift) % 2**64
    return values


def _top_bits(values: NDArray[np.uint64]) -> NDArray[np.int64]:
    return (values >> np.uint64(64 - _FILTER_BITS)).view(np.int64)


@cache
def _letter_tables() -> tuple[NDArray[np.uint64], NDArray[np.uint8]]:
    """Return a random value and a weight for each letter, mark and digit, and 0 twice for any other character."""
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    weights = np.zeros(len(everything), dtype=np.uint8)
    for run in regex.finditer(r"[\p{L}\p{M}\p{N}\p{Co}]+", everything):
        weights[run.start() : run.end()] = 1
    for run in regex.finditer(_SYLLABLES, everything):
        weights[run.start() : run.end()] *= 2
    return rng.bits(rng.key("letters"), np.arange(len(everything))) * (weights > 0), weights
