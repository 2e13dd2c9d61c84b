"""An evaluation, from settings to results. Whatever can be refused is refused before the first fine-tuning."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from statistics import fmean, stdev

from streamdistill.distributed import hardware, launch
from streamdistill.evaluation.encoders import CheckedModel, check_model
from streamdistill.evaluation.loading import load_splits
from streamdistill.evaluation.overlap import count_in_training
from streamdistill.evaluation.predictions import save_predictions
from streamdistill.evaluation.protocol import Suite
from streamdistill.evaluation.results import Baseline, Evaluation, Result
from streamdistill.evaluation.tasks.base import FineTuningTask, Scores
from streamdistill.evaluation.trials import LIBRARIES, Outcome, Outcomes, TaskData, Trial
from streamdistill.evaluation.workers import run_trials
from streamdistill.utils.errors import UserError
from streamdistill.utils.progress import Progress


def evaluate(suite: Suite, predictions: Path | None, progress: Progress) -> Evaluation:
    devices, outcomes = launch.slots(suite.devices), Outcomes(suite.work_folder)
    tasks = []
    for settings in suite.tasks:
        precision = hardware.choose_precision(settings.precision, hardware.local_device())
        tasks.append(TaskData(settings.model_copy(update={"precision": precision}), load_splits(settings, progress)))
    models, fills_masks = {}, any(data.task.fills_masks for data in tasks)
    for name, given in suite.model.items():
        try:
            models[name] = check_model(given, fills_masks, suite.trust_remote_code)
        except UserError as error:
            raise UserError(f"--model: {error}") from None
        if (limit := models[name].max_length) and any(limit < task.max_length for task in suite.tasks):
            progress.note(f"{name} reads {limit:,} tokens at once, which is fewer than --max-length")

    by_task = [
        {name: [Trial(name, model, data, seed) for seed in data.settings.seeds] for name, model in models.items()}
        for data in tasks
    ]
    trials = [trial for by_model in by_task for seeds in by_model.values() for trial in seeds]
    done = _finish(trials, outcomes, devices, progress)
    if predictions:
        save_predictions(predictions, trials, done)
    return Evaluation(
        [result for by_model in by_task for result in _results(by_model, done, suite.reference_name)],
        [result for data in tasks for result in _baselines(data)],
        suite.reference_name,
        {data.settings.title: _protocol(data) for data in tasks},
        {name: _describe(suite.model[name], model) for name, model in models.items()},
        {name: version(name) for name in LIBRARIES},
    )


def _finish(trials: list[Trial], outcomes: Outcomes, devices: list[str], progress: Progress) -> dict[str, Outcome]:
    """Return every trial's outcome by its key, running only the trials that have none stored."""
    done = {trial.key: outcome for trial in trials if (outcome := outcomes.find(trial))}
    waiting = list({trial.key: trial for trial in trials if trial.key not in done}.values())
    if done:
        progress.note(f"{len(done)} of {len(done) + len(waiting)} seeds are finished already, in {outcomes.folder}")

    def on_epoch(trial: Trial, epoch: int, scores: Scores) -> None:
        progress.status(f"{trial}, epoch {epoch}: validation {_headline(scores)}")

    with closing(run_trials(waiting, devices, on_epoch)) as finishing:
        for number, (trial, outcome) in enumerate(finishing, 1):
            trial.model.check_unchanged()
            outcomes.keep(trial, outcome)
            done[trial.key] = outcome
            epochs = f" at epoch {outcome.best_epoch} of {len(outcome.validation)}" if outcome.validation else ""
            first = next(iter(_scores(trial, outcome).values()))
            progress.note(f"[{number}/{len(waiting)}] {trial}: {_headline(first)}{epochs}")
    return done


def _headline(scores: Scores) -> str:
    return "{} {:.2f}".format(*next(iter(scores.items())))


def _scores(trial: Trial, outcome: Outcome) -> dict[str, Scores]:
    tests = zip(trial.data.tests(trial.seed).items(), outcome.predictions, strict=True)
    return {name: trial.data.task.score(examples, predicted) for (name, examples), predicted in tests}


def _results(
    by_model: Mapping[str, list[Trial]], done: Mapping[str, Outcome], reference: str | None
) -> Iterator[Result]:
    scored = {name: [_scores(trial, done[trial.key]) for trial in trials] for name, trials in by_model.items()}
    for name, trials in by_model.items():
        settings = trials[0].data.settings
        epochs = [epoch for trial in trials if (epoch := done[trial.key].best_epoch)]
        for test, metrics in scored[name][0].items():
            for metric in metrics:
                values = [seed[test][metric] for seed in scored[name]]
                whole = fmean(seed[test][metric] for seed in scored[reference]) if reference and metric != "loss" else 0
                mean, spread = fmean(values), stdev(values) if len(values) > 1 else None
                share = 100 * mean / whole if whole else None
                yield Result(name, settings.task, metric, mean, spread, values, settings.title, test, epochs, share)


def _baselines(data: TaskData) -> Iterator[Baseline]:
    settings = data.settings
    # A fine-tuning task has the same test examples under every seed.
    seeds = settings.seeds[:1] if isinstance(data.task, FineTuningTask) else settings.seeds
    for test in data.splits.tests:
        found = [data.task.baseline(data.splits.train, data.tests(seed)[test]) for seed in seeds]
        answer, metrics = found[0]
        for metric in metrics:
            yield Baseline(metric, fmean(scores[metric] for _, scores in found), answer, settings.title, test)


def _protocol(data: TaskData) -> dict[str, object]:
    splits = data.splits
    tests = {name: len(examples) for name, examples in splits.tests.items()}
    return data.settings.protocol() | {
        "seeds": list(data.settings.seeds),
        "examples": {"train": len(splits.train), "validation": len(splits.validation), "test": tests},
        **({"test_in_train": count_in_training(splits)} if splits.train else {}),
        "fingerprint": data.fingerprint,
    }


def _describe(given: str, model: CheckedModel) -> dict[str, object]:
    return {"given": given, "revision": model.source.revision, "weights": model.weights, "parameters": model.parameters}
