"""A run's pairs: those that it trains on, and those that it holds out to measure retrieval."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamdistill.data import rng
from streamdistill.data.pairs.store import TEACHER, Pairs, PairStore

_HELD_OUT_SHARE, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.05, 10, 500


@dataclass(frozen=True)
class PairSource:
    """One `--parallel` entry, ready on this machine's disk."""

    languages: tuple[str, str]  # sorted, as its pairs' sides are
    given: str
    store: PairStore
    empty: int  # pairs that are left out, as a side is empty


class PairCorpus:
    """One source's pairs, by number."""

    def __init__(self, source: PairSource, renumbered: NDArray[np.int64], held_out: NDArray[np.int64]) -> None:
        self.source, self._renumbered = source, renumbered
        self._training = np.delete(np.arange(source.store.count), held_out)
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
    corpora = []
    for source in sources:
        alike = [other.store for other in sources if other.languages == source.languages]
        is_longest = source.store is max(alike, key=lambda store: store.index["lengths"][:, :TEACHER].mean())
        held_out = _choose_held_out(source.store, alike) if is_longest else np.zeros(0, dtype=np.int64)
        corpora.append(PairCorpus(source, renumbered, held_out))
    return corpora


def _choose_held_out(store: PairStore, alike: list[PairStore]) -> NDArray[np.int64]:
    """Choose pairs by the hash of their text, among those whose sides no other pair of the two languages has."""
    count, text_ids = min(int(_HELD_OUT_SHARE * store.count), _MOST_HELD_OUT), store.index["text_ids"]
    candidates = np.argsort(rng.bits(text_ids[:, 0].astype(np.uint64), text_ids[:, 1]), kind="stable")[: 8 * count]
    for side in range(2):
        wanted = text_ids[candidates, side]
        found = [ids[np.isin(ids, wanted)] for other in alike for ids in [other.index["text_ids"][:, side]]]
        ids, occurrences = np.unique(np.concatenate(found), return_counts=True)
        candidates = candidates[np.isin(wanted, ids[occurrences == 1])]
    return candidates[: count if min(count, len(candidates)) >= _FEWEST_HELD_OUT else 0]
