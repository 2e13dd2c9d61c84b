"""A masked LM of any other architecture, run through its own forward pass."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from streamdistill.models.compiler import EAGER, Compiler
from streamdistill.models.encoder import matched_depth
from streamdistill.utils.errors import UserError, first_line

_SHORT_LENGTH = 16


class StockEncoder(nn.Module):
    """Stands in for `Encoder`, but has the decoder too."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None, positions: Tensor, _compiler: Compiler = EAGER
    ) -> tuple[Tensor, Tensor]:
        """Return the logits at `positions`, and the hidden states at the matched depth, of width 0 if it gives none.

        Where the head is applied to what a base model returns, it gets the masked positions only.
        """
        model, was_cut = self.model, False

        def keep_masked(_module: Any, _inputs: Any, output: Any) -> None:
            nonlocal was_cut
            if was_cut := hasattr(output, "last_hidden_state"):
                output.last_hidden_state = output.last_hidden_state.flatten(0, 1).index_select(0, positions)[None]

        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask.long()
        with ExitStack() as hooks:
            if model.base_model is not model:
                hooks.enter_context(model.base_model.register_forward_hook(keep_masked))
            hooks.enter_context(_explaining_failure(model))
            output = model(input_ids=input_ids, attention_mask=mask, return_dict=True, output_hidden_states=True)
        logits = output.logits[0] if was_cut else output.logits.flatten(0, 1).index_select(0, positions)
        layers = getattr(output, "hidden_states", None)
        states = layers[matched_depth(len(layers) - 1)] if layers else None
        if states is None or states.shape[:2] != input_ids.shape:
            states = logits.new_zeros((*input_ids.shape, 0))
        return logits, states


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
    return StockEncoder(model)(input_ids, None, torch.arange(input_ids.numel()))
