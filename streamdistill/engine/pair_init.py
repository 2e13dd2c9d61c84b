"""What is fitted to samples of the pairs before the first step."""

import math
from dataclasses import replace

import torch
from torch.nn import functional

from streamdistill.data.pairs.sequences import Sequences
from streamdistill.data.pairs.store import TEACHER
from streamdistill.data.pairs.text import taught_side
from streamdistill.distributed.hardware import DTYPES
from streamdistill.distributed.ranks import Ranks
from streamdistill.engine.sentences import embed
from streamdistill.engine.spec import RunSpec
from streamdistill.models.sentence import SentenceEncoder
from streamdistill.models.weights import Weights
from streamdistill.student.init.anchoring import Anchors
from streamdistill.student.init.embeddings import procrustes
from streamdistill.student.model import SENTENCE_MAP, Student

_MAPPED_TOKENS = 2**13
# All the way would erase what the first embeddings know of a word's form, and those from a teacher know more.
_ANCHOR_WEIGHT, _ANCHOR_WEIGHT_WITH_TEACHER = 0.6, 0.4
_ALIGNED_LINKS, _ALIGNED_LENGTH = 10_000_000, 256  # a link joins a token with one of the other side


def anchors(spec: RunSpec) -> Anchors | None:
    """Return as many pairs as can be aligned in a few seconds, an equal part from each source."""
    if not spec.pairs or (given := spec.settings.anchor_weight) == 0:
        return None
    samples = []
    for corpus in spec.pairs.corpora:
        links = corpus.lengths[:, :TEACHER].clip(max=_ALIGNED_LENGTH).prod(axis=1).mean()
        pairs = corpus.sample(math.ceil(_ALIGNED_LINKS / len(spec.pairs.corpora) / links))
        samples.append((corpus.source.languages, replace(pairs, sides=pairs.sides.truncated(_ALIGNED_LENGTH))))
    defaults = dict.fromkeys(spec.corpora, _ANCHOR_WEIGHT)
    defaults |= dict.fromkeys(spec.embedding_sources, _ANCHOR_WEIGHT_WITH_TEACHER)
    return Anchors(samples, {language: given or default for language, default in defaults.items()})


def sentence_map(spec: RunSpec, weights: Weights, teacher: SentenceEncoder, ranks: Ranks) -> Weights:
    """Fit the rotation [student's width, teacher's] that brings the teacher's embeddings nearest to the student's.

    It keeps the teacher's cosines, so the student learns them with no projection. A narrower student gets the
    directions that fit it best.
    """
    assert spec.pairs
    sides, of_teacher, precision = [], [], spec.parallel.precision
    for corpus, share in zip(spec.pairs.corpora, spec.pairs.batcher.sentences.shares, strict=True):
        if (side := taught_side(corpus.source.languages, spec.settings.sentence_teacher)) is not None:
            pairs = corpus.sample(math.ceil(share * _MAPPED_TOKENS / corpus.lengths[:, side].mean()))
            sides.append(pairs.side(side))
            of_teacher.append(pairs.teacher)
    student, packer = Student(spec.student, weights).eval().to(ranks.device), spec.pairs.batcher.packer
    with torch.autocast(ranks.device.type, DTYPES[precision], enabled=precision != "fp32"):
        embeddings = embed(student, Sequences.concatenate(sides), packer, spec.parallel.micro_batch_size, ranks)
    targets = teacher.embed(Sequences.concatenate(of_teacher))
    rotation = procrustes(*(functional.normalize(side).cpu() for side in (embeddings, targets)))
    return {SENTENCE_MAP: rotation.contiguous()}
