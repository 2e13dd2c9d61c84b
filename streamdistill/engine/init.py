"""What is measured on samples of the text before the first step: the teachers' statistics, and the initial weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from streamdistill.data import transfer
from streamdistill.data.batch import Batch
from streamdistill.data.collate import Collator, MicroBatch
from streamdistill.data.corpus import sample_rows
from streamdistill.distributed.hardware import DTYPES
from streamdistill.distributed.ranks import Ranks
from streamdistill.engine import pair_init
from streamdistill.engine.spec import RunSpec
from streamdistill.losses import HiddenStats, hidden_targets
from streamdistill.models.sentence import SentenceEncoder
from streamdistill.models.weights import Weights
from streamdistill.student.init.weights import inherited_weights, random_weights
from streamdistill.student.model import PROJECTIONS, Student
from streamdistill.teachers.live import LiveTeacher, Scorer
from streamdistill.teachers.scores import best_reading

_COUNTED_TOKENS, _MATCHED_TOKENS = 2**19, 2**12  # of each language
_RIDGE = 0.05  # of the features' mean variance

Aliases = dict[str, NDArray[np.int64]]


class HiddenSample(NamedTuple):
    rows: MicroBatch
    teacher_states: Tensor  # [rows, length, width]
    stats: HiddenStats


def teacher_aliases(spec: RunSpec, teachers: Mapping[str, LiveTeacher], device: torch.device) -> Aliases:
    """Find the placeholders with which a teacher predicts better. In its own tokens it reads what a cache has."""
    if spec.settings.is_plain or spec.settings.tokenization == "teacher":
        return {}
    found = {}
    for language in spec.live_distilled:
        score, rows = Scorer(teachers[language], 1, device).score_with_labels, _sample(spec, language).teacher
        if len(rows.labels):
            found[language] = best_reading(score, rows, spec.teachers[language].vocabulary).aliases
    return {language: aliases for language, aliases in found.items() if aliases is not None}


def hidden_samples(
    spec: RunSpec, teachers: Mapping[str, LiveTeacher], aliases: Aliases, device: torch.device
) -> dict[str, HiddenSample]:
    """Run each matched teacher on a sample of its corpus."""
    collate, samples = Collator(spec.languages, spec.matched, spec.matched), {}
    for language in spec.matched:
        batch = _sample(spec, language)
        if language in aliases:
            batch = replace(batch, teacher=replace(batch.teacher, input_ids=aliases[language][batch.teacher.input_ids]))
        micro = transfer.load(collate({language: batch}), device)
        rows = micro.teacher[language]
        _, states, features = teachers[language].predict(rows, k=1)
        if language in spec.projected:
            stats = HiddenStats.of(states, rows.attention_mask)
        else:
            assert features is not None
            stats = HiddenStats.of(features[None], None)
        samples[language] = HiddenSample(micro, states, stats)
    return samples


def _sample(spec: RunSpec, language: str) -> Batch:
    return sample_rows(spec.corpora[language], max(_MATCHED_TOKENS // spec.settings.seq_len, 1))


def init_weights(
    spec: RunSpec, samples: Mapping[str, HiddenSample], sentence_teacher: SentenceEncoder | None, ranks: Ranks
) -> Weights:
    """Build the initial weights. Broadcast rank 0's, as rounding varies by machine."""
    torch.manual_seed(spec.settings.seed)
    if (backbone := spec.backbone.model) is None:
        weights = random_weights(spec.student)
    else:
        count = max(_COUNTED_TOKENS // spec.settings.seq_len, 1)
        text = {language: sample_rows(corpus, count).student for language, corpus in spec.corpora.items()}
        sources = spec.embedding_sources.values()
        weights = inherited_weights(
            backbone, sources, spec.student, spec.union, text, spec.sampler.shares, pair_init.anchors(spec)
        )
    if spec.projected:
        weights |= _projections(spec, weights, samples, ranks.device)
    if sentence_teacher:
        weights |= pair_init.sentence_map(spec, weights, sentence_teacher, ranks)
    for name in weights if ranks.world_size > 1 else ():
        dist.broadcast(shared := weights[name].to(ranks.device), src=0)
        weights[name] = shared.cpu()
    return weights


@torch.no_grad()
def _projections(spec: RunSpec, weights: Weights, samples: Mapping[str, HiddenSample], device: torch.device) -> Weights:
    """Fit the projections from the student's hidden states to each teacher's, so that the first steps already teach."""
    encoder, projections = Student(spec.student, weights).eval().to(device).encoder, Weights()
    precision = spec.parallel.precision
    for index, language in enumerate(spec.projected):
        micro, teacher_states, stats = samples[language]
        rows, alignment = micro.student, micro.token_alignment[language]
        with torch.autocast(device.type, DTYPES[precision], enabled=precision != "fp32"):
            states = encoder(rows.input_ids, rows.attention_mask, rows.positions[:0]).states
        targets = hidden_targets(teacher_states, alignment, stats)
        weight, bias = _ridge_regression(states[alignment >= 0].double(), targets[alignment >= 0].double())
        projections |= {f"{PROJECTIONS}.{index}.weight": weight, f"{PROJECTIONS}.{index}.bias": bias}
    return projections


def _ridge_regression(inputs: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
    centred = inputs - inputs.mean(dim=0)
    gram = centred.T @ centred
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-6)
    weight = torch.linalg.solve(gram, centred.T @ outputs).T
    return weight.float().cpu().contiguous(), (outputs.mean(dim=0) - weight @ inputs.mean(dim=0)).float().cpu()
