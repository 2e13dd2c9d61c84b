"""Building one rank's part of each step's global batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import torch

from streamdistill import losses
from streamdistill.data import transfer
from streamdistill.data.batch import Array, Batch, cut_batches, language_ranges
from streamdistill.data.collate import Collator, MicroBatch
from streamdistill.data.pairs.batch import StepPairs, TeacherSentences
from streamdistill.data.shapes import StaticShapes, choose_shapes
from streamdistill.engine import schedule
from streamdistill.engine.spec import RunSpec

_SURVEYED_STEPS = 1000  # from which the static shapes are chosen
_TOKENS_AT_ONCE, _MAX_STEPS_AT_ONCE = 2**15, 8
_TRIES = 20  # for an example of each shape, as some micro-batches do not fit


@dataclass(frozen=True)
class GlobalBatch:
    """One rank's part of a step."""

    step: int
    micro_batches: list[MicroBatch]
    token_counts: Array  # [languages, terms], of this rank's rows
    term_weights: Array  # [languages, terms]
    sequences: dict[str, int]  # each language's rows, over all ranks
    pair_count: int = 0  # over all ranks
    pair_tokens: int = 0
    teacher_sentences: TeacherSentences | None = None


class RowRanges(NamedTuple):
    """A micro-batch's part of the step's rows of each kind."""

    text: tuple[int, int]
    tlm: tuple[int, int]
    sentences: tuple[int, int]

    @classmethod
    def of(cls, spec: RunSpec, start: int, stop: int) -> Self:
        """Spread the pairs evenly over the global batch, so that all ranks have as much work."""
        total = spec.settings.batch_size
        tlm, sentences = (spec.pairs.tlm_rows, spec.pairs.sentence_rows) if spec.pairs else (0, 0)

        def before(row: int) -> tuple[int, int, int]:
            of_sentences = row * sentences // total
            of_tlm = (row - of_sentences) * tlm // (total - sentences)
            return row - of_sentences - of_tlm, of_tlm, of_sentences

        return cls(*zip(before(start), before(stop), strict=True))

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(stop - start for start, stop in self)


class BatchBuilder:
    """Works on the host alone, so another thread can run it ahead of the step."""

    def __init__(self, spec: RunSpec, rank: int, device: torch.device, static: bool) -> None:
        self._spec, self._rank, self._device = spec, rank, device
        self._rows = [RowRanges.of(spec, *rows) for rows in spec.parallel.micro_batch_rows(rank)]
        self._survey = [self._row_counts(step) for step in range(1, _SURVEYED_STEPS + 1)] if static else []
        self.shapes: StaticShapes | None = None
        if static:
            masked_rows = max(text + tlm for text, tlm, _ in (rows.sizes for rows in self._rows))
            self.shapes = choose_shapes(spec.corpora, spec.live_distilled, self._survey, masked_rows)
        self._collate = Collator(spec.languages, spec.settings.distilled, spec.projected, self.shapes)

    def build(self, steps: Sequence[int]) -> Iterator[GlobalBatch]:
        """Yield this rank's part of each step. It never builds another rank's rows."""
        first, last = self._rows[0].text[0], self._rows[-1].text[1]
        tokens = max(last - first, 1) * self._spec.settings.seq_len
        together = min(max(_TOKENS_AT_ONCE // tokens, 1), _MAX_STEPS_AT_ONCE)
        for start in range(0, len(steps), together):
            some = steps[start : start + together]
            yield from map(self._global_batch, some, self._spec.sampler.batches_of(some, first, last))

    def examples(self) -> Iterator[MicroBatch]:
        """Yield the run's first padded micro-batches that together have every static shape."""
        assert self.shapes
        shapes, seen = self.shapes, set[object]()

        def unseen(rows: RowRanges, counts: dict[str, int]) -> set[object]:
            teachers = {(name, shapes.teacher_shape(name, counts[name])[0]) for name in counts.keys() & shapes.teacher}
            return set[object]([*teachers, rows.sizes]) - seen  # the student's shape does not depend on the languages

        candidates = (
            (step, rows, counts)
            for step, micro_batches in enumerate(self._survey, 1)
            for rows, counts in zip(self._rows, micro_batches, strict=True)
            if unseen(rows, counts)
        )
        shape_count = len({rows.sizes for rows in self._rows}) + sum(map(len, shapes.teacher.values()))
        for step, rows, counts in islice(candidates, _TRIES * shape_count):
            micro = self._micro_batch(self._spec.sampler.batches(step, *rows.text), self._pairs(step), rows)
            if micro.is_static:
                seen |= unseen(rows, counts)
                yield transfer.load(micro, self._device)

    def _global_batch(self, step: int, batches: dict[str, Batch]) -> GlobalBatch:
        spec, first, pairs = self._spec, self._rows[0].text[0], self._pairs(step)
        micro_batches = [
            self._micro_batch(cut_batches(batches, rows.text[0] - first, rows.text[1] - first), pairs, rows)
            for rows in self._rows
        ]
        kd_weights = [schedule.kd_weight(spec, language, step) for language in spec.languages]
        weights = losses.term_weights(kd_weights, spec.method.hidden_weight)
        counts, sequences = losses.token_counts(batches, spec.languages), spec.sampler.row_counts(step)
        batch = GlobalBatch(step, micro_batches, counts, weights, sequences)
        if pairs and spec.pairs:
            batch = replace(
                batch,
                token_counts=np.vstack([counts, losses.pair_counts(micro_batches, len(spec.languages))]),
                term_weights=np.vstack([weights, spec.pairs.term_weights], dtype=np.float32),
                pair_count=len(pairs.pairs) + len(pairs.tlm_pairs),
                pair_tokens=pairs.tokens,
                teacher_sentences=pairs.for_teacher(self._rank, spec.parallel.world_size),
            )
        return transfer.as_tensors(batch, self._device)

    def _micro_batch(self, batches: dict[str, Batch], pairs: StepPairs | None, rows: RowRanges) -> MicroBatch:
        return self._collate(batches, pairs.rows(rows.tlm, rows.sentences) if pairs else None)

    def _pairs(self, step: int) -> StepPairs | None:
        return StepPairs(self._spec.pairs.batcher, step) if self._spec.pairs else None

    def _row_counts(self, step: int) -> list[dict[str, int]]:
        counts = self._spec.sampler.row_counts(step)
        return [
            {name: last - first for name, first, last in language_ranges(counts, *rows.text)} for rows in self._rows
        ]
