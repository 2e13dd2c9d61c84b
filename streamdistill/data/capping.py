"""`--max-text`: a sample from all over a corpus, chosen by content hash.

Training takes the highest hashes and validation the lowest. So a smaller cap's text lies within a larger one's, and
every cap holds out what the whole corpus would.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from streamdistill.data.holdout import candidate_limit
from streamdistill.data.passages import Passage

_SHIFT = 44  # the corpus's bytes are summed by the top 20 bits of their hash, which keeps memory flat


@dataclass(frozen=True)
class Sample:
    text_bytes: int  # of the whole corpus
    text_passages: int
    lowest_hash: int

    def select(self, batches: Iterable[list[Passage]]) -> Iterator[list[Passage]]:
        """Each passage stands alone, since its neighbours in a long document may be left out."""
        held_out_limit = candidate_limit(self.text_bytes, self.text_passages)
        for batch in batches:
            yield [
                passage._replace(ends_document=True, spare=passage.hash < self.lowest_hash)
                for passage in batch
                if not held_out_limit < passage.hash < self.lowest_hash
            ]


def choose_sample(batches: Iterable[list[Passage]], cap: int) -> Sample | None:
    """None if the whole corpus is within the cap. A cap under one passage's size still gets one."""
    sizes, count = np.zeros(2 ** (64 - _SHIFT), dtype=np.int64), 0
    for batch in filter(None, batches):
        np.add.at(sizes, [passage.hash >> _SHIFT for passage in batch], [passage.bytes for passage in batch])
        count += len(batch)
    if sizes.sum() <= cap:
        return None
    from_top = np.cumsum(sizes[::-1])
    taken = max(np.searchsorted(from_top, cap, side="right"), np.searchsorted(from_top, 0, side="right") + 1)
    return Sample(int(sizes.sum()), count, (len(sizes) - int(taken)) << _SHIFT)
