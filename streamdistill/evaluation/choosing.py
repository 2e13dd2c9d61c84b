"""Choosing a learning rate and a seed, by dev scores alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from streamdistill.evaluation.encoders import CheckedModel
from streamdistill.evaluation.trials import Outcome, TaskData, Trial
from streamdistill.utils.errors import RunError


@dataclass(frozen=True)
class Search:
    """One model's trials on one task."""

    name: str
    data: TaskData
    by_rate: list[list[Trial]]  # and by seed

    @classmethod
    def of(cls, name: str, model: CheckedModel, data: TaskData) -> "Search":
        rates = data.settings.lr if data.is_grid else [None]
        return cls(name, data, [[Trial(name, model, data, seed, lr) for seed in data.settings.seeds] for lr in rates])

    @property
    def trials(self) -> list[Trial]:
        return [trial for seeds in self.by_rate for trial in seeds]

    def chosen(self, done: Mapping[str, Outcome]) -> list[Trial]:
        """Return the seeds of the rate with the best mean dev score. Of equals, the lower rate wins."""

        def mean_scores(seeds: list[Trial]) -> list[float]:
            return [*map(fmean, zip(*(done[trial.key].dev_scores.values() for trial in seeds), strict=True))]

        if not (stable := [seeds for seeds in self.by_rate if not any(done[trial.key].diverged for trial in seeds)]):
            raise RunError(f"{self.name} on {self.data.settings.title} diverges at every rate; lower --lr")
        return max(stable, key=mean_scores)


def best_seed(seeds: Iterable[Trial], done: Mapping[str, Outcome]) -> Trial | None:
    """Return the finished trial with the best dev score, or of equals the first."""
    finished = [trial for trial in seeds if trial.key in done]
    return max(finished, key=lambda trial: [*done[trial.key].dev_scores.values()], default=None)
