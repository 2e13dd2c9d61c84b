"""How well a teacher fits its corpus, measured on a sample."""

from dataclasses import dataclass, replace

import numpy as np

from streamdistill.data.batch import Batch, Rows
from streamdistill.data.corpus import CorpusFacts, RowSource, sample_rows
from streamdistill.teachers.live import Scorer
from streamdistill.teachers.scores import find_aliases, teacher_accuracy
from streamdistill.vocabulary.union import UnionVocabulary

_SAMPLE_TOKENS = 16_384


@dataclass(frozen=True)
class Health:
    masked_tokens: int  # in the sample
    accuracy: float
    top_k_mass: float
    unknown_share: float  # of the whole training text
    impossible_share: float  # of masked tokens at which the teacher's first choice is an impossible target
    taught_share: float  # of the student's masked tokens that get the teacher's targets


def sample(corpus: RowSource, seq_len: int) -> Batch:
    return sample_rows(corpus, max(_SAMPLE_TOKENS // seq_len, 1))


def top_k_mass(scored: Rows, k: int) -> float:
    """Return the probability that the teacher's top k hold, on average."""
    assert scored.topk_logprobs is not None
    return float(np.exp(scored.topk_logprobs[:, :k]).sum(dtype=np.float64)) / max(len(scored.labels), 1)


def measure_health(
    batch: Batch, scorer: Scorer | None, k: int, facts: CorpusFacts, union: UnionVocabulary, language: str
) -> Health:
    """Judge a teacher by a batch, which holds its stored predictions if there is no `scorer`."""
    scored, vocabulary = scorer.score(batch.teacher) if scorer else batch.teacher, union.teachers[language]
    accuracy = teacher_accuracy(scored, vocabulary)
    if scorer and (aliases := find_aliases(scored, vocabulary)) is not None:
        rewritten = replace(scored, input_ids=aliases[scored.input_ids])
        rescored = replace(scorer.score(rewritten), input_ids=scored.input_ids)
        accuracy = max(accuracy, teacher_accuracy(rescored, vocabulary))
    assert scored.topk_ids is not None
    first_choices, masked = scored.topk_ids[:, 0], max(len(scored.labels), 1)
    return Health(
        masked_tokens=len(scored.labels),
        accuracy=accuracy,
        top_k_mass=top_k_mass(scored, k),
        unknown_share=facts.unknown_share,
        impossible_share=int((~union.valid(language)[first_choices]).sum()) / masked,
        taught_share=int((batch.teacher_index >= 0).sum()) / max(len(batch.teacher_index), 1),
    )
