"""`pos` and `ner`: a tag on every subword."""

from typing import Any

from seqeval.metrics.sequence_labeling import get_entities
from torch import Tensor, nn
from transformers import AutoModelForTokenClassification

from streamdistill.evaluation.encoders import Encoder, label_options, load_with_head
from streamdistill.evaluation.examples import Tagged, label_names
from streamdistill.evaluation.metrics import Ratio
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.readers import building
from streamdistill.evaluation.readers.table import Table
from streamdistill.evaluation.tasks.base import FineTuningTask, Scores, commonest_by_word
from streamdistill.evaluation.windows import IGNORED, Window, model_inputs
from streamdistill.models.source import ModelSource


class TaggingTask(FineTuningTask):
    """A prediction has a tag for each subword of each word. With `spans`, the tags mark entities in IOB2."""

    split_words = True

    def __init__(self, spans: bool) -> None:
        self._spans, self.min_labels = spans, 1 if spans else 2

    def read(self, table: Table, settings: TaskSettings, columns: list[str]) -> list[Tagged]:
        return list(building.tagged(table, settings, self._spans))

    def labels(self, examples: list[Tagged]) -> set[str]:
        """Return the entity types, or else the tags."""
        tags = super().labels(examples)
        return {tag[2:] for tag in tags - {"O"}} if self._spans else tags

    def codec(self, train: list[Tagged]) -> "Tagging":
        return Tagging(train, self._spans)

    def metrics(self, examples: list[Tagged], predictions: list[list[list[str]]]) -> dict[str, Ratio]:
        """Compute span F1 or accuracy by word, from each word's first subword, and also by subword."""
        name, metric = ("f1", _span_f1) if self._spans else ("accuracy", _tag_accuracy)
        gold_subwords = [
            [
                subword_tag
                for tag, word in zip(example.gold, words, strict=True)
                for subword_tag in subword_tags(tag, len(word), self._spans)
            ]
            for example, words in zip(examples, predictions, strict=True)
        ]
        by_word = [[word[0] for word in words] for words in predictions]
        by_subword = [[tag for word in words for tag in word] for words in predictions]
        return {
            name: metric([example.gold for example in examples], by_word),
            f"subword_{name}": metric(gold_subwords, by_subword),
        }

    def baseline(self, train: list[Tagged], test: list[Tagged]) -> tuple[str, Scores]:
        tag_of = commonest_by_word(pair for example in train for pair in zip(example.words, example.gold, strict=True))
        predictions = [[[tag_of(word)] for word in example.words] for example in test]
        scores = self.score(test, predictions)
        word_scores = {name: value for name, value in scores.items() if not name.startswith("subword")}
        return "each word's commonest training tag", word_scores

    def prediction_fields(self, prediction: list[list[str]]) -> dict[str, Any]:
        return {"predicted": [tags[0] for tags in prediction], "predicted_subwords": prediction}


class Tagging:
    def __init__(self, train: list[Tagged], spans: bool) -> None:
        self._spans = spans
        self._labels = sorted({label for tag in label_names(train) for label in subword_tags(tag, 2, spans)})

    def new_model(self, source: ModelSource, encoder: Encoder, dropout: float | None) -> nn.Module:
        return load_with_head(source, AutoModelForTokenClassification, label_options(self._labels), dropout)

    def encode(self, encoder: Encoder, examples: list[Tagged]) -> list[Window]:
        encoding = encoder.words_in_windows([example.words for example in examples])
        label_ids, windows, last = {label: at for at, label in enumerate(self._labels)}, [], None
        for number, example in enumerate(encoding["overflow_to_sample_mapping"]):
            word_ids, labels = encoding.word_ids(number), []
            for word in word_ids:
                if word is None:
                    labels.append(IGNORED)
                else:
                    tag = subword_tags(examples[example].gold[word], 2, self._spans)[(example, word) == last]
                    labels.append(label_ids.get(tag, IGNORED))
                    last = example, word
            weight = sum(label != IGNORED for label in labels)
            windows.append(Window(example, model_inputs(encoding, number), {"labels": labels}, word_ids, weight))
        return windows

    def decode(self, examples: list[Tagged], windows: list[Window], logits: list[Tensor]) -> list[list[list[str]]]:
        predictions: list[list[list[str]]] = [[[] for _ in example.words] for example in examples]
        for window, scores in zip(windows, logits, strict=True):
            for word, label in zip(window.places, scores.argmax(dim=-1).tolist(), strict=False):
                if word is not None:
                    predictions[window.example][word].append(self._labels[label])
        return predictions


def subword_tags(tag: str, count: int, spans: bool) -> list[str]:
    """Repeat a word's tag for each of its `count` subwords. With `spans`, only the first keeps a `B-` prefix."""
    return [tag, *[f"I-{tag[2:]}" if spans and tag != "O" else tag] * (count - 1)]


def _span_f1(gold: list[list[str]], predicted: list[list[str]]) -> Ratio:
    spans = (({*get_entities(tags)} for tags in sentence) for sentence in zip(gold, predicted, strict=True))
    return Ratio.of((2 * len(wanted & given), len(wanted) + len(given)) for wanted, given in spans)


def _tag_accuracy(gold: list[list[str]], predicted: list[list[str]]) -> Ratio:
    sentences = zip(gold, predicted, strict=True)
    return Ratio.of((sum(a == b for a, b in zip(*tags, strict=True)), len(tags[0])) for tags in sentences)
