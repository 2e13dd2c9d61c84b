"""What every rank knows of a run before any model is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import BertConfig

from streamdistill.data.batches import Batches
from streamdistill.data.corpus import Corpus, RowSource
from streamdistill.data.store import TokenStore
from streamdistill.engine.hardware import DTYPES
from streamdistill.engine.preparation import Prepared
from streamdistill.settings import Precision, Settings
from streamdistill.student.architecture import parameter_count, student_config
from streamdistill.student.start import Start, find_start, rows_in_start
from streamdistill.teachers.cache.manifest import Manifest
from streamdistill.teachers.cache.reading import CachedCorpus
from streamdistill.teachers.live import LiveTeacher, load_teachers
from streamdistill.teachers.loading import TeacherInfo
from streamdistill.vocabulary.union import UnionVocabulary, unite


@dataclass(frozen=True)
class Job:
    settings: Settings
    teachers: dict[str, TeacherInfo]
    corpora: dict[str, RowSource]
    cached: dict[str, Manifest]  # the languages that need no live teacher
    batches: Batches
    union: UnionVocabulary
    student: BertConfig
    student_parameters: int
    start: Start | None
    stores: set[Path]  # the token stores in use

    @property
    def live(self) -> dict[str, TeacherInfo]:
        return {language: teacher for language, teacher in self.teachers.items() if language not in self.cached}

    @property
    def teacher_parameters(self) -> int:
        return sum({teacher.source: teacher.parameters for teacher in self.live.values()}.values())

    def load_teachers(self, precision: Precision, device: torch.device) -> dict[str, LiveTeacher]:
        sources = {language: teacher.source for language, teacher in self.live.items()}
        return load_teachers(sources, DTYPES[precision], device)


def open_job(settings: Settings, prepared: Mapping[str, Prepared]) -> Job:
    teachers = {language: ready.teacher for language, ready in prepared.items()}
    union, start = unite({language: teacher.vocabulary for language, teacher in teachers.items()}), find_start(settings)
    if start:
        rows_in_start(start, union)
    student = student_config(settings, len(union), start)
    corpora: dict[str, RowSource] = {
        language: CachedCorpus(ready.folder, ready.manifest, settings.mask_passes)
        if ready.manifest
        else Corpus(
            language, TokenStore.open(ready.folder), ready.teacher.vocabulary, settings, student.holdout_seq_len
        )
        for language, ready in prepared.items()
    }
    cached = {language: ready.manifest for language, ready in prepared.items() if ready.manifest}
    stores = {ready.folder for ready in prepared.values() if not ready.manifest}
    batches = Batches(corpora, settings)
    return Job(settings, teachers, corpora, cached, batches, union, student, parameter_count(student), start, stores)
