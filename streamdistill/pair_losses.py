"""The losses on the embeddings of a step's pairs. An embedding is the mean of a side's last hidden states.

- contrastive is the cross-entropy of picking a side's translation by cosine, among the other sides of the global batch.
- sentence is a side's squared distance from the sentence teacher's embedding, rotated into the student's space.

Every side is every other one's negative, wherever it is computed. So all embeddings of a step are shared in one table,
and each micro-batch computes the whole loss with its own in their places. The gradients then add up to the whole's.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from streamdistill.data.pairs.batch import PooledPairs

TEMPERATURE = 0.05
MOST_NEGATIVES = 4096  # a step with more pairs deals them into groups, as the loss's memory grows with the square


class StepEmbeddings:
    """The embeddings of a step's pairs, and their targets from the sentence teacher. It holds no gradients."""

    def __init__(
        self, pairs: PooledPairs, width: int, sum_over_ranks: Callable[[Tensor], Tensor] = torch.clone
    ) -> None:
        self._count, self._sum_over_ranks, self._is_shared = len(pairs.text_ids), sum_over_ranks, False
        self._table = torch.zeros(3 * self._count, width, device=pairs.text_ids.device)
        self.no_embeddings = self._table.new_zeros(0, width)

    def add_sides(self, pairs: PooledPairs, embeddings: Tensor) -> None:
        self._table[pairs.sides] = embeddings.detach()

    def add_targets(self, pair_numbers: Tensor, targets: Tensor) -> None:
        self._table[2 * self._count + pair_numbers] = targets

    def around(self, pairs: PooledPairs, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Return all sides [pairs, 2, width], with a micro-batch's own in their places, and the targets [pairs, width].

        Every rank's first call shares the table, which must by then have the embeddings of its later micro-batches.
        """
        if not self._is_shared:
            self.add_sides(pairs, embeddings)
            self._table, self._is_shared = self._sum_over_ranks(self._table), True
        sides, targets = self._table.split([2 * self._count, self._count])
        return sides.index_copy(0, pairs.sides, embeddings).unflatten(0, (self._count, 2)), targets


def compute(embeddings: Tensor | None, pairs: PooledPairs, table: StepEmbeddings) -> Tensor:
    """Return the contrastive and the sentence loss, each summed over a micro-batch's own sides, if it has any."""
    embeddings = table.no_embeddings if embeddings is None else embeddings
    sides, targets = table.around(pairs, embeddings)
    contrastive = contrastive_losses(sides, pairs.text_ids).flatten()
    # The value is that of these sides' own terms, but they are negatives in all the others too.
    own = contrastive.detach()[pairs.sides].sum() + (contrastive.sum() - contrastive.detach().sum())
    own_pairs = pairs.sides // 2
    distances = (functional.normalize(embeddings) - functional.normalize(targets[own_pairs])).square().sum(dim=1)
    return torch.stack([own, (distances * pairs.is_taught[own_pairs]).sum()])


def contrastive_losses(sides: Tensor, text_ids: Tensor) -> Tensor:
    """Return each side's loss: [pairs, 2]. A pair that shares a text with its own gives it no negative."""
    sides, losses = functional.normalize(sides, dim=2), sides.new_zeros(len(sides), 2)
    groups = max(-(-len(sides) // MOST_NEGATIVES), 1)
    for group in (slice(first, None, groups) for first in range(groups)):
        logits = sides[group, 0] @ sides[group, 1].T / TEMPERATURE
        shares_a_text = (text_ids[group, None] == text_ids[group]).any(dim=2)
        logits = logits.masked_fill(shares_a_text.fill_diagonal_(False), -torch.inf)
        losses[group] = -torch.stack(
            [logits.log_softmax(dim=1).diagonal(), logits.log_softmax(dim=0).diagonal()], dim=1
        )
    return losses
