"""An embedding and an output bias for each of the student's entries, in the space of its body."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from transformers import PreTrainedModel

from streamdistill.vocabulary.teacher import TeacherVocabulary
from streamdistill.vocabulary.union import SPECIAL_TOKENS, UnionVocabulary


@dataclass(frozen=True)
class Rows:
    """One model's, by the student's spelling of its entries."""

    ids: dict[str, int]
    trained: set[str]  # no placeholders
    vectors: Tensor  # [entries, width]
    biases: Tensor  # [entries]

    @classmethod
    def of(cls, model: PreTrainedModel, vocabulary: TeacherVocabulary) -> Self:
        vectors, biases = model.get_input_embeddings().weight, getattr(model.get_output_embeddings(), "bias", None)
        ids = entry_ids(vocabulary)
        trained = {token for token, number in ids.items() if vocabulary.possible[number] or token in SPECIAL_TOKENS}
        return cls(ids, trained, vectors.detach(), torch.zeros(len(vectors)) if biases is None else biases.detach())

    def select(self, tokens: list[str]) -> tuple[Tensor, Tensor]:
        ids = torch.tensor([self.ids[token] for token in tokens], dtype=torch.long)
        return self.vectors[ids], self.biases[ids]


def entry_ids(vocabulary: TeacherVocabulary) -> dict[str, int]:
    """Of pieces that the student spells alike, such as a comma with and without a space, the first is the commonest."""
    tokens = vocabulary.entries | dict(zip(vocabulary.special, SPECIAL_TOKENS, strict=True))
    return {token: number for number, token in reversed(tokens.items()) if number < vocabulary.size}


def merged_rows(union: UnionVocabulary, body: Rows, others: Iterable[Rows]) -> tuple[Tensor, Tensor]:
    """The body's own rows stay as they are. A character that no model has starts as an average, unlikely entry."""
    vectors, biases = body.select(sorted(body.trained))
    vectors, biases = vectors.mean(dim=0).repeat(len(union), 1), biases.min().repeat(len(union))
    missing = dict(union.student_ids)

    def fill(rows: Rows) -> None:
        tokens = [token for token in missing if token in rows.ids]
        ids = torch.tensor([missing.pop(token) for token in tokens], dtype=torch.long)
        vectors[ids], biases[ids] = rows.select(tokens) if rows is body else _carried_over(tokens, rows, body)

    fill(body)
    for rows in others:
        fill(rows)
    return vectors, biases


def _carried_over(tokens: list[str], source: Rows, body: Rows) -> tuple[Tensor, Tensor]:
    """By the rotation, scale and shift that bring the shared entries closest (orthogonal Procrustes).

    A rotation keeps every distance that the teacher has learned. A least-squares map fits closer, and learns worse.
    """
    shared = sorted(source.trained & body.trained)
    (origin, origin_biases), (goal, goal_biases) = source.select(shared), body.select(shared)
    centred, goal_centred = origin - origin.mean(dim=0), goal - goal.mean(dim=0)
    fit = centred.double().T @ goal_centred.double()
    # Where the shared entries are too few to settle the rotation, this does, and not the rounding errors.
    fit += 1e-7 * fit.norm() * torch.randn(fit.shape, dtype=fit.dtype, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(fit, full_matrices=False)
    rotation = (left @ right).float()
    scale = goal_centred.norm() / (centred @ rotation).norm()
    vectors, biases = source.select(tokens)
    return (
        (vectors - origin.mean(dim=0)) @ (scale * rotation) + goal.mean(dim=0),
        biases - origin_biases.mean() + goal_biases.mean(),
    )
