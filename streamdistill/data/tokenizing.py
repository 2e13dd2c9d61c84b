"""Tokenizing passages, and writing the result as a token store's files."""

import hashlib
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from streamdistill.data import store
from streamdistill.data.passages import Passage
from streamdistill.data.store import SegmentIndexWriter
from streamdistill.vocabulary.alignment import segment_starts, split_equal_segments
from streamdistill.vocabulary.rules import with_long_words_split
from streamdistill.vocabulary.teacher import TeacherVocabulary

if TYPE_CHECKING:
    from streamdistill.vocabulary.union import UnionVocabulary

# A passage with any tokens, an encoding of it, and whether a separator follows.
Kept = tuple[Passage, Encoding, bool]


class Tokenized(NamedTuple):
    """A batch of passages. Each list has the teacher's side, and then any of the student's."""

    passages: NDArray[np.void]  # those with tokens, whose positions count from this batch's start
    ids: list[NDArray[Any]]
    segment_starts: list[NDArray[np.bool_]]
    documents: int
    text_bytes: int
    text_passages: int


class _Side:
    """One of the two tokenizers. It holds JSON, since a pickled tokenizer forgets how to treat special tokens."""

    def __init__(self, tokenizer: Tokenizer, vocab_size: int, separator: int) -> None:
        self._json, self.vocab_size, self._separator = tokenizer.to_str(), vocab_size, separator
        self.dtype = "<u2" if vocab_size <= 2**16 else "<u4"

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self._json)
        tokenizer.encode_special_tokens = True  # a literal "[MASK]" in a document stays text
        return tokenizer

    def ids(self, kept: list[Kept]) -> NDArray[Any]:
        pieces = (encoding.ids + [self._separator] * closes for _, encoding, closes in kept)
        return np.fromiter(chain.from_iterable(pieces), dtype=self.dtype)


class PassageTokenizer:
    """Tokenizes for a teacher and, given a `union`, for the student too."""

    def __init__(self, vocabulary: TeacherVocabulary, union: "UnionVocabulary | None", version: int) -> None:
        splits_words = vocabulary.is_wordpiece and version > 1
        tokenizer = with_long_words_split(vocabulary.tokenizer) if splits_words else vocabulary.tokenizer
        self.sides, self._lookup = [_Side(tokenizer, vocabulary.size, vocabulary.special.sep)], None
        if union:
            self.sides.append(_Side(union.text_tokenizer, len(union), union.special.sep))
            language = next(language for language, teacher in union.teachers.items() if teacher is vocabulary)
            self._lookup = union.lookups[language] if union.is_kept else None

    def __call__(self, batch: list[Passage], document_open: bool = False) -> tuple[Tokenized, bool]:
        """Also take and return whether the document that is under way has had any tokens."""
        teacher, *students = self.sides
        encode = teacher.tokenizer.encode_batch if students else teacher.tokenizer.encode_batch_fast
        encodings = encode([passage.text for passage in batch], add_special_tokens=False)
        kept, index, documents, written = list[Kept](), [], 0, 0
        for passage, encoding in zip(batch, encodings, strict=True):
            document_open = document_open or len(encoding) > 0
            if closes := passage.ends_document and document_open:
                documents, document_open = documents + (not passage.spare), False
            if count := len(encoding) + closes:
                kept.append((passage, encoding, closes))
                index.append((passage.hash, written, written + count, passage.bytes, passage.spare))
                written += count
        ids, starts = [teacher.ids(kept)], list[NDArray[np.bool_]]()
        if students and kept:
            student_ids, starts = self._for_student(kept, ids[0])
            ids.append(student_ids)
        sizes = sum(passage.bytes for passage in batch), len(batch)
        return Tokenized(np.array(index, dtype=store.PASSAGE), ids, starts, documents, *sizes), document_open

    def _for_student(self, kept: list[Kept], teacher_ids: NDArray[Any]) -> tuple[NDArray[Any], list[NDArray[np.bool_]]]:
        """Return the student's ids, and where the segments start in the teacher's and in those."""
        texts = [passage.text for passage, _, _ in kept]
        encodings = self.sides[1].tokenizer.encode_batch(texts, add_special_tokens=False)
        student = [(passage, encoding, closes) for (passage, _, closes), encoding in zip(kept, encodings, strict=True)]
        student_ids = self.sides[1].ids(student)
        spans = (
            [
                encoding.offsets + [(len(passage.text), len(passage.text) + 1)] * closes
                for passage, encoding, closes in side
            ]
            for side in (student, kept)
        )
        starts = segment_starts(texts, *spans)
        if self._lookup is not None:
            starts = split_equal_segments(starts, student_ids, self._lookup[teacher_ids])
        return student_ids, [starts[1], starts[0]]


def write_tokens(folder: Path, batches: Iterable[Tokenized], tokenizer: PassageTokenizer) -> dict[str, Any]:
    """Write the store's files into `folder`, and return its summary."""
    text_digest, spare_digest, sides = hashlib.sha256(), hashlib.sha256(), tokenizer.sides
    counts = [np.zeros(side.vocab_size, np.int64) for side in sides]
    totals = dict.fromkeys(("tokens", "documents", "text_bytes", "text_passages"), 0)
    with ExitStack() as stack:
        names = [store.PASSAGES, store.TOKENS]
        names += [store.STUDENT_TOKENS, store.TEACHER_SEGMENTS, store.STUDENT_SEGMENTS] * (len(sides) > 1)
        passage_file, *files = (stack.enter_context((folder / name).open("wb")) for name in names)
        segment_writers = [*map(SegmentIndexWriter, files[2:])]
        for batch in batches:
            for ids, file, own_counts in zip(batch.ids, files, counts, strict=False):
                file.write(ids.tobytes())
                own_counts += np.bincount(ids, minlength=len(own_counts))
            for starts, writer in zip(batch.segment_starts, segment_writers, strict=False):
                writer.write(starts)
            passages = batch.passages
            for field in ("start", "end"):
                passages[field] += totals["tokens"]
            passage_file.write(passages.tobytes())
            text_digest.update(passages["hash"].tobytes())
            spare_digest.update(passages["hash"][passages["spare"]].tobytes())
            added = batch._asdict() | {"tokens": len(batch.ids[0])}
            totals = {name: total + added[name] for name, total in totals.items()}
        for writer in segment_writers:
            writer.finish()
    for name, own_counts in zip((store.COUNTS, store.STUDENT_COUNTS), counts, strict=False):
        np.save(folder / name, own_counts)
    return totals | {
        "dtype": sides[0].dtype,
        "student_dtype": sides[1].dtype if len(sides) > 1 else None,
        "fingerprint": text_digest.hexdigest()[:32] + spare_digest.hexdigest()[:32],
    }
