"""Loading runs, finished or not, for the report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from streamdistill.config.fields import flag
from streamdistill.runs import folder as run_folder
from streamdistill.runs.metrics import read_metrics
from streamdistill.runs.setbacks import setbacks
from streamdistill.utils.errors import UserError

Record = dict[str, Any]
Series = list[tuple[int, float]]

# Okabe and Ito's, which the colour-blind can tell apart. Further runs repeat them with other dashes.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("solid", "dashed", "dotted")
_PATH_SETTINGS = {"out", "work_dir"}  # not listed among the runs' differences


@dataclass(frozen=True)
class Run:
    name: str
    colour: str
    dashes: str
    facts: Record  # run.json
    finished: bool
    steps: list[Record]
    validations: list[Record]

    @property
    def last_step(self) -> int:
        return self.steps[-1]["step"] if self.steps else 0

    @property
    def speed(self) -> float | None:
        """Return the median tokens per second, or None before the first step."""
        return median(record["tokens"] / record["seconds"] for record in self.steps) if self.steps else None

    @property
    def setbacks(self) -> list[str]:
        return [*setbacks({record["step"]: record["validation"] for record in self.validations}).values()]

    def training(self, value: Callable[[Record], float | None]) -> Series:
        return [(record["step"], found) for record in self.steps if (found := value(record)) is not None]

    def validation(self, language: str, name: str, kind: str = "validation") -> Series:
        scores = [(record["step"], record.get(kind, {}).get(language, {})) for record in self.validations]
        return [(step, metrics[name]) for step, metrics in scores if metrics.get(name) is not None]


def load_runs(folders: Sequence[Path]) -> list[Run]:
    runs = []
    by_path = {folder.resolve(): folder for folder in folders}
    for number, (name, folder) in enumerate(zip(_short_names(list(by_path)), by_path.values(), strict=True)):
        if (facts := run_folder.read_run(folder)) is None:
            raise UserError(f"{folder} is not a run folder: it has no {run_folder.RUN}")
        records, (round_number, colour) = read_metrics(folder), divmod(number, len(_COLOURS))
        steps, validations = (
            [record for record in records if ("validation" in record) == kind] for kind in (False, True)
        )
        look = _COLOURS[colour], _DASHES[round_number % len(_DASHES)]
        runs.append(Run(name, *look, facts, run_folder.is_finished(folder), steps, validations))
    return runs


def differing_settings(runs: Sequence[Run]) -> dict[str, list[str]]:
    names = dict.fromkeys(name for run in runs for name in run.facts["settings"] if name not in _PATH_SETTINGS)
    rows = {flag(name): [_shown(run.facts["settings"].get(name)) for run in runs] for name in names}
    return {name: values for name, values in rows.items() if len(set(values)) > 1}


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={_shown(item)}".removeprefix("*=") for key, item in value.items()) or "unset"
    if isinstance(value, list):
        return " + ".join(map(_shown, value))
    return "unset" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _short_names(folders: list[Path]) -> list[str]:
    """Name each folder by the fewest trailing path components that tell all of them apart."""
    depth = 1
    while len({folder.parts[-depth:] for folder in folders}) < len(folders):
        depth += 1
    return [str(Path(*folder.parts[-depth:])) for folder in folders]
