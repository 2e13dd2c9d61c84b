"""Documents as passages: the units that are hashed, held out and sampled."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

from streamdistill.data.sources import Part

PASSAGE_CHARACTERS = 50_000
# After one of these at the start of a text, SentencePiece's normalizer gives every token the wrong offsets.
_CONTROLS = "".join(map(chr, [*range(0x20), *range(0x7F, 0xA0)]))
_BATCH_CHARACTERS, _BATCH_PASSAGES = 2_000_000, 20_000


class Passage(NamedTuple):
    text: str
    hash: int
    bytes: int
    ends_document: bool
    spare: bool = False  # outside the cap, and kept only because it may be held out


def passage_batches(parts: list[Part], advance: Callable[[float], None]) -> Iterator[list[Passage]]:
    """Large enough for the tokenizer to spread over all cores. `advance` is told the sources' bytes that are read."""
    batch: list[Passage] = []
    characters = done = 0
    for part in parts:
        for document, share_read in part.read():
            for passage in _passages(document):
                batch.append(passage)
                characters += len(passage.text)
                if characters >= _BATCH_CHARACTERS or len(batch) >= _BATCH_PASSAGES:
                    yield batch
                    batch, characters = [], 0
                    advance(done + share_read * part.size)
        done += part.size
    yield batch


def _passages(document: str) -> Iterator[Passage]:
    """A document in composed characters, cut between words where it is very long."""
    text = unicodedata.normalize("NFC", document).strip()
    start = 0
    while start < len(text):
        end = start + PASSAGE_CHARACTERS
        if end < len(text) and (space := max(text.rfind(blank, start, end) for blank in " \n")) > start:
            end = space
        passage = text[start:end].lstrip(_CONTROLS)
        content = b" ".join(passage.encode().split())
        digest = hashlib.blake2b(content, digest_size=8).digest()
        yield Passage(passage, int.from_bytes(digest, "little"), len(content), ends_document=end >= len(text))
        start = end
