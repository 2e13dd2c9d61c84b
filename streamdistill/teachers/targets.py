"""Turning a micro-batch in the teachers' ids into the student's inputs and targets, on the device."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from streamdistill.data.tensors import MicroBatch, TensorRows
from streamdistill.vocabulary.union import STUDENT_SPECIAL, UnionVocabulary


class TopK(NamedTuple):
    """A teacher's raw answers, best first."""

    teacher_ids: Tensor  # [masked, k]
    logprobs: Tensor  # [masked, k], normalised over its whole vocabulary


class Teacher(Protocol):
    """Live, or from a cache."""

    def top_k(self, rows: TensorRows, k: int) -> TopK: ...


class Targets(NamedTuple):
    student_ids: Tensor  # [masked, k]; an id may repeat, and then its probabilities add up
    probabilities: Tensor  # [masked, k]


class Remapper:
    def __init__(self, union: UnionVocabulary, device: torch.device) -> None:
        self._lookups = {language: torch.tensor(lookup, device=device) for language, lookup in union.lookups.items()}
        self._possible = {
            language: torch.tensor(teacher.possible, device=device) for language, teacher in union.teachers.items()
        }

    def inputs(self, micro_batch: MicroBatch) -> TensorRows:
        """All languages' rows as one batch in the student's ids."""
        student_ids, positions, labels, offset = [], [], [], 0
        for language, rows in micro_batch.items():
            student_ids.append(self._lookups[language][rows.input_ids])
            labels.append(self._lookups[language][rows.labels])
            positions.append(rows.positions + offset)
            offset += rows.input_ids.numel()
        input_ids = torch.cat(student_ids)
        padded = any(rows.attention_mask is not None for rows in micro_batch.values())
        attention_mask = input_ids != STUDENT_SPECIAL.pad if padded else None
        return TensorRows(input_ids, attention_mask, torch.cat(positions), torch.cat(labels))

    def targets(self, micro_batch: MicroBatch, teachers: Mapping[str, Teacher], k: int) -> Targets:
        """Each teacher's top k. What it gives to an entry that no text can hold is credited to the true token."""
        student_ids, logprobs = [], []
        for language, rows in micro_batch.items():
            top = teachers[language].top_k(rows, k)
            teacher_ids = torch.where(self._possible[language][top.teacher_ids], top.teacher_ids, rows.labels[:, None])
            student_ids.append(self._lookups[language][teacher_ids])
            logprobs.append(top.logprobs)
        return Targets(torch.cat(student_ids), torch.cat(logprobs).softmax(dim=-1))
