"""Masked rows on their way to the device."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise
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
    answers: Tensor | None = None  # [own masked]; these four are `OwnRows`
    opening: Tensor | None = None  # [own masked]
    partners: Tensor | None = None  # [rows, own length]
    own: "TensorRows | None" = None

    @classmethod
    def stage(cls, rows: MaskedRows, device: torch.device) -> Self:
        """On the host, ready for a copy to `device` that does not block."""
        visible = np.arange(rows.input_ids.shape[1]) < rows.lengths[:, None]
        attention_mask = None if visible.all() else visible
        arrays = [rows.input_ids, attention_mask, rows.positions, rows.labels, rows.topk_ids, rows.topk_logprobs]
        arrays += [rows.own.answers, rows.own.opening, rows.own.partners] if rows.own else []
        tensors = [None if array is None else _pinned(torch.from_numpy(array), device) for array in arrays]
        return cls(*tensors, own=rows.own and cls.stage(rows.own.rows, device))  # type: ignore[arg-type, misc]

    def to(self, device: torch.device, non_blocking: bool = True) -> Self:
        tensors = [None if it is None else it.to(device, non_blocking=non_blocking) for it in vars(self).values()]
        return type(self)(*tensors)  # type: ignore[arg-type]


MicroBatch = dict[str, TensorRows]


def stage(batch: Batch, device: torch.device) -> MicroBatch:
    return {language: TensorRows.stage(rows, device) for language, rows in batch.groups.items()}


def to_device(micro_batch: MicroBatch, device: torch.device) -> MicroBatch:
    return {language: rows.to(device) for language, rows in micro_batch.items()}


def row_groups(micro_batch: MicroBatch, languages: Iterable[str]) -> list[slice]:
    """Where each of these languages' rows are, once all are in one tensor."""
    edges = pairwise(accumulate((len(rows.input_ids) for rows in micro_batch.values()), initial=0))
    groups = {language: slice(*edge) for language, edge in zip(micro_batch, edges, strict=True)}
    return [groups.get(language, slice(0)) for language in languages]


def _pinned(tensor: Tensor, device: torch.device) -> Tensor:
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # a new thread starts on GPU 0, and pinning would open a context there
        return tensor.pin_memory()
