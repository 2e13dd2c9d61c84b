"""A stock masked LM's weights by name, and those of them that depend on its vocabulary and its length."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.initialization import no_init_weights

from streamdistill.models.configs import changed, empty_model, new_model
from streamdistill.models.parts import first_position

Weights = dict[str, Tensor]


def named_tensors(model: PreTrainedModel) -> Weights:
    """Return what a saved model holds: each tensor once, under the name that others are tied to, and the head last."""
    tied, prefix, names = model.all_tied_weights_keys, f"{model.base_model_prefix}.", dict[int, str]()
    state = model.state_dict(keep_vars=True)
    for name in sorted(state, key=lambda name: (name in tied, not name.startswith(prefix))):
        names.setdefault(id(state[name]), name)
    return {name: state[name] for name in names.values()}


def weights_of(model: PreTrainedModel) -> Weights:
    return {name: tensor.detach() for name, tensor in named_tensors(model).items()}


def unfilled_model(config: PreTrainedConfig) -> PreTrainedModel:
    """Build a model whose weights are yet to be written."""
    with no_init_weights():
        model = new_model(config)
    model.tie_weights()
    return model


def stock_model(config: PreTrainedConfig, weights: Mapping[str, Tensor]) -> PreTrainedModel:
    """Build a stock model in the memory of `weights`, which are named as by `named_tensors`."""
    model = unfilled_model(config)
    for name, tensor in named_tensors(model).items():
        tensor.data = weights[name].view(tensor.shape)
    return model


def token_axes(config: PreTrainedConfig) -> dict[str, int]:
    """Find the weights that have a row for each token, such as embeddings and output biases, and the axis of those."""
    larger = named_tensors(empty_model(changed(config, vocab_size=config.vocab_size + 1)))
    return {
        name: axis
        for name, tensor in named_tensors(empty_model(config)).items()
        for axis, size in enumerate(tensor.shape)
        if size != larger[name].shape[axis]
    }


def output_bias(model: PreTrainedModel) -> Tensor:
    """Return the bias of each token's logit, which is 0 if the model has none."""
    shape = (model.config.vocab_size,)
    # Not every head is a linear layer that `get_output_embeddings` returns.
    candidates = [getattr(model.get_output_embeddings(), "bias", None), *model.parameters()]
    found = (bias.detach() for bias in candidates if bias is not None and bias.shape == shape)
    return next(found, torch.zeros(shape))


def position_table(model: PreTrainedModel) -> nn.Embedding | None:
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    return table if isinstance(table, nn.Embedding) else None


def max_length(model: PreTrainedModel) -> int | None:
    """Return the longest sequence that the model accepts, or None if its config sets no limit."""
    limit = getattr(model.config, "max_position_embeddings", None)
    return None if limit is None else limit - first_position(position_table(model))
