"""What each command reads and writes, put to the guard."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, product
from pathlib import Path
from typing import Any

from streamdistill.config.languages import NO_TEACHER
from streamdistill.config.settings import Settings
from streamdistill.data import store
from streamdistill.evaluation.paths import SAVED_RECORD, prediction_files, saved_folders
from streamdistill.evaluation.protocol import Suite, split_languages
from streamdistill.outputs import kinds
from streamdistill.outputs.guard import (
    RUN_ENTRIES,
    Inputs,
    check_files,
    check_outside_runs,
    check_writable,
    is_run_folder,
)
from streamdistill.outputs.kinds import Output
from streamdistill.outputs.listing import Listing
from streamdistill.outputs.missing import check_evaluation_paths
from streamdistill.readers.pairs.sources import split_source
from streamdistill.runs import best
from streamdistill.runs.checkpoints import CHECKPOINTS
from streamdistill.runs.folder import MODEL, RUN, is_finished, read_run
from streamdistill.runs.metrics import METRICS
from streamdistill.teachers.cache.checks import with_cached_teachers
from streamdistill.teachers.cache.manifest import MANIFEST, TOKENIZER, VALIDATION, Manifest
from streamdistill.utils.errors import UserError
from streamdistill.utils.files import is_vacant, real_path

# Samples of the files in each kind of folder. A glob such as **/*.txt matches none, and may span the folder.
_MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "README.md")
_SAVED_FILES = (*_MODEL_FILES, "tokenizer_config.json", SAVED_RECORD)
_RUN_FILES = [RUN, METRICS, "tensorboard/events.out.tfevents.0"]
_RUN_FILES += map("/".join, product((MODEL, f"{CHECKPOINTS}/step-0000001"), _MODEL_FILES))
_CACHE_FILES = (MANIFEST, TOKENIZER, VALIDATION, "pass000-00000.parquet")
_STORE_FILES = [
    *map("/0/".join, product(("tokens", "characters", "entries"), (store.SUMMARY, store.TOKENS, store.COUNTS)))
]


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot use {error.filename} ({error.strerror}); choose another name") from None


@_explaining_failures()
def check_settings(settings: Settings, outputs: Sequence[Output] = (), config: Path | str | None = None) -> None:
    """Check `plan`, `prepare` and `bench`, which write token stores and these files."""
    inputs = _inputs(settings, config)
    check_files(outputs, inputs, settings.work_folder)
    if not is_run_folder(with_cached_teachers(settings).run_folder):
        _check_folder("--work-dir", settings.work_folder, _STORE_FILES, inputs)


@_explaining_failures()
def check_train(settings: Settings) -> None:
    """Check a new run's folders. A run that has begun continues wherever it lies."""
    folder, inputs = with_cached_teachers(settings).run_folder, _inputs(settings)
    if not is_run_folder(folder):
        _check_folder("--out", folder, _RUN_FILES, inputs)
        _check_folder("--work-dir", settings.work_folder, _STORE_FILES, inputs)
        _check_no_input(folder, inputs)
        check_writable("--out", folder, is_folder=True)
        if (folder / RUN).exists():
            raise UserError(
                f"{folder / RUN} is damaged or not a run's; restore it, or choose another folder with --out"
            )
        for name in RUN_ENTRIES:
            if is_finished(folder) if name == MODEL else not is_vacant(folder / name):
                raise UserError(
                    f"{folder} holds results but no {RUN} (found: {name}); choose another folder with --out"
                )
    if settings.keep_best:
        best.lowest_loss(folder, settings.keep_best)  # refuses a folder of that name that the run did not write


@_explaining_failures()
def check_cache(settings: Settings) -> None:
    """Check the folder of each language that is new to the cache. One that has begun continues wherever it lies."""
    cache, inputs = settings.cache_folder, _inputs(settings)
    begun = [language for language in settings.teachers if os.path.lexists(cache / language / MANIFEST)]
    for language in begun:
        Manifest.load(cache / language)
    for language in (language for language in settings.teachers if language not in begun):
        folder = cache / language
        if not begun:
            _check_folder("--out", cache, (f"{language}/{name}" for name in _CACHE_FILES), inputs)
            _check_no_input(cache, inputs)
        check_writable("--out", folder, is_folder=True)
        if any(folder.glob("[!.]*")) or not is_vacant(folder / ".lock"):
            raise UserError(f"{folder} is not empty and has no {MANIFEST}; choose another folder with --out")
    if not begun:
        _check_folder("--work-dir", settings.work_folder, _STORE_FILES, inputs)


