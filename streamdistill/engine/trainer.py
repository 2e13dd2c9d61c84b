"""One training step: batch, teacher targets, loss, update."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from streamdistill import losses
from streamdistill.data import rng, transfer
from streamdistill.data.collate import MicroBatch
from streamdistill.distributed.hardware import DTYPES
from streamdistill.distributed.ranks import Ranks
from streamdistill.engine import schedule
from streamdistill.engine.backend import Backend
from streamdistill.engine.batches import BatchBuilder, GlobalBatch
from streamdistill.engine.compiling import checked_compiler
from streamdistill.engine.init import hidden_samples, init_weights, teacher_aliases
from streamdistill.engine.spec import RunSpec
from streamdistill.models.compiler import EAGER, Compiler
from streamdistill.models.encoder import COMPILED_BLOCK_SIZE
from streamdistill.models.sentence import SentenceEncoder
from streamdistill.pair_losses import StepEmbeddings
from streamdistill.runs.state import TrainState
from streamdistill.student.model import SENTENCE_MAP, Student, StudentOutput
from streamdistill.teachers.live import LiveTeacher
from streamdistill.teachers.targets import Teachers
from streamdistill.utils.errors import RunError
from streamdistill.utils.progress import Progress


class LossTotals(NamedTuple):
    """A step's results, which stay on the device until they are read."""

    batch: GlobalBatch
    sums: Tensor  # [languages, terms], over this rank's rows
    token_counts: Tensor  # [languages, terms], over all ranks
    grad_norm: Tensor


