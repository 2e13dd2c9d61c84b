"""A trial is one model on one task with one seed. Its predictions are kept, so that none is run twice."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from streamdistill.evaluation.encoders import CheckedModel
from streamdistill.evaluation.examples import Examples, Splits
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.tasks import TASKS
from streamdistill.evaluation.tasks.base import FineTuningTask, ZeroShotTask
from streamdistill.utils.errors import UserError
from streamdistill.utils.files import write_json

FORMAT_VERSION = 2  # part of every key: raise it whenever a model would get other inputs from the same examples
LIBRARIES = ("streamdistill", "torch", "transformers", "tokenizers")


@dataclass(frozen=True)
class TaskData:
    settings: TaskSettings
    splits: Splits

    @cached_property
    def fingerprint(self) -> str:
        """Return a hash of the examples, which is the same whichever files they came from."""
        return _digest([self.splits.train, self.splits.validation, *self.splits.tests.values()])

    @property
    def task(self) -> FineTuningTask | ZeroShotTask:
        return TASKS[self.settings.task]

    def tests(self, seed: int) -> dict[str, Examples]:
        """Return the examples of each test set for a seed."""
        return {name: self.task.test_examples(loaded, seed) for name, loaded in self.splits.tests.items()}


@dataclass(frozen=True)
class Outcome:
    predictions: list[list[Any]]  # for each test set
    best_epoch: int | None = None
    validation: list[dict[str, float]] | None = None  # of each epoch


@dataclass(frozen=True)
class Trial:
    model_name: str
    model: CheckedModel
    data: TaskData
    seed: int

    def __str__(self) -> str:
        return f"{self.model_name} on {self.data.settings.title}, seed {self.seed}"

    @cached_property
    def key(self) -> str:
        identity = [self.model.fingerprint, self.data.fingerprint, self.data.settings.protocol(), self.seed]
        return _digest([FORMAT_VERSION, *identity, *map(version, LIBRARIES)])


class Outcomes:
    """The finished trials' outcomes, stored in the work folder by each trial's key."""

    def __init__(self, work_folder: Path) -> None:
        self.folder = work_folder / "evaluations"
        self._writing(lambda: self.folder.mkdir(parents=True, exist_ok=True))
        self._writing(lambda: (self.folder / ".lock").touch())

    def find(self, trial: Trial) -> Outcome | None:
        try:
            stored = json.loads((self.folder / f"{trial.key}.json").read_text(encoding="utf-8"))
        except (FileNotFoundError, ValueError):
            return None
        return Outcome(**stored["outcome"])

    def keep(self, trial: Trial, outcome: Outcome) -> None:
        content = {"format_version": FORMAT_VERSION, "trial": str(trial), "outcome": vars(outcome)}
        with FileLock(self.folder / ".lock"):
            self._writing(lambda: write_json(self.folder / f"{trial.key}.json", content, indent=None))

    def _writing(self, write: Callable[[], None]) -> None:
        try:
            write()
        except OSError as error:
            raise UserError(f"cannot write to {self.folder} ({error.strerror}); pass --work-dir DIR") from None


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, default=vars, sort_keys=True).encode()).hexdigest()[:32]
