"""The few fixed sizes that micro-batches are padded to, so that a compiled step never compiles again."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from streamdistill.data.batch import Batch, Rows
from streamdistill.data.corpus import RowSource, sample_rows

_SAMPLE_ROWS = 256
_DEVIATIONS = 5  # of the masked count, above its mean
_MASKED_STEP = 16  # matrix units are slow on sizes that are not round

RowCounts = Mapping[str, int]  # of one micro-batch, by language


@dataclass(frozen=True)
class StaticShapes:
    student_masked: int  # masked positions in a micro-batch
    teacher: dict[str, dict[int, int]]  # for each live teacher: its numbers of rows, with the masked positions of each

    def teacher_shape(self, language: str, rows: int) -> tuple[int, int]:
        """Return the smallest size that holds so many rows, and its masked positions. Both are 0 if none does."""
        return min(((size, masked) for size, masked in self.teacher[language].items() if size >= rows), default=(0, 0))

    def fit(self, batches: Mapping[str, Batch], masked: int) -> bool:
        """Tell whether a micro-batch of these batches, and of `masked` positions in all, can be padded.

        One with a short row cannot, as that needs another attention kernel.
        """
        for language, batch in batches.items():
            if batch.student.attention_mask is not None:
                return False
            if language in self.teacher:
                rows, room = self.teacher_shape(language, len(batch))
                if not rows or room < len(batch.teacher.labels) or batch.teacher.attention_mask is not None:
                    return False
        return masked <= self.student_masked


def choose_shapes(
    corpora: Mapping[str, RowSource], live: Collection[str], steps: Iterable[Sequence[RowCounts]], masked_rows: int
) -> StaticShapes:
    """Choose the shapes for a rank whose micro-batches have these row counts in a run's first steps.

    Languages come in a fixed order and at even intervals, so a language's count in a step's nth micro-batch varies by
    a row or two. The largest count in each micro-batch is one of its teacher's sizes. `masked_rows` is the most that a
    micro-batch has, as rows that are pooled are not masked.
    """
    largest: dict[str, dict[int, int]] = {language: defaultdict(int) for language in live}
    for micro_batches in steps:
        for index, counts in enumerate(micro_batches):
            for language in counts.keys() & live:
                largest[language][index] = max(largest[language][index], counts[language])
    samples = {language: sample_rows(corpus, _SAMPLE_ROWS) for language, corpus in corpora.items()}
    return StaticShapes(
        max(_masked_bound(sample.student, masked_rows) for sample in samples.values()),
        {
            language: {rows: _masked_bound(samples[language].teacher, rows) for rows in sorted(sizes.values())}
            for language, sizes in largest.items()
        },
    )


def _masked_bound(sample: Rows, rows: int) -> int:
    """Return a number of masked positions that so many rows like the sample's hardly ever exceed."""
    counts = np.bincount(sample.positions // sample.length, minlength=len(sample))
    bound = min(rows * counts.mean() + _DEVIATIONS * math.sqrt(rows) * counts.std(), rows * sample.length)
    return max(math.ceil(bound / _MASKED_STEP), 1) * _MASKED_STEP
