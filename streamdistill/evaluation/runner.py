"""An evaluation, from settings to results. Whatever can be refused is refused before the first fine-tuning."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from streamdistill.distributed import hardware, launch
from streamdistill.evaluation import scoring
from streamdistill.evaluation.choosing import Search
from streamdistill.evaluation.encoders import CheckedModel, check_model
from streamdistill.evaluation.loading import load_splits
from streamdistill.evaluation.paths import saved_folders
from streamdistill.evaluation.predictions import save_predictions
from streamdistill.evaluation.protocol import Suite
from streamdistill.evaluation.results import Evaluation
from streamdistill.evaluation.saving import Saver
from streamdistill.evaluation.tasks.base import Scores
from streamdistill.evaluation.trials import LIBRARIES, Outcome, Outcomes, TaskData, Trial
from streamdistill.evaluation.workers import run_trials
from streamdistill.utils.errors import about
from streamdistill.utils.progress import Progress


def evaluate(suite: Suite, predictions: Path | None, save: Path | None, progress: Progress) -> Evaluation:
    devices, outcomes = launch.slots(suite.devices), Outcomes(suite.work_folder)
    tasks = []
    for settings in suite.tasks:
        precision = hardware.choose_precision(settings.precision, hardware.local_device())
        tasks.append(TaskData(settings.model_copy(update={"precision": precision}), load_splits(settings, progress)))
    models = _check_models(suite, any(data.task.fills_masks for data in tasks), progress)
    by_task = [[Search.of(name, model, data) for name, model in models.items()] for data in tasks]
    searches = [search for of_task in by_task for search in of_task]
    trials = {trial.key: trial for search in searches for trial in search.trials}

    done = {key: outcome for key, trial in trials.items() if (outcome := outcomes.find(trial))}
    if done:
        progress.note(f"{len(done)} of {len(trials)} seeds are finished already, in {outcomes.folder}")
    with closing(Saver(saved_folders(save, suite) if save else {}, searches, outcomes.folder, progress)) as saver:

        def run(waiting: Sequence[Trial]) -> None:
            for trial, outcome in _finishing([*map(saver.with_folder, waiting)], outcomes, devices, progress):
                done[trial.key] = outcome
                saver.keep_only_the_best(done)

        run([trial for key, trial in trials.items() if key not in done])
        chosen = [{search.name: search.chosen(done) for search in of_task} for of_task in by_task]
        run(saver.choose(done))
        saver.save(done)

    if predictions:
        save_predictions(predictions, (trial for task in chosen for seeds in task.values() for trial in seeds), done)
    return Evaluation(
        [result for by_model in chosen for result in scoring.results(by_model, done, suite.reference_name)],
        [baseline for data in tasks for baseline in scoring.baselines(data)],
        suite.reference_name,
        {data.settings.title: scoring.protocol(data) for data in tasks},
        {name: _describe(suite.model[name], model) for name, model in models.items()},
        {name: version(name) for name in LIBRARIES},
    )


def _check_models(suite: Suite, fills_masks: bool, progress: Progress) -> Mapping[str, CheckedModel]:
    models = {}
    for name, given in suite.model.items():
        with about("--model"):
            models[name] = check_model(given, fills_masks, suite.trust_remote_code)
        if (limit := models[name].max_length) and any(limit < task.max_length for task in suite.tasks):
            progress.note(f"{name} reads {limit:,} tokens at once, which is fewer than --max-length")
    return models


def _finishing(
    trials: Sequence[Trial], outcomes: Outcomes, devices: list[str], progress: Progress
) -> Iterator[tuple[Trial, Outcome]]:
    """Run the trials, and store and yield each outcome as it comes."""

    def on_epoch(trial: Trial, epoch: int, scores: Scores) -> None:
        progress.status(f"{trial}, epoch {epoch}: dev {_headline(scores)}")

    with closing(run_trials(trials, devices, on_epoch)) as finishing:
        for number, (trial, outcome) in enumerate(finishing, 1):
            trial.model.check_unchanged()
            if not outcome.diverged:
                outcomes.keep(trial, outcome)
            progress.note(f"[{number}/{len(trials)}] {trial}: {_summary(trial, outcome)}")
            yield trial, outcome


def _summary(trial: Trial, outcome: Outcome) -> str:
    if outcome.diverged:
        return "it diverged, which rules out this rate"
    epochs = f" at epoch {outcome.best_epoch} of {len(outcome.validation)}" if outcome.validation else ""
    if trial.data.is_grid:  # test scores would tempt one to choose by them
        return f"dev {_headline(outcome.dev_scores)}{epochs}"
    (_, metric), ratio = next(iter(scoring.metrics_of(trial, outcome).items()))
    return _headline({metric: ratio.value}) + epochs


def _headline(scores: Scores) -> str:
    return "{} {:.2f}".format(*next(iter(scores.items())))


def _describe(given: str, model: CheckedModel) -> dict[str, object]:
    return {"given": given, "revision": model.source.revision, "weights": model.weights, "parameters": model.parameters}
