"""A fast forward pass over the weights of a stock masked LM of a known family, for the student and for teachers."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from streamdistill.data.batch import Packing
from streamdistill.models.cast import autocast_together
from streamdistill.models.compiler import EAGER, Compiler
from streamdistill.models.dropout import attention, dropout
from streamdistill.models.head import TiedGradient, embed
from streamdistill.models.parts import (
    AttentionInputs,
    DropoutRates,
    HeadParts,
    LayerConfig,
    LayerParts,
    Parts,
    first_position,
)

COMPILED_BLOCK_SIZE = 4  # layers; calling a compiled function costs the host about as much as one layer does


class Affine(NamedTuple):
    """The weights of a linear layer or a layer norm."""

    weight: Tensor
    bias: Tensor | None


class LayerWeights(NamedTuple):
    query_key_value: tuple[Affine, ...]  # apart, or already joined into one
    attention_output: Affine
    attention_norm: Affine | None
    intermediate: Affine
    output: Affine
    output_norm: Affine


class HeadWeights(NamedTuple):
    final_norm: Affine | None
    dense: Affine
    norm: Affine


class Encoded(NamedTuple):
    features: Tensor  # [masked, width], the decoder's inputs; from a stock forward pass, the logits
    states: Tensor  # [rows, length, width], at the matched depth
    last_states: Any = None  # [pooled rows, length, width], if any rows are pooled


class Encoder(nn.Module):
    """All of a masked LM but its projection to the vocabulary. It shares that model's parameters."""

    def __init__(self, parts: Parts, frozen: bool = False, block_size: int = 1, recompute: bool = False) -> None:
        """Layers are compiled, gathered by ZeRO 3 and recomputed in blocks of at most `block_size`.

        With `recompute`, the blocks before the last keep only their inputs, and run again in the backward pass.
        """
        super().__init__()
        layers, depth = parts.layers, matched_depth(len(parts.layers))
        size = max(size for size in range(1, block_size + 1) if len(layers) % size == depth % size == 0)
        *blocks, last = (layers[start : start + size] for start in range(0, len(layers), size))
        self.tied = TiedGradient() if parts.decoder.weight is parts.words.weight else None  # for the `Head`
        self.embeddings = _Embeddings(parts, self.tied)
        self.blocks = nn.ModuleList(_Block(block, parts.config, frozen) for block in blocks)
        self.last_block = _Block(last, parts.config, frozen, parts.head)
        self._parts, self._block_size, self._matched_blocks, self._recompute = parts, size, depth // size, recompute
        self.train(not frozen)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        positions: Tensor,
        compiler: Compiler = EAGER,
        packing: Packing | None = None,
    ) -> Encoded:
        states = hidden = self.embeddings(input_ids, packing)  # [rows, length, width]
        *inputs, last_inputs = self._attention_inputs(input_ids, attention_mask, packing)
        for count, (block, own_inputs) in enumerate(zip(self.blocks, inputs, strict=True), 1):
            if self._recompute and self.training:
                # The form that is not reentrant checks the weights' shapes, which ZeRO 3 empties between uses.
                hidden = checkpoint(block, hidden, own_inputs, compiler, use_reentrant=True)
            else:
                hidden = block(hidden, own_inputs, compiler)
            states = hidden if count == self._matched_blocks else states
        pooled_rows = packing.pooled_rows if packing else 0
        features, *last_states = self.last_block(hidden, last_inputs, compiler, positions, pooled_rows)
        return Encoded(features, states, *last_states)

    def _attention_inputs(
        self, input_ids: Tensor, attention_mask: Tensor | None, packing: Packing | None
    ) -> list[Sequence[AttentionInputs]]:
        """Return those of each block's layers."""
        parts, size, index = self._parts, self._block_size, packing.sequence_index if packing else None

        def by_layer(mask: Tensor | None) -> Sequence[AttentionInputs]:
            own = parts.attention_inputs
            return own(input_ids, mask) if own else [AttentionInputs(mask)] * len(parts.layers)

        unpacked = len(input_ids) - (0 if index is None else len(index))
        inputs = by_layer(None if attention_mask is None else attention_mask[:unpacked, None, None, :])
        if index is not None:
            packed = by_layer(index[:, None, :, None] == index[:, None, None, :])
            inputs = [own._replace(packed_mask=other.mask) for own, other in zip(inputs, packed, strict=True)]
        return [inputs[start : start + size] for start in range(0, len(inputs), size)]


def matched_depth(layers: int) -> int:
    """Return after how many layers the student's hidden states are matched with a teacher's."""
    return 2 * layers // 3


