"""A step's rows on one rank, and its losses over all of them."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from streamdistill.data import tensors
from streamdistill.errors import RunError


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


class Totals:
    """Sums of the losses, which stay on the device until the step is done."""

    def __init__(self, work: Work, device: torch.device) -> None:
        self._work = work
        self._sums = torch.zeros(len(work.masked) + 1, 2, device=device)  # each language's kd and mlm; hidden and stop

    def add(self, micro_batch: tensors.MicroBatch, kd: Tensor, mlm: Tensor, hidden: Tensor) -> None:
        counts = [len((rows.own or rows).labels) for rows in micro_batch.values()]
        for language, losses in zip(micro_batch, torch.stack([kd, mlm]).detach().split(counts, dim=1), strict=True):
            self._sums[list(self._work.masked).index(language)] += losses.sum(dim=1)
        self._sums[-1, 0] += hidden.detach()

    def agree(self, wants_to_stop: bool) -> tuple[dict[str, Any], bool]:
        """The means, and whether any rank wants to stop. Here the host first waits for the device."""
        work = self._work
        self._sums[-1, 1].fill_(wants_to_stop)
        dist.all_reduce(self._sums)
        *by_language, (hidden, wishes) = self._sums.tolist()
        kd, mlm = map(sum, zip(*by_language, strict=True))
        if not math.isfinite(kd + mlm + hidden):
            raise RunError(f"the loss is not finite at step {work.step}; lower --lr, or use --precision bf16 or fp32")
        languages = zip(work.masked.items(), by_language, strict=True)
        return {
            "kd_loss": kd / work.masked_count,
            "mlm_loss": mlm / work.masked_count,
            "hidden_loss": hidden / work.token_count,
            "language_loss": {language: sums[1] / count for (language, count), sums in languages if count},
        }, wishes > 0
