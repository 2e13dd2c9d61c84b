"""A frozen teacher that scores rows as they come."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from transformers import BertForMaskedLM, PreTrainedModel

from streamdistill.bert.forward import logits_and_states, matched_depth
from streamdistill.data.tensors import TensorRows
from streamdistill.teachers.loading import ModelSource, load_model
from streamdistill.teachers.targets import TopK


class LiveTeacher:
    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model

    def logprobs(self, rows: TensorRows) -> Tensor:
        """[masked, teacher's size]"""
        return self.logprobs_and_states(rows)[0]

    @torch.no_grad()
    def logprobs_and_states(self, rows: TensorRows) -> tuple[Tensor, Tensor]:
        is_bert = type(self.model) is BertForMaskedLM and not self.model.config.is_decoder
        logits, states = (logits_and_states if is_bert else _any_logits_and_states)(
            self.model, rows.input_ids, rows.attention_mask, rows.positions
        )
        return logits.log_softmax(dim=-1, dtype=torch.float32), states

    def top_k(self, rows: TensorRows, k: int) -> TopK:
        logprobs, states = self.logprobs_and_states(rows)
        logprobs, teacher_ids = logprobs.topk(k)
        return TopK(teacher_ids, logprobs, states)


def load_teachers(
    sources: Mapping[str, ModelSource], dtype: torch.dtype, device: torch.device
) -> dict[str, LiveTeacher]:
    """Each language's teacher. A model that serves several is loaded once."""
    loaded = {source: LiveTeacher(load_model(source, dtype).to(device)) for source in dict.fromkeys(sources.values())}
    return {language: loaded[source] for language, source in sources.items()}


def _any_logits_and_states(
    model: PreTrainedModel, input_ids: Tensor, attention_mask: Tensor | None, positions: Tensor
) -> tuple[Tensor, Tensor]:
    """Every architecture names its head differently, but each applies it to what the body returns."""

    def keep_masked(_body: Any, _inputs: Any, output: Any) -> None:
        output.last_hidden_state = output.last_hidden_state.flatten(0, 1).index_select(0, positions)[None]

    with model.base_model.register_forward_hook(keep_masked):
        output = model(input_ids=input_ids, attention_mask=attention_mask, return_dict=True, output_hidden_states=True)
    return output.logits[0], output.hidden_states[matched_depth(len(output.hidden_states) - 1)]
