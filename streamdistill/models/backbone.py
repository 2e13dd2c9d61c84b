"""Convert a pre-trained model's weights into a BERT backbone for the student."""

from typing import Any

import torch
from torch import Tensor
from transformers import BertConfig, PreTrainedModel

Weights = dict[str, Tensor]
WORDS, BIAS = "bert.embeddings.word_embeddings.weight", "cls.predictions.bias"
POSITIONS, TYPES = "bert.embeddings.position_embeddings.weight", "bert.embeddings.token_type_embeddings.weight"
SIZE_FIELDS = ("num_hidden_layers", "hidden_size", "intermediate_size")

_LAID_OUT_AS_BERT = ("bert", "roberta", "xlm-roberta", "camembert")
_RENAMED = {
    "roberta.": "bert.",
    "lm_head.dense.": "cls.predictions.transform.dense.",
    "lm_head.layer_norm.": "cls.predictions.transform.LayerNorm.",
}


def misfit(teacher: Any, student: BertConfig) -> str | None:
    """Return why a teacher with this config cannot initialize the student's layers, or None if it can."""
    if teacher.model_type not in _LAID_OUT_AS_BERT:
        return f"is a {teacher.model_type}, whose layers are not BERT's"
    if not teacher.tie_word_embeddings:
        return "has output embeddings of its own"
    if teacher.hidden_act.startswith("gelu") != student.hidden_act.startswith("gelu"):
        return f"has the activation {teacher.hidden_act}"
    for name in SIZE_FIELDS:
        if getattr(teacher, name) < getattr(student, name):
            return f"has {name} {getattr(teacher, name)}, less than the student"
    if head_width(teacher) != head_width(student):
        return f"has attention heads {head_width(teacher)} wide, and the student {head_width(student)}"
    return None


def head_width(config: Any) -> int:
    return config.hidden_size // config.num_attention_heads


def bert_weights(model: PreTrainedModel, student: BertConfig) -> Weights:
    """Return the model's weights under BERT's parameter names.

    Position and token type embeddings are truncated or repeated to the student's sizes.
    """
    weights = {}
    for name, parameter in model.named_parameters():
        old = next((old for old in _RENAMED if name.startswith(old)), "")
        weights[_RENAMED.get(old, "") + name.removeprefix(old)] = parameter.detach()
    padding = model.base_model.embeddings.position_embeddings.padding_idx  # RoBERTa's positions start after it
    positions, types = weights[POSITIONS][0 if padding is None else padding + 1 :], weights[TYPES]
    return weights | {
        POSITIONS: positions[torch.arange(student.max_position_embeddings) % len(positions)],
        TYPES: types[torch.arange(student.type_vocab_size) % len(types)],
    }
