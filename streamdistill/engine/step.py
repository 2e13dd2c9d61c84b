"""One training step: batch, teacher targets, loss, update."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from streamdistill.data import draws, tensors
from streamdistill.engine import library, schedule
from streamdistill.engine.deepspeed_file import DeepSpeedFile
from streamdistill.engine.job import Job
from streamdistill.engine.layout import Layout, deepspeed_config
from streamdistill.engine.ranks import Ranks
from streamdistill.engine.state import State, restore
from streamdistill.errors import RunError
from streamdistill.student.loss import token_losses
from streamdistill.student.model import Student
from streamdistill.student.start import starting_weights
from streamdistill.teachers.cache.reading import CachedTeacher
from streamdistill.teachers.live import LiveTeacher
from streamdistill.teachers.targets import Remapper, Teacher


@dataclass(frozen=True)
class Work:
    """This rank's part of a step, with the counts of the whole global batch."""

    step: int
    micro_batches: list[tensors.MicroBatch]
    masked: dict[str, int]
    token_count: int
    sequences: dict[str, int]

    @property
    def masked_count(self) -> int:
        return max(sum(self.masked.values()), 1)


class Trainer:
    """The student in its DeepSpeed engine, beside the frozen teachers."""

    def __init__(
        self,
        job: Job,
        teachers: Mapping[str, LiveTeacher],
        file: DeepSpeedFile,
        layout: Layout,
        ranks: Ranks,
        state: State | None = None,
    ) -> None:
        self.job, self.layout, self.ranks = job, layout, ranks
        settings = job.settings
        self.teachers: dict[str, Teacher] = {}
        if settings.kd_weight != 0:
            self.teachers = {**teachers, **dict.fromkeys(job.cached, CachedTeacher())}
        self.remapper = Remapper(job.union, ranks.device)
        state = state or State(starting_weights(job.start, job.student, job.union, settings.seed))
        student = Student(job.student, state.weights).to(ranks.device)
        optimizer = library.adamw(student, settings.lr, settings.weight_decay, file.adam)
        self.engine = library.start_engine(student, optimizer, deepspeed_config(settings, file, layout))
        restore(self.engine, state)
        self.steps_done, self.skipped_steps = state.step, state.skipped_steps
        self.stopping = False  # whether any rank wished to stop during the last step

    def work(self, step: int) -> Work:
        """Built on the host alone, so another thread can do it ahead of the step."""
        batch = self.job.batches.at(step)
        rows, size = len(batch) // self.ranks.size, self.layout.micro_batch_size
        starts = range(self.ranks.rank * rows, (self.ranks.rank + 1) * rows, size)
        micro_batches = [tensors.stage(batch.cut(start, start + size), self.ranks.device) for start in starts]
        sequences = {language: len(batch.groups.get(language, ())) for language in self.job.corpora}
        masked = {language: len(rows.labels) for language, rows in batch.groups.items()}
        return Work(step, micro_batches, masked, batch.token_count, sequences)

    def step(self, work: Work, wants_to_stop: Callable[[], bool] = bool) -> dict[str, Any]:
        """Update the student once, and return the step's metrics."""
        settings, engine, device = self.job.settings, self.engine, self.ranks.device
        weight, rate = schedule.kd_weight(settings, work.step), schedule.learning_rate(settings, work.step)
        library.set_learning_rate(engine, rate)
        # DeepSpeed averages over ranks and micro-batches. This turns that into a mean over all masked tokens.
        scale = self.ranks.size * self.layout.accumulation / work.masked_count
        sums = {language: torch.zeros(2, device=device) for language in work.masked}

        for number, staged in enumerate(work.micro_batches):
            micro_batch = tensors.to_device(staged, device)
            inputs = self.remapper.inputs(micro_batch)
            targets = self.remapper.targets(micro_batch, self.teachers, settings.top_k) if self.teachers else None
            torch.manual_seed(draws.key("dropout", settings.seed, work.step, self.ranks.rank, number))
            kd, mlm = token_losses(
                engine(inputs.input_ids, inputs.attention_mask, inputs.positions), inputs.labels, targets
            )
            engine.backward((weight * kd + (1 - weight) * mlm).sum() * scale)
            by_language = torch.stack([kd, mlm]).detach().split([len(it.labels) for it in micro_batch.values()], dim=1)
            for language, losses in zip(micro_batch, by_language, strict=True):
                sums[language] += losses.sum(dim=1)
            if engine.is_gradient_accumulation_boundary():
                means = self._agree(sums, work, wants_to_stop())
            engine.step()

        norm = library.gradient_norm(engine)
        if norm is None and self.layout.precision != "fp16":
            raise RunError(f"the gradients are not finite at step {work.step}; lower --lr, or use --precision fp32")
        self.steps_done, self.skipped_steps = work.step, self.skipped_steps + (norm is None)
        return {
            "step": work.step,
            "loss": weight * means["kd_loss"] + (1 - weight) * means["mlm_loss"],
            **means,
            "lambda": weight,
            "lr": rate,
            "grad_norm": norm,  # None if fp16 overflowed, and the update was skipped
            "tokens": work.token_count,
            "sequences": work.sequences,
        } | ({"skipped_steps": self.skipped_steps} if self.layout.precision == "fp16" else {})

    def _agree(self, sums: Mapping[str, Tensor], work: Work, wants_to_stop: bool) -> dict[str, Any]:
        """The mean losses over all ranks. This wait for the device comes before the update, to keep a NaN from it."""
        shared = torch.stack([*sums.values(), torch.full([2], float(wants_to_stop), device=self.ranks.device)])
        dist.all_reduce(shared)
        *totals, (wishes, _) = shared.tolist()
        kd, mlm = map(sum, zip(*totals, strict=True))
        if not math.isfinite(kd + mlm):
            raise RunError(f"the loss is not finite at step {work.step}; lower --lr, or use --precision bf16 or fp32")
        self.stopping = wishes > 0
        own = {name: it[1] / count for (name, count), it in zip(work.masked.items(), totals, strict=True) if count}
        return {"kd_loss": kd / work.masked_count, "mlm_loss": mlm / work.masked_count, "language_loss": own}
