"""The commands as functions. Each takes `Settings`, or its fields as keywords, and imports PyTorch when called."""

import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamdistill.analysis.bench.figures import Bench, Prices
from streamdistill.config.settings import Settings
from streamdistill.evaluation.protocol import Suite
from streamdistill.evaluation.results import EVALUATION_FILES, Evaluation
from streamdistill.utils.progress import Progress

if TYPE_CHECKING:
    from streamdistill.analysis.planning import Plan

REPORT = Path("report.html")


def train(settings: Settings | None = None, *, progress: Progress | None = None, **values: Any) -> Path:
    """Train a student or continue its run, and return the model's folder. Raises `Stopped` if it stops early."""
    started, settings = time.time(), _settings(settings, values)
    from streamdistill.engine import loop
    from streamdistill.outputs.commands import check_train

    check_train(settings)
    return loop.train(settings, progress or Progress(), started)


def plan(settings: Settings | None = None, *, progress: Progress | None = None, **values: Any) -> "Plan":
    """What `train` would do with the same settings."""
    settings = _settings(settings, values)
    from streamdistill.analysis.planning import make_plan
    from streamdistill.outputs.commands import check_settings

    check_settings(settings)
    return make_plan(settings, progress or Progress())


def prepare(settings: Settings | None = None, *, progress: Progress | None = None, **values: Any) -> None:
    """Download and tokenize all that `train` needs."""
    settings = _settings(settings, values)
    from streamdistill.engine.prepare import prepare_ahead
    from streamdistill.outputs.commands import check_settings

    check_settings(settings)
    prepare_ahead(settings, progress or Progress())


def export(run: Path | str, out: Path | str, *, best: str | None = None, progress: Progress | None = None) -> Path:
    """Write a run's newest student, or its `best` for a language, to `out`. Its card gains the run's task scores."""
    from streamdistill.evaluation.card import add_task_scores
    from streamdistill.outputs.commands import check_export
    from streamdistill.runs.export import export_model

    check_export(Path(run), Path(out))
    evaluations = [Evaluation.load(file) for file in sorted(Path(run).glob(EVALUATION_FILES))]
    add_task_scores(export_model(Path(run), Path(out), best, progress or Progress()), evaluations)
    return Path(out)


def evaluate(
    suite: Suite | Path | str | None = None,
    *,
    predictions: Path | str | None = None,
    save: Path | str | None = None,
    progress: Progress | None = None,
    **values: Any,
) -> Evaluation:
    """Score models on tasks. `suite` is a suite file, and the keywords are the command's flags."""
    if isinstance(suite, Suite) and values:
        raise TypeError("give either a Suite or keywords")
    suite = suite if isinstance(suite, Suite) else Suite.load(suite, **values)
    from streamdistill.outputs.commands import check_evaluate

    predicted, saved = (Path(folder) if folder else None for folder in (predictions, save))
    check_evaluate(suite, predicted, saved)
    from streamdistill.evaluation import runner

    return runner.evaluate(suite, predicted, saved, progress or Progress())


def parse(model: Path | str, sentences: Iterable[Sequence[str]]) -> list[list[tuple[int, str]]]:
    """Parse lists of words with what `evaluate --task parse --save` kept. Return each word's head and relation."""
    from streamdistill.evaluation.predicting import parse_sentences

    return parse_sentences(Path(model).expanduser(), sentences)


def report(*runs: Path | str, evaluations: Iterable[Path | str] = (), out: Path | str = REPORT) -> Path:
    """Write one HTML page of these runs, and of files that `evaluate --json` wrote."""
    from streamdistill.analysis.report.page import write_report

    write_report([*map(Path, runs)], [*map(Path, evaluations)], Path(out))
    return Path(out)


def cache(settings: Settings | None = None, *, progress: Progress | None = None, **values: Any) -> Path:
    """Store the teachers' predictions for whole corpora, and return the cache folder."""
    settings = _settings(settings, values)
    from streamdistill.engine.cache import write_cache
    from streamdistill.outputs.commands import check_cache

    check_cache(settings)
    return write_cache(settings, progress or Progress())


def bench(
    settings: Settings | None = None,
    *,
    sequences: Mapping[str, int] | None = None,
    prices: Prices | None = None,
    progress: Progress | None = None,
    **values: Any,
) -> Bench:
    """Measure live and cached training here, and project both to the run that the settings describe."""
    settings = _settings(settings, values)
    from streamdistill.analysis.bench.running import run_bench
    from streamdistill.outputs.commands import check_settings

    check_settings(settings)
    return run_bench(settings, sequences or {}, prices or Prices(), progress or Progress())


def checked_settings(**values: Any) -> Settings:
    """Load settings, and refuse a mistyped path in them before PyTorch is imported."""
    from streamdistill.outputs.missing import check_training_paths

    check_training_paths(settings := Settings.load(**values))
    return settings


def _settings(settings: Settings | None, values: dict[str, Any]) -> Settings:
    return checked_settings(**(settings.given() if settings else {}) | values)
