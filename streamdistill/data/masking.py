"""BERT's masking, as a pure function of the seed, the language, the row and the pass."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamdistill.data import draws
from streamdistill.vocabulary.teacher import TeacherVocabulary

_BECOME_MASK, _BECOME_RANDOM = 0.8, 0.1  # the rest stay as they are
_COUNT, _PLACE, _ACTION, _TOKEN = range(4)  # what a row draws numbers for


@dataclass(frozen=True)
class MaskedRows:
    """Masked rows of one language, in its teacher's ids."""

    input_ids: NDArray[np.int64]  # [rows, length], after masking
    lengths: NDArray[np.int64]  # [rows], without padding
    positions: NDArray[np.int64]  # [masked], rising places in the flattened input_ids
    labels: NDArray[np.int64]  # [masked], the true ids there
    topk_ids: NDArray[np.int64] | None = None  # [masked, k], where the rows have been scored already
    topk_logprobs: NDArray[np.float32] | None = None  # [masked, k]
    own: "OwnRows | None" = None  # where the student reads other tokens than the teacher

    @property
    def as_student_reads(self) -> "MaskedRows":
        return self if self.own is None else self.own.rows

    def __len__(self) -> int:
        return len(self.input_ids)

    def cut(self, start: int, stop: int) -> Self:
        """Rows `start` to `stop`."""
        width, masked = self.input_ids.shape[1], self.masked_in(start, stop)
        return type(self)(
            self.input_ids[start:stop],
            self.lengths[start:stop],
            self.positions[masked] - start * width,
            self.labels[masked],
            None if self.topk_ids is None else self.topk_ids[masked],
            None if self.topk_logprobs is None else self.topk_logprobs[masked],
            None if self.own is None else self.own.cut(start, stop, masked),
        )

    def masked_in(self, start: int, stop: int) -> slice:
        width = self.input_ids.shape[1]
        return slice(*np.searchsorted(self.positions, [start * width, stop * width]))


@dataclass(frozen=True)
class OwnRows:
    """The same text in the student's own tokens, with the same characters hidden."""

    rows: MaskedRows  # in the student's ids
    answers: NDArray[np.int64]  # [masked], the teacher's masked token that is the same piece, or -1
    opening: NDArray[np.bool_]  # [masked], whether that piece starts a word although no space precedes it
    partners: NDArray[
        np.int64
    ]  # [rows, length], the column of the teacher's token that starts at the same place, or -1

    def cut(self, start: int, stop: int, teachers_masked: slice) -> Self:
        masked = self.rows.masked_in(start, stop)
        answers = np.maximum(self.answers[masked] - teachers_masked.start, -1)
        return type(self)(self.rows.cut(start, stop), answers, self.opening[masked], self.partners[start:stop])


def mask_keys(seed: int | str, language: str, rows: NDArray[np.int64], passes: NDArray[np.int64]) -> NDArray[np.uint64]:
    return draws.bits(draws.bits(draws.key("mask", seed, language), rows), passes)


def mask_rows(
    teacher_ids: NDArray[np.int64],
    lengths: NDArray[np.int64],
    keys: NDArray[np.uint64],
    vocabulary: TeacherVocabulary,
    rate: float,
) -> MaskedRows:
    """Mask each row [rows, length] with the draws of its key [rows]."""
    ordinary = np.ones(vocabulary.size, dtype=np.bool_)
    ordinary[list(vocabulary.special)] = False
    row, column = np.nonzero(choose(ordinary[teacher_ids], keys, rate))
    random_ids = draw_from(vocabulary.ordinary_ids, keys[row], column)
    return hide(teacher_ids, lengths, row, column, actions(keys[row], column), vocabulary.special.mask, random_ids)


def choose(maskable: NDArray[np.bool_], keys: NDArray[np.uint64], rate: float) -> NDArray[np.bool_]:
    """`rate` of each row's maskable places, and at least one. Rounding at random keeps the rate exact on average."""
    counts = np.maximum((maskable.sum(axis=1) * rate + draws.uniform(draws.bits(keys, _COUNT), 0)).astype(np.int64), 1)
    scores = np.where(maskable, draws.uniform(draws.bits(keys, _PLACE)[:, None], np.arange(maskable.shape[1])), np.inf)
    return maskable & (scores <= np.take_along_axis(np.sort(scores, axis=1), counts[:, None] - 1, axis=1))


def actions(keys: NDArray[np.uint64], places: NDArray[np.int64]) -> NDArray[np.float64]:
    return draws.uniform(draws.bits(keys, _ACTION), places)


def draw_from(ids: NDArray[np.int64], keys: NDArray[np.uint64], places: NDArray[np.int64]) -> NDArray[np.int64]:
    return ids[draws.bits(draws.bits(keys, _TOKEN), places) % np.uint64(len(ids))]


def hide(
    ids: NDArray[np.int64],
    lengths: NDArray[np.int64],
    row: NDArray[np.int64],
    column: NDArray[np.int64],
    action: NDArray[np.float64],
    mask_id: int,
    random_ids: NDArray[np.int64],
) -> MaskedRows:
    labels, input_ids = ids[row, column], ids.copy()
    others = np.where(action < _BECOME_MASK + _BECOME_RANDOM, random_ids, labels)
    input_ids[row, column] = np.where(action < _BECOME_MASK, mask_id, others)
    return MaskedRows(input_ids, lengths, row * ids.shape[1] + column, labels)
