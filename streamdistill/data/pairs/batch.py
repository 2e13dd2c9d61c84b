"""A step's pairs as rows."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from streamdistill.data import rng
from streamdistill.data.batch import Array, Rows
from streamdistill.data.masking import mask_ids, mask_keys
from streamdistill.data.pairs.sampler import PairSampler, joined_sides
from streamdistill.data.pairs.sequences import Packer
from streamdistill.vocabulary.teacher import SpecialIds

_ROW_STEP = 4  # a sentence teacher's rows are rounded up, so that its kernels meet few shapes


@dataclass(frozen=True)
class PooledPairs:
    """How a micro-batch's pooled sequences relate to all pairs of the step."""

    sides: Array  # [pooled sequences]: 2 × the number of each one's pair, plus 1 for a second side
    text_ids: Array  # [step's pairs, 2], equal where the texts are
    is_taught: Array  # [step's pairs], whether the sentence teacher reads a side


@dataclass(frozen=True)
class PairRows:
    """Those of one micro-batch."""

    tlm: Rows
    sentences: Rows
    pooled: PooledPairs


@dataclass(frozen=True)
class TeacherSentences:
    """One rank's share of the sentences that the sentence teacher reads in a step."""

    rows: Rows
    pairs: Array  # [pooled sequences], the number of each one's pair


@dataclass(frozen=True)
class PairBatcher:
    sentences: PairSampler
    tlm: PairSampler
    packer: Packer
    teacher_packer: Packer | None
    special: SpecialIds
    ordinary_ids: NDArray[np.int64]  # what a masked token may be replaced with
    seed: int
    mask_rate: float


class StepPairs:
    """All of a step's pairs, of which a rank builds only its own rows."""

    def __init__(self, batcher: PairBatcher, step: int) -> None:
        self._batcher, self._step, length = batcher, step, batcher.packer.length
        (self.pairs, self._places, _), (self.tlm_pairs, self._tlm_places, _) = (
            sampler.draw(step) for sampler in (batcher.sentences, batcher.tlm)
        )
        is_swapped = rng.uniform(rng.key("first side", batcher.seed, step), np.arange(len(self.tlm_pairs))) < 0.5
        self._sides, self._joined = self.pairs.sides.truncated(length), joined_sides(self.tlm_pairs, length, is_swapped)
        self.tokens = len(self._sides.tokens) + len(self._joined.tokens)

    def rows(self, tlm: tuple[int, int], sentences: tuple[int, int]) -> PairRows:
        """Build these ranges of the step's TLM rows and of its sentence rows."""
        batcher, numbers = self._batcher, np.arange(*tlm)
        joined, _ = batcher.packer.rows(self._joined, self._tlm_places, *tlm)
        keys = mask_keys(batcher.seed, "pairs,", numbers, np.full_like(numbers, self._step))
        lengths = np.full_like(numbers, joined.length)
        masked = mask_ids(joined.input_ids, lengths, keys, batcher.special, batcher.ordinary_ids, batcher.mask_rate)
        rows, sides = batcher.packer.rows(self._sides, self._places, *sentences)
        pooled = PooledPairs(
            sides, self.pairs.text_ids, (self.pairs.teacher.lengths > 0) & bool(batcher.teacher_packer)
        )
        return PairRows(replace(masked, packing=joined.packing), rows, pooled)

    def for_teacher(self, rank: int, world_size: int) -> TeacherSentences | None:
        """Return the sentences that this rank's sentence teacher reads, if there are any."""
        numbers, packer = np.flatnonzero(self.pairs.teacher.lengths)[rank::world_size], self._batcher.teacher_packer
        if packer is None or not len(numbers):
            return None
        sequences = self.pairs.teacher.take(numbers)
        if not packer.shares_rows:
            packer = replace(packer, length=int(sequences.lengths.max()))
        return TeacherSentences(packer.all_rows(sequences, _ROW_STEP if packer.shares_rows else 1), numbers)
