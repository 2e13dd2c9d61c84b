"""Initialize an embedding and an output bias for each student token, in the backbone's embedding space."""

import math
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from transformers import PreTrainedModel

from streamdistill.models.weights import output_bias
from streamdistill.vocabulary.kept import KeptVocabulary
from streamdistill.vocabulary.pieces import CONTINUATION
from streamdistill.vocabulary.rules import SPECIAL_TOKENS
from streamdistill.vocabulary.teacher import TeacherVocabulary
from streamdistill.vocabulary.union import UnionVocabulary, token_ids

Cost = tuple[float, ...]  # of splitting a token: letters left out, accents lost, number of pieces
_WHOLE: Cost = (0, 0, 0)


@dataclass(frozen=True)
class EmbeddingTable:
    """Hold one model's input embeddings and output biases, keyed by tokens in the union's WordPiece form."""

    vocabulary: TeacherVocabulary
    vectors: Tensor  # [vocab_size, hidden_size]
    biases: Tensor  # [vocab_size]

    @classmethod
    def of(cls, model: PreTrainedModel, vocabulary: TeacherVocabulary) -> Self:
        return cls(vocabulary, model.get_input_embeddings().weight.detach(), output_bias(model))

    @cached_property
    def ids(self) -> dict[str, int]:
        return token_ids(self.vocabulary)

    @cached_property
    def trained(self) -> set[str]:
        """The tokens, without placeholders such as [unused0]."""
        possible = self.vocabulary.possible
        return {token for token, token_id in self.ids.items() if possible[token_id] or token in SPECIAL_TOKENS}

    @cached_property
    def strip_marks(self) -> Callable[[str], str] | None:
        """As its tokenizer does, if it does."""
        return self.vocabulary.normalize if self.vocabulary.strips_marks else None

    def select(self, tokens: list[str]) -> tuple[Tensor, Tensor]:
        """Return the embeddings and biases of these tokens."""
        return self.means([[token] for token in tokens])

    def means(self, spellings: list[list[str]]) -> tuple[Tensor, Tensor]:
        """Return the mean embedding and mean bias of each list of tokens."""
        return self.id_means([[self.ids[piece] for piece in pieces] for pieces in spellings])

    def id_means(self, spellings: list[list[int]]) -> tuple[Tensor, Tensor]:
        ids = torch.tensor([*chain(*spellings)], dtype=torch.long)
        offsets = torch.tensor([*accumulate(map(len, spellings), initial=0)][:-1], dtype=torch.long)
        return embedding_bag(ids, self.vectors, offsets), embedding_bag(ids, self.biases[:, None], offsets)[:, 0]

    def spell(self, token: str) -> tuple[Cost, list[str]]:
        """Split a token into this model's tokens by greedy longest match, and return the cost and the pieces.

        A letter that the model lacks loses its accents, or else is left out.
        """
        if token in self.ids:
            return _WHOLE, [token]
        text = token.removeprefix(CONTINUATION)
        prefix, pieces, left_out, stripped = token.removesuffix(text), [], 0, 0
        bare = self.strip_marks(text).strip("▁ ") if self.strip_marks else ""
        if len(bare) > 1 and prefix + bare in self.trained:  # a lone letter may be in another model with its accent
            return (0, 0, 1), [prefix + bare]
        while text:
            heads = [*(text[:end] for end in range(len(text), 0, -1)), unicodedata.normalize("NFD", text[0])[0]]
            head = next((head for head in heads if prefix + head in self.trained), "")
            pieces += [prefix + head] * bool(head)
            left_out, stripped = left_out + (not head), stripped + (not text.startswith(head))
            text, prefix = text[len(head) or 1 :], CONTINUATION
        return (left_out, stripped, len(pieces)), pieces


