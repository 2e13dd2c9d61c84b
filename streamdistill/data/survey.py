"""What a first reading of a corpus finds: its characters, its samples for a cap, and the text to hold out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdistill.data.holdout import Candidates, HeldPassage
from streamdistill.data.passages import Passage, Sample, SizesByHash

LEARNING_BYTES = 200_000_000  # the most text that tokens are learned from


@dataclass(frozen=True)
class Survey:
    characters: str  # of the whole corpus
    sample: Sample | None  # under `--max-text`
    learning_sample: Sample | None
    held_out: list[HeldPassage]


class BatchSurvey(NamedTuple):
    code_points: list[int]
    hashes: NDArray[np.uint64]
    sizes: NDArray[np.int64]
    candidates: list[Passage]


def code_points(batch: Iterable[Passage]) -> list[int]:
    text = "".join(passage.text for passage in batch)
    return np.flatnonzero(np.bincount(np.frombuffer(text.encode("utf-32-le"), dtype="<u4"))).tolist()


def survey_batches(own: Candidates, batches: Iterable[list[Passage]]) -> Iterator[BatchSurvey]:
    """`own` follows the passages that this process sees. One that is no candidate among those is none at all."""
    for batch in batches:
        hashes = np.array([passage.hash for passage in batch], dtype=np.uint64)
        sizes = np.array([passage.bytes for passage in batch], dtype=np.int64)
        yield BatchSurvey(code_points(batch), hashes, sizes, own.add(batch))


def survey(batches: Iterable[BatchSurvey], cap: int | None) -> Survey:
    characters, sizes, candidates = set[int](), SizesByHash(), Candidates()
    for batch in batches:
        characters.update(batch.code_points)
        sizes.add(batch.hashes, batch.sizes)
        candidates.add(batch.candidates)
    return Survey(
        "".join(map(chr, sorted(characters))),
        None if cap is None else sizes.sample(cap),
        sizes.sample(LEARNING_BYTES if cap is None else min(cap, LEARNING_BYTES)),
        candidates.choose(sizes.text_bytes),
    )