def _layers(
    hidden: Tensor, inputs: Sequence[AttentionInputs], layers: Sequence[LayerWeights], config: LayerConfig
) -> Tensor:
    for own_inputs, weights in zip(inputs, _joined_and_cast(layers), strict=True):
        hidden = _layer(hidden, own_inputs, weights, config)
    return hidden


def _last_layers(
    hidden: Tensor,
    inputs: Sequence[AttentionInputs],
    layers: Sequence[LayerWeights],
    config: LayerConfig,
    positions: Tensor,
    head: HeadWeights,
    pooled_rows: int,
) -> tuple[Tensor, ...]:
    """Return the decoder's inputs at `positions`, and the last hidden states of any pooled rows."""
    (rows, length, _), kept = hidden.shape, positions
    if pooled_rows:
        kept = torch.cat([positions, torch.arange((rows - pooled_rows) * length, rows * length, device=hidden.device)])
    for index, weights in enumerate(_joined_and_cast(layers)):
        # After the last attention no position sees another, so only the masked and the pooled ones go on.
        hidden = _layer(hidden, inputs[index], weights, config, kept if index == len(layers) - 1 else None)
    hidden, last_states = _norm(hidden, head.final_norm, config), []
    if pooled_rows:
        hidden, pooled = hidden.split([len(positions), pooled_rows * length])
        last_states.append(pooled.unflatten(0, (pooled_rows, length)))
    return _norm(config.head_activation(functional.linear(hidden, *head.dense)), head.norm, config), *last_states


def _joined_and_cast(layers: Sequence[LayerWeights]) -> list[LayerWeights]:
    """Join each layer's query, key and value, and cast the linear layers' weights for autocast."""
    linear = [
        affine
        for one in layers
        for affine in (_joined(one.query_key_value), one.attention_output, one.intermediate, one.output)
    ]
    tensors = iter(autocast_together([tensor for affine in linear for tensor in affine if tensor is not None]))
    cast = iter([Affine(next(tensors), None if affine.bias is None else next(tensors)) for affine in linear])
    return [
        LayerWeights((next(cast),), next(cast), one.attention_norm, next(cast), next(cast), one.output_norm)
        for one in layers
    ]


def _layer(
    hidden: Tensor, inputs: AttentionInputs, weights: LayerWeights, config: LayerConfig, kept: Tensor | None = None
) -> Tensor:
    """Run one layer. With `kept`, return only those positions of the flattened rows."""
    norms, rates = (weights.attention_norm, weights.output_norm), config.dropout
    before, after = (norms, (None, None)) if config.pre_norm else ((None, None), norms)

    context = _attend(_norm(hidden, before[0], config), inputs, weights.query_key_value[0], config)
    if kept is not None:
        context, hidden = context.flatten(0, 1).index_select(0, kept), hidden.flatten(0, 1).index_select(0, kept)
    attended = dropout(functional.linear(context, *weights.attention_output), rates.attention_output)
    hidden = _norm(attended + hidden, after[0], config)

    intermediate = functional.linear(_norm(hidden, before[1], config), *weights.intermediate)
    if config.gated:
        intermediate, gate = intermediate.chunk(2, dim=-1)
        intermediate = config.activation(intermediate.contiguous()) * gate  # a CPU's fast kernel needs it contiguous
    else:
        intermediate = config.activation(intermediate)
    output = dropout(functional.linear(dropout(intermediate, rates.intermediate), *weights.output), rates.output)
    return _norm(output + hidden, after[1], config)


def _attend(hidden: Tensor, inputs: AttentionInputs, weights: Affine, config: LayerConfig) -> Tensor:
    def attend(projected: Tensor, mask: Tensor | None) -> Tensor:
        query, key, value = (
            part.transpose(1, 2) for part in projected.unbind(2)
        )  # [rows, heads, length, head's width]
        if inputs.rotation is not None:
            query, key = _rotated(query, *inputs.rotation), _rotated(key, *inputs.rotation)
        return attention(query, key, value, mask, config.dropout.attention).transpose(1, 2)

    projected, packed = functional.linear(hidden, *weights).unflatten(-1, (3, config.heads, -1)), inputs.packed_mask
    if packed is None or len(packed) == len(hidden):
        return attend(projected, inputs.mask if packed is None else packed).flatten(2)
    # Apart, as rows with no mask have a faster kernel.
    plain_rows, packed_rows = projected.split([len(hidden) - len(packed), len(packed)])
    return torch.cat([attend(plain_rows, inputs.mask), attend(packed_rows, packed)]).flatten(2)


