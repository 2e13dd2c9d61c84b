"""Sentence embeddings from packed rows, and how well they find their translations."""

import torch
from torch import Tensor
from torch.nn import functional

from streamdistill.data.batch import Packing

_QUERIES_AT_ONCE = 1024


def pool(states: Tensor, packing: Packing, first_token: bool = False) -> Tensor:
    """Return the mean of each pooled sequence's `states` [pooled rows, length, width] in fp32: [sequences, width].

    It is a matrix product, as a GPU would scatter the states in an order that varies from run to run.
    """
    rows, length = slice(len(packing.sequence_index) - packing.pooled_rows, None), states.shape[1]
    slots = torch.arange(length, device=states.device)
    members = packing.sequence_index[rows, None, :] == slots[:, None]  # [rows, slots, length]
    members = (members & (packing.position_ids[rows, None, :] == 0) if first_token else members).float()
    with torch.autocast(states.device.type, enabled=False):
        means = members / members.sum(dim=2, keepdim=True).clamp(min=1) @ states.float()
    return means[packing.pooled_row, packing.pooled_index]


def retrieve(queries: Tensor, candidates: Tensor, text_ids: Tensor) -> tuple[Tensor, Tensor]:
    """Search each pair's query among all candidates by cosine. Return its translation's rank from 1, and the best one.

    `text_ids` [pairs, 2] tell equal queries and equal candidates. Those count once, and any translation of a query's
    text is right. A wrong candidate that ties with it ranks first, so equal embeddings score nothing.
    """
    distinct, of_pair = text_ids[:, 1].unique(return_inverse=True)
    numbers = torch.arange(len(text_ids), device=text_ids.device)
    firsts = torch.zeros_like(distinct).scatter_reduce(0, of_pair, numbers, "amin", include_self=False)
    queries, candidates = functional.normalize(queries.float()), functional.normalize(candidates[firsts].float())
    ranks, found = [], []
    for some in numbers.split(_QUERIES_AT_ONCE):
        cosines = queries[some] @ candidates.T
        query, pair = (text_ids[some, None, 0] == text_ids[:, 0]).nonzero().T
        is_right = torch.zeros_like(cosines, dtype=torch.bool)
        is_right[query, of_pair[pair]] = True
        right = cosines.masked_fill(~is_right, -torch.inf).amax(dim=1, keepdim=True)
        ranks.append(1 + (~(cosines < right) & ~is_right).sum(dim=1))
        found.append(firsts[cosines.argmax(dim=1)])
    return torch.cat(ranks), torch.cat(found)


def retrieval_scores(ranks: Tensor) -> dict[str, float]:
    """Return the precision at 1 and the mean reciprocal rank."""
    return {"p_at_1": float((ranks == 1).double().mean()), "mrr": float(ranks.double().reciprocal().mean())}
