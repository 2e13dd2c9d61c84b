"""How well a teacher fits its corpus, measured on a sample."""

from dataclasses import dataclass

import numpy as np
import torch

from streamdistill.data.corpus import Corpus
from streamdistill.data.masking import MaskedRows
from streamdistill.data.tensors import TensorRows
from streamdistill.teachers.live import LiveTeacher, TopK
from streamdistill.vocabulary.teacher import TeacherVocabulary

_SAMPLE_TOKENS = 16_384
_CHUNK_TOKENS = 2048


@dataclass(frozen=True)
class Health:
    masked_tokens: int  # in the sample
    accuracy: float
    top_k_mass: float
    unknown_share: float  # of the whole training text
    impossible_share: float  # of masked tokens at which the teacher's first choice is an impossible target


def sample(corpus: Corpus, seq_len: int) -> MaskedRows:
    """Rows from all over the corpus."""
    count = min(max(_SAMPLE_TOKENS // seq_len, 1), len(corpus))
    rows = np.arange(count) * len(corpus) // count
    return corpus.masked(rows, np.zeros_like(rows))


def answers(teacher: LiveTeacher, rows: MaskedRows, k: int, device: torch.device) -> TopK:
    """The teacher's top k for any number of rows, on the host."""
    size = max(_CHUNK_TOKENS // rows.input_ids.shape[1], 1)
    chunks = (TensorRows.stage(rows.cut(start, start + size), device) for start in range(0, len(rows), size))
    tops = [teacher.top_k(chunk.to(device), k) for chunk in chunks]
    return TopK(*(torch.cat(parts).cpu() for parts in zip(*tops, strict=True)))


def measure_health(rows: MaskedRows, top: TopK, corpus: Corpus, vocabulary: TeacherVocabulary) -> Health:
    first_choices, masked = top.teacher_ids[:, 0].numpy(), max(len(rows.labels), 1)
    counts, special = corpus.token_counts, vocabulary.special
    return Health(
        masked_tokens=len(rows.labels),
        accuracy=int((first_choices == rows.labels).sum()) / masked,
        top_k_mass=float(top.logprobs.exp().sum()) / masked,
        unknown_share=int(counts[special.unk]) / int(counts.sum() - counts[special.sep]),
        impossible_share=int((~vocabulary.possible[first_choices]).sum()) / masked,
    )
