"""The student's sentence embeddings outside the loss: for validation, and to fit the sentence teacher's map."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

from streamdistill.data import transfer
from streamdistill.data.batch import Rows
from streamdistill.data.pairs.sequences import Packer, Sequences
from streamdistill.distributed.ranks import Ranks
from streamdistill.student.model import StudentOutput


@torch.no_grad()
def embed(
    student: Callable[[Rows], StudentOutput], sequences: Sequences, packer: Packer, chunk_rows: int, ranks: Ranks
) -> Tensor:
    """Embed a share of the sequences on each rank, and return all: [sequences, width].

    All ranks run the student equally often, as ZeRO 3 needs. One with no rows left gets padding.
    """
    sequences = sequences.truncated(packer.length)
    places, parts = packer.place(sequences.lengths), []
    count = int(places.row.max()) + 1
    size = min(chunk_rows, -(-count // ranks.world_size))
    for first in range(0, count, size * ranks.world_size):
        start = first + ranks.rank * size
        rows, numbers = packer.rows(sequences, places, start, start + size)
        rows = transfer.load(rows, ranks.device)
        parts.append((numbers, student(rows).embeddings(rows)))
    embeddings = torch.zeros(len(sequences), parts[0][1].shape[1], device=ranks.device)
    for numbers, part in parts:
        embeddings[numbers] = part
    dist.all_reduce(embeddings)
    return embeddings
