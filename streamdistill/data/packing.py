"""Cutting a corpus's tokens into `[CLS] … [SEP]` rows that are addressed by index, under either tokenization."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdistill.data.batch import Batch
from streamdistill.data.masking import SegmentedRows, mask_segments, mask_tokens
from streamdistill.data.store import SegmentIndex, TokenStore
from streamdistill.vocabulary.teacher import SpecialIds
from streamdistill.vocabulary.union import UnionVocabulary

_LENGTH_STEP = 8


class PackedRows:
    """The `spans` of `tokens`, joined into one stream. Only the last row is padded."""

    def __init__(self, tokens: NDArray[Any], spans: NDArray[np.int64], special: SpecialIds, seq_len: int) -> None:
        self._tokens, self._special, self.seq_len = tokens, special, seq_len
        self._store_starts = spans[:, 0].copy()
        self._stream_starts = np.concatenate([[0], np.cumsum(spans[:, 1] - spans[:, 0])])
        self._shifts = self._store_starts - self._stream_starts[:-1]  # of each span, from the stream to the store
        # The last row's own [SEP] closes the last document.
        self.token_count = int(self._stream_starts[-1]) - int(
            len(spans) > 0 and tokens[spans[-1, 1] - 1] == special.sep
        )

    def __len__(self) -> int:
        return -(-self.token_count // (self.seq_len - 2))

    def read(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the ids [rows, seq_len], and each row's length without padding [rows]."""
        return self.read_from(rows * (self.seq_len - 2))[:2]

    def read_from(self, starts: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """Read rows that start anywhere in the stream. Also return their tokens' offsets in the store."""
        columns = np.arange(self.seq_len - 2)
        stored = self.store_offsets(starts)[:, None] + columns
        # Most rows lie within one span. Only the others need a search for each token.
        ends = starts + columns[-1]
        broken = (ends >= self.token_count) | (self.store_offsets(ends) != stored[:, -1])
        stored[broken] = self.store_offsets(starts[broken, None] + columns)

        lengths = np.clip(self.token_count - starts, 0, len(columns)) + 2
        ids = np.empty((len(starts), self.seq_len), dtype=np.int64)
        ids[:, 0], ids[:, 1:-1], ids[:, -1] = self._special.cls, self._tokens.take(stored), self._special.sep
        for row in np.flatnonzero(lengths < self.seq_len):
            ids[row, lengths[row] - 1], ids[row, lengths[row] :] = self._special.sep, self._special.pad
        return ids, lengths, stored

    def store_offsets(self, in_stream: NDArray[np.int64]) -> NDArray[np.int64]:
        """Map offsets in the stream to offsets in `tokens`. Those past its end become its last token's."""
        in_stream = np.minimum(in_stream, self.token_count - 1)
        return in_stream + self._shifts[self._stream_starts.searchsorted(in_stream, side="right") - 1]

    def stream_offsets(self, in_store: NDArray[np.int64]) -> NDArray[np.int64]:
        """Map offsets in `tokens` to offsets in the stream."""
        return in_store - self._shifts[self._store_starts.searchsorted(in_store, side="right") - 1]


class TeacherTokenizedRows:
    """Rows in the teacher's tokens, which the student reads too."""

    def __init__(
        self, language: str, store: TokenStore, spans: NDArray[np.int64], union: UnionVocabulary, seq_len: int
    ) -> None:
        self._vocabulary, self._lookup = union.teachers[language], union.lookups[language]
        self._rows = PackedRows(store.tokens, spans, self._vocabulary.special, seq_len)

    def __len__(self) -> int:
        return len(self._rows)

    def masked(self, rows: NDArray[np.int64], keys: NDArray[np.uint64], rate: float) -> Batch:
        teacher = mask_tokens(*self._rows.read(rows), keys, self._vocabulary, rate)
        return Batch.in_teacher_tokens(teacher, self._lookup)


class StudentTokenizedRows:
    """Full rows in the student's tokens. The teacher's start at the same segment, and have a length of their own."""

    def __init__(
        self,
        language: str,
        store: TokenStore,
        spans: NDArray[np.int64],
        union: UnionVocabulary,
        seq_len: int,
        teacher_max_length: int | None,
    ) -> None:
        self._language, self._union = language, union
        self._student_segments, self._teacher_segments = store.student_segments, store.teacher_segments
        segments = self._teacher_segments.before(spans)
        segments = segments[segments[:, 0] < segments[:, 1]]
        student_spans, teacher_spans = (
            self._student_segments.place_of(segments),
            self._teacher_segments.place_of(segments),
        )
        self._student = PackedRows(store.student_tokens, student_spans, union.stored_special, seq_len)
        teacher_seq_len = _teacher_seq_len(store, seq_len, teacher_max_length)
        self._teacher = PackedRows(store.tokens, teacher_spans, union.teachers[language].special, teacher_seq_len)

    def __len__(self) -> int:
        return len(self._student)

    def masked(self, rows: NDArray[np.int64], keys: NDArray[np.uint64], rate: float) -> Batch:
        starts = rows * (self._student.seq_len - 2)
        first_segments = self._student_segments.before(self._student.store_offsets(starts) + 1) - 1
        teacher_starts = self._teacher.stream_offsets(self._teacher_segments.place_of(first_segments))
        student = _read_segmented(self._student, self._student_segments, starts)
        student = student._replace(ids=self._union.renumbered.take(student.ids))
        teacher = _read_segmented(self._teacher, self._teacher_segments, teacher_starts)
        return mask_segments(student, teacher, keys, self._union, self._language, rate)


def _read_segmented(rows: PackedRows, index: SegmentIndex, starts: NDArray[np.int64]) -> SegmentedRows:
    ids, lengths, stored = rows.read_from(starts)
    is_start = np.zeros(ids.shape, dtype=np.bool_)
    is_start[:, 1:-1] = index.at(stored)
    segments = is_start.cumsum(axis=1) - is_start[:, 1:2]
    segments[:, 0] = -1
    segments[np.arange(rows.seq_len) >= lengths[:, None] - 1] = -1
    return SegmentedRows(ids, lengths, segments, is_start)


def _teacher_seq_len(store: TokenStore, seq_len: int, limit: int | None) -> int:
    """Return the teacher's length that holds the text of an average student row, rounded up."""
    needed = 2 + (seq_len - 2) * len(store.tokens) / len(store.student_tokens)
    return min(int(-(-needed // _LENGTH_STEP)) * _LENGTH_STEP, limit or 2**31)
