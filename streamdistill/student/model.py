"""The module that DeepSpeed trains."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import BertConfig, BertForMaskedLM
from transformers.initialization import no_init_weights

from streamdistill.data.batch import Rows
from streamdistill.models.bert import Encoder
from streamdistill.models.compiler import EAGER, Compiler
from streamdistill.models.head import Head

PROJECTIONS = "projections"


class StudentOutput(NamedTuple):
    logprobs: Tensor  # [masked, n] of the ids that were asked for, or with none the logits [masked, vocabulary]
    projected: dict[str, Tensor]  # by matched language: the hidden states of its rows, in its teacher's width
    features: Tensor  # [masked, width], the decoder's inputs


class Student(torch.nn.Module):
    """The parameters of a stock `BertForMaskedLM`, with a head that runs on masked positions only.

    Beside them are the projections of its hidden states to each matched teacher's, which only training needs.
    """

    def __init__(
        self,
        config: BertConfig,
        weights: Mapping[str, Tensor],
        matched: Sequence[str] = (),
        block_size: int = 1,
        recompute: bool = False,
    ) -> None:
        super().__init__()
        stock = stock_model(config, weights)
        self._stock_parameters, self._matched = dict(stock.named_parameters()), matched
        self.encoder, self.head = (
            Encoder(stock, block_size=block_size, recompute=recompute),
            Head(stock.cls.predictions.decoder),
        )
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
        features, states = self.encoder(rows.input_ids, rows.attention_mask, rows.positions, compiler)
        return StudentOutput(
            self.head(features, student_ids, compiler),
            {
                language: project(states[(language_rows or {}).get(language, slice(0))])
                for language, project in zip(self._matched, self.projections, strict=True)
            },
            features,
        )

    def named_weights(self) -> Iterator[tuple[str, torch.nn.Parameter]]:
        """Yield each parameter once, in the order of the forward pass and under the name that checkpoints give it."""
        yield from self._stock_parameters.items()
        yield from self.projections.named_parameters(PROJECTIONS)


def stock_model(config: BertConfig, weights: Mapping[str, Tensor]) -> BertForMaskedLM:
    """Build a stock model from `weights`, which holds each parameter once, in fp32."""
    with no_init_weights():
        model = BertForMaskedLM(config)
    model.tie_weights()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(weights[name])
    return model
