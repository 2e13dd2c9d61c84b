"""`qa`: the answer is a span of the context, which is read in overlapping windows."""

import string
from collections import Counter

import regex
import torch
from torch import Tensor, nn
from transformers import AutoModelForQuestionAnswering

from streamdistill.evaluation.encoders import Encoder, label_options, load_with_head
from streamdistill.evaluation.examples import Question
from streamdistill.evaluation.metrics import Ratio
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.readers import building
from streamdistill.evaluation.readers.table import Table
from streamdistill.evaluation.scripts import SEPARATORS, UNSPACED
from streamdistill.evaluation.tasks.base import FineTuningTask, Scores
from streamdistill.evaluation.windows import Window, model_inputs
from streamdistill.models.source import ModelSource

_LONGEST_ANSWER = 50  # tokens
_NO_ANSWER = 0  # the first token stands for it
_PUNCTUATION = regex.compile(rf"[\p{{P}}{regex.escape(string.punctuation)}]")
_ARTICLE = regex.compile(r"\b(a|an|the)\b")
_SEPARATOR, _UNSPACED = regex.compile(SEPARATORS), regex.compile(UNSPACED)


class QaTask(FineTuningTask):
    min_labels = 0

    def read(self, table: Table, settings: TaskSettings, columns: list[str]) -> list[Question]:
        return list(building.questions(table))

    def labels(self, examples: list[Question]) -> set[str]:
        """Return no labels, as answers are free text."""
        return set()

    def codec(self, train: list[Question]) -> "Answering":
        return Answering(train)

    def metrics(self, examples: list[Question], predictions: list[str]) -> dict[str, Ratio]:
        """Compute SQuAD's F1 and exact match, with MLQA's rules for punctuation and for text with no spaces."""
        overlaps, matches = [], []
        for example, prediction in zip(examples, predictions, strict=True):
            given, accepted = _answer_words(prediction), [_answer_words(answer) for answer in example.gold or [""]]
            overlaps.append(max(_word_f1(given, answer) for answer in accepted))
            matches.append(given in accepted)
        return {"f1": Ratio.mean_of(overlaps), "exact_match": Ratio.mean_of(matches)}

    def baseline(self, train: list[Question], test: list[Question]) -> tuple[str, Scores]:
        return "the whole context", self.score(test, [example.context for example in test])


class Answering:
    def __init__(self, train: list[Question]) -> None:
        self._may_abstain = any(not example.gold for example in train)

    def new_model(self, source: ModelSource, encoder: Encoder, dropout: float | None) -> nn.Module:
        return load_with_head(source, AutoModelForQuestionAnswering, label_options(["start", "end"]), dropout)

    def encode(self, encoder: Encoder, examples: list[Question]) -> list[Window]:
        quarter = encoder.max_length // 4  # the most for a question, and the windows' overlap
        questions = [encoder.shortened(example.question, quarter) for example in examples]
        contexts = [example.context for example in examples]
        encoding = encoder.in_windows(questions, contexts, truncation="only_second", stride=quarter - 2)
        windows = []
        for number, example in enumerate(encoding["overflow_to_sample_mapping"]):
            tokens = zip(encoding["offset_mapping"][number], encoding.sequence_ids(number), strict=True)
            offsets = [span if sequence == 1 else None for span, sequence in tokens]
            start, end = _answer_tokens(examples[example], offsets)
            targets = {"start_positions": start, "end_positions": end}
            windows.append(Window(example, model_inputs(encoding, number), targets, offsets))
        return windows

    def decode(self, examples: list[Question], windows: list[Window], logits: list[Tensor]) -> list[str]:
        best, abstaining = [(-torch.inf, "")] * len(examples), [torch.inf] * len(examples)
        for window, scores in zip(windows, logits, strict=True):
            number, inside = window.example, torch.tensor([span is not None for span in window.places])
            abstaining[number] = min(abstaining[number], float(scores[_NO_ANSWER].sum()))
            allowed = (inside[:, None] & inside).triu().tril(_LONGEST_ANSWER - 1)  # [start, end]
            totals = (scores[: len(window), :1] + scores[: len(window), 1]).masked_fill(~allowed, -torch.inf)
            start, end = divmod(int(totals.argmax()), len(window))
            if (total := float(totals[start, end])) > best[number][0]:
                best[number] = total, examples[number].context[window.places[start][0] : window.places[end][1]].strip()
        return [
            "" if self._may_abstain and null > total else answer
            for (total, answer), null in zip(best, abstaining, strict=True)
        ]


def _answer_tokens(example: Question, offsets: list[tuple[int, int] | None]) -> tuple[int, int]:
    """Return the positions of the answer's first and last token, or 0 twice unless the window holds all of it."""
    spans = {token: span for token, span in enumerate(offsets) if span}
    if example.start is None or not spans:
        return _NO_ANSWER, _NO_ANSWER
    start, end = example.start, example.start + len(example.gold[0])
    tokens = [token for token, (first, last) in spans.items() if first < end and last > start]
    if not tokens or spans[min(spans)][0] > start or spans[max(spans)][1] < end:
        return _NO_ANSWER, _NO_ANSWER
    return tokens[0], tokens[-1]


def _answer_words(answer: str) -> list[str]:
    """Split an answer into words, less case, punctuation and English articles. Without spaces, a character is one."""
    text = _PUNCTUATION.sub("", _SEPARATOR.sub(" ", answer.lower()))
    return (_UNSPACED.sub(r" \g<0> ", text) if _UNSPACED.search(text) else _ARTICLE.sub(" ", text)).split()


def _word_f1(given: list[str], answer: list[str]) -> float:
    return 2 * (Counter(given) & Counter(answer)).total() / (len(given) + len(answer)) if given or answer else 1.0
