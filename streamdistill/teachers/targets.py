"""Turning the teachers' predictions into the student's targets, on the device."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamdistill.config.settings import Settings
from streamdistill.data.collate import MicroBatch
from streamdistill.models.compiler import EAGER, Compiler
from streamdistill.models.head import VOCAB_STEP
from streamdistill.teachers.live import LiveTeacher, TopK
from streamdistill.vocabulary.union import UnionVocabulary


class Targets(NamedTuple):
    student_ids: Tensor  # [masked, 1 + k]: the label, then the top k; the probabilities of a repeated id add up
    probabilities: Tensor | None  # [masked, k]; None if no language is distilled
    tail: Tensor | None  # [masked], with `--targets tail` the probability of all other tokens together
    hidden_states: dict[str, Tensor]  # of each live teacher that has rows: [rows, length, width]
    features: dict[str, Tensor]  # their decoders' inputs at the student's masked tokens, where asked for


class Teachers:
    """The teachers of a run. A distilled language that has no live one brings stored predictions with its rows."""

    def __init__(
        self,
        live: Mapping[str, LiveTeacher],
        union: UnionVocabulary,
        settings: Settings,
        device: torch.device,
        aliases: Mapping[str, NDArray[np.int64]],
        with_features: Collection[str],
    ) -> None:
        """`aliases` map a teacher's ids to the placeholders that it reads and predicts in their place."""
        self.live = {language: live[language] for language in settings.distilled if language in live}
        self._k, self._tail = settings.top_k if settings.distilled else 0, settings.targets == "tail"
        self._invalid = union.special.unk  # in the place of a token that no text can hold, or that the student lacks
        # [language, is_word_start, teacher id]
        width = max(map(len, union.lookups.values())) + VOCAB_STEP  # NaN logits can put a padded column in the top k
        lookups = np.full(
            (len(union.teachers) + 1, 2, width), self._invalid
        )  # the last is for TLM, which has no teacher
        for lookup, (language, vocabulary) in zip(lookups[:-1], sorted(union.teachers.items()), strict=True):
            student_ids = [union.lookups[language], union.word_start_lookups[language]]
            lookup[:, : vocabulary.size] = np.where(union.valid(language), student_ids, self._invalid)
            if language in aliases:
                lookup[:, aliases[language][vocabulary.ordinary_ids]] = lookup[:, vocabulary.ordinary_ids]
        self._aliases = {language: torch.tensor(ids, device=device) for language, ids in aliases.items()}
        self._with_features = with_features
        self._lookups = torch.tensor(lookups, device=device)
        uniform = torch.full((1, self._k), -math.log(settings.top_k), device=device)
        self._no_prediction = TopK(torch.zeros_like(uniform, dtype=torch.long), uniform)  # at the index -1

    def targets(self, micro: MicroBatch, compiler: Compiler = EAGER) -> Targets:
        """Score the micro-batch, and map the top-k predictions to student ids.

        The label takes the probability of invalid tokens. With no prediction, the target is the label.
        """
        labels = micro.student.labels[:, None]
        if not self._k:
            return Targets(labels, None, None, {}, {})
        predictions, hidden_states, features = list[TopK](), {}, {}
        for language, rows in micro.teacher.items():
            if rows.topk_ids is None or rows.topk_logprobs is None:
                if language in self._aliases:
                    rows = replace(rows, input_ids=self._aliases[language][rows.input_ids])
                top, hidden_states[language], own = self.live[language].predict(rows, self._k, compiler)
                if language in self._with_features and own is not None and len(own):
                    earlier = sum(len(top.teacher_ids) for top in predictions)
                    features[language] = own[(micro.teacher_index - earlier).clamp(0, len(own) - 1)]
            else:
                top = TopK(rows.topk_ids[:, : self._k], rows.topk_logprobs[:, : self._k])
            predictions.append(top)
        teacher_ids, logprobs = (
            torch.cat(parts)[micro.teacher_index] for parts in zip(*predictions, self._no_prediction, strict=True)
        )
        student_ids = self._lookups[micro.language_index[:, None], micro.is_word_start[:, None], teacher_ids]
        is_invalid = (student_ids == self._invalid) | (micro.teacher_index[:, None] < 0)
        student_ids = torch.cat([labels, torch.where(is_invalid, labels, student_ids)], dim=1)
        if not self._tail:
            return Targets(student_ids, logprobs.softmax(dim=1), None, hidden_states, features)
        probabilities = logprobs.exp()
        tail = (1 - probabilities.sum(dim=1)).clamp(min=0)
        return Targets(student_ids, probabilities, tail, hidden_states, features)
