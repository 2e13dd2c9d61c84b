"""The examples of the tasks, whichever file they came from. `gold` has the form of a prediction."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from streamdistill.data import rng


@dataclass(frozen=True)
class Tagged:
    words: list[str]
    gold: list[str]  # a tag for each word; spans are in IOB2


Arc = tuple[int, str]  # a word's head, from 1 or 0 for the root, and its relation


@dataclass(frozen=True)
class Parsed:
    words: list[str]
    gold: list[Arc]


@dataclass(frozen=True)
class Labelled:
    texts: list[str]  # one, or a pair
    gold: str | list[str]  # the label, or a multilabel task's labels


@dataclass(frozen=True)
class Question:
    question: str
    context: str
    gold: list[str]  # the accepted answers; none if the context holds no answer
    start: int | None  # of the first answer, in characters


@dataclass(frozen=True)
class Cloze:
    text: str
    spans: list[tuple[int, int]]  # the characters of each hidden word
    gold: list[str]


@dataclass(frozen=True)
class Translation:
    text: str
    gold: str


Examples = list[Any]  # all of one of these kinds


@dataclass(frozen=True)
class Splits:
    train: Examples
    validation: Examples
    tests: dict[str, Examples]
    available: dict[str, Any] | None = None  # the sizes before sampling, where they are known

    def sampled(self, max_train: int | None, max_eval: int | None) -> "Splits":
        tests = {name: fixed_sample(examples, max_eval) for name, examples in self.tests.items()}
        return Splits(fixed_sample(self.train, max_train), fixed_sample(self.validation, max_eval), tests, self.sizes())

    def sizes(self) -> dict[str, Any]:
        tests = {name: len(examples) for name, examples in self.tests.items()}
        return {"train": len(self.train), "validation": len(self.validation), "test": tests}

    def examples(self) -> Iterator[Any]:
        return chain(self.train, self.validation, *self.tests.values())


def fixed_order(examples: Examples) -> list[int]:
    return rng.shuffled(np.arange(len(examples)), rng.key("evaluation sample")).tolist()


def fixed_sample(examples: Examples, limit: int | None) -> Examples:
    """Return a fixed random sample, since files are often sorted by label. A smaller one is part of a larger one."""
    return [examples[number] for number in sorted(fixed_order(examples)[:limit])]


def label_names(examples: Iterable[Tagged | Labelled]) -> list[str]:
    """Return the distinct gold labels, sorted."""
    golds = (example.gold for example in examples)
    return sorted({label for gold in golds for label in ([gold] if isinstance(gold, str) else gold)})
