"""The objective: λ · (kd + hidden_weight · hidden) + (1 − λ) · mlm, where each language may have a λ of its own.

- kd is the cross-entropy to the teacher's top-k targets, per masked token.
- mlm is the cross-entropy to the true token, per masked token.
- hidden is the squared distance from the teacher's standardised hidden states, per token. A student that starts as
  that teacher is compared at the decoder's input instead, per masked token.

Pairs add three terms: tlm, which is mlm on their joined sides, and the two of `pair_losses`.

Micro-batches give sums, which are divided by the token counts of the global batch. So the gradient is the same however
that batch is split over ranks and micro-batches.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamdistill import pair_losses
from streamdistill.data.batch import Batch
from streamdistill.data.collate import MicroBatch
from streamdistill.models.compiler import EAGER, Compiler
from streamdistill.pair_losses import StepEmbeddings
from streamdistill.student.model import StudentOutput
from streamdistill.teachers.targets import Targets

# Sums, weights and counts are all tables of [sorted languages, terms].
KD, MLM, HIDDEN = TERMS = range(3)
CONTRASTIVE, TLM, SENTENCE = TERMS  # in a run with pairs, the tables have one more row for these
_SMALLEST_TAIL = 1e-6  # below this, fp32 cannot tell the probability outside the top k from 0


class HiddenStats(NamedTuple):
    """Of a teacher's hidden states on a sample: [width] each. A few dimensions are far larger than the rest."""

    mean: Tensor
    std: Tensor

    @classmethod
    def of(cls, states: Tensor, attention_mask: Tensor | None) -> Self:
        states = states.flatten(0, 1) if attention_mask is None else states[attention_mask]
        std, mean = torch.std_mean(states.float(), dim=0, correction=0)
        return cls(mean, std + 1e-4)


def term_weights(kd_weights: Sequence[float], hidden_weight: float) -> NDArray[np.float32]:
    """Return each term's weight, given each language's λ."""
    return np.array([[weight, 1 - weight, weight * hidden_weight] for weight in kd_weights], dtype=np.float32)


def token_counts(batches: Mapping[str, Batch], languages: Sequence[str]) -> NDArray[np.int64]:
    """Count the tokens that each term is a mean over."""
    counts = np.zeros((len(languages), len(TERMS)), dtype=np.int64)
    for language, batch in batches.items():
        masked = len(batch.student.labels)
        counts[languages.index(language)] = masked, masked, batch.student.lengths.sum()
    return counts


