"""A run's pairs: those that it trains on, and those that it holds out to measure retrieval."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from streamdistill.data import rng
from streamdistill.data.pairs.store import TEACHER, Pairs, PairStore

_HELD_OUT_SHARE, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.05, 10, 500
_FEWEST_PAIRS = 100  # of a source that holds any out


@dataclass(frozen=True)
class PairSource:
    """One `--parallel` entry, ready on this machine's disk."""

    languages: tuple[str, str]  # sorted, as its pairs' sides are
    given: str
    store: PairStore
    empty: int  # pairs that are left out, as a side is empty


class PairCorpus:
    """One source's pairs, by number."""

    def __init__(
        self,
        source: PairSource,
        renumbered: NDArray[np.int64],
        held_out: NDArray[np.int64],
        held_texts: NDArray[np.int64],
    ) -> None:
        """`held_out` are its own pairs to hold out. It also skips all that have one of the run's `held_texts`."""
        self.source, self._renumbered = source, renumbered
        self._training = np.flatnonzero(~np.isin(source.store.index["text_ids"], held_texts).any(axis=1))
        self.held_out = source.store.read(held_out, renumbered)

    def __len__(self) -> int:
        return len(self._training)

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The tokens of each training pair's sides, and the sentence teacher's: [pairs, 3]."""
        return self.source.store.index["lengths"][self._training].astype(np.int64)

    def read(self, numbers: NDArray[np.int64]) -> Pairs:
        return self.source.store.read(self._training[numbers], self._renumbered)

    def sample(self, count: int) -> Pairs:
        """Return training pairs from all over the source."""
        count = min(count, len(self))
        return self.read(np.arange(count) * len(self) // count)


def pair_corpora(sources: Sequence[PairSource], renumbered: NDArray[np.int64]) -> list[PairCorpus]:
    """Hold out pairs for each two languages, from their source with the longest. The order of flags does not matter."""
    sources = sorted(sources, key=lambda source: (source.languages, source.store.fingerprint))
    held_out, held_texts = {}, np.zeros(0, dtype=np.int64)
    for _, alike in groupby(sources, key=lambda source: source.languages):
        longest = max(alike, key=lambda source: source.store.index["lengths"][:, :TEACHER].mean())
        held_out[longest] = _choose_held_out(longest.store, held_texts)
        held_texts = np.append(held_texts, longest.store.index["text_ids"][held_out[longest]])
    corpora = [PairCorpus(source, renumbered, held_out.get(source, held_texts[:0]), held_texts) for source in sources]
    return [corpus for corpus in corpora if len(corpus)]


def _choose_held_out(store: PairStore, held_texts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Choose pairs by the hash of their text, among those whose sides the source has once.

    Those that other languages' pairs hold out come first, so that text in many languages loses the same lines in each.
    """
    count, text_ids = (
        min(max(int(_HELD_OUT_SHARE * store.count), _FEWEST_HELD_OUT), _MOST_HELD_OUT),
        store.index["text_ids"],
    )
    hashes = rng.bits(text_ids[:, 0].astype(np.uint64), text_ids[:, 1])
    candidates = np.lexsort([hashes, ~np.isin(text_ids, held_texts).any(axis=1)])[: 8 * count]
    for side in text_ids.T:
        ids, occurrences = np.unique(side[np.isin(side, side[candidates])], return_counts=True)
        candidates = candidates[np.isin(side[candidates], ids[occurrences == 1])]
    return candidates[: count if store.count >= _FEWEST_PAIRS and len(candidates) >= _FEWEST_HELD_OUT else 0]
