"""Writing a token store's files."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding

from streamdistill.data import store
from streamdistill.data.passages import Passage
from streamdistill.data.prefetch import prefetch
from streamdistill.data.store import SegmentIndexWriter
from streamdistill.vocabulary.alignment import segment_starts, split_equal_segments
from streamdistill.vocabulary.rules import with_long_words_split
from streamdistill.vocabulary.teacher import TeacherVocabulary
from streamdistill.vocabulary.union import UnionVocabulary

# A passage with any tokens, the teacher's encoding of it, and whether a separator follows.
Kept = tuple[Passage, Encoding, bool]


def write_tokens(
    folder: Path,
    batches: Iterator[list[Passage]],
    vocabulary: TeacherVocabulary,
    union: UnionVocabulary | None,
    version: int,
) -> dict[str, Any]:
    """Tokenize the passages, write the store's files into `folder`, and return its summary."""
    tokenizer = vocabulary.tokenizer
    if vocabulary.is_wordpiece and version > 1:
        tokenizer = with_long_words_split(tokenizer)
    encode = tokenizer.encode_batch if union else tokenizer.encode_batch_fast
    text_digest, spare_digest = hashlib.sha256(), hashlib.sha256()
    documents, text_bytes, text_passages, document_open = 0, 0, 0, False
    with ExitStack() as stack:
        tokens = _TokenWriter(
            stack.enter_context((folder / store.TOKENS).open("wb")), vocabulary.size, vocabulary.special.sep
        )
        passage_file = stack.enter_context((folder / store.PASSAGES).open("wb"))
        student = _StudentWriter(folder, union, vocabulary, stack) if union else None
        for batch in prefetch(batches, depth=2):
            kept, index, written = list[Kept](), [], tokens.written
            encodings = encode([passage.text for passage in batch], add_special_tokens=False)
            for passage, encoding in zip(batch, encodings, strict=True):
                document_open = document_open or len(encoding) > 0
                if closes := passage.ends_document and document_open:
                    documents, document_open = documents + (not passage.spare), False
                if count := len(encoding) + closes:
                    kept.append((passage, encoding, closes))
                    index.append((passage.hash, written, written + count, passage.bytes, passage.spare))
                    written += count
            teacher_ids = tokens.write(kept)
            if student and kept:
                student.write(kept, teacher_ids)
            passages = np.array(index, dtype=store.PASSAGE)
            passage_file.write(passages.tobytes())
            text_digest.update(passages["hash"].tobytes())
            spare_digest.update(passages["hash"][passages["spare"]].tobytes())
            text_bytes += sum(passage.bytes for passage in batch)
            text_passages += len(batch)
        np.save(folder / store.COUNTS, tokens.counts)
        return {
            "dtype": tokens.dtype,
            "student_dtype": student and student.finish(),
            "tokens": tokens.written,
            "documents": documents,
            "fingerprint": text_digest.hexdigest()[:32] + spare_digest.hexdigest()[:32],
            "text_bytes": text_bytes,
            "text_passages": text_passages,
        }


class _TokenWriter:
    def __init__(self, file: IO[bytes], vocab_size: int, separator: int) -> None:
        self._file, self._separator = file, separator
        self.dtype = "<u2" if vocab_size <= 2**16 else "<u4"
        self.counts, self.written = np.zeros(vocab_size, np.int64), 0

    def write(self, kept: list[Kept]) -> NDArray[Any]:
        pieces = (encoding.ids + [self._separator] * closes for _, encoding, closes in kept)
        ids = np.fromiter(chain.from_iterable(pieces), dtype=self.dtype)
        self._file.write(ids.tobytes())
        self.counts += np.bincount(ids, minlength=len(self.counts))
        self.written += len(ids)
        return ids


class _StudentWriter:
    def __init__(self, folder: Path, union: UnionVocabulary, teacher: TeacherVocabulary, stack: ExitStack) -> None:
        names = (store.STUDENT_TOKENS, store.STUDENT_SEGMENTS, store.TEACHER_SEGMENTS)
        token_file, *index_files = (stack.enter_context((folder / name).open("wb")) for name in names)
        self._folder, self._tokenizer = folder, union.text_tokenizer
        self._tokens = _TokenWriter(token_file, len(union), union.special.sep)
        language = next(language for language, vocabulary in union.teachers.items() if vocabulary is teacher)
        self._lookup = union.lookups[language] if union.is_kept else None
        self._segment_writers = [*map(SegmentIndexWriter, index_files)]

    def write(self, kept: list[Kept], teacher_ids: NDArray[Any]) -> None:
        texts = [passage.text for passage, _, _ in kept]
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        student = [(passage, encoding, closes) for (passage, _, closes), encoding in zip(kept, encodings, strict=True)]
        student_ids = self._tokens.write(student)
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
        for writer, own_starts in zip(self._segment_writers, starts, strict=True):
            writer.write(own_starts)

    def finish(self) -> str:
        for writer in self._segment_writers:
            writer.finish()
        np.save(self._folder / store.STUDENT_COUNTS, self._tokens.counts)
        return self._tokens.dtype
