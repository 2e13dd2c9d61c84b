"""What each task's score is without a model."""

from collections import Counter, defaultdict
from statistics import fmean
from typing import Any

from streamdistill.evaluation.examples import Cloze, Examples, Tagged
from streamdistill.evaluation.loading import label_names
from streamdistill.evaluation.scores import Scores, score


def baseline(task: str, train: Examples, test: Examples) -> tuple[str, Scores]:
    """What the trivial answer is, and its scores. It has no subwords, and no loss."""
    if task == "mlm":
        return "always the commonest hidden word", {"accuracy": _commonest_share(test)}
    predictions: list[Any]
    if task in ("pos", "ner"):
        answer, predictions = "each word's commonest training tag", _looked_up(train, test)
    elif task == "qa":
        answer, predictions = "the whole context", [example.context for example in test]
    elif task == "multilabel":
        answer, predictions = "every label, always", [label_names(train)] * len(test)
    else:
        label = _commonest(Counter(example.gold for example in train))
        answer, predictions = f"always '{label}'", [label] * len(test)
    return answer, {name: it for name, it in score(task, test, predictions).items() if not name.startswith("subword")}


def _looked_up(train: list[Tagged], test: list[Tagged]) -> list[list[list[str]]]:
    by_word: dict[str, Counter[str]] = defaultdict(Counter)
    for example in train:
        for word, tag in zip(example.words, example.gold, strict=True):
            by_word[word][tag] += 1
    overall = Counter(tag for example in train for tag in example.gold)
    return [[[_commonest(by_word.get(word, overall))] for word in example.words] for example in test]


def _commonest_share(test: list[Cloze]) -> float:
    words = [word for example in test for word in example.gold]
    commonest = _commonest(Counter(words))
    return 100 * fmean(word == commonest for word in words)


def _commonest(counts: Counter[str]) -> str:
    return min(counts, key=lambda label: (-counts[label], label))
