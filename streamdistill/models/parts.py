"""What the fast forward pass needs to know of an architecture: where its modules are, and how they are joined."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor, nn


class LayerParts(NamedTuple):
    query_key_value: tuple[nn.Linear, ...]  # three, or one that gives all of them
    attention_output: nn.Linear
    attention_norm: nn.LayerNorm | None
    intermediate: nn.Linear
    output: nn.Linear
    output_norm: nn.LayerNorm

    def modules(self) -> list[nn.Module]:
        return [*self.query_key_value, *(module for module in self[1:] if module is not None)]


class HeadParts(NamedTuple):
    """What lies between the last layer and the decoder."""

    final_norm: nn.LayerNorm | None
    dense: nn.Linear
    norm: nn.LayerNorm

    def modules(self) -> list[nn.Module]:
        return [module for module in self if module is not None]


class DropoutRates(NamedTuple):
    embeddings: float = 0.0
    attention: float = 0.0
    attention_output: float = 0.0
    intermediate: float = 0.0
    output: float = 0.0


class LayerConfig(NamedTuple):
    heads: int
    norm_eps: float
    activation: Callable[[Tensor], Tensor]
    head_activation: Callable[[Tensor], Tensor]
    dropout: DropoutRates
    pre_norm: bool = False  # whether a norm comes before its sublayer, and not after the residual sum
    gated: bool = False  # whether the second half of the intermediate layer gates the first


class AttentionInputs(NamedTuple):
    mask: Tensor | None  # [rows or 1, 1, length or 1, length], true where a query may look
    rotation: tuple[Tensor, Tensor] | None = None  # of rotary positions: cosines and sines, [length, head's width]
    packed_mask: Tensor | None = None  # [packed rows, 1, length, length], of the last rows; `mask` is then the others'


@dataclass(frozen=True)
class Parts:
    """The modules of one stock masked LM."""

    words: nn.Embedding
    positions: nn.Embedding | None
    token_types: nn.Embedding | None
    embedding_norm: nn.LayerNorm
    layers: Sequence[LayerParts]
    head: HeadParts
    decoder: nn.Linear
    config: LayerConfig
    # Given the input ids and the padding's mask, each layer's inputs. None if all layers just take that mask.
    attention_inputs: Callable[[Tensor, Tensor | None], Sequence[AttentionInputs]] | None = None


@dataclass(frozen=True)
class Family:
    model_types: tuple[str, ...]
    parts: Callable[[Any], Parts]
    config_names: Mapping[str, str] = field(default_factory=dict)  # its own for `BertConfig`'s, where they differ
    converts_to_bert: bool = True  # whether its weights compute the same in a BERT
    base_layers: int = 12  # of its base size


def first_position(positions: Any) -> int:
    """Return the row of a table of position embeddings that a row's first token gets. RoBERTa's follow the padding."""
    padding = getattr(positions, "padding_idx", None)
    return 0 if padding is None else padding + 1
