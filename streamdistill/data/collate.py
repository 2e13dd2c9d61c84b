"""Joining the languages' batches into a micro-batch, padded to static shapes where the step is compiled."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from streamdistill.data.batch import Array, Batch, Packing, Rows, attention_mask
from streamdistill.data.pairs.batch import PairRows, PooledPairs
from streamdistill.data.shapes import StaticShapes


@dataclass(frozen=True)
class MicroBatch:
    """All languages' rows and then the pairs' as one input for the student, and each teacher's rows apart.

    Padding is real tokens that get no weight: a masked position of no language, or a teacher's row that nothing uses.
    """

    student: Rows
    teacher: dict[str, Rows]  # of the distilled languages that have rows
    language_index: Array  # [masked], into the run's sorted languages; one past them for TLM, and -1 for padding
    teacher_index: Array  # [masked], into all teachers' masked positions in a row; -1 for no prediction
    is_word_start: Array  # [masked]
    # For each language whose hidden states are matched: as many of the student's rows as its teacher has, and for each
    # of their tokens the index of the aligned one in the teacher's flattened rows, or -1.
    student_rows: dict[str, slice]
    token_alignment: dict[str, Array]
    is_static: bool  # whether it has the shapes that were compiled
    pairs: PooledPairs | None  # in a run that has pairs


@dataclass(frozen=True)
class Collator:
    languages: Sequence[str]  # sorted
    distilled: Collection[str]
    matched: Collection[str]  # the languages whose teachers' hidden states the student learns
    shapes: StaticShapes | None = None

    def __call__(self, batches: Mapping[str, Batch], pairs: PairRows | None = None) -> MicroBatch:
        """Join the batches, and pad them if they fit the static shapes."""
        parts = [*(batch.student for batch in batches.values()), *((pairs.tlm, pairs.sentences) if pairs else ())]
        masked_counts = [len(rows.labels) for rows in parts]
        shapes = self.shapes if self.shapes and self.shapes.fit(batches, sum(masked_counts)) else None
        teacher = {language: batch.teacher for language, batch in batches.items() if language in self.distilled}
        if shapes:
            teacher |= {
                language: _padded(rows, *shapes.teacher_shape(language, len(rows)))
                for language, rows in teacher.items()
                if language in shapes.teacher
            }

        masked, length = shapes.student_masked if shapes else sum(masked_counts), parts[0].length
        *first_rows, row_count = accumulate(map(len, parts), initial=0)
        student = Rows(
            np.concatenate([rows.input_ids for rows in parts]),
            attention_mask(np.concatenate([rows.lengths for rows in parts]), length),
            _joined([rows.positions + row * length for rows, row in zip(parts, first_rows, strict=True)], masked, 0),
            _joined([rows.labels for rows in parts], masked, 0),
            packing=_joined_packing(pairs) if pairs else None,
        )

        offsets = dict(
            zip(teacher, accumulate((len(rows.labels) for rows in teacher.values()), initial=0), strict=False)
        )
        teacher_index, student_rows, token_alignment = [], {}, {}
        for (language, batch), first_row in zip(batches.items(), first_rows, strict=False):
            has_prediction = (batch.teacher_index >= 0) & (language in teacher)
            teacher_index.append(np.where(has_prediction, batch.teacher_index + offsets.get(language, 0), -1))
            if language in self.matched:
                size = len(teacher[language])
                start = min(first_row, row_count - size)
                student_rows[language] = slice(start, start + size)
                token_alignment[language] = _flat_alignment(batch, size, first_row - start)

        indices = [*map(self.languages.index, batches), *[len(self.languages)] * (len(parts) - len(batches))]
        language_index = np.repeat(indices, masked_counts)
        return MicroBatch(
            student,
            teacher,
            _joined([language_index], masked, -1),
            _joined(teacher_index, masked, -1),
            _joined([batch.is_word_start.astype(np.int64) for batch in batches.values()], masked, 0),
            student_rows,
            token_alignment,
            is_static=shapes is not None,
            pairs=pairs.pooled if pairs else None,
        )


def _joined_packing(pairs: PairRows) -> Packing | None:
    first, second = pairs.tlm.packing, pairs.sentences.packing
    assert first and second
    index = np.concatenate([first.sequence_index, second.sequence_index])
    positions = np.concatenate([first.position_ids, second.position_ids])
    return replace(second, sequence_index=index, position_ids=positions) if len(index) else None


def _joined(parts: list[NDArray[np.int64]], size: int, padding: int) -> NDArray[np.int64]:
    return np.concatenate([*parts, np.full(size - sum(map(len, parts)), padding)])


def _padded(rows: Rows, row_count: int, masked: int) -> Rows:
    input_ids = rows.input_ids.take(np.arange(row_count), axis=0, mode="clip")
    return Rows(input_ids, None, _joined([rows.positions], masked, 0), _joined([rows.labels], masked, 0))


def _flat_alignment(batch: Batch, row_count: int, first_row: int) -> NDArray[np.int64]:
    columns, row_starts = batch.token_alignment, np.arange(len(batch))[:, None] * batch.teacher.length
    alignment = np.full((row_count, batch.student.length), -1)
    np.add(columns, row_starts, out=alignment[first_row : first_row + len(batch)], where=columns >= 0)
    return alignment
