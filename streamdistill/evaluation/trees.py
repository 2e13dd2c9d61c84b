"""Dependency trees as arrays of heads. Words count from 1, and 0 is the root."""

import numpy as np
from numpy.typing import NDArray


def best_tree(scores: NDArray[np.floating]) -> list[int]:
    """Return each word's head in the best tree that has one word under the root. `scores` is [words, root + words]."""
    arcs = np.vstack([np.full(len(scores) + 1, -np.inf), scores])
    np.fill_diagonal(arcs, -np.inf)
    if np.count_nonzero((heads := _chu_liu_edmonds(arcs))[1:] == 0) > 1:
        arcs[:, 0] -= len(scores) * np.ptp(scores) + 1  # now no second root can pay (Stanojević & Cohen 2021)
        heads = _chu_liu_edmonds(arcs)
    return heads[1:].tolist()


def find_cycle(heads: list[int]) -> list[int]:
    """Return the words of one cycle, or none if every word leads to the root. `heads[0]` is ignored."""
    reached_from = [0] * len(heads)
    for start in range(1, len(heads)):
        word, path = start, []
        while word and not reached_from[word]:
            reached_from[word] = start
            path.append(word)
            word = heads[word]
        if word and reached_from[word] == start:
            return path[path.index(word) :]
    return []


def _chu_liu_edmonds(arcs: NDArray[np.float64]) -> NDArray[np.int64]:
    """Find the maximum spanning tree of `arcs` [dependent, head]: contract each cycle to one node, and then expand."""
    contractions = []
    while cycle := find_cycle((heads := arcs.argmax(axis=1)).tolist()):
        inside, outside = np.array(cycle), np.setdiff1d(np.arange(len(arcs)), cycle)
        entering = arcs[np.ix_(inside, outside)] - arcs[inside, heads[inside]][:, None]
        leaving = arcs[np.ix_(outside, inside)]
        contractions.append((heads, outside, inside[entering.argmax(axis=0)], inside[leaving.argmax(axis=1)]))
        rest = arcs[np.ix_(outside, outside)]
        arcs = np.block([[rest, leaving.max(axis=1)[:, None]], [entering.max(axis=0), -np.inf]])
    for expanded, outside, entries, exits in reversed(contractions):
        others, of_cycle = heads[:-1], heads[-1]
        expanded[outside] = np.where(others == len(outside), exits, outside.take(others, mode="clip"))
        expanded[entries[of_cycle]] = outside[of_cycle]
        heads = expanded
    return heads