@_explaining_failures()
def check_export(run: Path, out: Path) -> None:
    if not real_path(out).is_relative_to(real_path(run / MODEL)):  # which the export refuses in its own words
        _check_folder("--out", out, _MODEL_FILES, Inputs([*_corpora_of([run])]))


@_explaining_failures()
def check_report(runs: Sequence[Path], out: Path) -> None:
    check_files([Output("--out", out, kinds.is_report)], Inputs([*_corpora_of(runs)]))


@_explaining_failures()
def check_evaluate(
    suite: Suite,
    predictions: Path | None,
    save: Path | None,
    outputs: Sequence[Output] = (),
    suite_file: Path | str | None = None,
) -> None:
    check_evaluation_paths(suite)
    models = [("--model", Path(model).expanduser()) for model in suite.model.values()]
    sources = [(task.task, source) for task in suite.tasks for source in (task.data, *task.test_data.values())]
    sources += [
        (task, file)
        for task, source in sources
        if task == "retrieval"
        for file in split_source(split_languages(source)[1])
    ]
    inputs = Inputs(
        [*(Listing(source) for task, source in sources if task == "mlm"), *_corpora_of(path for _, path in models)],
        [Listing(source) for task, source in sources if task != "mlm"],
        # The scores of a run belong in its folder.
        [(flag, path / MODEL if is_run_folder(path) else path) for flag, path in models]
        + _given("--suite", suite_file),
    )
    predicted = prediction_files(predictions, suite) if predictions else []
    outputs = [*outputs, *(Output("--predictions", file, kinds.is_predictions) for file in predicted)]
    check_files(outputs, inputs, suite.work_folder)
    _check_folder("--work-dir", suite.work_folder, ["evaluations/0.json"], inputs)
    for folder in saved_folders(save, suite).values() if save else ():
        _check_folder("--save", folder, _SAVED_FILES, inputs)
        check_writable("--save", folder, is_folder=True)
        if not (is_vacant(real_path(folder)) or kinds.holds(folder / SAVED_RECORD, kinds.is_saved_record)):
            raise UserError(f"--save {folder} is not an empty folder; name another")
        needed = {*real_path(folder).parents, real_path(folder), *(real_path(folder / name) for name in _SAVED_FILES)}
        others = [output.flag for output in outputs if real_path(output.path) in needed]
        for other in others + ["--work-dir"] * real_path(suite.work_folder).is_relative_to(real_path(folder)):
            raise UserError(f"--save {folder}: {other} writes there too; give each a name of its own")


def _inputs(settings: Settings, config: Path | str | None = None) -> Inputs:
    paths = [
        ("--teachers", Path(model).expanduser())
        for model in settings.teachers.values()
        if model not in ("", NO_TEACHER)
    ]
    paths += _given("--init", None if settings.init in ("teachers", "random") else settings.init)
    paths += _given("--student", settings.student if Path(settings.student).is_file() else None)
    paths += _given("--cache", settings.cache) + _given("--deepspeed", settings.deepspeed) + _given("--config", config)
    paths += [("--sentence-teacher", Path(model).expanduser()) for model in settings.sentence_teacher.values()]
    return Inputs([*_text_listings(vars(settings))], [], paths)


def _text_listings(settings: Mapping[str, Any]) -> Iterator[Listing]:
    """Yield the corpora, validation text and pairs that these settings name."""
    pairs = chain(*map(split_source, chain(*settings.get("parallel", {}).values())))
    return map(Listing, chain(*settings["corpus"].values(), *settings.get("validation", {}).values(), pairs))


def _given(flag: str, path: Path | str | None) -> list[tuple[str, Path]]:
    return [(flag, Path(path).expanduser())] if path else []


def _corpora_of(folders: Iterable[Path]) -> Iterator[Listing]:
    """Yield the corpora of those folders that are runs. A relative path holds only where the run was started."""
    for folder in filter(is_run_folder, folders):
        settings = (read_run(folder) or {})["settings"]
        started_here = real_path(Path(settings["out"])) == real_path(folder)
        yield from (listing for listing in _text_listings(settings) if started_here or listing.root.is_absolute())


def _check_folder(flag: str, folder: Path, names: Iterable[str], inputs: Inputs) -> None:
    inputs.check_unread(flag, folder, (folder / name for name in names))
    check_outside_runs(flag, folder)


def _check_no_input(folder: Path, inputs: Inputs) -> None:
    """Refuse a model's or a cache's own folder, which would no longer be read as that."""
    for flag, path in inputs.paths:
        if path.exists() and real_path(path) == real_path(folder):
            raise UserError(f"--out {folder} is also given to {flag}; choose another folder with --out")
