"""What an evaluation needs from a task."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from torch import Tensor, nn

from streamdistill.evaluation.encoders import CheckedModel, Encoder
from streamdistill.evaluation.examples import Examples, label_names
from streamdistill.evaluation.metrics import Ratio
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.readers.table import Table
from streamdistill.evaluation.windows import Window
from streamdistill.models.source import ModelSource
from streamdistill.utils.progress import Progress

Scores = dict[str, float]  # by metric, in percent but for a loss; the first is the headline and chooses the epoch


class Codec(Protocol):
    """Converts examples to the inputs and targets of a task head, and its logits to predictions."""

    def new_model(self, source: ModelSource, encoder: Encoder, dropout: float | None) -> nn.Module:
        """Load the pretrained encoder under a new head."""

    def encode(self, encoder: Encoder, examples: Examples) -> list[Window]: ...

    def decode(self, examples: Examples, windows: list[Window], logits: list[Tensor]) -> list[Any]: ...


class Task(ABC):
    """A task's metrics and baseline."""

    split_words = False  # whether its text comes as lists of words, as in CoNLL files
    fills_masks = False  # whether it needs the model's masked-LM head

    @abstractmethod
    def metrics(self, examples: Examples, predictions: list[Any]) -> dict[str, Ratio]:
        """Count what each example adds to each metric, given one prediction for each."""

    def score(self, examples: Examples, predictions: list[Any]) -> Scores:
        return {name: ratio.value for name, ratio in self.metrics(examples, predictions).items()}

    @abstractmethod
    def baseline(self, train: Examples, test: Examples) -> tuple[str, Scores]:
        """Return a description of the trivial prediction that needs no model, and its scores on `test`."""

    def test_examples(self, loaded: Examples, seed: int) -> Examples:
        """Return the examples that a seed is scored on, given a loaded test set."""
        return loaded

    def prediction_fields(self, prediction: Any) -> dict[str, Any]:
        """Return the fields that `--predictions` writes beside an example."""
        return {"predicted": prediction}


class ZeroShotTask(Task):
    """A task that scores a model as it is."""

    samples_as_it_reads = False  # whether `load` keeps to `--max-eval` itself

    @abstractmethod
    def load(self, source: str, settings: TaskSettings, progress: Progress) -> Examples:
        """Read a test set."""

    @abstractmethod
    def predict(self, model: CheckedModel, settings: TaskSettings, tests: list[Examples]) -> list[list[Any]]:
        """Return a prediction for each example of each test set."""


class FineTuningTask(Task):
    """A task with labelled splits, on which a model is fine-tuned with a new head."""

    min_labels = 2  # the fewest distinct labels that a training set may have

    @abstractmethod
    def read(self, table: Table, settings: TaskSettings, columns: list[str]) -> Examples:
        """Build the examples of a table. `columns` are those that `choose_columns` returned."""

    @abstractmethod
    def codec(self, train: Examples) -> Codec:
        """Return the codec for the labels of a training set."""

    def choose_columns(self, table: Table, settings: TaskSettings) -> list[str]:
        """Return the columns to read from every table with this header, or none if `read` finds its own."""
        return []

    def labels(self, examples: Examples) -> set[str]:
        """Return the labels that the splits are expected to share."""
        return set(label_names(examples))


def commonest(counts: Counter[str]) -> str:
    """Return the key with the highest count. Ties go to the first in sorted order."""
    return min(counts, key=lambda label: (-counts[label], label))


def commonest_by_word(labelled_words: Iterable[tuple[str, str]]) -> Callable[[str], str]:
    """Return a function that gives a word's commonest label, or for an unseen word the commonest of all."""
    by_word, overall = defaultdict[str, Counter[str]](Counter), Counter[str]()
    for word, label in labelled_words:
        by_word[word][label] += 1
        overall[label] += 1
    return lambda word: commonest(by_word.get(word, overall))
