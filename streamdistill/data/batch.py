"""Masked rows of one language, as the student reads them and as its teacher does."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = Any  # a NumPy array while a batch is built, and a tensor once it is bound for the device


@dataclass(frozen=True)
class Packing:
    """Describes a batch's last rows, which may each hold several sequences. Those do not attend to each other."""

    sequence_index: Array  # [packed rows, length], counted from 0 in each row; -1 for padding
    position_ids: Array  # [packed rows, length], counted from 0 in each sequence
    pooled_rows: int  # the last so many are not masked, and the mean of each sequence's last hidden states is wanted
    pooled_row: Array  # [pooled sequences], each one's row among those
    pooled_index: Array  # [pooled sequences], and its `sequence_index`


@dataclass(frozen=True)
class Rows:
    """Masked rows in one model's token ids."""

    input_ids: Array  # [rows, length], after masking
    attention_mask: Array | None  # [rows, length]; None if no row is padded, which allows faster attention
    positions: Array  # [masked], rising indices into the flattened input_ids
    labels: Array  # [masked], the true ids there
    topk_ids: Array | None = None  # [masked, k], a teacher's stored predictions
    topk_logprobs: Array | None = None  # [masked, k]
    packing: Packing | None = None  # which takes the place of `attention_mask` in the rows that it describes

    def __len__(self) -> int:
        return len(self.input_ids)

    @property
    def length(self) -> int:
        return int(self.input_ids.shape[1])

    @property
    def lengths(self) -> NDArray[np.int64]:
        """Each row's length without padding."""
        return np.full(len(self), self.length) if self.attention_mask is None else self.attention_mask.sum(axis=1)

    @property
    def is_hidden(self) -> Array:
        """Whether each masked token was replaced. A tenth of them stay visible, and count for no accuracy."""
        return self.input_ids.reshape(-1)[self.positions] != self.labels

    def true_ids(self) -> NDArray[np.int64]:
        """Return the ids before masking."""
        ids = self.input_ids.copy()
        ids.put(self.positions, self.labels)
        return ids

    def accuracy(self, predicted_ids: Array) -> float:
        """Return the share of the hidden tokens that are predicted right."""
        return int(((predicted_ids == self.labels) & self.is_hidden).sum()) / max(int(self.is_hidden.sum()), 1)

    def masked_in(self, start: int, stop: int) -> slice:
        """Return the masked positions that lie in rows `start` to `stop`."""
        return slice(*np.searchsorted(self.positions, [start * self.length, stop * self.length]))

    def pooled(self) -> Self:
        """Return the rows that are pooled. If there are none, return one that is not."""
        count, packing = self.packing.pooled_rows if self.packing else 0, None
        if self.packing and count:
            index, positions = self.packing.sequence_index[-count:], self.packing.position_ids[-count:]
            packing = replace(self.packing, sequence_index=index, position_ids=positions)
        return type(self)(self.input_ids[-max(count, 1) :], None, self.positions[:0], self.labels[:0], packing=packing)

    def cut(self, start: int, stop: int) -> Self:
        """Return rows `start` to `stop`, none of which may be packed."""
        masked = self.masked_in(start, stop)
        return type(self)(
            self.input_ids[start:stop],
            None if self.attention_mask is None else attention_mask(self.lengths[start:stop], self.length),
            self.positions[masked] - start * self.length,
            self.labels[masked],
            None if self.topk_ids is None else self.topk_ids[masked],
            None if self.topk_logprobs is None else self.topk_logprobs[masked],
        )


@dataclass(frozen=True)
class Batch:
    """The same text in the student's tokens and in its teacher's, with the same characters masked."""

    student: Rows
    teacher: Rows
    teacher_index: Array  # [student's masked], the teacher's masked position that holds the same token, or -1
    is_word_start: Array  # [student's masked], whether that token starts a word although no space precedes it
    token_alignment: Array  # [rows, student's length], the teacher's column that starts at the same character, or -1

    @classmethod
    def in_teacher_tokens(cls, teacher: Rows, lookup: NDArray[np.int64]) -> Self:
        """Give the student the teacher's own tokens. `lookup` maps teacher ids to student ids."""
        mask, masked = teacher.attention_mask, len(teacher.positions)
        student = Rows(lookup.take(teacher.input_ids), mask, teacher.positions, lookup.take(teacher.labels))
        columns = np.broadcast_to(np.arange(teacher.length), teacher.input_ids.shape)
        alignment = columns if mask is None else np.where(mask, columns, -1)
        return cls(student, teacher, np.arange(masked), np.zeros(masked, dtype=np.bool_), alignment)

    def __len__(self) -> int:
        return len(self.student)

    def cut(self, start: int, stop: int) -> Self:
        """Return rows `start` to `stop`."""
        if start == 0 and stop >= len(self):
            return self
        masked = self.student.masked_in(start, stop)
        return type(self)(
            self.student.cut(start, stop),
            self.teacher.cut(start, stop),
            np.maximum(self.teacher_index[masked] - self.teacher.masked_in(start, stop).start, -1),
            self.is_word_start[masked],
            self.token_alignment[start:stop],
        )


def attention_mask(lengths: NDArray[np.int64], length: int) -> NDArray[np.bool_] | None:
    """Return the mask of rows with these lengths, or None if all of them are full."""
    return None if (lengths == length).all() else np.arange(length) < lengths[:, None]


def language_ranges(row_counts: Mapping[str, int], start: int, stop: int) -> Iterator[tuple[str, int, int]]:
    """Yield the range of each language's own rows that falls in rows `start` to `stop` of all languages in a row."""
    for language, count in row_counts.items():
        if max(start, 0) < min(stop, count):
            yield language, max(start, 0), min(stop, count)
        start, stop = start - count, stop - count


def cut_batches(batches: Mapping[str, Batch], start: int, stop: int) -> dict[str, Batch]:
    """Return rows `start` to `stop` of several languages' batches, without the languages that have none there."""
    ranges = language_ranges({language: len(batch) for language, batch in batches.items()}, start, stop)
    return {language: batches[language].cut(first, last) for language, first, last in ranges}
