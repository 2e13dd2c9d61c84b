"""Rows in the student's own tokens, each beside its teacher's tokens of the same text."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamdistill.data.holdout import counts_without
from streamdistill.data.marks import Marks
from streamdistill.data.masking import MaskedRows
from streamdistill.data.packing import PackedRows
from streamdistill.data.segment_masking import Segmented, mask_segments
from streamdistill.data.store import TokenStore
from streamdistill.settings import Settings
from streamdistill.vocabulary.union import STUDENT_SPECIAL, UnionVocabulary

_WIDTH_STEP = 8


@dataclass(frozen=True)
class Alignment:
    union: UnionVocabulary
    teacher_limit: int | None  # tokens that the teacher can read


class AlignedText:
    """The student's rows are full. The teacher's start at the same segment, and have a fixed length of their own."""

    def __init__(
        self, language: str, store: TokenStore, spans: NDArray[np.int64], alignment: Alignment, settings: Settings
    ) -> None:
        self._language, self._union, self._rate = language, alignment.union, settings.mask_rate
        self._own_marks, self._teacher_marks = store.student_marks, store.teacher_marks
        segments = self._teacher_marks.before(spans)
        segments = segments[segments[:, 0] < segments[:, 1]]
        own_spans, teacher_spans = self._own_marks.place_of(segments), self._teacher_marks.place_of(segments)
        self._own = PackedRows(store.student_tokens, own_spans, STUDENT_SPECIAL, settings.seq_len)
        seq_len = _teacher_seq_len(store, settings.seq_len, alignment.teacher_limit)
        self._teacher = PackedRows(store.tokens, teacher_spans, self._union.teachers[language].special, seq_len)

    def __len__(self) -> int:
        return len(self._own)

    def masked(self, rows: NDArray[np.int64], keys: NDArray[np.uint64]) -> MaskedRows:
        starts = rows * (self._own.seq_len - 2)
        first_segments = self._own_marks.before(self._own.stored_at(starts) + 1) - 1
        teacher_starts = self._teacher.place_of(self._teacher_marks.place_of(first_segments))
        own = _read(self._own, self._own_marks, starts)
        own = own._replace(ids=self._union.renumbered[own.ids])
        teacher = _read(self._teacher, self._teacher_marks, teacher_starts)
        return mask_segments(own, teacher, keys, self._union, self._language, self._rate)


def student_counts(
    language: str, store: TokenStore, excluded: NDArray[np.int64], union: UnionVocabulary
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """How often the training text has each of the student's entries, and which ones the language can have."""
    spans = store.student_marks.place_of(store.teacher_marks.before(excluded))
    stored = counts_without(store.student_counts, store.student_tokens, spans)
    counts = np.bincount(union.renumbered, stored, minlength=len(union)).astype(np.int64)
    possible = counts > 0
    possible[union.lookups[language][union.ordinary_ids[language]]] = True
    possible[list(STUDENT_SPECIAL)] = False
    return counts, possible


def _read(text: PackedRows, marks: Marks, starts: NDArray[np.int64]) -> Segmented:
    ids, lengths, stored = text.read_from(starts)
    opens = np.pad(marks.at(stored), ((0, 0), (1, 1)))
    columns = np.arange(text.seq_len)
    inside = (columns > 0) & (columns < lengths[:, None] - 1)
    return Segmented(ids, lengths, np.where(inside, opens.cumsum(axis=1) - opens[:, 1:2], -1), opens)


def _teacher_seq_len(store: TokenStore, seq_len: int, limit: int | None) -> int:
    """What holds an average row's text, rounded up."""
    needed = 2 + (seq_len - 2) * len(store.tokens) / len(store.student_tokens)
    return min(int(-(-needed // _WIDTH_STEP)) * _WIDTH_STEP, limit or 2**31)
