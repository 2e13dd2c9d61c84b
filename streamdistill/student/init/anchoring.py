"""Moving the first embeddings of a new language's tokens to those of their translations, after Remy et al. (2024)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamdistill.data.batch import Rows
from streamdistill.data.pairs.sequences import ranges
from streamdistill.data.pairs.store import Pairs

_NEW_SHARE = 0.1  # a language is new to the backbone if so much of its text is in tokens that the backbone lacks
_FREQUENCY_RATIO = 10  # and an old token belongs to it if the known languages use it so much more rarely
_ITERATIONS = 5
_DIAGONAL = 4.0  # how much a translation is expected at the same place in its sentence, as in fast_align
_DOUBT = 0.3  # a token's own embedding counts as so many links


class Anchors(NamedTuple):
    samples: Sequence[tuple[tuple[str, str], Pairs]]  # of each source, after its languages
    weights: Mapping[str, float]  # of each language


def anchor(embeddings: Tensor, is_new: NDArray[np.bool_], anchors: Anchors, text: Mapping[str, Rows]) -> None:
    """Move embeddings towards the mean of the known tokens that they are linked to.

    A token moves at most as far as the weight of the language that uses it most.
    `is_new` marks the tokens that the backbone lacks, and `text` is a sample of each corpus.
    """
    size = len(embeddings)
    frequencies = _frequencies(anchors, text, size)
    moves = _foreign_tokens(is_new, frequencies)
    weights = np.array([anchors.weights[language] for language in text])[frequencies.argmax(axis=0)]
    first, second, counts = link_counts(Pairs.concatenate([pairs for _, pairs in anchors.samples]), size)
    tokens, translations, counts = np.append(first, second), np.append(second, first), np.tile(counts, 2)
    used = moves[tokens] & ~moves[translations]
    tokens, translations, counts = tokens[used], translations[used], counts[used]
    totals = np.bincount(tokens, counts, size)
    steps = weights * totals / (totals + _DOUBT)
    shares = counts**2 / np.bincount(tokens, counts**2)[tokens]  # squared, to favour the sure links over the stray ones
    indices, values = torch.from_numpy(np.stack([tokens, translations])), torch.from_numpy(shares).float()
    links = torch.sparse_coo_tensor(indices, values, (size, size), check_invariants=False)
    embeddings.lerp_(links @ embeddings, torch.from_numpy(steps).float()[:, None])


def _frequencies(anchors: Anchors, text: Mapping[str, Rows], vocab_size: int) -> NDArray[np.float64]:
    """Return each token's share of each language's text and pairs, as [languages, vocabulary]."""
    counts = {language: np.bincount(rows.true_ids().ravel(), minlength=vocab_size) for language, rows in text.items()}
    for languages, pairs in anchors.samples:
        for side, language in enumerate(languages):
            counts[language] += np.bincount(pairs.side(side).tokens, minlength=vocab_size)
    return np.stack([own / own.sum() for own in counts.values()])


def _foreign_tokens(is_new: NDArray[np.bool_], frequencies: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mark the new tokens, and the old ones that only a new language uses: the backbone knows them in other senses."""
    known = frequencies[frequencies[:, is_new].sum(axis=1) < _NEW_SHARE]
    if not len(known):
        return is_new
    return is_new | (frequencies.max(axis=0) > _FREQUENCY_RATIO * known.max(axis=0))


def link_counts(pairs: Pairs, vocab_size: int) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """Align the sides' tokens with IBM Model 1 in both directions, trained to agree (Liang et al. 2006).

    Return each first side's token and second side's token that meet in a pair, and how often they are linked.
    """
    sides = pairs.sides
    starts, lengths = (sides.starts + 1).reshape(-1, 2).T, (sides.lengths - 2).reshape(-1, 2).T  # without the special
    sizes = lengths[0] * lengths[1]
    pair = np.arange(len(pairs)).repeat(sizes)
    offsets = np.stack(np.divmod(ranges(0 * sizes, sizes), lengths[1, pair]))  # [side, links]
    places = starts[:, pair] + offsets
    prior = np.exp(-_DIAGONAL * np.abs(np.subtract(*(offsets + 0.5) / lengths[:, pair])))
    keys, kind = np.unique(sides.tokens[places[0]] * vocab_size + sides.tokens[places[1]], return_inverse=True)
    tokens, counts = np.divmod(keys, vocab_size), np.ones(len(keys))

    for _ in range(_ITERATIONS):
        posteriors = np.ones(len(kind))
        for given, explained in ((0, 1), (1, 0)):
            scores = prior * (counts / np.bincount(tokens[given], counts)[tokens[given]])[kind] + 1e-12
            posteriors *= scores / np.bincount(places[explained], scores)[places[explained]]
        counts = np.bincount(kind, np.sqrt(posteriors)).astype(np.float64)
    return *tokens, counts
