"""A frozen teacher that scores rows as they come."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from transformers import BertForMaskedLM, PreTrainedModel

from streamdistill.bert.forward import masked_logits
from streamdistill.data.tensors import TensorRows
from streamdistill.teachers.loading import ModelSource, load_model
from streamdistill.teachers.targets import TopK


class LiveTeacher:
    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model

    @torch.no_grad()
    def logprobs(self, rows: TensorRows) -> Tensor:
        """[masked, teacher's size]"""
        is_bert = type(self.model) is BertForMaskedLM and not self.model.config.is_decoder
        logits = (masked_logits if is_bert else _any_masked_logits)(
            self.model, rows.input_ids, rows.attention_mask, rows.positions
        )
        return logits.log_softmax(dim=-1, dtype=torch.float32)

    def top_k(self, rows: TensorRows, k: int) -> TopK:
        logprobs, teacher_ids = self.logprobs(rows).topk(k)
        return TopK(teacher_ids, logprobs)


def load_teachers(
    sources: Mapping[str, ModelSource], dtype: torch.dtype, device: torch.device
) -> dict[str, LiveTeacher]:
    """Each language's teacher. A model that serves several is loaded once."""
    loaded = {source: LiveTeacher(load_model(source, dtype).to(device)) for source in dict.fromkeys(sources.values())}
    return {language: loaded[source] for language, source in sources.items()}


def _any_masked_logits(
    model: PreTrainedModel, input_ids: Tensor, attention_mask: Tensor | None, positions: Tensor
) -> Tensor:
    """Every architecture names its head differently, but each applies it to what the body returns."""

    def keep_masked(_body: Any, _inputs: Any, output: Any) -> None:
        output.last_hidden_state = output.last_hidden_state.flatten(0, 1).index_select(0, positions)[None]

    with model.base_model.register_forward_hook(keep_masked):
        return model(input_ids=input_ids, attention_mask=attention_mask, return_dict=True).logits[0]
