"""What every rank knows of a run before any model is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from transformers import BertConfig

from streamdistill.data.batches import Batches
from streamdistill.data.corpus import Corpus, RowSource
from streamdistill.data.store import TokenStore
from streamdistill.engine.hardware import DTYPES
from streamdistill.engine.preparation import Prepared
from streamdistill.settings import Precision, Settings
from streamdistill.student.architecture import parameter_count, student_config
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
    corpora: dict[str, RowSource] = {
        language: CachedCorpus(ready.folder, ready.manifest, settings.mask_passes)
        if ready.manifest
        else Corpus(language, TokenStore.open(ready.folder), ready.teacher.vocabulary, settings)
        for language, ready in prepared.items()
    }
    cached = {language: ready.manifest for language, ready in prepared.items() if ready.manifest}
    union = unite({language: teacher.vocabulary for language, teacher in teachers.items()})
    student = student_config(settings, len(union))
    return Job(
        settings, teachers, corpora, cached, Batches(corpora, settings), union, student, parameter_count(student)
    )