class Trainer:
    """The student in its DeepSpeed engine, beside the frozen teachers."""

    def __init__(
        self,
        spec: RunSpec,
        live: Mapping[str, LiveTeacher],
        ranks: Ranks,
        progress: Progress,
        state: TrainState | None = None,
    ) -> None:
        self.spec, self.ranks, device = spec, ranks, ranks.device
        aliases = ranks.on_main(lambda: teacher_aliases(spec, live, device))
        self.teachers = Teachers(live, spec.union, spec.settings, device, aliases, {*spec.matched} - {*spec.projected})
        loss_weights = [[spec.method.languages[language].loss_weight] for language in spec.languages]
        self._loss_weights = torch.tensor(loss_weights + [[1.0]] * bool(spec.pairs), device=device)
        teacher, dtype = spec.pairs.teacher if spec.pairs else None, DTYPES[spec.parallel.precision]
        self._sentence_teacher = SentenceEncoder(teacher.model, dtype, device) if teacher else None
        samples = hidden_samples(spec, live, aliases, device)
        self._hidden_stats = {language: sample.stats for language, sample in samples.items()}
        state = state or TrainState(init_weights(spec, samples, self._sentence_teacher, ranks))
        if teacher:
            self._sentence_map = state.weights[SENTENCE_MAP].to(device)
        recompute = spec.settings.activations == "recompute"
        saves_memory = recompute or spec.parallel.zero_stage == 3  # these hold a whole block at a time
        block_size = COMPILED_BLOCK_SIZE if spec.parallel.compile and not saves_memory else 1
        student = Student(spec.training_config, state.weights, spec.projected, block_size, recompute).to(device)

        self.compiler = self._compile(student, progress) if spec.parallel.compile else EAGER
        self.batches = BatchBuilder(spec, ranks.rank, device, static=self.is_compiled)
        self.backend = Backend(spec, student, state)
        self.steps_done, self.skipped_steps = state.step, state.skipped_steps
        self._unread: list[LossTotals] = []

    @property
    def is_compiled(self) -> bool:
        return self.compiler is not EAGER

    def train_step(self, batch: GlobalBatch) -> None:
        """Update the student once. On a GPU this only queues the work, and never waits for it."""
        self.backend.scale_lr(schedule.lr_factor(self.spec, batch.step))
        on_device = transfer.to_device(batch, self.ranks.device)
        counts = self._sum_over_ranks(on_device.token_counts)
        scales = losses.scales(on_device.term_weights * self._loss_weights, counts, len(self.spec.languages))
        totals, embeddings = torch.zeros_like(scales), self._step_embeddings(on_device)
        for index, micro in enumerate(on_device.micro_batches):
            self._seed_dropout(batch.step, index)
            sums = self._loss_sums(self.backend.forward, micro, self.compiler if micro.is_static else EAGER, embeddings)
            self.backend.backward((sums * scales).sum())
            self.backend.step()  # updates after the last micro-batch
            totals += sums.detach()
        self._unread.append(LossTotals(batch, totals, counts, self.backend.grad_norm()))
        self.steps_done = batch.step

    def read_metrics(self) -> list[dict[str, Any]]:
        """Wait for the device, and return the metrics of each step since the last call. All ranks must call it."""
        (batches, *tensors), self._unread = zip(*self._unread, strict=True), []
        sums, counts, norms = map(torch.stack, tensors)
        on_host = (tensor.cpu().numpy() for tensor in (self._sum_over_ranks(sums).double(), counts, norms))
        return [self._metrics(*step) for step in zip(batches, *on_host, strict=True)]

    def _loss_sums(
        self,
        student: Callable[..., StudentOutput],
        micro: MicroBatch,
        compiler: Compiler,
        embeddings: StepEmbeddings | None = None,
    ) -> Tensor:
        """Without its step's `embeddings`, a micro-batch stands alone, as it does to check the compiler."""
        if micro.pairs and not embeddings:
            embeddings = StepEmbeddings(micro.pairs, self.spec.student.hidden_size)
        compiler.start_micro_batch()
        targets = self.teachers.targets(micro, compiler)
        output = student(micro.student, targets.student_ids, micro.student_rows, compiler)
        languages, mask_rate = self.spec.languages, self.spec.settings.mask_rate
        return losses.compute(output, micro, targets, self._hidden_stats, languages, mask_rate, compiler, embeddings)

    def _step_embeddings(self, batch: GlobalBatch) -> StepEmbeddings | None:
        """Embed what the first micro-batch's loss needs of this rank: the later ones' sides, and the teacher's."""
        first, *later = batch.micro_batches
        if not first.pairs:
            return None
        embeddings = StepEmbeddings(first.pairs, self.spec.student.hidden_size, self._sum_over_ranks)
        if self._sentence_teacher and (sentences := batch.teacher_sentences):
            embeddings.add_targets(sentences.pairs, self._sentence_teacher(sentences.rows) @ self._sentence_map.T)
        if later and self.spec.settings.contrastive_weight and len(first.pairs.text_ids):
            with self.backend.evaluating():
                for micro in later:
                    if (rows := micro.student.pooled()).packing and micro.pairs:
                        embeddings.add_sides(micro.pairs, self.backend.forward(rows).embeddings(rows))
                    elif self.spec.parallel.zero_stage == 3:  # all ranks must run the student equally often
                        self.backend.forward(rows)
        return embeddings

    def _metrics(self, batch: GlobalBatch, sums: Any, counts: Any, norm: float) -> dict[str, Any]:
        settings, step, in_fp16 = self.spec.settings, batch.step, self.spec.parallel.precision == "fp16"
        if not math.isfinite(sums.sum()):
            raise RunError(f"the loss is not finite at step {step}; lower --lr, or use --precision bf16 or fp32")
        updated = 0 <= norm < math.inf
        if not (updated or in_fp16):
            raise RunError(f"the gradients are not finite at step {step}; lower --lr, or use --precision fp32")
        self.skipped_steps += not updated
        languages, optional = self.spec.languages, dict[str, int]()
        optional |= {"pairs": batch.pair_count} if self.spec.pairs else {}
        optional |= {"skipped_steps": self.skipped_steps} if in_fp16 else {}
        return {
            "step": step,
            **losses.means(sums, batch.term_weights.numpy(), counts, languages, settings.distilled),
            "lambda": max(schedule.kd_weight(self.spec, language, step) for language in settings.teachers),
            "lr": self.spec.method.lr * schedule.lr_factor(self.spec, step),
            "grad_norm": float(norm) if updated else None,
            "tokens": int(counts[: len(languages), losses.HIDDEN].sum()) + batch.pair_tokens,
            "sequences": {language: batch.sequences[language] for language in settings.teachers},
        } | optional

    def _sum_over_ranks(self, tensor: Tensor) -> Tensor:
        if self.ranks.world_size > 1:
            dist.all_reduce(tensor := tensor.clone())
        return tensor

    def _seed_dropout(self, step: int, index: int) -> None:
        device = self.ranks.device  # `torch.manual_seed` goes through every kind of device, which takes far longer
        generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        generator.manual_seed(rng.key("dropout", self.spec.settings.seed, step, self.ranks.rank, index))

    def _compile(self, student: Student, progress: Progress) -> Compiler:
        """Compile the student as the engine will run it, before the engine hooks into its backward pass."""
        parallel, device = self.spec.parallel, self.ranks.device
        student.to(torch.float32 if parallel.autocast else DTYPES[parallel.precision])
        forward = (
            torch.autocast(device.type, DTYPES[parallel.precision])(student.forward) if parallel.autocast else student
        )
        examples = BatchBuilder(self.spec, self.ranks.rank, device, static=True).examples()
        return checked_compiler(self.spec, student, partial(self._loss_sums, forward), examples, self.ranks, progress)
