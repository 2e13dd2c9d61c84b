"""A frozen teacher that scores rows as they come."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from transformers import BertForMaskedLM, PreTrainedModel

from streamdistill.data import transfer
from streamdistill.data.batch import Rows
from streamdistill.models.bert import COMPILED_BLOCK_SIZE, Encoder, matched_depth
from streamdistill.models.compiler import EAGER, Compiler
from streamdistill.models.head import VOCAB_STEP, padded_decoder
from streamdistill.models.load import ModelSource, load_model
from streamdistill.models.scores import token_scores
from streamdistill.utils.errors import RunError

SCORED_K = 8  # predictions at each position from which a teacher's own scores are computed
_CHUNK_TOKENS = {"cpu": 2048, "cuda": 16_384}


class TopK(NamedTuple):
    """A teacher's predictions, best first."""

    teacher_ids: Tensor  # [masked, k]
    logprobs: Tensor  # [masked, k], normalised over its whole vocabulary


class Prediction(NamedTuple):
    top: TopK  # at the masked positions
    states: Tensor  # [rows, length, width], at the matched depth
    features: Tensor | None  # [masked, width], the decoder's inputs; None if the model never calls it as a module


class LiveTeacher:
    """A BERT runs through `models.bert` and can be compiled. Other architectures run through their own forward pass."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model, self._encoder = model, None
        if type(model) is BertForMaskedLM and not model.config.is_decoder:
            self._encoder, decoder = Encoder(model, True, COMPILED_BLOCK_SIZE), model.cls.predictions.decoder
            weight, bias = padded_decoder(decoder.weight, decoder.bias)
            decoder.weight.data = weight[: len(decoder.weight)]  # a view, so that the table is held once
            self._decoder = (
                torch.nn.Parameter(weight, requires_grad=False),
                torch.nn.Parameter(bias, requires_grad=False),
            )

    @torch.no_grad()
    def logits(self, rows: Rows) -> Tensor:
        """Return the logits at the masked positions: [masked, teacher's vocabulary]."""
        if self._encoder is None:
            return _stock_forward(self.model, rows)[0]
        features, _ = self._encoder(rows.input_ids, rows.attention_mask, rows.positions)
        return functional.linear(features, *self._decoder)[:, : self.model.config.vocab_size]

    @torch.no_grad()
    def predict(self, rows: Rows, k: int, compiler: Compiler = EAGER) -> Prediction:
        if self._encoder is None:
            logits, states, features = _stock_forward(self.model, rows)
            return Prediction(top_k(logits, k), states, features)
        features, states = self._encoder(rows.input_ids, rows.attention_mask, rows.positions, compiler)
        return Prediction(TopK(*compiler(_decode_top_k)(features, *self._decoder, k)), states, features)


def load_teachers(
    sources: Mapping[str, ModelSource], dtype: torch.dtype, device: torch.device
) -> dict[str, LiveTeacher]:
    """Load each language's teacher. A model that serves several is loaded once."""
    loaded = {source: LiveTeacher(load_model(source, dtype).to(device)) for source in dict.fromkeys(sources.values())}
    return {language: loaded[source] for language, source in sources.items()}


def top_k(logits: Tensor, k: int) -> TopK:
    if logits.shape[1] % VOCAB_STEP or logits.shape[1] <= k * VOCAB_STEP:
        teacher_ids = logits.topk(k).indices
    else:
        # `topk` reads its input many times. The k best tokens lie in the k groups with the highest maxima.
        groups = logits.unflatten(1, (-1, VOCAB_STEP))
        best_groups = groups.amax(dim=2).topk(k).indices
        best = groups.gather(1, best_groups[:, :, None].expand(-1, -1, VOCAB_STEP)).flatten(1).topk(k).indices
        teacher_ids = best_groups.gather(1, best // VOCAB_STEP) * VOCAB_STEP + best % VOCAB_STEP
    return TopK(teacher_ids, logits.log_softmax(dim=1, dtype=torch.float32).gather(1, teacher_ids))


def _decode_top_k(features: Tensor, weight: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor]:
    teacher_ids, logprobs = top_k(functional.linear(features, weight, bias), k)
    return teacher_ids, logprobs


def _stock_forward(model: PreTrainedModel, rows: Rows) -> tuple[Tensor, Tensor, Tensor | None]:
    """Return the logits, the states and the features. Every head applies to what the base model returns."""
    features: list[Tensor] = []

    def keep_masked(_module: Any, _inputs: Any, output: Any) -> None:
        output.last_hidden_state = output.last_hidden_state.flatten(0, 1).index_select(0, rows.positions)[None]

    with ExitStack() as hooks:
        hooks.enter_context(model.base_model.register_forward_hook(keep_masked))
        if decoder := model.get_output_embeddings():
            hooks.enter_context(decoder.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0][0])))
        output = model(rows.input_ids, attention_mask=rows.attention_mask, return_dict=True, output_hidden_states=True)
    states = output.hidden_states[matched_depth(len(output.hidden_states) - 1)]
    return output.logits[0], states, next(iter(features), None)


@dataclass(frozen=True)
class Scorer:
    """Scores rows outside a training step, and brings the predictions to the host."""

    teacher: LiveTeacher
    k: int
    device: torch.device
    chunk_rows: int | None = None

    def score(self, rows: Rows) -> Rows:
        """Return the rows with their top k."""
        return _with_predictions(rows, [self.teacher.predict(chunk, self.k).top for chunk in self._chunks(rows)])

    def score_with_labels(self, rows: Rows) -> tuple[Rows, NDArray[np.float32]]:
        """Return the rows with their top `SCORED_K`, and the true tokens' log-probabilities [masked]."""
        predictions, losses = [], []
        for chunk in self._chunks(rows):
            logits = self.teacher.logits(chunk)
            predictions.append(top_k(logits, min(SCORED_K, logits.shape[1])))
            losses.append(token_scores(logits, chunk.labels)[0])
        return _with_predictions(rows, predictions), -torch.cat(losses).cpu().numpy()

    def _chunks(self, rows: Rows) -> Iterator[Rows]:
        size = self.chunk_rows or max(_CHUNK_TOKENS[self.device.type] // rows.length, 1)
        for start in range(0, len(rows), size):
            yield transfer.load(rows.cut(start, start + size), self.device)


def _with_predictions(rows: Rows, predictions: list[TopK]) -> Rows:
    teacher_ids, logprobs = (torch.cat(parts).cpu() for parts in zip(*predictions, strict=True))
    if logprobs.isnan().any():
        raise RunError("a teacher's predictions are not finite; use --precision bf16 or fp32")
    return replace(rows, topk_ids=teacher_ids.numpy(), topk_logprobs=logprobs.numpy())
