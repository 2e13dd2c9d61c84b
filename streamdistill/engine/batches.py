"""Building one rank's part of each step's global batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch

from streamdistill import losses
from streamdistill.data import transfer
from streamdistill.data.batch import Array, Batch, cut_batches, language_ranges
from streamdistill.data.collate import Collator, MicroBatch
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


class BatchBuilder:
    """Works on the host alone, so another thread can run it ahead of the step."""

    def __init__(self, spec: RunSpec, rank: int, device: torch.device, static: bool) -> None:
        self._spec, self._device, self._rows = spec, device, spec.parallel.micro_batch_rows(rank)
        self._survey = [self._row_counts(step) for step in range(1, _SURVEYED_STEPS + 1)] if static else []
        self.shapes: StaticShapes | None = None
        if static:
            self.shapes = choose_shapes(spec.corpora, spec.live_distilled, self._survey, spec.parallel.micro_batch_size)
        self._collate = Collator(spec.languages, spec.settings.distilled, spec.projected, self.shapes)

    def build(self, steps: Sequence[int]) -> Iterator[GlobalBatch]:
        """Yield this rank's part of each step. It never builds another rank's rows."""
        first, last = self._rows[0][0], self._rows[-1][1]
        together = min(max(_TOKENS_AT_ONCE // ((last - first) * self._spec.settings.seq_len), 1), _MAX_STEPS_AT_ONCE)
        for start in range(0, len(steps), together):
            some = steps[start : start + together]
            yield from map(self._global_batch, some, self._spec.sampler.batches_of(some, first, last))

    def examples(self) -> Iterator[MicroBatch]:
        """Yield the run's first padded micro-batches that together have every static shape."""
        assert self.shapes
        shapes, seen = self.shapes, set[tuple[str, int]]()

        def unseen(counts: dict[str, int]) -> set[tuple[str, int]]:
            teachers = {(name, shapes.teacher_shape(name, counts[name])[0]) for name in counts.keys() & shapes.teacher}
            return (teachers | {("", 0)}) - seen  # the student has one shape, whatever the languages

        candidates = (
            (step, rows, counts)
            for step, micro_batches in enumerate(self._survey, 1)
            for rows, counts in zip(self._rows, micro_batches, strict=True)
            if unseen(counts)
        )
        for step, rows, counts in islice(candidates, _TRIES * (1 + sum(map(len, shapes.teacher.values())))):
            if (micro := self._collate(self._spec.sampler.batches(step, *rows))).is_static:
                seen |= unseen(counts)
                yield transfer.load(micro, self._device)

    def _global_batch(self, step: int, batches: dict[str, Batch]) -> GlobalBatch:
        spec, first = self._spec, self._rows[0][0]
        micro_batches = [self._collate(cut_batches(batches, start - first, stop - first)) for start, stop in self._rows]
        kd_weights = [schedule.kd_weight(spec, language, step) for language in spec.languages]
        weights = losses.term_weights(kd_weights, spec.method.hidden_weight)
        counts, sequences = losses.token_counts(batches, spec.languages), spec.sampler.row_counts(step)
        return transfer.as_tensors(GlobalBatch(step, micro_batches, counts, weights, sequences), self._device)

    def _row_counts(self, step: int) -> list[dict[str, int]]:
        counts = self._spec.sampler.row_counts(step)
        return [{name: last - first for name, first, last in language_ranges(counts, *rows)} for rows in self._rows]
