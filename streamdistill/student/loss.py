"""The two losses of each masked token. The step divides their sums by the global batch's count."""

import torch
from torch import Tensor

from streamdistill.teachers.targets import Targets

_SMALLEST_REST = 1e-6  # below this, fp32 cannot tell it from 0


def scored_ids(labels: Tensor, targets: Targets | None) -> Tensor:
    """The only entries whose probabilities the losses need: [masked, 1 + k]."""
    return labels[:, None] if targets is None else torch.cat([labels[:, None], targets.student_ids], dim=1)


def token_losses(logprobs: Tensor, targets: Targets | None) -> tuple[Tensor, Tensor]:
    """Cross-entropy to the teachers' targets (0 without any), and to the true tokens: [masked] each.

    `logprobs` are the student's, of the `scored_ids`.
    """
    if targets is None:
        return logprobs.new_zeros(len(logprobs)), -logprobs[:, 0]
    kd = -(targets.probabilities * logprobs[:, 1:]).sum(dim=1)
    if targets.tail is not None:
        kd = kd - targets.tail * _rest(targets.student_ids, logprobs[:, 1:]).log()
    return kd, -logprobs[:, 0]


def _rest(student_ids: Tensor, logprobs: Tensor) -> Tensor:
    """The student's probability outside these ids, each counted once: [masked]."""
    ordered, order = student_ids.sort(dim=1)
    distinct = ordered.diff(dim=1, prepend=ordered[:, :1] - 1) != 0
    return (1 - (logprobs.gather(1, order).exp() * distinct).sum(dim=1)).clamp(min=_SMALLEST_REST)
