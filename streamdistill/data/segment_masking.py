"""Masking two tokenizations of one text alike. A segment is hidden whole, on both sides and in the same way."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdistill.data.masking import MaskedRows, OwnRows, actions, choose, draw_from, hide
from streamdistill.vocabulary.union import STUDENT_SPECIAL, UnionVocabulary


class Segmented(NamedTuple):
    ids: NDArray[np.int64]  # [rows, length]
    lengths: NDArray[np.int64]  # [rows]
    segments: NDArray[np.int64]  # [rows, length], counted from 0 in each row; -1 outside its text
    opens: NDArray[np.bool_]  # [rows, length], whether a token is its segment's first


def mask_segments(
    own: Segmented, teacher: Segmented, keys: NDArray[np.uint64], union: UnionVocabulary, language: str, rate: float
) -> MaskedRows:
    vocabulary, lookup, width = union.teachers[language], union.lookups[language], own.ids.shape[1]
    every_row, special = np.arange(len(keys))[:, None], own.ids < len(STUDENT_SPECIAL)
    maskable = np.zeros(own.ids.shape, dtype=np.bool_)  # by segment; the last column stands for none
    maskable[every_row, own.segments] = True
    maskable[every_row, np.where(special, own.segments, -1)] = False
    chosen = choose(maskable, keys, rate)

    def mask(
        side: Segmented, hidden: NDArray[np.bool_], mask_id: int, to_own: NDArray[np.int64] | None
    ) -> tuple[MaskedRows, NDArray[np.int64]]:
        """Also each masked token's segment, counted over all rows."""
        row, column = np.nonzero(hidden)
        segment = side.segments[row, column]
        overall = row * width + segment
        piece = np.arange(len(row)) - np.searchsorted(overall, overall)
        random_ids = draw_from(union.ordinary_ids[language], keys[row], segment + width * piece)
        random_ids = random_ids if to_own is None else to_own[random_ids]
        return hide(side.ids, side.lengths, row, column, actions(keys[row], segment), mask_id, random_ids), overall

    solid = ~vocabulary.blank[teacher.ids]
    teacher_hidden = chosen[every_row, np.minimum(teacher.segments, width - 1)] & solid
    teacher_rows, teacher_segments = mask(teacher, teacher_hidden, vocabulary.special.mask, None)
    own_rows, own_segments = mask(own, chosen[every_row, own.segments], STUDENT_SPECIAL.mask, lookup)

    # The two sides' first tokens of a segment start at one character. If they are one entry, they coincide.
    answers = np.searchsorted(teacher_segments, own_segments)
    paired = own.opens.ravel()[own_rows.positions] & (np.append(teacher_segments, -1)[answers] == own_segments)
    labels = np.append(teacher_rows.labels, 0)[answers]
    same, opening = (it[labels] == own_rows.labels for it in (lookup, union.opening_lookups[language]))
    answers = np.where(paired & (same | opening), answers, -1)
    return replace(teacher_rows, own=OwnRows(own_rows, answers, opening & ~same, _partners(own, teacher, solid)))


def _partners(own: Segmented, teacher: Segmented, solid: NDArray[np.bool_]) -> NDArray[np.int64]:
    """For the student's first token of each segment, the teacher's first that is not blank."""
    columns = np.full((len(own.ids), max(own.ids.shape[1], teacher.ids.shape[1])), -1)  # by segment
    row, column = np.nonzero(solid & (teacher.segments >= 0))
    places = row * columns.shape[1] + teacher.segments[row, column]
    first = np.diff(places, prepend=-1) > 0
    columns.flat[places[first]] = column[first]
    return np.where(own.opens, np.take_along_axis(columns, own.segments, axis=1), -1)
