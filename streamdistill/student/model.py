"""The module that DeepSpeed trains."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from streamdistill.data.batch import Rows
from streamdistill.models.compiler import EAGER, Compiler
from streamdistill.models.encoder import Encoder
from streamdistill.models.families import parts_of
from streamdistill.models.head import Head, NoHead
from streamdistill.models.pooling import pool
from streamdistill.models.stock import StockEncoder, short_length, trial_run
from streamdistill.models.weights import Weights, named_tensors, stock_model

PROJECTIONS = "projections"
SENTENCE_MAP = f"{PROJECTIONS}.sentence"  # from the sentence teacher's space to the student's; it does not train


class StudentOutput(NamedTuple):
    logprobs: Tensor  # [masked, n] of the ids that were asked for, or with none the logits [masked, vocabulary]
    projected: dict[str, Tensor]  # by matched language: the hidden states of its rows, in its teacher's width
    features: Tensor  # [masked, width], the decoder's inputs; from a stock forward pass, the logits
    last_states: Tensor | None  # [pooled rows, length, width], if any rows are pooled

    def embeddings(self, rows: Rows) -> Tensor:
        """Return the embedding of each sequence in the pooled rows: [sequences, width]."""
        assert rows.packing and self.last_states is not None
        return pool(self.last_states, rows.packing)


class Student(torch.nn.Module):
    """The parameters of a stock masked LM, with a head that runs on masked positions only.

    Beside them are the projections of its hidden states to each matched teacher's, which only training needs.
    """

    def __init__(
        self,
        config: PreTrainedConfig,
        weights: Mapping[str, Tensor],
        matched: Sequence[str] = (),
        block_size: int = 1,
        recompute: bool = False,
    ) -> None:
        super().__init__()
        stock = stock_model(config, weights)
        self.encoder: torch.nn.Module
        self.head: torch.nn.Module
        if parts := parts_of(stock):
            self.encoder = encoder = Encoder(parts, block_size=block_size, recompute=recompute)
            self.head = Head(parts.decoder, encoder.tied)
        else:
            for name in _unused(stock_model(config, weights)):  # of a twin, as a short row changes a BigBird for good
                stock.get_parameter(name).requires_grad_(False)
            self.encoder, self.head = StockEncoder(stock), NoHead()
            if recompute:
                stock.gradient_checkpointing_enable({"use_reentrant": True})
        trained = {id(parameter) for parameter in self.parameters() if parameter.requires_grad}
        tensors, self._matched = named_tensors(stock), matched
        self._stock_parameters = {name: tensor for name, tensor in tensors.items() if id(tensor) in trained}
        # What a saved model holds beside the parameters that train.
        self.constants: Weights = {name: weights[name].clone() for name in tensors.keys() - self._stock_parameters}
        self.constants |= {name: tensor.clone() for name, tensor in weights.items() if name == SENTENCE_MAP}
        widths = (len(weights[f"{PROJECTIONS}.{index}.bias"]) for index in range(len(matched)))
        self.projections = torch.nn.ModuleList(torch.nn.Linear(config.hidden_size, width) for width in widths)
        self.projections.load_state_dict(
            {name: weights[f"{PROJECTIONS}.{name}"] for name in self.projections.state_dict()}
        )

    def forward(
        self,
        rows: Rows,
        student_ids: Tensor | None = None,
        language_rows: Mapping[str, slice] | None = None,
        compiler: Compiler = EAGER,
    ) -> StudentOutput:
        """Every part runs, even on no positions or rows, as ZeRO needs the same calls on every rank."""
        features, states, last = self.encoder(
            rows.input_ids, rows.attention_mask, rows.positions, compiler, rows.packing
        )
        return StudentOutput(
            self.head(features, student_ids, compiler),
            {
                language: project(states[(language_rows or {}).get(language, slice(0))])
                for language, project in zip(self._matched, self.projections, strict=True)
            },
            features,
            last,
        )

    def named_weights(self) -> Iterator[tuple[str, Tensor]]:
        """Yield each trained parameter once, in the forward pass's order and under its name in checkpoints."""
        yield from self._stock_parameters.items()
        yield from self.projections.named_parameters(PROJECTIONS)


@torch.enable_grad()
def _unused(model: PreTrainedModel) -> list[str]:
    """Name the parameters that the logits do not depend on, such as a pooler's. Every other one gets a gradient."""
    logits, _ = trial_run(model, torch.ones((1, short_length(model.config)), dtype=torch.long))
    logits.sum().backward()
    return [name for name, parameter in model.named_parameters() if parameter.grad is None]
