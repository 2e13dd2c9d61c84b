"""Refusing a mistyped path at once, before the seconds that importing PyTorch and transformers takes.

Whatever reads an input checks it again, and more closely.
"""

from collections.abc import Iterable
from pathlib import Path

from streamdistill.config.languages import NO_TEACHER
from streamdistill.config.settings import Settings
from streamdistill.evaluation.protocol import Suite, split_languages
from streamdistill.models.locating import about_init, resolve
from streamdistill.readers.pairs.sources import one_file, split_source
from streamdistill.readers.sources import HUB_PREFIX, expand, is_on_disk
from streamdistill.teachers.cache.checks import find_manifests, with_cached_teachers
from streamdistill.utils.errors import about


def check_training_paths(settings: Settings) -> None:
    settings = with_cached_teachers(settings)
    if settings.init not in ("teachers", "random"):
        with about_init(settings.init):
            _check_model(settings.init)
    cached = find_manifests(settings)  # such a language needs neither its corpus nor its teacher any more
    live = {language: model for language, model in settings.teachers.items() if language not in cached}
    for thing, table in (("corpus", settings.corpus), ("validation text", settings.validation)):
        for language in live:
            with about(f"{thing} for '{language}'"):
                _check_sources(table.get(language, ()))
    for languages, sources in settings.parallel.items():
        with about(f"--parallel {languages}"):
            _check_pairs(sources)
    models = {f"teacher for '{language}'": model for language, model in live.items() if model != NO_TEACHER}
    for thing, model in (*models.items(), *(("--sentence-teacher", it) for it in settings.sentence_teacher.values())):
        with about(thing):
            _check_model(model)


def check_evaluation_paths(suite: Suite) -> None:
    for task in suite.tasks:
        sources = task.data, *task.test_data.values()
        if task.task == "retrieval":
            _check_pairs(split_languages(source)[1] for source in sources)
        else:
            _check_sources(sources)
    for model in suite.model.values():
        with about("--model"):
            _check_model(model)


def _check_sources(sources: Iterable[str]) -> None:
    for source in sources:
        if not (source.startswith(HUB_PREFIX) or is_on_disk(source)):
            expand(source)


def _check_pairs(sources: Iterable[str]) -> None:
    for files in map(split_source, sources):
        if len(files) == 2:
            list(map(one_file, files))
        else:
            _check_sources(files)


def _check_model(model: str) -> None:
    """Look up a model that is no folder, unless it reads as `OWNER/NAME` and nothing here is called `OWNER`."""
    path = Path(model).expanduser()
    if not path.is_dir() and (model.startswith(".") or len(path.parts) != 2 or path.parent.is_dir()):
        resolve(model)
