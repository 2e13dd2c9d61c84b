"""Which pairs a step has, and where they lie in its rows. Like all of a batch, that follows from the seed and the step.

A pair is drawn for one of two kinds of row. In a sentence row each side is a sequence of its own, `[CLS] side [SEP]`,
whose hidden states are pooled. In a row for translation LM (TLM) the sides are one sequence, `[CLS] first [SEP] second
[SEP]`, which is masked.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdistill.data import rng
from streamdistill.data.pairs.corpus import PairCorpus
from streamdistill.data.pairs.sequences import Packer, Placement, Sequences
from streamdistill.data.pairs.store import TEACHER, Pairs
from streamdistill.data.sampler import RowOrder, sampling_shares

_SPARE_SHARE = 0.25  # of a step's tokens are drawn again from the shortest pairs, to fill what the others leave

Lengths = Callable[[NDArray[np.int64]], NDArray[np.int64]]  # from each side's [pairs, 2], each sequence's [pairs, n]


class Drawn(NamedTuple):
    pairs: Pairs
    places: Placement  # of each pair's sequences, one pair after another
    sources: NDArray[np.int64]  # [pairs], the index of each one's corpus


class PairSampler:
    """Fills a fixed number of rows in every step. Sources share them by α, as languages share theirs."""

    def __init__(
        self, corpora: Sequence[PairCorpus], rows: int, packer: Packer, alpha: float, seed: int, joined: bool
    ) -> None:
        """With `joined`, the rows are for TLM."""
        self.rows, self._corpora, self._packer = rows, corpora, packer
        self._lengths: Lengths = _joined_lengths if joined else np.asarray
        self._key = rng.key("pairs", seed, joined)
        tokens = {str(index): int(self._sizes(it.lengths[:, :TEACHER]).sum()) for index, it in enumerate(corpora)}
        self.shares = [*sampling_shares(tokens, alpha, {}).values()]
        mean_sizes = np.array([*tokens.values()]) / [*map(len, corpora)]
        self.pairs_per_step = (rows * packer.length * np.array(self.shares) / mean_sizes).tolist()
        self._orders = [RowOrder(len(it), seed, f"pairs {index} {joined}") for index, it in enumerate(corpora)]
        self._shortest = int(mean_sizes.argmin())
        self._spares = math.ceil(_SPARE_SHARE * rows * packer.length / mean_sizes.min())

    def draw(self, step: int) -> Drawn:
        """Take each source's next pairs. Those that find no room wait for the next pass, and short ones fill gaps."""
        taken = [
            corpus.read(order.take(math.floor((step - 1) * rate), math.floor(step * rate))[0])
            for corpus, order, rate in zip(self._corpora, self._orders, self.pairs_per_step, strict=True)
        ]
        shortest = self._corpora[self._shortest]
        spares = rng.bits(rng.key(self._key, step), np.arange(self._spares)) % np.uint64(len(shortest))
        pairs = Pairs.concatenate([*taken, shortest.read(spares.astype(np.int64))])
        sources = np.repeat([*range(len(taken)), self._shortest], [*map(len, taken), self._spares])
        lengths, first_spare = pairs.sides.lengths.reshape(-1, 2), len(pairs) - self._spares

        chosen, _ = self._fit(lengths, np.arange(first_spare))
        room = self.rows * self._packer.length - self._sizes(lengths[chosen]).sum()
        fillers = first_spare + np.flatnonzero(self._sizes(lengths[first_spare:]).cumsum() <= room)
        chosen, places = self._fit(lengths, np.concatenate([chosen, fillers]))
        return Drawn(pairs.take(chosen), places, sources[chosen])

    def _sizes(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._packer.sizes(self._lengths(lengths)).sum(axis=1)

    def _fit(self, lengths: NDArray[np.int64], numbers: NDArray[np.int64]) -> tuple[NDArray[np.int64], Placement]:
        """Pack these pairs, and return those that lie wholly within the rows."""
        own = self._lengths(lengths[numbers])
        places = self._packer.place(own.ravel())
        fits = (places.row.reshape(own.shape) < self.rows).all(axis=1)
        return numbers[fits], places.take(fits.repeat(own.shape[1]))


def joined_sides(pairs: Pairs, length: int, is_swapped: NDArray[np.bool_]) -> Sequences:
    """Join each pair's sides for TLM, the second first where `is_swapped`. If too long, both lose the same share."""
    sides = pairs.sides.take((2 * np.arange(len(pairs))[:, None] + (is_swapped[:, None] ^ [0, 1])).ravel())
    texts, room = sides.lengths.reshape(-1, 2) - 2, length - 3
    first = np.minimum(texts[:, 0], np.clip(room * texts[:, 0] // texts.sum(axis=1), 1, room - 1))
    sides = sides.truncated(2 + np.stack([first, room - first], axis=1).ravel())
    return Sequences(np.delete(sides.tokens, sides.starts[1::2]), _joined_lengths(sides.lengths.reshape(-1, 2))[:, 0])


def _joined_lengths(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    return lengths.sum(axis=1, keepdims=True) - 1
