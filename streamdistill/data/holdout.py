"""Choosing the validation text from a corpus's content alone."""

import numpy as np
from numpy.typing import NDArray

from streamdistill.data.store import TokenStore

SHARE = 0.01
MAX_ROWS = 256
MIN_CORPUS_ROWS = 20
_SCAN = 2**20  # passages looked at in one go, which keeps memory flat


def held_out_spans(store: TokenStore, row_tokens: int) -> NDArray[np.int64]:
    """The start and end of each stretch of validation tokens, in order: [spans, 2].

    Passages are taken by rising content hash while they fit. Copies share a hash, so none stays behind in training.
    """
    total = len(store.tokens)
    if total < MIN_CORPUS_ROWS * row_tokens:
        return np.zeros((0, 2), dtype=np.int64)
    budget = min(max(int(SHARE * total), row_tokens), MAX_ROWS * row_tokens)
    candidates = _lowest_hashes(store.passages, share=4 * budget / total)
    _, group = np.unique(candidates["hash"], return_inverse=True)
    sizes = np.bincount(group, weights=candidates["end"] - candidates["start"])
    taken, room = [], budget
    for number, size in enumerate(sizes.tolist()):
        if size <= room:
            taken.append(number)
            room -= size
    if room > 0.9 * budget:  # a few long documents, or the same ones over and over: hardly any fits whole
        return np.array([[total - budget, total]], dtype=np.int64)
    chosen = candidates[np.isin(group, taken)]
    return np.stack([chosen["start"], chosen["end"]], axis=1)


def remaining_spans(held_out: NDArray[np.int64], total: int) -> NDArray[np.int64]:
    spans = np.concatenate([[0], held_out.ravel(), [total]]).reshape(-1, 2)
    return spans[spans[:, 0] < spans[:, 1]]


def _lowest_hashes(passages: NDArray[np.void], share: float) -> NDArray[np.void]:
    """About `share` of the passages and a thousand more: enough to fill the budget, without sorting them all."""
    limit = np.uint64(min(int((share + 1000 / len(passages)) * 2**64), 2**64 - 1))
    chunks = (passages[start : start + _SCAN] for start in range(0, len(passages), _SCAN))
    return np.concatenate([chunk[chunk["hash"] <= limit] for chunk in chunks])
