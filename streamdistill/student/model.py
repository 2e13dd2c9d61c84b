"""The module that DeepSpeed trains."""

from collections.abc import Mapping

import torch
from torch import Tensor
from transformers import BertConfig, BertForMaskedLM
from transformers.initialization import no_init_weights

from streamdistill.bert.forward import masked_logits


class Student(torch.nn.Module):
    """A stock `BertForMaskedLM` whose head runs on masked positions only."""

    def __init__(self, config: BertConfig, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.stock = stock_model(config, weights)

    def forward(self, student_ids: Tensor, attention_mask: Tensor | None, positions: Tensor) -> Tensor:
        """Logits [masked, vocabulary]. With no positions the head still runs, as ZeRO needs on every rank."""
        return masked_logits(self.stock, student_ids, attention_mask, positions)


def stock_model(config: BertConfig, weights: Mapping[str, Tensor]) -> BertForMaskedLM:
    """`weights` holds each parameter once, in fp32."""
    with no_init_weights():
        model = BertForMaskedLM(config)
    model.tie_weights()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(weights[name])
    return model
