"""Adding an evaluation to an earlier one, as a second `evaluate --json` to one file does."""

from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from itertools import chain, count
from typing import Any, TypeVar

from streamdistill.evaluation.results import Baseline, Evaluation, Result
from streamdistill.utils.progress import Progress

Facts = Mapping[str, Any]
_Score = TypeVar("_Score", Result, Baseline)


def merged(old: Evaluation, new: Evaluation, progress: Progress) -> Evaluation:
    """Return the scores of both. A new score replaces only that of the same weights, examples and protocol."""
    models = _names(old.models, new.models, lambda name, taken: _same_model(old.models[taken], new.models[name]))
    sets = _names(
        old.protocol, new.protocol, lambda name, taken: _same_protocol(old.protocol[taken], _protocol(new, name, taken))
    )
    for names, difference in ((models, "with other weights"), (sets, "with other examples or another protocol")):
        for name in (name for name in names if names[name] != name):
            progress.note(f"--json already has '{name}' {difference}, so this one is saved as '{names[name]}'")

    reference = models[new.reference] if new.reference else old.reference

    def renamed(score: _Score) -> _Score:
        return replace(score, data=sets[score.data], test=sets[score.data] if score.test == score.data else score.test)

    def kept(result: Result) -> Result:
        versions = result.versions or old.versions
        comparison = result.comparison if reference == old.reference else None  # a test needs both models' predictions
        return replace(result, versions=None if versions == new.versions else versions, comparison=comparison)

    added = (replace(renamed(result), model=models[result.model]) for result in new.results)
    results = {(result.model, *result.column): result for result in (*map(kept, old.results), *added)}
    baselines = {baseline.column: baseline for baseline in (*old.baselines, *map(renamed, new.baselines))}

    def with_share(result: Result) -> Result:
        whole = results.get((reference, *result.column)) if reference and result.metric != "loss" else None
        return replace(result, share_of_reference=100 * result.mean / whole.mean if whole and whole.mean else None)

    return replace(
        new,
        results=[*map(with_share, results.values())],
        baselines=[*baselines.values()],
        reference=reference,
        protocol=old.protocol | {title: _protocol(new, name, title) for name, title in sets.items()},
        models=old.models | {models[name]: facts for name, facts in new.models.items()},
    )


def _names(old: Collection[str], new: Collection[str], same: Callable[[str, str], bool]) -> dict[str, str]:
    """Give each new entry the first of `NAME`, `NAME (2)`, … that is free or already stands for the same thing."""

    def candidates(name: str) -> Iterator[str]:
        return chain([name], (numbered for number in count(2) if (numbered := f"{name} ({number})") not in new))

    return {name: next(free for free in candidates(name) if free not in old or same(name, free)) for name in new}


def _protocol(evaluation: Evaluation, name: str, title: str) -> dict[str, Any]:
    """Return a data set's protocol, with its own test set called `title`."""
    protocol = deepcopy(evaluation.protocol[name])
    sizes = (protocol.get(name, {}).get("test", {}) for name in ("examples", "available"))
    for by_test in (*sizes, protocol.get("test_in_train", {})):
        counts = {title if test == name else test: number for test, number in by_test.items()}
        by_test.clear()
        by_test.update(counts)
    return protocol


def _same_model(first: Facts, second: Facts) -> bool:
    return all(first.get(fact) == second.get(fact) for fact in ("weights", "revision"))


def _same_protocol(first: Facts, second: Facts) -> bool:
    """Compare what both record, as a later release may describe the same examples in more detail."""
    return all(first[name] == second[name] for name in first.keys() & second.keys())