def _rotated(vectors: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    first, second = vectors.chunk(2, dim=-1)
    return torch.addcmul(vectors * cosines, torch.cat([-second, first], dim=-1), sines).to(vectors.dtype)


def _norm(hidden: Tensor, weights: Affine | None, config: LayerConfig) -> Tensor:
    return hidden if weights is None else functional.layer_norm(hidden, hidden.shape[-1:], *weights, config.norm_eps)


def _joined(parts: tuple[Affine, ...]) -> Affine:
    if len(parts) == 1:
        return parts[0]
    weights, biases = zip(*parts, strict=True)
    return Affine(torch.cat(weights), torch.cat(biases))


class _SharingModule(nn.Module):
    """Holds the parameters of stock modules as its own, so that ZeRO 3 gathers all of them when it is called."""

    def __init__(self, stock: Iterable[nn.Module | None]) -> None:
        super().__init__()
        parameters = (parameter for module in stock if module is not None for parameter in module.parameters())
        for index, parameter in enumerate(parameters):
            self.register_parameter(f"shared_{index}", parameter)


class _Embeddings(_SharingModule):
    def __init__(self, parts: Parts, tied: TiedGradient | None) -> None:
        super().__init__([parts.words, parts.positions, parts.token_types, parts.embedding_norm])
        self._parts, self._norm, self._tied = parts, _affine(parts.embedding_norm), tied

    def forward(self, input_ids: Tensor, packing: Packing | None) -> Tensor:
        """Never compiled: Inductor would sum a token's gradients in an order that varies from run to run."""
        parts = self._parts
        embedded = embed(input_ids, parts.words.weight, self._tied)
        if parts.positions is not None:
            positions = _position_embeddings(parts.positions, input_ids)
            if packing:
                packed = functional.embedding(
                    packing.position_ids + first_position(parts.positions), parts.positions.weight
                )
                positions = torch.cat([positions.expand_as(embedded)[: len(input_ids) - len(packed)], packed])
            embedded = embedded + (positions if parts.token_types is None else positions + parts.token_types.weight[0])
        hidden = _norm(embedded, self._norm, parts.config)
        return functional.dropout(hidden, parts.config.dropout.embeddings, self.training)


def _position_embeddings(table: nn.Embedding, input_ids: Tensor) -> Tensor:
    if (padding := table.padding_idx) is None:
        return table.weight[: input_ids.shape[1]]
    is_text = input_ids != padding  # RoBERTa counts the other tokens, from after that id
    return functional.embedding(is_text.cumsum(dim=1) * is_text + padding, table.weight, padding)


class _Block(_SharingModule):
    """Consecutive layers. The model's last block also has the `head`."""

    def __init__(
        self, layers: Sequence[LayerParts], config: LayerConfig, frozen: bool, head: HeadParts | None = None
    ) -> None:
        super().__init__([*(module for layer in layers for module in layer.modules()), *(head or ())])
        self._layers = tuple(_layer_weights(layer, frozen) for layer in layers)
        self._head = head and HeadWeights(*map(_affine, head))
        self._training_config, self._eval_config = config, config._replace(dropout=DropoutRates())

    def forward(
        self,
        hidden: Tensor,
        inputs: Sequence[AttentionInputs],
        compiler: Compiler,
        positions: Tensor | None = None,
        pooled_rows: int = 0,
    ) -> Any:
        config = self._training_config if self.training else self._eval_config
        if positions is None or not self._head:
            return compiler(_layers)(hidden, inputs, self._layers, config)
        return compiler(_last_layers)(hidden, inputs, self._layers, config, positions, self._head, pooled_rows)


def _layer_weights(layer: LayerParts, frozen: bool) -> LayerWeights:
    projections = tuple(map(_affine, layer.query_key_value))
    if frozen and len(projections) > 1:
        projections = (_join_in_place(projections),)
    return LayerWeights(projections, *map(_affine, layer[1:]))


def _affine(module: Any) -> Any:
    return None if module is None else Affine(module.weight, module.bias)


def _join_in_place(parts: tuple[Any, ...]) -> Affine:
    """Join frozen weights once, and make the parts views of the result, so that they take no more memory."""
    weights, biases = (nn.Parameter(tensor, requires_grad=False) for tensor in _joined(parts) if tensor is not None)
    for part, weight, bias in zip(parts, weights.chunk(len(parts)), biases.chunk(len(parts)), strict=True):
        part.weight.data, part.bias.data = weight, bias
    return Affine(weights, biases)
