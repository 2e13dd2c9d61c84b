"""From the trials' predictions to the figures of an evaluation."""

from collections.abc import Iterator, Mapping
from statistics import fmean, stdev

from streamdistill.evaluation import uncertainty
from streamdistill.evaluation.metrics import Ratio
from streamdistill.evaluation.overlap import count_in_training
from streamdistill.evaluation.results import Baseline, Result
from streamdistill.evaluation.trials import Outcome, TaskData, Trial


def metrics_of(trial: Trial, outcome: Outcome) -> dict[tuple[str, str], Ratio]:
    """Return a trial's metrics by the names of the test set and the metric."""
    tests = zip(trial.data.tests(trial.seed).items(), outcome.predictions, strict=True)
    return {
        (test, metric): ratio
        for (test, examples), predicted in tests
        for metric, ratio in trial.data.task.metrics(examples, predicted).items()
    }


def results(
    by_model: Mapping[str, list[Trial]], done: Mapping[str, Outcome], reference: str | None
) -> Iterator[Result]:
    """Yield the results of one task, given each model's seeds."""
    scored = {name: [metrics_of(trial, done[trial.key]) for trial in trials] for name, trials in by_model.items()}
    for name, trials in by_model.items():
        settings = trials[0].settings
        epochs = [epoch for trial in trials if (epoch := done[trial.key].best_epoch)]
        for test, metric in scored[name][0]:
            own, other = ([seed[test, metric] for seed in scored.get(model or "", ())] for model in (name, reference))
            values = [ratio.value for ratio in own]
            whole = fmean(ratio.value for ratio in other) if other and own[0].is_percent else 0
            mean, spread = fmean(values), stdev(values) if len(values) > 1 else None
            yield Result(
                *(name, settings.task, metric, mean, spread, values, settings.title, test, epochs),
                share_of_reference=100 * mean / whole if whole else None,
                interval=uncertainty.interval(own),
                comparison=uncertainty.compare(own, other) if other and name != reference else None,
                lr=trials[0].lr,
            )


def baselines(data: TaskData) -> Iterator[Baseline]:
    settings = data.settings
    # A fine-tuning task has the same test examples under every seed.
    seeds = settings.seeds[:1] if settings.fine_tunes else settings.seeds
    for test in data.splits.tests:
        found = [data.task.baseline(data.splits.train, data.tests(seed)[test]) for seed in seeds]
        answer, metrics = found[0]
        for metric in metrics:
            yield Baseline(metric, fmean(scores[metric] for _, scores in found), answer, settings.title, test)


def protocol(data: TaskData) -> dict[str, object]:
    splits = data.splits
    return data.settings.protocol() | {
        "seeds": list(data.settings.seeds),
        "examples": splits.sizes(),
        **({"available": splits.available} if splits.available else {}),
        **({"test_in_train": count_in_training(splits)} if splits.train else {}),
        "fingerprint": data.fingerprint,
    }
