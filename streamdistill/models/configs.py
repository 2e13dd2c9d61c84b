"""Reading and changing the config of any masked LM, under `BertConfig`'s names."""

import re
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoModelForMaskedLM, PreTrainedConfig, PreTrainedModel

from streamdistill.models.families import family_of

_OF_TASK_HEAD = re.compile("classif|cls_|qa_|summary|pooler")


class Sizes(NamedTuple):
    num_hidden_layers: int
    hidden_size: int
    num_attention_heads: int
    intermediate_size: int

    @property
    def head_width(self) -> int:
        return self.hidden_size // self.num_attention_heads


def sizes_of(config: PreTrainedConfig) -> Sizes:
    """Where a config has no heads or names its intermediate size in a way of its own, the usual one stands in."""
    layers, width = config.num_hidden_layers, config.hidden_size
    return Sizes(layers, width, value(config, "num_attention_heads", 1), value(config, "intermediate_size", 4 * width))


def value(config: PreTrainedConfig, name: str, default: Any = None) -> Any:
    return getattr(config, _own_name(config, name), default)


def changed(config: PreTrainedConfig, **values: Any) -> PreTrainedConfig:
    """Return a validated copy of the config with these values."""
    fields = config.to_dict() | {_own_name(config, name): new for name, new in values.items()}
    if "num_hidden_layers" in values and fields.get("layer_types"):
        fields["layer_types"] = fields["layer_types"][: values["num_hidden_layers"]]
    return type(config)(**fields)


def dropout_rates(config: PreTrainedConfig) -> dict[str, float]:
    """Return the rates that pre-training uses, by their own names. BERT's hidden one comes first."""
    return {
        name: rate
        for name, rate in sorted(config.to_dict().items(), reverse=True)
        if "dropout" in name and not _OF_TASK_HEAD.search(name) and type(rate) in (int, float)
    }


def with_dropout(config: PreTrainedConfig, rate: float) -> PreTrainedConfig:
    return changed(config, **dict.fromkeys(dropout_rates(config), rate))


def class_name(config: PreTrainedConfig) -> str:
    return str(MODEL_FOR_MASKED_LM_MAPPING[type(config)].__name__)


def new_model(config: PreTrainedConfig) -> PreTrainedModel:
    return AutoModelForMaskedLM.from_config(deepcopy(config))  # it notes its choice of attention in the config


def empty_model(config: PreTrainedConfig) -> PreTrainedModel:
    """Build a model whose weights have shapes, but no values or memory."""
    with torch.device("meta"):
        return new_model(config)


def _own_name(config: PreTrainedConfig, name: str) -> str:
    family = family_of(config)
    return {**config.attribute_map, **(family.config_names if family else {})}.get(name, name)
