"""A narrower student from a wide model: its first layers, in the directions that vary most on the corpora's text.

Each of the wide model's states is about `mean + basis @ narrow * scale`, where `narrow` is the student's state.
"""

from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm
from transformers import PreTrainedConfig, PreTrainedModel

from streamdistill.models import configs
from streamdistill.models.families import parts_of
from streamdistill.models.parts import LayerParts, Parts, first_position

_ROW_NORM, _HEAD_GAIN = 0.8, 2.0  # together they set the spread of the first logits


class _Sublayer(NamedTuple):
    """What the attention or the feed-forward part of a layer sees on the sample."""

    states: Tensor  # [tokens, width] that it reads, before the `gain`
    gain: Tensor  # [width], of a norm before it
    inner: Tensor  # [tokens, inner width]: what the attention heads gather, or the neurons
    residual: Tensor  # [tokens, width]: states whose scale that of its output follows


@torch.no_grad()
def narrowed(
    wide_model: PreTrainedModel, config: PreTrainedConfig, student_ids: Tensor, frequencies: Tensor
) -> PreTrainedModel:
    """Return a model of `config`. The wide one has its vocabulary and depth. `student_ids` sample its text."""
    model, sizes = configs.new_model(config), configs.sizes_of(config)
    wide, narrow = parts_of(wide_model), parts_of(model)
    assert wide and narrow
    seen = _activations(wide_model, wide, student_ids)
    weights = frequencies.sqrt() / frequencies.sqrt().sum()
    tables = _tables(wide, weights)
    centres = not wide.config.pre_norm

    words, positions = tables["words"], tables.get("positions")
    of_embeddings = (words.T * weights) @ words + (0 if positions is None else positions.T @ positions / len(positions))
    of_states = torch.stack([_second_moments(feed_forward.states, centres) for _, feed_forward in seen]).sum(dim=0)
    spread = torch.stack([spread / spread.trace() for spread in (of_embeddings, of_states)]).sum(dim=0)
    basis = _main_directions(spread, sizes.hidden_size)

    scale = _ROW_NORM / (weights @ (words @ basis).norm(dim=1))
    for name, rows in tables.items():
        getattr(narrow, name).weight[-len(rows) :] = rows @ basis * scale
    for layer, wide_layer, (attention, feed_forward) in zip(narrow.layers, wide.layers, seen, strict=True):
        _narrow_attention(layer, wide_layer, attention, _Projection(basis, centres), sizes)
        _narrow_feed_forward(layer, wide_layer, feed_forward, _Projection(basis, centres), sizes)

    # The wide head reads the last of many layers. This one starts from the input and the token frequencies.
    nn.init.eye_(narrow.head.dense.weight)
    narrow.head.norm.weight.fill_(_HEAD_GAIN)
    narrow.decoder.weight.copy_(narrow.words.weight)
    if narrow.decoder.bias is not None:
        narrow.decoder.bias.copy_(frequencies.log() - frequencies.log().mean())
    return model


def _tables(wide: Parts, weights: Tensor) -> dict[str, Tensor]:
    """Return the embeddings, by their names in `Parts`, without what all of a table's rows share."""
    if wide.config.pre_norm:  # no later norm takes the place of this one
        return {"words": wide.embedding_norm(wide.words.weight)}
    tables = {"words": wide.words.weight - weights @ wide.words.weight}
    if wide.positions is not None:
        positions = wide.positions.weight[first_position(wide.positions) :]
        tables["positions"] = positions - positions.mean(dim=0)
    if wide.token_types is not None:
        tables["token_types"] = wide.token_types.weight - wide.token_types.weight[0]
    return tables


