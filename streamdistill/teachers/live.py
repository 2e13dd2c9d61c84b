"""A frozen teacher that scores rows as they come."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from streamdistill.data import transfer
from streamdistill.data.batch import Rows
from streamdistill.models.compiler import EAGER, Compiler
from streamdistill.models.encoder import COMPILED_BLOCK_SIZE, Encoder
from streamdistill.models.families import parts_of
from streamdistill.models.head import VOCAB_STEP, padded_decoder
from streamdistill.models.load import ModelSource, load_model
from streamdistill.models.scores import token_scores
from streamdistill.models.stock import StockEncoder
from streamdistill.models.weights import output_bias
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
    features: Tensor | None  # [masked, width], the decoder's inputs; None from a stock forward pass


class LiveTeacher:
    """A known family runs through `models.encoder` and can be compiled. Others run through their own forward pass."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model, parts = model, parts_of(model)
        self._encoder = Encoder(parts, True, COMPILED_BLOCK_SIZE) if parts else StockEncoder(model)
        self._decoder: tuple[Tensor, ...] = ()
        if parts:
            table = parts.decoder.weight
            weight, bias = padded_decoder(table, output_bias(model).to(table))
            table.data = weight[: len(table)]  # a view, so that the table is held once
            self._decoder = tuple(torch.nn.Parameter(tensor, requires_grad=False) for tensor in (weight, bias))

    @torch.no_grad()
    def logits(self, rows: Rows) -> Tensor:
        """Return the logits at the masked positions: [masked, teacher's vocabulary]."""
        output = self._encoder(rows.input_ids, rows.attention_mask, rows.positions).features
        return functional.linear(output, *self._decoder)[:, : self.model.config.vocab_size] if self._decoder else output

    @torch.no_grad()
    def predict(self, rows: Rows, k: int, compiler: Compiler = EAGER) -> Prediction:
        output, states, _ = self._encoder(rows.input_ids, rows.attention_mask, rows.positions, compiler)
        if not self._decoder:
            return Prediction(top_k(output, k), states, None)
        weight, bias = self._decoder
        return Prediction(TopK(*compiler(_decode_top_k)(output, weight, bias, k)), states, output)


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
