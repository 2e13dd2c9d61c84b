"""An evaluation's scores, as `--json` stores them."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from streamdistill.utils.errors import UserError, first_line
from streamdistill.utils.files import check_format_version

FORMAT_VERSION = 1
EVALUATION_FILES = "evaluation*.json"  # in a run folder
SIGNIFICANCE = 0.05

Column = tuple[str, str, str]  # the set that was trained on, the set that was scored, and the metric


@dataclass(frozen=True)
class Comparison:
    """A paired test of a score against the reference's."""

    difference: float
    interval: list[float]
    p_value: float


@dataclass(frozen=True)
class Result:
    model: str
    task: str
    metric: str
    mean: float  # in percent, but for `loss`, which is in nats a word
    std: float | None  # the sample standard deviation, which one seed does not have
    scores: list[float]  # of each seed
    data: str  # the set that was trained on
    test: str  # the set that was scored
    best_epochs: list[int]
    share_of_reference: float | None
    versions: dict[str, str] | None = None  # in a merged file, where they are not the evaluation's
    # A file of the first release has none of these.
    interval: list[float] | None = None  # of the mean, at 95%
    comparison: Comparison | None = None
    lr: float | None = None  # the one that was chosen, if there were several

    @property
    def column(self) -> Column:
        return self.data, self.test, self.metric

    @property
    def has_one_fine_tuning(self) -> bool:
        return len(self.best_epochs) == 1


@dataclass(frozen=True)
class Baseline:
    metric: str
    score: float
    answer: str
    data: str
    test: str

    @property
    def column(self) -> Column:
        return self.data, self.test, self.metric


@dataclass(frozen=True)
class Evaluation:
    results: list[Result]
    baselines: list[Baseline]
    reference: str | None
    protocol: dict[str, dict[str, Any]]  # by data set
    models: dict[str, dict[str, Any]]
    versions: dict[str, str]

    def as_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION} | asdict(self)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            stored = dict(json.loads(path.read_text(encoding="utf-8-sig")))
        except (OSError, TypeError, ValueError) as error:
            raise UserError(f"{path} cannot be read: {first_line(error)}") from None
        if {"format_version", "results"} <= stored.keys():  # or it is no evaluation, which the next check says
            check_format_version(path, stored, FORMAT_VERSION)
        try:
            return TypeAdapter(cls).validate_python(stored)
        except ValidationError:
            raise UserError(f"{path} is not a file that `streamdistill evaluate --json` wrote") from None


def side_by_side(evaluations: Iterable[Evaluation]) -> list[Evaluation]:
    """Merge the evaluations that differ only in their models."""
    joined: list[Evaluation] = []
    for new in evaluations:
        at = next((at for at, old in enumerate(joined) if _comparable(old, new)), None)
        if at is None:
            joined.append(new)
        else:
            old = joined[at]
            added = [result for result in new.results if result.model not in old.models]
            joined[at] = replace(old, results=old.results + added, models=old.models | new.models)
    return joined


def _comparable(first: Evaluation, second: Evaluation) -> bool:
    """Return whether two evaluations share protocol, baselines and reference, and agree on the models in both."""
    both = first.models.keys() & second.models.keys()
    one, other = (
        (side.protocol, side.baselines, side.reference, [result for result in side.results if result.model in both])
        for side in (first, second)
    )
    return one == other