def pair_counts(micro_batches: Sequence[MicroBatch], language_count: int) -> NDArray[np.int64]:
    """Count the sides, the masked tokens and the taught sides that the pairs' terms are means over."""
    counts = np.zeros(len(TERMS), dtype=np.int64)
    for micro in micro_batches:
        assert micro.pairs
        sides = micro.pairs.sides
        counts += len(sides), (micro.language_index == language_count).sum(), micro.pairs.is_taught[sides // 2].sum()
    return counts


def compute(
    output: StudentOutput,
    micro: MicroBatch,
    targets: Targets,
    hidden_stats: Mapping[str, HiddenStats],
    languages: Sequence[str],
    mask_rate: float,
    compiler: Compiler = EAGER,
    table: StepEmbeddings | None = None,
) -> Tensor:
    """Return the micro-batch's summed losses: [languages, terms]. Pairs need the `table` of their step."""
    count = len(languages) + bool(micro.pairs)
    masked_sums = compiler(_masked_token_sums)(output.logprobs, *targets[:3], micro.language_index, count)
    hidden_sums = dict.fromkeys(languages, masked_sums.new_zeros(()))
    for language, projected in output.projected.items():
        if language in micro.token_alignment:
            states, alignment = targets.hidden_states[language], micro.token_alignment[language]
            hidden_sums[language] = compiler(_hidden_sum)(projected, states, alignment, hidden_stats[language])
        else:
            hidden_sums[language] = projected.float().sum()  # of no rows, but every rank must give every gradient
    for language in (language for language in hidden_stats if language not in output.projected):
        if language in targets.features:
            is_taught = (micro.language_index == languages.index(language)) & (micro.teacher_index >= 0)
            inputs = output.features, targets.features[language], is_taught, hidden_stats[language].std
            hidden_sums[language] = compiler(_feature_sum)(*inputs) / mask_rate  # the term is divided by all tokens
        else:
            hidden_sums[language] = output.features[:0].float().sum()  # ZeRO 3 needs the same outputs used everywhere
    hidden = torch.stack([*hidden_sums.values()])[:, None]
    if not (micro.pairs and table):
        return torch.cat([masked_sums, hidden], dim=1)
    embeddings = None if output.last_states is None else output.embeddings(micro.student)
    contrastive, sentence = pair_losses.compute(embeddings, micro.pairs, table)
    of_pairs = torch.stack([contrastive, masked_sums[-1, TLM], sentence])
    return torch.cat([torch.cat([masked_sums[:-1], hidden], dim=1), of_pairs[None]])


def scales(weights: Tensor, counts: Tensor, language_count: int) -> Tensor:
    """Return what the sums are multiplied by: the weights, divided by the global batch's counts."""
    totals = counts.clone()
    totals[:language_count] = counts[:language_count].sum(dim=0)
    return weights / totals.clamp(min=1)


def means(
    sums: NDArray[Any],
    weights: NDArray[Any],
    counts: NDArray[Any],
    languages: Sequence[str],
    distilled: Collection[str],
) -> dict[str, Any]:
    """Return a step's losses as they are logged. `loss` leaves out hidden states and pairs, so that it is in nats."""
    pair_means = {}
    if len(sums) > len(languages):
        names = {"contrastive_loss": CONTRASTIVE, "tlm_loss": TLM, "sentence_loss": SENTENCE}
        pair_means = {
            name: float(sums[-1, term] / counts[-1, term])
            for name, term in names.items()
            if counts[-1, term] and weights[-1, term]
        }
        sums, weights, counts = sums[:-1], weights[:-1], counts[:-1]
    is_distilled, totals = [language in distilled for language in languages], np.maximum(counts.sum(axis=0), 1)
    return {
        "loss": float((weights * sums / totals)[:, [KD, MLM]].sum()),
        "kd_loss": float(sums[is_distilled, KD].sum() / max(counts[is_distilled, KD].sum(), 1)),
        "mlm_loss": float(sums[:, MLM].sum() / totals[MLM]),
        "hidden_loss": float(sums[:, HIDDEN].sum() / totals[HIDDEN]),
        "language_loss": {
            language: float(total / count)
            for language, total, count in zip(languages, sums[:, MLM], counts[:, MLM], strict=True)
            if count
        },
    } | pair_means


def hidden_targets(teacher_states: Tensor, token_alignment: Tensor, stats: HiddenStats) -> Tensor:
    """Return the standardised state of the teacher's token that each of the student's is aligned with."""
    return (teacher_states.flatten(0, 1)[token_alignment] - stats.mean) / stats.std


def _masked_token_sums(
    logprobs: Tensor,
    student_ids: Tensor,
    probabilities: Tensor | None,
    tail: Tensor | None,
    language_index: Tensor,
    language_count: int,
) -> Tensor:
    """Sum kd and mlm by language. `logprobs` are the student's, of the targets' `student_ids`."""
    mlm, top_logprobs = -logprobs[:, 0], logprobs[:, 1:]
    kd = torch.zeros_like(mlm) if probabilities is None else -(probabilities * top_logprobs).sum(dim=1)
    if tail is not None:
        kd = kd - tail * _probability_outside(student_ids[:, 1:], top_logprobs).log()
    in_language = language_index == torch.arange(language_count, device=mlm.device)[:, None]  # never true of padding
    return (in_language[:, None] * torch.stack([kd, mlm])).sum(dim=2)


def _probability_outside(student_ids: Tensor, logprobs: Tensor) -> Tensor:
    """Return the student's probability outside these ids, each counted once: [masked]."""
    ordered, order = student_ids.sort(dim=1)
    distinct = ordered.diff(dim=1, prepend=ordered[:, :1] - 1) != 0
    return (1 - (logprobs.gather(1, order).exp() * distinct).sum(dim=1)).clamp(min=_SMALLEST_TAIL)


def _hidden_sum(projected: Tensor, teacher_states: Tensor, token_alignment: Tensor, stats: HiddenStats) -> Tensor:
    """Sum over the aligned tokens. Predicting the teacher's mean state costs about 1 for each."""
    errors = projected - hidden_targets(teacher_states, token_alignment, stats)
    return (errors.square().mean(dim=-1) * (token_alignment >= 0)).sum()


def _feature_sum(features: Tensor, teacher_features: Tensor, is_taught: Tensor, std: Tensor) -> Tensor:
    return (((features.float() - teacher_features) / std).square().mean(dim=-1) * is_taught).sum()
