"""The token store of one source of pairs."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamdistill.data import rng
from streamdistill.data.pairs.sequences import Sequences
from streamdistill.data.store import STUDENT_COUNTS, SUMMARY, TOKENS

PAIRS = "pairs.bin"
TEACHER = 2  # after a pair's two sides come the sentence teacher's tokens of one, or none
_PAIR = np.dtype([("start", "<i8"), ("lengths", "<u4", 3), ("text_ids", "<i8", 2)])

Tokenized = tuple[tuple[str, str], list[list[int]]]  # a pair, and its three sequences with their special tokens


@dataclass(frozen=True)
class Pairs:
    sides: Sequences  # in student ids: each pair's first side, then its second
    teacher: Sequences  # in the sentence teacher's ids; empty where it reads neither language
    text_ids: NDArray[np.int64]  # [pairs, 2], equal where the texts are

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        sides, teacher = [part.sides for part in parts], [part.teacher for part in parts]
        text_ids = np.concatenate([part.text_ids for part in parts])
        return cls(Sequences.concatenate(sides), Sequences.concatenate(teacher), text_ids)

    def __len__(self) -> int:
        return len(self.text_ids)

    def take(self, numbers: NDArray[np.int64]) -> Self:
        sides = self.sides.take((2 * numbers[:, None] + np.arange(2)).ravel())
        return type(self)(sides, self.teacher.take(numbers), self.text_ids[numbers])

    def side(self, index: int) -> Sequences:
        return self.sides.take(np.arange(index, len(self.sides), 2))


@dataclass(frozen=True)
class PairStore:
    folder: Path
    count: int
    fingerprint: str  # of the pairs, whichever files they came in
    without_tokens: int  # pairs that are left out, as a side has only characters that the tokenizer drops
    in_validation: int  # pairs that are left out, as a language's validation text has a side

    @classmethod
    def open(cls, folder: Path) -> Self:
        summary = json.loads((folder / SUMMARY).read_text(encoding="utf-8"))
        return cls(folder, *(summary[name] for name in ("count", "fingerprint", "without_tokens", "in_validation")))

    @cached_property
    def tokens(self) -> NDArray[np.uint32]:
        return np.asarray(np.memmap(self.folder / TOKENS, dtype="<u4", mode="r"))

    @cached_property
    def index(self) -> NDArray[np.void]:
        return np.asarray(np.memmap(self.folder / PAIRS, dtype=_PAIR, mode="r"))

    @property
    def student_counts(self) -> NDArray[np.int64]:
        """Return how often the pairs have each of the student's tokens."""
        return np.load(self.folder / STUDENT_COUNTS)

    def read(self, numbers: NDArray[np.int64], renumbered: NDArray[np.int64]) -> Pairs:
        """`renumbered` maps the stored student ids to those after any pruning."""
        index = self.index[numbers]
        lengths = index["lengths"].astype(np.int64)
        starts = index["start"][:, None] + lengths.cumsum(axis=1) - lengths
        sides = Sequences.gather(self.tokens, starts[:, :TEACHER].ravel(), lengths[:, :TEACHER].ravel())
        teacher = Sequences.gather(self.tokens, starts[:, TEACHER], lengths[:, TEACHER])
        return Pairs(Sequences(renumbered.take(sides.tokens), sides.lengths), teacher, index["text_ids"].copy())


def write_pairs(folder: Path, batches: Iterable[list[Tokenized]]) -> dict[str, Any]:
    """Write the tokens and their index into `folder`, and return the number of pairs and their fingerprint."""
    digest, count, written = hashlib.sha256(), 0, 0
    with (folder / TOKENS).open("wb") as token_file, (folder / PAIRS).open("wb") as index_file:
        for batch in filter(None, batches):
            index = np.zeros(len(batch), dtype=_PAIR)
            index["lengths"] = [[*map(len, sequences)] for _, sequences in batch]
            index["text_ids"] = [[rng.key(text.casefold()) >> 1 for text in pair] for pair, _ in batch]
            totals = index["lengths"].sum(axis=1, dtype=np.int64)
            index["start"] = written + totals.cumsum() - totals
            token_file.write(np.fromiter(chain(*(chain(*sequences) for _, sequences in batch)), dtype="<u4").tobytes())
            index_file.write(index.tobytes())
            digest.update("".join(f"{first}\t{second}\n" for (first, second), _ in batch).encode())
            count, written = count + len(batch), written + int(totals.sum())
    return {"count": count, "fingerprint": digest.hexdigest()}
