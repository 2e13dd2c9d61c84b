"""A masked LM of any other architecture, run through its own forward pass."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from streamdistill.data.batch import Packing
from streamdistill.models.compiler import EAGER, Compiler
from streamdistill.models.encoder import Encoded, matched_depth
from streamdistill.utils.errors import UserError, first_line

_SHORT_LENGTH = 16


class StockEncoder(nn.Module):
    """Stands in for `Encoder`, but has the decoder too."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        positions: Tensor,
        _compiler: Compiler = EAGER,
        packing: Packing | None = None,
    ) -> Encoded:
        """Return the logits at `positions`, and the hidden states at the matched depth, of width 0 if it gives none.

        Where the head is applied to what a base model returns, it gets the masked positions only. A packed row must
        hold one sequence.
        """
        model, last_states = self.model, None

        def keep_masked(_module: Any, _inputs: Any, output: Any) -> None:
            nonlocal last_states
            if (last_states := getattr(output, "last_hidden_state", None)) is not None:
                output.last_hidden_state = last_states.flatten(0, 1).index_select(0, positions)[None]

        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask.long()
        if packing:
            mask[-len(packing.sequence_index) :] = packing.sequence_index >= 0
        with ExitStack() as hooks:
            if model.base_model is not model:
                hooks.enter_context(model.base_model.register_forward_hook(keep_masked))
            hooks.enter_context(_explaining_failure(model))
            output = model(input_ids=input_ids, attention_mask=mask, return_dict=True, output_hidden_states=True)
        logits = output.logits.flatten(0, 1).index_select(0, positions) if last_states is None else output.logits[0]
        layers = getattr(output, "hidden_states", None)
        states = layers[matched_depth(len(layers) - 1)] if layers else None
        if states is None or states.shape[:2] != input_ids.shape:
            states = logits.new_zeros((*input_ids.shape, 0))
        if not (packing and packing.pooled_rows):
            return Encoded(logits, states)
        assert layers
        return Encoded(logits, states, (layers[-1] if last_states is None else last_states)[-packing.pooled_rows :])


@contextmanager
def _explaining_failure(model: PreTrainedModel) -> Iterator[None]:
    """Some architectures fail in 16 bits, in training mode or at some lengths. They do so before the first step."""
    try:
        yield
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        if "memory" in str(error):
            raise
        raise UserError(
            f"the forward pass of {type(model).__name__} fails ({first_line(error)[:200]}); "
            "try --precision fp32, another --seq-len, or another model"
        ) from error


def short_length(config: PreTrainedConfig) -> int:
    """Return the length of a row that is quick to run. Models that pool or convolve fail on a single token."""
    return min(_SHORT_LENGTH, max(getattr(config, "max_position_embeddings", _SHORT_LENGTH) // 2, 1))


def trial_run(model: PreTrainedModel, input_ids: Tensor) -> tuple[Tensor, Tensor]:
    """Run a model as a step would, with every position masked."""
    return StockEncoder(model)(input_ids, None, torch.arange(input_ids.numel()))[:2]
