"""`pos` and `ner`: a tag on every subword."""

from typing import Any

from torch import Tensor
from transformers import AutoModelForTokenClassification

from streamdistill.evaluation.encoders import Encoder
from streamdistill.evaluation.examples import Tagged
from streamdistill.evaluation.loading import label_names
from streamdistill.evaluation.scores import subword_tags
from streamdistill.evaluation.windows import IGNORED, Window, model_inputs

_STAND_IN = "-"  # for a word that the tokenizer drops, such as a zero-width space


class Tagging:
    head = AutoModelForTokenClassification
    head_bias: list[float] | float = 0

    def __init__(self, train: list[Tagged], spans: bool) -> None:
        self._spans = spans
        self._labels = sorted({it for tag in label_names(train) for it in subword_tags(tag, 2, spans)})
        self.head_options: dict[str, Any] = {"num_labels": len(self._labels)}

    def encode(self, encoder: Encoder, examples: list[Tagged]) -> list[Window]:
        words = sorted({word for example in examples for word in example.words})
        pieces = encoder.tokenizer([[word] for word in words], is_split_into_words=True, add_special_tokens=False)
        dropped = {word for word, ids in zip(words, pieces["input_ids"], strict=True) if not ids}
        sentences = [[_STAND_IN if word in dropped else word for word in example.words] for example in examples]
        encoding = encoder.in_windows(sentences, is_split_into_words=True)
        label_ids, windows, last = {label: at for at, label in enumerate(self._labels)}, [], None
        for number, example in enumerate(encoding["overflow_to_sample_mapping"]):
            places, labels = encoding.word_ids(number), []
            for word in places:
                if word is None:
                    labels.append(IGNORED)
                else:
                    tag = subword_tags(examples[example].gold[word], 2, self._spans)[(example, word) == last]
                    labels.append(label_ids.get(tag, IGNORED))
                    last = example, word
            weight = sum(label != IGNORED for label in labels)
            windows.append(Window(example, model_inputs(encoding, number), {"labels": labels}, places, weight))
        return windows

    def decode(self, examples: list[Tagged], windows: list[Window], logits: list[Tensor]) -> list[list[list[str]]]:
        predictions: list[list[list[str]]] = [[[] for _ in example.words] for example in examples]
        for window, scores in zip(windows, logits, strict=True):
            for word, label in zip(window.places, scores.argmax(dim=-1).tolist(), strict=False):
                if word is not None:
                    predictions[window.example][word].append(self._labels[label])
        return predictions
