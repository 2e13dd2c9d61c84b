"""Splitting documents into passages, and sampling those by content hash to keep a corpus within `--max-text`.

A passage is a document, or a stretch of a very long one. It is the unit that is hashed, held out and sampled.
"""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamdistill.config.settings import FORMAT_VERSION
from streamdistill.readers.sources import Part
from streamdistill.vocabulary.rules import composed, last_word_start

T = TypeVar("T")
U = TypeVar("U")

PASSAGE_CHARACTERS = 50_000
# After one of these at the start of a text, SentencePiece's normalizer gives every token the wrong offsets.
_CONTROLS = "".join(map(chr, [*range(0x20), *range(0x7F, 0xA0)]))
_BATCH_CHARACTERS, _BATCH_PASSAGES = 500_000, 20_000
_SHIFT = 44  # leaves the top 20 bits of a hash


class Passage(NamedTuple):
    text: str
    hash: int
    bytes: int
    ends_document: bool
    spare: bool = False  # outside the cap, and kept only because it may be held out

    @classmethod
    def of(cls, text: str, ends_document: bool = True, spare: bool = False) -> Self:
        """Hash a text, whatever its spacing."""
        text = text.lstrip(_CONTROLS)
        content = b" ".join(text.encode().split())
        digest = hashlib.blake2b(content, digest_size=8).digest()
        return cls(text, int.from_bytes(digest, "little"), len(content), ends_document, spare)


def in_batches(
    parts: list[Part[T]],
    convert: Callable[[T], Iterable[U]],
    length: Callable[[U], int],
    advance: Callable[[float], None],
) -> Iterator[list[U]]:
    """Yield batches of whatever `convert` makes of the parts' items. Call `advance` with the bytes read so far."""
    position = 0.0

    def items() -> Iterator[U]:
        nonlocal position
        for done, part in zip(accumulate((part.size for part in parts), initial=0), parts, strict=False):
            for item, share_read in part.read():
                position = done + share_read * part.size
                yield from convert(item)

    for batch in batched(items(), length):
        yield batch
        if position:  # an empty corpus has no share of anything
            advance(position)


def batched(items: Iterable[T], length: Callable[[T], int]) -> Iterator[list[T]]:
    """Yield batches that are large enough to tokenize on several cores. `length` counts an item's characters."""
    batch, characters = list[T](), 0
    for item in items:
        if characters >= _BATCH_CHARACTERS or len(batch) >= _BATCH_PASSAGES:
            yield batch
            batch, characters = [], 0
        batch.append(item)
        characters += length(item)
    yield batch


def cut_between_words(text: str, start: int, end: int, version: int = FORMAT_VERSION) -> int:
    """Return the last place after `start` and up to `end` at which `text` can be cut with no change to its tokens."""
    if (space := max(text.rfind(blank, start, end) for blank in " \n")) > start:
        return space
    return end if version == 1 else start + (last_word_start(text[start:end]) or end - start)


def passages_of(document: str, version: int) -> Iterator[Passage]:
    """Normalize a document to NFC and yield it as passages, split between words if it is very long."""
    text = (unicodedata.normalize("NFC", document) if version == 1 else composed(document)).strip()
    start = 0
    while start < len(text):
        end = start + PASSAGE_CHARACTERS
        if end < len(text):
            end = cut_between_words(text, start, end, version)
        yield Passage.of(text[start:end], ends_document=end >= len(text))
        start = end


@dataclass(frozen=True)
class Sample:
    """The passages that fit a cap: those whose hash is at least `lowest_hash`."""

    text_bytes: int  # of the whole corpus
    text_passages: int
    lowest_hash: int

    def select(self, batch: list[Passage], may_be_held_out: Callable[[int], bool]) -> list[Passage]:
        """Keep the sampled passages, and those whose hash `may_be_held_out`.

        Each becomes a document of its own, since its neighbours in a long document may be left out.
        """
        return [
            passage._replace(ends_document=True, spare=passage.hash < self.lowest_hash)
            for passage in batch
            if passage.hash >= self.lowest_hash or may_be_held_out(passage.hash)
        ]


class SizesByHash:
    """A corpus's bytes, summed by the top bits of their passage's hash, which keeps memory flat."""

    def __init__(self) -> None:
        self._sizes, self._count = np.zeros(2 ** (64 - _SHIFT), dtype=np.int64), 0

    def add(self, hashes: NDArray[np.uint64], sizes: NDArray[np.int64]) -> None:
        np.add.at(self._sizes, (hashes >> np.uint64(_SHIFT)).astype(np.int64), sizes)
        self._count += len(hashes)

    @property
    def text_bytes(self) -> int:
        return int(self._sizes.sum())

    def sample(self, cap: int) -> Sample | None:
        """Return the sample that fits in `cap` bytes, or None if the whole corpus fits. It has at least one passage."""
        if self.text_bytes <= cap:
            return None
        from_top = np.cumsum(self._sizes[::-1])
        taken = max(np.searchsorted(from_top, cap, side="right"), np.searchsorted(from_top, 0, side="right") + 1)
        return Sample(self.text_bytes, self._count, (len(self._sizes) - int(taken)) << _SHIFT)
