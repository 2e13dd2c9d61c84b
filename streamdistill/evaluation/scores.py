"""The metrics, in percent. A task's first is its headline, and chooses the epoch."""

import re
import string
from collections import Counter
from collections.abc import Callable
from statistics import fmean
from typing import Any

from seqeval import metrics as span_metrics
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from streamdistill.evaluation.examples import Cloze, Examples, Labelled, Question, Tagged

Scores = dict[str, float]
_PUNCTUATION = str.maketrans("", "", string.punctuation)


def score(task: str, examples: Examples, predictions: list[Any]) -> Scores:
    return _SCORERS[task](examples, predictions)


def subword_tags(tag: str, count: int, spans: bool) -> list[str]:
    """A word's tag on each of its subwords. A span begins only once."""
    return [tag, *[f"I-{tag[2:]}" if spans and tag != "O" else tag] * (count - 1)]


def _by_word_and_subword(examples: list[Tagged], predictions: list[list[list[str]]], spans: bool) -> Scores:
    """A prediction has a tag for each subword of each word. The first one speaks for the word."""
    name, measure = ("f1", _span_f1) if spans else ("accuracy", _tag_accuracy)
    gold_subwords = [
        [it for tag, word in zip(example.gold, words, strict=True) for it in subword_tags(tag, len(word), spans)]
        for example, words in zip(examples, predictions, strict=True)
    ]
    return {
        name: measure([it.gold for it in examples], [[word[0] for word in words] for words in predictions]),
        f"subword_{name}": measure(gold_subwords, [[tag for word in words for tag in word] for words in predictions]),
    }


def _span_f1(gold: list[list[str]], predicted: list[list[str]]) -> float:
    return 100 * float(span_metrics.f1_score(gold, predicted, zero_division=0))


def _tag_accuracy(gold: list[list[str]], predicted: list[list[str]]) -> float:
    return 100 * fmean(a == b for tags in zip(gold, predicted, strict=True) for a, b in zip(*tags, strict=True))


def _classes(examples: list[Labelled], predictions: list[str]) -> Scores:
    gold = [example.gold for example in examples]
    return {
        "accuracy": 100 * fmean(a == b for a, b in zip(gold, predictions, strict=True)),
        "macro_f1": 100 * float(f1_score(gold, predictions, average="macro")),
    }


def _label_sets(examples: list[Labelled], predictions: list[list[str]]) -> Scores:
    """Over the labels that occur in the gold or the predictions."""
    gold = [example.gold for example in examples]
    binarizer = MultiLabelBinarizer().fit([*gold, *predictions])
    columns = zip(binarizer.transform(gold).T, binarizer.transform(predictions).T, strict=True)
    return {"macro_f1": 100 * fmean([float(f1_score(*column)) for column in columns] or [0])}


def _answers(examples: list[Question], predictions: list[str]) -> Scores:
    """SQuAD's: the best match among the accepted answers, without case, punctuation or English articles."""
    overlaps, matches = [], []
    for example, prediction in zip(examples, predictions, strict=True):
        given, accepted = _answer_words(prediction), [_answer_words(answer) for answer in example.gold or [""]]
        overlaps.append(max(_word_f1(given, answer) for answer in accepted))
        matches.append(given in accepted)
    return {"f1": 100 * fmean(overlaps), "exact_match": 100 * fmean(matches)}


def _answer_words(answer: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", answer.lower().translate(_PUNCTUATION)).split()


def _word_f1(given: list[str], answer: list[str]) -> float:
    return 2 * (Counter(given) & Counter(answer)).total() / (len(given) + len(answer)) if given or answer else 1.0


def _hidden_words(_examples: list[Cloze], predictions: list[list[dict[str, Any]]]) -> Scores:
    """The loss is in nats a word."""
    words = [word for passage in predictions for word in passage]
    return {"accuracy": 100 * fmean(word["right"] for word in words), "loss": fmean(word["loss"] for word in words)}


_SCORERS: dict[str, Callable[[Examples, list[Any]], Scores]] = {
    "pos": lambda examples, predictions: _by_word_and_subword(examples, predictions, spans=False),
    "ner": lambda examples, predictions: _by_word_and_subword(examples, predictions, spans=True),
    "classify": _classes,
    "pair": _classes,
    "multilabel": _label_sets,
    "qa": _answers,
    "mlm": _hidden_words,
}
