"""The two losses of each masked token. The step divides their sums by the global batch's count."""

import torch
from torch import Tensor

from streamdistill.teachers.targets import Targets


def token_losses(logits: Tensor, labels: Tensor, targets: Targets | None) -> tuple[Tensor, Tensor]:
    """Cross-entropy to the teachers' targets (0 without any), and to the true tokens: [masked] each."""
    logprobs = logits.log_softmax(dim=-1, dtype=torch.float32)  # [masked, vocabulary]
    if targets is None:
        return logprobs.new_zeros(len(labels)), -logprobs.gather(1, labels[:, None])[:, 0]
    # One gather for both, since the backward pass of each fills a tensor the size of the logits.
    picked = logprobs.gather(1, torch.cat([labels[:, None], targets.student_ids], dim=1))
    return -(targets.probabilities * picked[:, 1:]).sum(dim=1), -picked[:, 0]
