"""An evaluation's scores, as `--json` stores them."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from streamdistill.errors import UserError, first_line

FORMAT_VERSION = 1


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


@dataclass(frozen=True)
class Baseline:
    metric: str
    score: float
    answer: str
    data: str
    test: str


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
        if stored.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise UserError(f"{path} has format version {stored['format_version']}; upgrade streamdistill")
        try:
            return TypeAdapter(cls).validate_python(stored)
        except ValidationError:
            raise UserError(f"{path} is not a file that `streamdistill evaluate --json` wrote") from None
