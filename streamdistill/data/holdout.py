"""Choosing the validation text from a corpus's content alone.

Nothing here depends on a tokenizer, the row length, the seed or `--max-text`. So every run and every cache of one
corpus holds out the same text.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamdistill.data.passages import Passage, cut_between_words
from streamdistill.data.repeats import RepeatFinder, Sightings
from streamdistill.data.store import TokenStore

MAX_ROWS = 256  # that a validation reads
_SHARE, _MAX_BYTES = 0.01, 512_000
_SMALL_SHARE, _SMALL_BYTES = 0.05, 2000  # a small corpus gives this share, until it comes to so many bytes
_MIN_CORPUS_BYTES, _MIN_BYTES = 2000, 50
_CANDIDATE_BYTES = 8 * _MAX_BYTES


@dataclass(frozen=True)
class HeldPassage:
    hash: int
    paragraphs: list[str]
    rest: str  # of a passage that is too long to hold out whole


class Candidates:
    """The passages with the lowest hashes, of those seen so far."""

    def __init__(self) -> None:
        self._passages: dict[int, Passage] = {}
        self._copies: dict[int, int] = {}
        self._limit, self._new_bytes = 2**64, 0

    def add(self, batch: Iterable[Passage]) -> list[Passage]:
        """Take in the passages that may be among the lowest, and return them."""
        taken = [passage for passage in batch if passage.hash < self._limit]
        for passage in taken:
            # Copies may differ in white space, and their order must not matter.
            self._passages[passage.hash] = min(passage, self._passages.get(passage.hash, passage))
            self._copies[passage.hash] = self._copies.get(passage.hash, 0) + 1
            self._new_bytes += passage.bytes
        if self._new_bytes > _CANDIDATE_BYTES:
            self._keep_lowest()
        return taken

    def choose(self, text_bytes: int) -> list[HeldPassage]:
        """Take passages by rising hash while they fit, with their copies. Where few fit, take the start of another."""
        if text_bytes < _MIN_CORPUS_BYTES:
            return []
        self._keep_lowest()
        room = budget = min(max(_SHARE * text_bytes, min(_SMALL_SHARE * text_bytes, _SMALL_BYTES)), _MAX_BYTES)
        held, too_long = [], []
        for digest, passage in sorted(self._passages.items()):
            if (total := passage.bytes * self._copies[digest]) <= room:
                held.append(HeldPassage(digest, paragraphs(passage.text), ""))
                room -= total
            else:
                too_long.append(passage)
        if too_long and room > budget / 2:
            passage = min(too_long, key=lambda passage: self._copies[passage.hash])
            if (size := room / self._copies[passage.hash]) >= _MIN_BYTES:
                end = cut_between_words(passage.text, 0, int(len(passage.text) * size / passage.bytes))
                held.append(HeldPassage(passage.hash, paragraphs(passage.text[:end]), passage.text[end:]))
        return held

    def _keep_lowest(self) -> None:
        hashes, self._new_bytes = sorted(self._passages), 0
        fitting = np.cumsum([self._passages[digest].bytes for digest in hashes]).searchsorted(_CANDIDATE_BYTES)
        for digest in reversed(hashes[fitting:]):
            del self._passages[digest], self._copies[digest]
            self._limit = digest


class Holdout:
    """Follows one reading of the corpus, and then tells which held-out paragraphs occur nowhere else."""

    def __init__(self, held: Iterable[HeldPassage]) -> None:
        self.passages = {passage.hash: passage for passage in held}
        self.repeats = RepeatFinder([text for passage in self.passages.values() for text in passage.paragraphs])
        self.repeats.see([passage.rest for passage in self.passages.values()])

    def find_repeats(self, batch: list[Passage]) -> Sightings:
        """Look for the held-out paragraphs in a batch of the corpus. All that is found must go to `repeats.note`."""
        return self.repeats.find([passage.text for passage in batch if passage.hash not in self.passages])

    def split(self, batch: list[Passage]) -> list[Passage]:
        """Make each held-out paragraph a passage of its own, as any of them may turn out to be training text."""
        return [part for passage in batch for part in self._parts(passage)]

    def validation_hashes(self) -> NDArray[np.uint64]:
        return np.array([Passage.of(text).hash for text in self.repeats.unrepeated()], dtype=np.uint64)

    def _parts(self, passage: Passage) -> list[Passage]:
        if (held := self.passages.get(passage.hash)) is None:
            return [passage]
        *others, last = (Passage.of(text, False, passage.spare) for text in (*held.paragraphs, held.rest) if text)
        return [*others, last._replace(ends_document=passage.ends_document)]


def held_out_spans(store: TokenStore) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the spans [spans, 2] of the validation text, and those that training skips.

    Those add the validation text's copies, and what was held out from beyond a cap.
    """
    hashes = store.validation_hashes
    skipped = store.find_passages(lambda chunk: np.isin(chunk["hash"], hashes) | chunk["spare"])
    first_copies = skipped[np.sort(np.unique(skipped["hash"], return_index=True)[1])]
    validation = first_copies[np.isin(first_copies["hash"], hashes)]
    return np.stack([validation["start"], validation["end"]], 1), np.stack([skipped["start"], skipped["end"]], 1)


def remaining_spans(excluded: NDArray[np.int64], total: int) -> NDArray[np.int64]:
    """Return the spans of `range(total)` that are not excluded."""
    spans = np.concatenate([[0], excluded.ravel(), [total]]).reshape(-1, 2)
    return spans[spans[:, 0] < spans[:, 1]]


def paragraphs(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.strip()]
