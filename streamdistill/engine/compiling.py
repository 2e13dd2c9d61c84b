"""Compiling the step before training starts, and checking it against eager mode."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from streamdistill.data.collate import MicroBatch
from streamdistill.distributed.ranks import Ranks
from streamdistill.engine.gradients import misaligns
from streamdistill.engine.spec import RunSpec
from streamdistill.models.compiler import EAGER, Compiler, inductor_options
from streamdistill.student.model import Student
from streamdistill.utils.errors import RunError, first_line
from streamdistill.utils.progress import Progress

LossSums = Callable[[MicroBatch, Compiler], Tensor]


class Difference(NamedTuple):
    """Between the compiled step and the eager one, relative to the eager one's norm."""

    losses: float
    gradients: float


# In 16 bits the compiler rounds fewer intermediate results than eager mode does, and a teacher's top k can change.
_LIMITS = {"fp32": Difference(1e-3, 1e-2), "bf16": Difference(0.02, 0.25), "fp16": Difference(0.02, 0.25)}


def checked_compiler(
    spec: RunSpec,
    student: Student,
    loss_sums: LossSums,
    examples: Iterable[MicroBatch],
    ranks: Ranks,
    progress: Progress,
) -> Compiler:
    """Compile every shape of the step. Return `EAGER` on all ranks if any fails, or with `--compile on`, raise."""
    compiler = Compiler(inductor_options(ranks.device, spec.settings.cuda_graphs == "on"))
    with progress.task("compiling the step", 1):
        problem = _problem(spec, student, loss_sums, examples, compiler)
    if (problem := next(filter(None, ranks.gather(problem)), None)) is None:
        return compiler
    if spec.settings.compile == "on":
        raise RunError(f"--compile on: {problem}; pass --compile off")
    progress.note(f"running in eager mode, as {problem}")
    return EAGER


def _problem(
    spec: RunSpec, student: Student, loss_sums: LossSums, examples: Iterable[MicroBatch], compiler: Compiler
) -> str | None:
    parameters = [parameter for _, parameter in student.named_weights()]
    if spec.parallel.zero_stage and parameters[0].is_cuda and sum(map(misaligns, parameters)) > 1:
        return "compiled kernels need widths that are multiples of 8 under ZeRO 1 to 3"
    limits = _LIMITS[spec.parallel.precision]
    for micro in examples:
        eager = _losses_and_gradients(spec, student, loss_sums, micro, EAGER)
        try:
            compiled = _losses_and_gradients(spec, student, loss_sums, micro, compiler)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # the compiler, its C++ toolchain and Triton each fail in ways of their own
            return f"compiling failed ({first_line(error)[:200]})"
        for name, ours, reference, limit in zip(Difference._fields, compiled, eager, limits, strict=True):
            difference = float((ours - reference).norm() / reference.norm().clamp(min=1e-12))
            if reference.isfinite().all() and not difference <= limit:  # the first step reports what is not finite
                return f"the compiled step's {name} differ from the eager ones by {difference:.1%}"
    return None


def _losses_and_gradients(
    spec: RunSpec, student: Student, loss_sums: LossSums, micro: MicroBatch, compiler: Compiler
) -> tuple[Tensor, Tensor]:
    """All terms count alike here. Where the student starts as its teacher, kd's gradient alone is rounding noise."""
    torch.manual_seed(spec.settings.seed)
    student.zero_grad()
    sums = loss_sums(micro, compiler)
    (sums.sum() / len(micro.student.labels)).backward()
    gradients = torch.cat([parameter.grad.float().flatten() for _, parameter in student.named_weights()])  # type: ignore[union-attr]
    student.zero_grad()
    return sums.detach(), gradients
