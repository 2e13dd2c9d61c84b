"""A task's examples, split and sampled alike for every model and seed."""

from contextlib import suppress
from pathlib import Path

from streamdistill.evaluation.examples import Examples, Splits, fixed_order
from streamdistill.evaluation.labels import unify_labels
from streamdistill.evaluation.notes import describe_overlap
from streamdistill.evaluation.overlap import check_held_out, count_in_training
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.readers.splits import Part, find_splits
from streamdistill.evaluation.readers.table import Table, Unlabelled
from streamdistill.evaluation.tasks import TASKS
from streamdistill.evaluation.tasks.base import FineTuningTask, ZeroShotTask
from streamdistill.utils.errors import UserError
from streamdistill.utils.progress import Progress

_HELD_OUT = 0.1


def load_splits(settings: TaskSettings, progress: Progress) -> Splits:
    """Read a task's train, validation and test sets. One with no fine-tuning has only test sets."""
    task = TASKS[settings.task]
    if isinstance(task, ZeroShotTask):
        sources = {settings.title: settings.data} | settings.test_data
        loaded = Splits([], [], {name: task.load(source, settings, progress) for name, source in sources.items()})
        return loaded if task.samples_as_it_reads else loaded.sampled(None, settings.max_eval)

    whole = unify_labels(_read_splits(task, settings, progress), settings, progress)
    check_held_out(whole)
    train, validation = whole.train, whole.validation
    if not validation:
        train, validation = _hold_out(settings.title, train)
        progress.note(f"{settings.title}: {len(validation):,} training examples are held out to choose the epoch")
    splits = Splits(train, validation, whole.tests).sampled(settings.max_train, settings.max_eval)
    for name, count in count_in_training(splits).items():
        if count:
            progress.note(describe_overlap(name, count, len(splits.tests[name])))
    _check_labels(task, settings, splits, progress)
    return splits


def _read_splits(task: FineTuningTask, settings: TaskSettings, progress: Progress) -> Splits:
    """Read all examples. The validation set is empty if the data has none to spare."""
    found, reader = find_splits(settings.data, settings, task.split_words), _Reader(task, settings, progress)
    if "train" not in found:
        raise UserError(f"{settings.data} has no train split; give a folder with train, dev and test files")
    train, tests = reader.read(found["train"], "train"), dict[str, Examples]()
    with suppress(Unlabelled):
        tests = {settings.title: reader.read(found["test"], "test")} if "test" in found else {}
    if not tests and "validation" in found:
        progress.note(f"{settings.title} has no labelled test split, so its validation split is the test")
        tests[settings.title] = reader.read(found.pop("validation"), "test")
    if not tests and not settings.test_data:
        raise UserError(f"{settings.data} has no labelled test or dev split; add one, or pass --test-data")
    validation = reader.read(found.get("validation", []), "validation")
    for name, source in settings.test_data.items():
        if not (parts := find_splits(source, settings, task.split_words).get("test")):
            raise UserError(f"--test-data {source} has no labelled test split; give the file to test on")
        tests[name] = reader.read(parts, "test")
    return Splits(train, validation, tests)


class _Reader:
    """Reads a task's files. The columns that are chosen for one file hold for later files with the same header."""

    def __init__(self, task: FineTuningTask, settings: TaskSettings, progress: Progress) -> None:
        self._task, self._settings, self._progress = task, settings, progress
        self._columns: dict[tuple[str, ...], list[str]] = {}  # by a table's header
        self._training_files: set[Path] = set()

    def read(self, parts: list[Part], split: str) -> Examples:
        try:
            return [example for part in parts for example in self._examples(part(), split)]
        except MemoryError:
            raise UserError(
                f"{self._settings.title}: a {split} file does not fit in memory; give a part of it"
            ) from None

    def _examples(self, table: Table, split: str) -> Examples:
        if split == "train":
            self._training_files.add(Path(table.name).resolve())
        elif split == "test" and Path(table.name).resolve() in self._training_files:
            raise UserError(f"the test set {table.name} is the training file; test on examples that are held out")
        if not table.locations:
            raise UserError(f"{table.name} holds no examples")
        if (header := tuple(table.columns)) not in self._columns:
            self._columns[header] = self._task.choose_columns(table, self._settings)
        columns = self._columns[header]
        if not (found := self._task.read(table, self._settings, columns)):
            raise UserError(f"{table.name} has no row with both a text and a label; pass --text-column")
        note = f"{table.name}: {len(found):,} examples"
        if columns:
            note += f", from the columns {' and '.join(columns)}"
        if left_out := len(table.locations) - len(found):
            note += f"; left out {left_out:,} row(s) with a null text or marked as having no label"
        self._progress.note(note)
        return found


def _hold_out(title: str, examples: Examples) -> tuple[Examples, Examples]:
    if len(examples) < 1 / _HELD_OUT:
        raise UserError(f"{title} has no dev split, and too few training examples to hold one out; add a dev file")
    held = set(fixed_order(examples)[: round(len(examples) * _HELD_OUT)])
    return [example for n, example in enumerate(examples) if n not in held], [examples[n] for n in sorted(held)]


def _check_labels(task: FineTuningTask, settings: TaskSettings, splits: Splits, progress: Progress) -> None:
    known = task.labels(splits.train)
    if len(known) < task.min_labels:
        raise UserError(f"{settings.title}: the training examples have too few labels to learn ({_some(known)})")
    if known:
        progress.note(f"{settings.title}: {len(known):,} label(s) to learn ({_some(known)})")
    for name, examples in ({"validation set": splits.validation} | splits.tests).items():
        if (found := task.labels(examples)) and not found & known:
            raise UserError(
                f"{settings.title}: the labels of {name} ({_some(found)}) are none of the training set's "
                f"({_some(known)}); write them alike"
            )
        if found - known:
            progress.note(f"{name} has labels that training lacks, which count as errors: {_some(found - known)}")


def _some(labels: set[str]) -> str:
    return ", ".join(label[:30] for label in sorted(labels)[:8]) + ", …" * (len(labels) > 8) or "none"
