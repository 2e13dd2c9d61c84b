"""`classify`, `pair` and `multilabel`: labels for a whole text, which is cut at the length limit."""

import math
from collections import Counter
from typing import Any

from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification

from streamdistill.evaluation.encoders import Encoder, label_options, load_with_head
from streamdistill.evaluation.examples import Examples, Labelled, label_names
from streamdistill.evaluation.metrics import Ratio
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.readers import building
from streamdistill.evaluation.readers.columns import labelling_columns
from streamdistill.evaluation.readers.table import Table
from streamdistill.evaluation.tasks.base import FineTuningTask, Scores, commonest
from streamdistill.evaluation.windows import IGNORED, Window, model_inputs
from streamdistill.models.source import ModelSource


class ClassificationTask(FineTuningTask):
    """One label for a text, or for a `pair` of texts."""

    def __init__(self, pair: bool) -> None:
        self._pair = pair

    def choose_columns(self, table: Table, settings: TaskSettings) -> list[str]:
        return labelling_columns(table, settings, pair=self._pair)

    def read(self, table: Table, settings: TaskSettings, columns: list[str]) -> list[Labelled]:
        return list(building.labelled(table, columns, pair=self._pair))

    def codec(self, train: list[Labelled]) -> "Labelling":
        return Labelling(train, multilabel=False)

    def metrics(self, examples: list[Labelled], predictions: list[str]) -> dict[str, Ratio]:
        gold = [str(example.gold) for example in examples]
        return {
            "accuracy": Ratio.mean_of(a == b for a, b in zip(gold, predictions, strict=True)),
            "macro_f1": Ratio.macro_f1([[label] for label in gold], [[label] for label in predictions]),
        }

    def baseline(self, train: Examples, test: Examples) -> tuple[str, Scores]:
        label = commonest(Counter(example.gold for example in train))
        return f"always '{label}'", self.score(test, [label] * len(test))


class MultilabelTask(FineTuningTask):
    """Any number of labels for a text."""

    def choose_columns(self, table: Table, settings: TaskSettings) -> list[str]:
        return labelling_columns(table, settings, multilabel=True)

    def read(self, table: Table, settings: TaskSettings, columns: list[str]) -> list[Labelled]:
        return list(building.labelled(table, columns, multilabel=True))

    def codec(self, train: list[Labelled]) -> "Labelling":
        return Labelling(train, multilabel=True)

    def metrics(self, examples: list[Labelled], predictions: list[list[str]]) -> dict[str, Ratio]:
        return {"macro_f1": Ratio.macro_f1([example.gold for example in examples], predictions)}

    def baseline(self, train: list[Labelled], test: list[Labelled]) -> tuple[str, Scores]:
        return "every label, always", self.score(test, [label_names(train)] * len(test))


class Labelling:
    def __init__(self, train: list[Labelled], multilabel: bool) -> None:
        self._labels, self._multilabel = label_names(train), multilabel
        self._bias: list[float] | float = 0
        if multilabel:
            # From a bias of 0, a small model spends itself on answering "no" to every label, and stays there.
            counts = Counter(label for example in train for label in example.gold)
            self._bias = [math.log((counts[label] + 1) / (len(train) - counts[label] + 1)) for label in self._labels]

    def new_model(self, source: ModelSource, encoder: Encoder, dropout: float | None) -> nn.Module:
        problem = "multi_label_classification" if self._multilabel else "single_label_classification"
        options = label_options(self._labels) | {"problem_type": problem}
        return load_with_head(source, AutoModelForSequenceClassification, options, dropout, self._bias)

    def encode(self, encoder: Encoder, examples: list[Labelled]) -> list[Window]:
        texts = map(list, zip(*(example.texts for example in examples), strict=True))
        encoding = encoder.tokenizer(*texts, truncation=True, max_length=encoder.max_length)
        return [
            Window(number, model_inputs(encoding, number), {"labels": self._target(example.gold)})
            for number, example in enumerate(examples)
        ]

    def decode(self, examples: list[Labelled], windows: list[Window], logits: list[Tensor]) -> list[Any]:
        if self._multilabel:
            return [[self._labels[at] for at in (scores > 0).nonzero()[:, 0].tolist()] for scores in logits]
        return [self._labels[int(scores.argmax())] for scores in logits]

    def _target(self, gold: str | list[str]) -> int | list[float]:
        if isinstance(gold, list):
            return [float(label in gold) for label in self._labels]
        return self._labels.index(gold) if gold in self._labels else IGNORED