def kept_embeddings(union: KeptVocabulary, table: EmbeddingTable) -> tuple[Tensor, Tensor]:
    """Return the student's initial embeddings and output biases in a kept tokenizer. A new token has its pieces'."""
    origins = union.origins(table.vocabulary)
    vectors, biases = table.vectors[origins], table.biases[origins]
    new_ids = np.flatnonzero(origins < 0).tolist()
    if new_ids:
        vectors[new_ids], biases[new_ids] = table.vectors.mean(dim=0), table.biases.min()
    tokens = dict(enumerate(union.file.tokens))
    pieces = {number: _pieces(token, table) for number in new_ids if (token := tokens.get(number))}
    spelled = [number for number, ids in pieces.items() if ids]
    vectors[spelled], biases[spelled] = table.id_means([pieces[number] for number in spelled])
    return vectors, biases


def _pieces(token: str, table: EmbeddingTable) -> list[int]:
    """Cut a token as the model would. A letter that it lacks loses its accents, or else is left out."""
    source, model = table.vocabulary, table.vocabulary.tokenizer.model
    if source.is_wordpiece:
        prefix = model.continuing_subword_prefix
        token = CONTINUATION + token.removeprefix(prefix) if token.startswith(prefix) else token
        return [table.ids[piece] for piece in table.spell(token)[1]]
    text = "".join(letter if letter in source.ids else unicodedata.normalize("NFD", letter)[0] for letter in token)
    return [piece.id for piece in model.tokenize(text) if piece.id != source.special.unk and piece.id < source.size]


def merge_embeddings(
    union: UnionVocabulary, backbone: EmbeddingTable, others: Iterable[EmbeddingTable]
) -> tuple[Tensor, Tensor]:
    """Return the student's initial embeddings and output biases.

    A token comes from the first model that has it, so the backbone's rows stay unchanged. Failing that, it is the mean
    of its cheapest split in any one model. If no model can split it, it gets the mean embedding and the lowest bias.
    """
    vectors, biases = backbone.select(sorted(backbone.trained))
    vectors, biases = vectors.mean(dim=0).repeat(len(union), 1), biases.min().repeat(len(union))
    costs: dict[str, Cost] = dict.fromkeys(union.student_ids, (math.inf,))

    def fill(table: EmbeddingTable) -> None:
        better = {}
        for token in (token for token, cost in costs.items() if cost != _WHOLE):
            cost, pieces = table.spell(token)
            if pieces and cost < costs[token]:
                better[token], costs[token] = pieces, cost
        ids = torch.tensor([union.student_ids[token] for token in better], dtype=torch.long)
        found = table.means([*better.values()])
        vectors[ids], biases[ids] = found if table is backbone else _align_to_backbone(*found, table, backbone)

    fill(backbone)
    for table in others:
        fill(table)
    return vectors, biases


def _align_to_backbone(
    vectors: Tensor, biases: Tensor, source: EmbeddingTable, backbone: EmbeddingTable
) -> tuple[Tensor, Tensor]:
    """Map embeddings and biases from `source` into the backbone's space, by orthogonal Procrustes on shared tokens.

    The map rotates, scales and shifts. A rotation keeps every distance that the teacher has learned. A least-squares
    map fits closer, but the student learns worse from it.
    """
    shared = sorted(source.trained & backbone.trained)
    (origin, origin_biases), (target, target_biases) = source.select(shared), backbone.select(shared)
    centred, target_centred = origin - origin.mean(dim=0), target - target.mean(dim=0)
    rotation = procrustes(centred, target_centred)
    scale = target_centred.norm() / (centred @ rotation).norm()
    return (
        (vectors - origin.mean(dim=0)) @ (scale * rotation) + target.mean(dim=0),
        biases - origin_biases.mean() + target_biases.mean(),
    )


def procrustes(origin: Tensor, target: Tensor) -> Tensor:
    """Return the orthogonal matrix that maps the rows of `origin` nearest to those of `target`."""
    fit = origin.double().T @ target.double()
    # Where the rows are too few to settle the rotation, this does, and not the rounding errors.
    fit += 1e-7 * fit.norm() * torch.randn(fit.shape, dtype=fit.dtype, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(fit, full_matrices=False)
    return (left @ right).float()