def _activations(model: PreTrainedModel, parts: Parts, student_ids: Tensor) -> list[tuple[_Sublayer, _Sublayer]]:
    inputs: dict[Any, Tensor] = {}

    def record(module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        inputs[module] = arguments[0].flatten(0, 1)

    with ExitStack() as hooks:
        for module in (module for layer in parts.layers for module in layer.modules()):
            hooks.enter_context(module.register_forward_pre_hook(record))
        model.eval().base_model(input_ids=student_ids)

    def sublayer(norm: nn.LayerNorm | None, first: nn.Linear, last: nn.Linear) -> _Sublayer:
        states, gain = inputs[first], torch.ones(first.in_features)
        if not parts.config.pre_norm:
            return _Sublayer(states, gain, inputs[last], states)
        if norm is not None:
            states, gain = layer_norm(inputs[norm], gain.shape), norm.weight
        return _Sublayer(states, gain, inputs[last], inputs[parts.layers[0].query_key_value[0]])

    return [
        (
            sublayer(layer.attention_norm, layer.query_key_value[0], layer.attention_output),
            sublayer(layer.output_norm, layer.intermediate, layer.output),
        )
        for layer in parts.layers
    ]


def _second_moments(states: Tensor, centres: bool) -> Tensor:
    return torch.cov(states.T) if centres else states.T @ states / len(states)


def _main_directions(covariance: Tensor, count: int) -> Tensor:
    """Return the principal directions [width, count], rotated to share the variance evenly, as layer norms expect."""
    directions = torch.linalg.eigh(covariance.double()).eigenvectors[:, -count:]
    left, _, right = torch.linalg.svd(directions.T @ torch.randn(len(covariance), count, dtype=torch.float64))
    return (directions @ left @ right).float()


class _Projection(NamedTuple):
    basis: Tensor  # [wide width, narrow width]
    centres: bool  # whether biases can stand for the states' means

    def scale(self, states: Tensor) -> Tensor:
        return ((states - states.mean(dim=0) * self.centres) @ self.basis).std()

    def inputs(self, linear: nn.Linear, wide: nn.Linear, kept: Tensor, seen: _Sublayer) -> None:
        """Fill a layer that reads the state. One of several parts, such as a gate, keeps the same rows of each."""
        parts = linear.out_features // len(kept)
        rows = (torch.arange(parts)[:, None] * (wide.out_features // parts) + kept).flatten()
        linear.weight.copy_(wide.weight[rows] * seen.gain @ self.basis * self.scale(seen.states))
        if linear.bias is not None:
            linear.bias.copy_(wide(seen.states.mean(dim=0) * self.centres)[rows])

    def outputs(self, linear: nn.Linear, wide: nn.Linear, kept: Tensor, seen: _Sublayer) -> None:
        linear.weight.copy_(self.basis.T @ wide.weight[:, kept] / self.scale(seen.residual))
        if self.centres:
            linear.bias.copy_(-linear.weight @ seen.inner.mean(dim=0)[kept])


def _narrow_attention(
    layer: LayerParts, wide: LayerParts, seen: _Sublayer, projection: _Projection, sizes: configs.Sizes
) -> None:
    """Keep the heads that add most to the kept directions."""
    split = partial(torch.split, split_size_or_sections=sizes.head_width, dim=1)
    by_head = zip(split(seen.inner), split(projection.basis.T @ wide.attention_output.weight), strict=True)
    added = torch.stack([(context @ weight.T).var(dim=0).sum() for context, weight in by_head])
    heads = added.topk(sizes.num_attention_heads).indices.sort().values
    kept = (heads[:, None] * sizes.head_width + torch.arange(sizes.head_width)).flatten()
    for linear, wide_linear in zip(layer.query_key_value, wide.query_key_value, strict=True):
        projection.inputs(linear, wide_linear, kept, seen)
    projection.outputs(layer.attention_output, wide.attention_output, kept, seen)


def _narrow_feed_forward(
    layer: LayerParts, wide: LayerParts, seen: _Sublayer, projection: _Projection, sizes: configs.Sizes
) -> None:
    """Keep the neurons that add most to the kept directions."""
    added = seen.inner.var(dim=0) * (projection.basis.T @ wide.output.weight).square().sum(dim=0)
    kept = added.topk(sizes.intermediate_size).indices.sort().values
    projection.inputs(layer.intermediate, wide.intermediate, kept, seen)
    projection.outputs(layer.output, wide.output, kept, seen)
