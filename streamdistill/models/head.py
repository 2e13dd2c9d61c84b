"""The student's projection to the vocabulary, and the log-probabilities of the few tokens that the losses need."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from streamdistill.models.compiler import EAGER, Compiler

VOCAB_STEP = 128  # matrix units are slow on a width that is not a round number
_SLICE_LOGITS = 2**24
_KEPT_BYTES = 320 * 2**20  # of logits, from the forward pass to the backward one


class TiedGradient:
    """Carries the decoder's gradient to the embeddings that it is tied to, which add their rows to it in place.

    On a CPU autograd would write their sum to a second table. On a GPU that is cheap, and this is not repeatable.
    """

    table: Tensor | None = None


class _TiedEmbedding(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, input_ids: Tensor, weight: Tensor, tied: TiedGradient) -> Tensor:
        context.input_ids, context.shape, context.tied = input_ids, weight.shape, tied
        return functional.embedding(input_ids, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        table, context.tied.table = context.tied.table, None
        ids, rows = context.input_ids.flatten(), gradient.flatten(0, 1)
        if table is None:  # a compiled head gives its gradient to autograd, and sparse rows spare a table of zeros
            return None, torch.sparse_coo_tensor(ids[None], rows, context.shape, check_invariants=False), None
        return None, table.index_add_(0, ids, rows), None


def embed(input_ids: Tensor, weight: Tensor, tied: TiedGradient | None) -> Tensor:
    if tied and input_ids.is_cpu:
        return _TiedEmbedding.apply(input_ids, weight, tied)
    return functional.embedding(input_ids, weight)


class Head(torch.nn.Module):
    """Shares a stock decoder's weights. As a module of its own, it has them gathered by ZeRO 3 for both passes."""

    def __init__(self, decoder: torch.nn.Linear, tied: TiedGradient | None = None) -> None:
        super().__init__()
        self.weight, self.bias, self._tied = decoder.weight, decoder.bias, tied

    def forward(self, features: Tensor, student_ids: Tensor | None, compiler: Compiler = EAGER) -> Tensor:
        """Return the log-probabilities of `student_ids` [masked, n] in fp32, or with none, all logits.

        Eager mode goes through the vocabulary in slices, which bounds its fp32 temporaries. The compiler needs none.
        """
        bias = self.weight.new_zeros(len(self.weight)) if self.bias is None else self.bias
        if student_ids is None:
            return functional.linear(features, self.weight, bias)
        if compiler is not EAGER:
            return compiler(_logprobs)(features, self.weight, bias, student_ids)
        device = features.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else self.weight.dtype
        with torch.autocast(device, enabled=False):
            tied = self._tied if features.is_cpu else None
            return _SlicedLogprobs.apply(features.to(dtype), self.weight, bias, student_ids, tied)


class NoHead(torch.nn.Module):
    """Takes `Head`'s place after a model that gives the logits itself."""

    def forward(self, logits: Tensor, student_ids: Tensor | None, _compiler: Compiler = EAGER) -> Tensor:
        return logits if student_ids is None else logits.log_softmax(dim=1, dtype=torch.float32).gather(1, student_ids)


def padded_decoder(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Round the vocabulary up with tokens that have no probability."""
    extra = -len(weight) % VOCAB_STEP
    return functional.pad(weight, (0, 0, 0, extra)), functional.pad(bias, (0, extra), value=-torch.inf)


def _logprobs(features: Tensor, weight: Tensor, bias: Tensor, student_ids: Tensor) -> Tensor:
    logits = functional.linear(features, *padded_decoder(weight, bias))
    return logits.gather(1, student_ids).float() - logits.float().logsumexp(dim=1, keepdim=True)


class _SlicedLogprobs(torch.autograd.Function):
    """The backward pass computes the logits again, but for the first slices', which in a small batch are all."""

    @staticmethod
    def forward(
        context: Any, features: Tensor, weight: Tensor, bias: Tensor, student_ids: Tensor, tied: TiedGradient | None
    ) -> Tensor:
        chosen, totals, context.kept, context.tied = features.new_zeros(student_ids.shape), [], [], tied
        for tokens in _slices(len(features), len(weight)):
            logits = functional.linear(features, weight[tokens].to(features.dtype), bias[tokens].to(features.dtype))
            columns, inside = _columns(student_ids, tokens)
            chosen = torch.where(inside, logits.gather(1, columns), chosen)
            # The slice's logsumexp, from one fused kernel in place of five.
            totals.append(logits[:, 0] - logits.log_softmax(dim=1, dtype=torch.float32)[:, 0])
            if tokens.stop * len(features) * logits.itemsize <= _KEPT_BYTES:
                context.kept.append(logits)
        by_slice = torch.stack(totals)  # [slices, masked]
        context.save_for_backward(features, weight, bias, student_ids, by_slice.softmax(dim=0))
        return chosen - by_slice.logsumexp(dim=0)[:, None]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, Tensor, None, None]:
        features, weight, bias, student_ids, slice_shares = context.saved_tensors
        features_grad = torch.zeros_like(features, dtype=torch.float32)
        weight_grad, bias_grad = torch.empty_like(weight), torch.empty_like(bias)
        for tokens, share in zip(_slices(len(features), len(weight)), slice_shares, strict=True):
            rows = weight[tokens].to(features.dtype)
            if context.kept:
                logits = context.kept.pop(0)
            else:
                logits = functional.linear(features, rows, bias[tokens].to(features.dtype))
            columns, inside = _columns(student_ids, tokens)
            logits_grad = logits.softmax(dim=1, dtype=torch.float32).mul_(-(gradient.sum(dim=1) * share)[:, None])
            bias_grad[tokens] = logits_grad.scatter_add_(1, columns, gradient * inside).sum(dim=0)
            logits_grad = logits_grad.to(features.dtype)
            features_grad += logits_grad @ rows
            if weight.dtype == features.dtype:
                torch.mm(logits_grad.T, features, out=weight_grad[tokens])
            else:
                weight_grad[tokens] = logits_grad.T @ features
        if context.tied:
            context.tied.table = weight_grad
        return features_grad, None if context.tied else weight_grad, bias_grad, None, None


def _slices(masked: int, vocab_size: int) -> list[slice]:
    """Cut the vocabulary into slices of a round width, and a last one of the tokens that are left."""
    width = max(_SLICE_LOGITS // max(masked, 1) // VOCAB_STEP, 1) * VOCAB_STEP
    round_part = vocab_size - vocab_size % VOCAB_STEP
    return [slice(*edges) for edges in pairwise(sorted({*range(0, round_part, width), round_part, vocab_size}))]


def _columns(student_ids: Tensor, tokens: slice) -> tuple[Tensor, Tensor]:
    """Return each id's column in a slice, and whether it is in that slice at all."""
    columns = student_ids.clamp(tokens.start, tokens.stop - 1)
    return columns - tokens.start, columns == student_ids
