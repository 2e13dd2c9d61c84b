"""BERT's masking, as a pure function of the seed, the language, the row and the pass."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamdistill.data import draws
from streamdistill.vocabulary.teacher import TeacherVocabulary

_BECOME_MASK, _BECOME_RANDOM = 0.8, 0.1  # the rest stay as they are


@dataclass(frozen=True)
class MaskedRows:
    """Masked rows of one language, in its teacher's ids."""

    input_ids: NDArray[np.int64]  # [rows, length], after masking
    lengths: NDArray[np.int64]  # [rows], without padding
    positions: NDArray[np.int64]  # [masked], rising places in the flattened input_ids
    labels: NDArray[np.int64]  # [masked], the true ids there
    topk_ids: NDArray[np.int64] | None = None  # [masked, k], where the rows have been scored already
    topk_logprobs: NDArray[np.float32] | None = None  # [masked, k]

    def __len__(self) -> int:
        return len(self.input_ids)

    def cut(self, start: int, stop: int) -> Self:
        """Rows `start` to `stop`."""
        width = self.input_ids.shape[1]
        masked = slice(*np.searchsorted(self.positions, [start * width, stop * width]))
        return type(self)(
            self.input_ids[start:stop],
            self.lengths[start:stop],
            self.positions[masked] - start * width,
            self.labels[masked],
            None if self.topk_ids is None else self.topk_ids[masked],
            None if self.topk_logprobs is None else self.topk_logprobs[masked],
        )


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
    width = teacher_ids.shape[1]
    count_keys, place_keys, action_keys, token_keys = (draws.bits(keys, purpose) for purpose in range(4))

    ordinary = np.ones(vocabulary.size, dtype=np.bool_)
    ordinary[list(vocabulary.special)] = False
    maskable = ordinary[teacher_ids]
    available = maskable.sum(axis=1)
    # Rounding at random keeps the rate exact on average, in short rows too.
    counts = np.maximum((available * rate + draws.uniform(count_keys, 0)).astype(np.int64), 1)

    scores = np.where(maskable, draws.uniform(place_keys[:, None], np.arange(width)), np.inf)
    thresholds = np.take_along_axis(np.sort(scores, axis=1), counts[:, None] - 1, axis=1)
    row, column = np.nonzero(maskable & (scores <= thresholds))

    labels = teacher_ids[row, column]
    action = draws.uniform(action_keys[row], column)
    random_ids = vocabulary.ordinary_ids[draws.bits(token_keys[row], column) % np.uint64(len(vocabulary.ordinary_ids))]
    input_ids = teacher_ids.copy()
    input_ids[row, column] = np.where(
        action < _BECOME_MASK,
        vocabulary.special.mask,
        np.where(action < _BECOME_MASK + _BECOME_RANDOM, random_ids, labels),
    )
    return MaskedRows(input_ids, lengths, row * width + column, labels)
