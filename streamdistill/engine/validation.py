"""Masked-token loss and accuracy on held-out text, with those to compare them with, and retrieval on held-out pairs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from streamdistill.data import transfer
from streamdistill.data.batch import Rows
from streamdistill.data.pairs.corpus import PairCorpus
from streamdistill.distributed.ranks import Ranks
from streamdistill.engine.backend import Backend
from streamdistill.engine.sentences import embed
from streamdistill.engine.spec import RunSpec
from streamdistill.models.pooling import retrieval_scores, retrieve
from streamdistill.models.scores import mean_scores, score_sums
from streamdistill.teachers.live import LiveTeacher, Scorer
from streamdistill.teachers.scores import best_reading, teacher_accuracy

Scores = dict[str, float]


class Validation:
    """The teachers score once, at the start, as neither they nor the masks change."""

    def __init__(self, spec: RunSpec, teachers: Mapping[str, LiveTeacher], ranks: Ranks) -> None:
        self._ranks, self._chunk_rows = ranks, spec.parallel.micro_batch_size
        held_out = {language: corpus.validation() for language, corpus in spec.corpora.items()}
        self.batches = {language: batch for language, batch in held_out.items() if len(batch.teacher.labels)}
        self._references: dict[str, Scores] = {}
        self._pairs = spec.pairs
        self._held_out_pairs = [corpus for corpus in spec.pairs.corpora if len(corpus.held_out)] if spec.pairs else []
        self._retrieval_start: Mapping[str, Scores] = {}
        for language, batch in self.batches.items():
            teacher, vocabulary = {}, spec.teachers[language].vocabulary
            if manifest := spec.cached.get(language):
                teacher = manifest.teacher.validation
                if manifest.format_version == 1:  # it stored the accuracy of raw predictions, on visible tokens too
                    teacher = teacher | {"accuracy": teacher_accuracy(batch.teacher, vocabulary)}
            elif language in teachers:
                scorer = Scorer(teachers[language], spec.settings.top_k, ranks.device, self._chunk_rows)
                teacher = best_reading(partial(self._score_teacher, scorer), batch.teacher, vocabulary).scores
            frequency = spec.corpora[language].facts.frequency_scores
            self._references[language] = _prefixed("teacher", teacher) | _prefixed("frequency", frequency)

    @property
    def has_text(self) -> bool:
        return bool(self.batches or self._held_out_pairs)

    def run(self, backend: Backend) -> dict[str, dict[str, Scores]]:
        """Return the `validation` scores by language, and with held-out pairs those of `retrieval` by direction."""
        scores = self.student_scores(backend)
        by_language = {language: scores.pop(language) | references for language, references in self._references.items()}
        retrieval = {
            name: own | _prefixed("start", self._retrieval_start.get(name, {})) for name, own in scores.items()
        }
        return {"validation": by_language} | ({"retrieval": retrieval} if retrieval else {})

    def compare_with_start(self, scores: Mapping[str, Scores]) -> None:
        """Put the initial weights' scores beside those of every validation."""
        self._retrieval_start = scores
        for language in scores.keys() & self._references.keys():
            self._references[language] |= _prefixed("start", scores[language])

    def student_scores(self, backend: Backend) -> dict[str, Scores]:
        """Return the scores of each language, and of each direction of retrieval, such as `mt→en`."""
        with backend.evaluating():
            scores = {language: self._score_student(backend, batch.student) for language, batch in self.batches.items()}
            for corpus in self._held_out_pairs:
                scores |= self._retrieval(backend, corpus)
        return scores

    def _retrieval(self, backend: Backend, corpus: PairCorpus) -> dict[str, Scores]:
        assert self._pairs
        pairs, languages, scores = corpus.held_out, corpus.source.languages, {}
        embeddings = embed(backend.forward, pairs.sides, self._pairs.batcher.packer, self._chunk_rows, self._ranks)
        text_ids = torch.from_numpy(pairs.text_ids).to(self._ranks.device)
        for query, candidate in ((0, 1), (1, 0)):
            ranks, _ = retrieve(embeddings[query::2], embeddings[candidate::2], text_ids.roll(query, dims=1))
            scores[f"{languages[query]}→{languages[candidate]}"] = retrieval_scores(ranks)
        return scores

    def _score_teacher(self, scorer: Scorer, rows: Rows) -> tuple[Rows, NDArray[np.float32]]:
        """Score a share of the rows on each rank, and return what `Scorer.score_with_labels` would for all."""
        ranks, size = self._ranks, -(-len(rows) // self._ranks.world_size)
        start = ranks.rank * size
        shares = ranks.together(lambda: scorer.score_with_labels(rows.cut(start, start + size)), start < len(rows))
        parts = [(scored.topk_ids, scored.topk_logprobs, logprobs) for scored, logprobs in filter(None, shares)]
        topk_ids, topk_logprobs, label_logprobs = map(np.concatenate, zip(*parts, strict=True))
        return replace(rows, topk_ids=topk_ids, topk_logprobs=topk_logprobs), label_logprobs

    def _score_student(self, backend: Backend, rows: Rows) -> Scores:
        ranks = self._ranks
        size = min(self._chunk_rows, -(-len(rows) // ranks.world_size))
        sums = torch.zeros(4, dtype=torch.float64, device=ranks.device)
        for first in range(0, len(rows), size * ranks.world_size):
            start = first + ranks.rank * size
            # Under ZeRO 3 all ranks must run the model equally often, so one with no rows left repeats the first.
            has_rows = start < len(rows)
            chunk = transfer.load(rows.cut(start, start + size) if has_rows else rows.cut(0, 1), ranks.device)
            sums += has_rows * score_sums(backend.forward(chunk).logprobs, chunk)
        dist.all_reduce(sums)
        return mean_scores(sums)


def _prefixed(prefix: str, scores: Scores) -> Scores:
    return {f"{prefix}_{name}": value for name, value in scores.items()}
