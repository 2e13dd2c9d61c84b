"""The module that DeepSpeed trains."""

import torch
from torch import Tensor
from transformers import BertConfig, BertForMaskedLM

from streamdistill.bert.forward import masked_logits


class Student(torch.nn.Module):
    """A stock `BertForMaskedLM` whose head runs on masked positions only."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.stock = BertForMaskedLM(config)

    def forward(self, student_ids: Tensor, attention_mask: Tensor | None, positions: Tensor) -> Tensor:
        """Logits [masked, vocabulary]. With no positions the head still runs, as ZeRO needs on every rank."""
        return masked_logits(self.stock, student_ids, attention_mask, positions)
