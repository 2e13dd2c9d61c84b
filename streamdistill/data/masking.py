"""BERT's masking, as a pure function of the seed, the language, the row and the pass over the corpus.

Where the student and its teacher tokenize differently, a segment (the text between two cuts that both make) is masked
whole, on both sides and in the same way.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdistill.data import rng
from streamdistill.data.batch import Batch, Rows, attention_mask
from streamdistill.vocabulary.teacher import SpecialIds, TeacherVocabulary
from streamdistill.vocabulary.union import UnionVocabulary

_BECOME_MASK, _BECOME_RANDOM = 0.8, 0.1  # the rest stay as they are
_COUNT, _POSITION, _ACTION, _TOKEN = range(4)  # what a row draws random numbers for


class SegmentedRows(NamedTuple):
    ids: NDArray[np.int64]  # [rows, length]
    lengths: NDArray[np.int64]  # [rows]
    segments: NDArray[np.int64]  # [rows, length], counted from 0 in each row; -1 outside its text
    is_segment_start: NDArray[np.bool_]  # [rows, length]


def mask_keys(seed: int | str, language: str, rows: NDArray[np.int64], passes: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Return the random key from which each row's mask follows."""
    return rng.bits(rng.bits(rng.key("mask", seed, language), rows), passes)


def mask_tokens(
    teacher_ids: NDArray[np.int64],
    lengths: NDArray[np.int64],
    keys: NDArray[np.uint64],
    vocabulary: TeacherVocabulary,
    rate: float,
) -> Rows:
    """Mask single tokens of each row [rows, length], as its key [rows] decides."""
    return mask_ids(teacher_ids, lengths, keys, vocabulary.special, vocabulary.ordinary_ids, rate)


def mask_ids(
    ids: NDArray[np.int64],
    lengths: NDArray[np.int64],
    keys: NDArray[np.uint64],
    special: SpecialIds,
    ordinary_ids: NDArray[np.int64],
    rate: float,
) -> Rows:
    """Do the same in any vocabulary. A random token is one of `ordinary_ids`."""
    positions = np.flatnonzero(_choose(~np.isin(ids, special), keys, rate))
    row, column = np.divmod(positions, ids.shape[1])
    random_ids = _random_ids(ordinary_ids, keys, row, column)
    return _masked(ids, lengths, positions, _actions(keys, row, column), special.mask, random_ids)


