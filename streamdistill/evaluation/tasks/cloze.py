"""`mlm`: every subword of a hidden word is masked, and the word is right if all of them are."""

import math
from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from streamdistill.data.batch import Rows
from streamdistill.distributed import hardware
from streamdistill.evaluation.encoders import CheckedModel, Encoder, load_encoder
from streamdistill.evaluation.examples import Cloze
from streamdistill.evaluation.metrics import Ratio
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.readers.passages import hide_words, sample_passages
from streamdistill.evaluation.tasks.base import Scores, ZeroShotTask, commonest
from streamdistill.evaluation.windows import Window, model_inputs, padded, passes
from streamdistill.models.load import load_model
from streamdistill.models.scores import token_scores
from streamdistill.teachers.live import LiveTeacher
from streamdistill.utils.progress import Progress


def fill_in(encoder: Encoder, model: LiveTeacher, examples: list[Cloze]) -> list[list[dict[str, Any]]]:
    """Return for each hidden word of each example the model's prediction, whether it is right, and its loss."""
    tokenizer, device = encoder.tokenizer, model.model.device
    windows = list(_masked_windows(encoder, examples))
    predictions: dict[int, Iterator[tuple[int, float]]] = {}  # by window: each masked token's best id, and its loss
    for numbers in passes(windows, device):
        batch = padded([windows[number] for number in numbers], tokenizer.pad_token_id, device, targets=True)
        labels = batch["labels"].flatten()
        positions = (labels >= 0).nonzero()[:, 0]
        rows = Rows(batch["input_ids"], batch["attention_mask"].bool(), positions, labels[positions])
        losses, predicted_ids = token_scores(model.logits(rows), rows.labels)
        found = iter(zip(predicted_ids.tolist(), losses.tolist(), strict=True))
        predictions |= {number: iter([next(found) for _ in range(windows[number].weight)]) for number in numbers}

    pieces: list[list[list[tuple[int, int, float]]]] = [[[] for _ in example.spans] for example in examples]
    for number, window in enumerate(windows):
        for words, label in zip(window.places, window.targets["labels"], strict=True):
            if words:
                prediction = next(predictions[number])
                for word in words:
                    pieces[window.example][word].append((label, *prediction))
    return [
        [_judge(encoder, word, its_pieces) for word, its_pieces in zip(example.gold, words, strict=True)]
        for example, words in zip(examples, pieces, strict=True)
    ]


def _masked_windows(encoder: Encoder, examples: list[Cloze]) -> Iterator[Window]:
    encoding = encoder.in_windows([example.text for example in examples])
    for number, example in enumerate(encoding["overflow_to_sample_mapping"]):
        inputs, hidden = model_inputs(encoding, number), examples[example].spans
        token_words = [
            [word for word, (start, end) in enumerate(hidden) if first < end and last > start]
            for first, last in encoding["offset_mapping"][number]
        ]
        tokens = list(zip(inputs["input_ids"], token_words, strict=True))
        inputs["input_ids"] = [encoder.tokenizer.mask_token_id if words else token for token, words in tokens]
        labels = [token if words else -1 for token, words in tokens]
        yield Window(example, inputs, {"labels": labels}, token_words, weight=sum(map(bool, token_words)))


def _judge(encoder: Encoder, word: str, pieces: list[tuple[int, int, float]]) -> dict[str, Any]:
    """Score one masked word from the label, the predicted id and the loss of each of its tokens.

    [UNK] is easy to predict and says nothing, so a word that needs it is wrong, and costs a uniform guess over the
    vocabulary for each character.
    """
    tokenizer = encoder.tokenizer
    known = bool(pieces) and all(label != tokenizer.unk_token_id for label, _, _ in pieces)
    return {
        "answer": tokenizer.decode([best for _, best, _ in pieces]).strip(),
        "right": known and all(label == best for label, best, _ in pieces),
        "loss": sum(loss for *_, loss in pieces) if known else len(word) * math.log(len(tokenizer)),
    }


class ClozeTask(ZeroShotTask):
    """Scores a model's own masked-LM head on a corpus, with no fine-tuning."""

    fills_masks = samples_as_it_reads = True

    def load(self, source: str, settings: TaskSettings, progress: Progress) -> list[str]:
        return sample_passages(source, settings)

    def predict(self, model: CheckedModel, settings: TaskSettings, tests: list[list[Cloze]]) -> list[list[Any]]:
        masked_lm = load_model(model.source, hardware.DTYPES[settings.precision]).to(hardware.local_device())
        encoder, teacher = load_encoder(model, settings.max_length), LiveTeacher(masked_lm)
        return [fill_in(encoder, teacher, examples) for examples in tests]

    def test_examples(self, loaded: list[str], seed: int) -> list[Cloze]:
        """Choose the words that this seed masks in each passage."""
        return [hide_words(passage, seed) for passage in loaded]

    def metrics(self, examples: list[Cloze], predictions: list[list[dict[str, Any]]]) -> dict[str, Ratio]:
        """Compute the accuracy on masked words, and their mean loss in nats."""
        return {
            name: Ratio.of(((sum(word[field] for word in words), len(words)) for words in predictions), name != "loss")
            for name, field in (("accuracy", "right"), ("loss", "loss"))
        }

    def baseline(self, train: list[Cloze], test: list[Cloze]) -> tuple[str, Scores]:
        words = [word for example in test for word in example.gold]
        guess = commonest(Counter(words))
        return "always the commonest hidden word", {"accuracy": 100 * fmean(word == guess for word in words)}
