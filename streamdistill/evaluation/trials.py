"""A trial is one model on one task with one seed and rate. Its predictions are kept, so that none is run twice."""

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
from streamdistill.evaluation.paths import outcomes_folder
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.tasks import TASKS
from streamdistill.evaluation.tasks.base import FineTuningTask, ZeroShotTask
from streamdistill.utils.errors import UserError
from streamdistill.utils.files import write_json

FORMAT_VERSION = 3  # part of every key: raise it whenever a model would make other predictions from the same examples
LIBRARIES = ("streamdistill", "torch", "transformers", "tokenizers")


@dataclass(frozen=True)
class TaskData:
    settings: TaskSettings
    splits: Splits

    @cached_property
    def fingerprint(self) -> str:
        """Return a hash of the examples, which is the same whichever files they came from."""
        return digest([self.splits.train, self.splits.validation, *self.splits.tests.values()])

    @property
    def task(self) -> FineTuningTask | ZeroShotTask:
        return TASKS[self.settings.task]

    @property
    def is_grid(self) -> bool:
        return self.settings.fine_tunes and len(self.settings.lr) > 1

    def tests(self, seed: int) -> dict[str, Examples]:
        """Return the examples of each test set for a seed."""
        return {name: self.task.test_examples(loaded, seed) for name, loaded in self.splits.tests.items()}


@dataclass(frozen=True)
class Outcome:
    predictions: list[list[Any]]  # for each test set
    best_epoch: int | None = None
    validation: list[dict[str, float]] | None = None  # of each epoch

    @property
    def diverged(self) -> bool:
        return not self.predictions

    @property
    def dev_scores(self) -> dict[str, float]:
        """The validation scores of the epoch that was tested."""
        return self.validation[self.best_epoch - 1] if self.validation and self.best_epoch else {}


@dataclass(frozen=True)
class Trial:
    model_name: str
    model: CheckedModel
    data: TaskData
    seed: int
    lr: float | None = None  # of a grid
    save_to: Path | None = None  # a folder for the fine-tuned model

    def __str__(self) -> str:
        return f"{self.model_name} on {self.settings.title}, seed {self.seed}" + (
            f", lr {self.lr:g}" if self.lr else ""
        )

    @property
    def settings(self) -> TaskSettings:
        return self.data.settings.model_copy(update={"lr": (self.lr,)} if self.lr else {})

    @cached_property
    def key(self) -> str:
        identity = [self.model.fingerprint, self.data.fingerprint, self.settings.protocol(), self.seed]
        return digest([FORMAT_VERSION, *identity, *map(version, LIBRARIES)])


class Outcomes:
    """The finished trials' outcomes, stored in the work folder by each trial's key."""

    def __init__(self, work_folder: Path) -> None:
        self.folder = outcomes_folder(work_folder)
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


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, default=vars, sort_keys=True).encode()).hexdigest()[:32]