def mask_segments(
    student: SegmentedRows,
    teacher: SegmentedRows,
    keys: NDArray[np.uint64],
    union: UnionVocabulary,
    language: str,
    rate: float,
) -> Batch:
    """Mask the same segments of both sides' rows, and align their tokens."""
    vocabulary, lookup, length = union.teachers[language], union.lookups[language], student.ids.shape[1]
    # Segments are numbered over all rows, `length` to a row. Each row's last number stands for no segment.
    row_starts, no_segment = np.arange(len(keys))[:, None] * length, length - 1
    student_segments, teacher_segments = (
        row_starts + np.where(side.segments < 0, no_segment, np.minimum(side.segments, no_segment))
        for side in (student, teacher)
    )
    maskable = np.zeros(student.ids.size, dtype=np.bool_)
    maskable[student_segments] = True
    maskable[student_segments[np.isin(student.ids, union.special)]] = False
    chosen = _choose(maskable.reshape(student.ids.shape), keys, rate).ravel()

    def mask(
        side: SegmentedRows, positions: NDArray[np.int64], segments: NDArray[np.int64], mask_id: int, to_student: bool
    ) -> Rows:
        row, segment = np.divmod(segments, length)
        piece = np.arange(len(segments)) - np.searchsorted(segments, segments)
        random_ids = _random_ids(union.ordinary_ids[language], keys, row, segment + length * piece)
        random_ids = lookup[random_ids] if to_student else random_ids
        return _masked(side.ids, side.lengths, positions, _actions(keys, row, segment), mask_id, random_ids)

    is_text = ~union.blank(language).take(teacher.ids)
    student_positions = np.flatnonzero(chosen.take(student_segments))
    teacher_positions = np.flatnonzero(chosen.take(teacher_segments) & is_text)
    student_masked, teacher_masked = student_segments.take(student_positions), teacher_segments.take(teacher_positions)
    student_rows = mask(student, student_positions, student_masked, union.special.mask, to_student=True)
    teacher_rows = mask(teacher, teacher_positions, teacher_masked, vocabulary.special.mask, to_student=False)

    # Both sides' first tokens of a segment start at the same character. The teacher teaches where they are one token.
    teacher_index = np.searchsorted(teacher_masked, student_masked)
    same_segment = np.append(teacher_masked, -1)[teacher_index] == student_masked
    teacher_labels = np.append(teacher_rows.labels, 0)[teacher_index]
    same_token = lookup[teacher_labels] == student_rows.labels
    same_at_word_start = union.word_start_lookups[language][teacher_labels] == student_rows.labels
    is_taught = student.is_segment_start.take(student_positions) & same_segment & (same_token | same_at_word_start)
    if union.rules.version > 1:
        # A row starts and ends anywhere, but a teacher expects a sentence to: it predicts a capital or a full stop.
        row, column = np.divmod(np.append(teacher_positions, 0)[teacher_index], teacher.ids.shape[1])
        is_taught &= (column > 1) & (column < teacher.lengths[row] - 2)

    # The student's first token of each segment is aligned with the teacher's first that is not blank.
    candidates = np.flatnonzero(is_text & (teacher.segments >= 0))
    segments = teacher_segments.take(candidates)
    is_first = np.diff(segments, prepend=-1) > 0
    first_columns = np.full(student.ids.size, -1)
    first_columns[segments[is_first]] = candidates[is_first] % teacher.ids.shape[1]
    first_columns[no_segment::length] = -1
    token_alignment = np.where(student.is_segment_start, first_columns.take(student_segments), -1)
    return Batch(
        student_rows,
        teacher_rows,
        np.where(is_taught, teacher_index, -1),
        same_at_word_start & ~same_token,
        token_alignment,
    )


def _choose(maskable: NDArray[np.bool_], keys: NDArray[np.uint64], rate: float) -> NDArray[np.bool_]:
    """Choose `rate` of each row's maskable items, and at least one. Rounding at random keeps the mean rate exact."""
    counts = np.maximum((maskable.sum(axis=1) * rate + rng.uniform(rng.bits(keys, _COUNT), 0)).astype(np.int64), 1)
    scores = np.where(maskable, rng.uniform(rng.bits(keys, _POSITION)[:, None], np.arange(maskable.shape[1])), np.inf)
    return maskable & (scores <= np.sort(scores, axis=1)[np.arange(len(keys)), counts - 1, None])


def _actions(keys: NDArray[np.uint64], row: NDArray[np.int64], counter: NDArray[np.int64]) -> NDArray[np.float64]:
    return rng.uniform(rng.bits(keys, _ACTION)[row], counter)


def _random_ids(
    ids: NDArray[np.int64], keys: NDArray[np.uint64], row: NDArray[np.int64], counter: NDArray[np.int64]
) -> NDArray[np.int64]:
    return ids[rng.bits(rng.bits(keys, _TOKEN)[row], counter) % np.uint64(len(ids))]


def _masked(
    ids: NDArray[np.int64],
    lengths: NDArray[np.int64],
    positions: NDArray[np.int64],
    actions: NDArray[np.float64],
    mask_id: int,
    random_ids: NDArray[np.int64],
) -> Rows:
    """Put [MASK], a random token or the true one at each position, as its action in [0, 1) decides."""
    labels, input_ids = ids.take(positions), ids.copy()
    others = np.where(actions < _BECOME_MASK + _BECOME_RANDOM, random_ids, labels)
    input_ids.put(positions, np.where(actions < _BECOME_MASK, mask_id, others))
    return Rows(input_ids, attention_mask(lengths, ids.shape[1]), positions, labels)
