"""Masked rows on their way to the device."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from streamdistill.data.batches import Batch
from streamdistill.data.masking import MaskedRows


@dataclass(frozen=True)
class TensorRows:
    """`MaskedRows` as tensors. All shapes are settled on the host, so using them never waits for the device."""

    input_ids: Tensor  # [rows, length]
    attention_mask: Tensor | None  # [rows, length]; None if no row is padded, which allows faster attention
    positions: Tensor  # [masked]
    labels: Tensor  # [masked]
    topk_ids: Tensor | None = None  # [masked, k]
    topk_logprobs: Tensor | None = None  # [masked, k]

    @classmethod
    def stage(cls, rows: MaskedRows, device: torch.device) -> Self:
        """On the host, ready for a copy to `device` that does not block."""
        visible = np.arange(rows.input_ids.shape[1]) < rows.lengths[:, None]
        attention_mask = None if visible.all() else visible
        arrays = (rows.input_ids, attention_mask, rows.positions, rows.labels, rows.topk_ids, rows.topk_logprobs)
        tensors = [None if array is None else _pinned(torch.from_numpy(array), device) for array in arrays]
        return cls(*tensors)  # type: ignore[arg-type]

    def to(self, device: torch.device) -> Self:
        tensors = [None if tensor is None else tensor.to(device, non_blocking=True) for tensor in vars(self).values()]
        return type(self)(*tensors)  # type: ignore[arg-type]


MicroBatch = dict[str, TensorRows]


def stage(batch: Batch, device: torch.device) -> MicroBatch:
    return {language: TensorRows.stage(rows, device) for language, rows in batch.groups.items()}


def to_device(micro_batch: MicroBatch, device: torch.device) -> MicroBatch:
    return {language: rows.to(device) for language, rows in micro_batch.items()}


def _pinned(tensor: Tensor, device: torch.device) -> Tensor:
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # a new thread starts on GPU 0, and pinning would open a context there
        return tensor.pin_memory()
