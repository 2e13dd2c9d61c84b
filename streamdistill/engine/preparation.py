"""Everything that is fetched, checked or tokenized before a run. The quick checks come first."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from streamdistill.data.readers import Reading
from streamdistill.data.sources import find_files
from streamdistill.data.tokenizing import tokenize_corpus
from streamdistill.errors import UserError
from streamdistill.progress import Progress
from streamdistill.settings import Settings
from streamdistill.student.architecture import student_config
from streamdistill.teachers import loading
from streamdistill.vocabulary.union import SPECIAL_TOKENS


@dataclass(frozen=True)
class Prepared:
    """One language, ready on this machine's disk. It is small enough to send to the other ranks."""

    teacher: loading.TeacherInfo
    store: Path


def prepare(settings: Settings, progress: Progress) -> dict[str, Prepared]:
    student_config(settings, len(SPECIAL_TOKENS))
    for language in settings.teachers:
        with _about("corpus", language):
            find_files(settings.sources(language))

    inspect = cache(loading.inspect)
    teachers = {}
    for language, model in settings.teachers.items():
        with _about("teacher", language):
            teachers[language] = inspect(loading.locate(model))
            _check_limits(teachers[language], settings)

    prepared = {}
    reading = Reading(settings.text_field, settings.encoding)
    for language, teacher in teachers.items():
        with _about("corpus", language):
            sources = settings.sources(language)
            store = tokenize_corpus(language, sources, reading, teacher.vocabulary, settings.work_folder, progress)
            if not store.counts[teacher.vocabulary.possible].any():
                raise UserError("its teacher knows none of its words; check the language and --encoding")
        prepared[language] = Prepared(teacher, store.folder)
    return prepared


def _check_limits(teacher: loading.TeacherInfo, settings: Settings) -> None:
    name, limit = teacher.source.name, teacher.max_length
    if limit and settings.seq_len > limit:
        raise UserError(f"--seq-len {settings.seq_len} is past the {limit} tokens that {name} reads; lower it")
    if settings.top_k > teacher.vocabulary.size:
        raise UserError(f"--top-k {settings.top_k} is more than the {teacher.vocabulary.size} entries of {name}")


@contextmanager
def _about(thing: str, language: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{thing} for '{language}': {error}") from None
