"""`retrieval`: each side of a pair searches all the other sides for its translation, by the cosine of embeddings."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from streamdistill.data import rng
from streamdistill.data.pairs.misalignment import describe_misalignment
from streamdistill.data.pairs.sequences import Sequences
from streamdistill.distributed import hardware
from streamdistill.evaluation.encoders import CheckedModel
from streamdistill.evaluation.examples import Translation
from streamdistill.evaluation.metrics import Ratio
from streamdistill.evaluation.protocol import TaskSettings, split_languages
from streamdistill.evaluation.tasks.base import Scores, ZeroShotTask
from streamdistill.models.pooling import retrieve
from streamdistill.models.sentence import SentenceEncoder, SentenceModel
from streamdistill.readers.common import Reading
from streamdistill.readers.pairs.sources import find_pair_parts
from streamdistill.utils.errors import RunError, UserError
from streamdistill.utils.progress import Progress
from streamdistill.vocabulary.rules import composed

_DIRECTIONS = ("", "reverse_")  # the first side searches the second, and the second the first


class RetrievalTask(ZeroShotTask):
    def load(self, source: str, settings: TaskSettings, progress: Progress) -> list[Translation]:
        languages, source = split_languages(source)
        parts = find_pair_parts(source, languages, Reading(settings.text_column or "text", settings.encoding))
        pairs = [[" ".join(composed(text).split()) for text in pair] for part in parts for pair, _ in part.read()]
        whole = [*filter(all, pairs)]
        if (count := min(len(whole), settings.max_eval or len(whole))) < 2:
            raise UserError(f"{source} gives {count} pair(s) with text on both sides, and a search needs 2 or more")
        empty = len(pairs) - len(whole)
        progress.note(f"{source}: {len(whole):,} pairs" + f"; left out {empty:,} with an empty side" * bool(empty))
        lengths, copies = np.array([[*map(len, pair)] for pair in whole]), sum(a == b for a, b in whole)
        if problem := describe_misalignment(lengths, copies):
            progress.note(f"{source}: {problem}")
        return [Translation(*pair) for pair in whole]

    def predict(self, model: CheckedModel, settings: TaskSettings, tests: list[list[Translation]]) -> list[list[Any]]:
        info = SentenceModel.inspect(model.source, settings.max_length)
        encoder = SentenceEncoder(info, hardware.DTYPES[settings.precision], hardware.local_device())
        return [_search(info, encoder, examples) for examples in tests]

    def metrics(self, examples: list[Translation], predictions: list[dict[str, Any]]) -> dict[str, Ratio]:
        """Compute the precision at 1 and the mean reciprocal rank, in both directions."""
        metrics: dict[str, Ratio] = {}
        for direction in _DIRECTIONS:
            ranks = np.array([prediction[f"{direction}rank"] for prediction in predictions])
            metrics |= {f"{direction}p_at_1": Ratio.mean_of(ranks == 1), f"{direction}mrr": Ratio.mean_of(1 / ranks)}
        return metrics

    def baseline(self, train: list[Translation], test: list[Translation]) -> tuple[str, Scores]:
        pairs, scores = {(example.text, example.gold) for example in test}, Scores()
        for query, direction in enumerate(_DIRECTIONS):
            answers, count = Counter(pair[query] for pair in pairs), len({pair[1 - query] for pair in pairs})
            queries = Counter(answers[(example.text, example.gold)[query]] for example in test)
            chances = sum(number * _first_right(right, count) for right, number in queries.items()) / len(test)
            ranks = np.arange(1, count + 1)
            scores |= {
                f"{direction}p_at_1": 100 * float(chances @ (ranks == 1)),
                f"{direction}mrr": 100 * float(chances @ (1 / ranks)),
            }
        return "a random order of the candidates", scores

    def prediction_fields(self, prediction: dict[str, Any]) -> dict[str, Any]:
        return prediction


def _first_right(right: int, count: int) -> NDArray[np.float64]:
    """Return the chance that each rank has the first of `right` answers, in a random order of `count` candidates."""
    none_so_far = np.cumprod(np.maximum(1 - right / np.arange(count, 0, -1), 0))
    return -np.diff(none_so_far, prepend=1)


def _search(info: SentenceModel, encoder: SentenceEncoder, examples: list[Translation]) -> list[dict[str, Any]]:
    """Return for each pair and direction the rank of the translation, and the text that ranks first."""
    sides = [example.text for example in examples], [example.gold for example in examples]
    embeddings = [encoder.embed(Sequences.of(info.encode(texts))) for texts in sides]
    if not torch.cat(embeddings).isfinite().all():
        raise RunError("the model's embeddings are not finite; use --precision fp32")
    text_ids = torch.tensor([[rng.key(text) >> 1 for text in texts] for texts in sides], device=embeddings[0].device).T
    predictions: list[dict[str, Any]] = [{} for _ in examples]
    for query, direction in enumerate(_DIRECTIONS):
        ranks, found = retrieve(embeddings[query], embeddings[1 - query], text_ids.roll(query, dims=1))
        for prediction, rank, best in zip(predictions, ranks.tolist(), found.tolist(), strict=True):
            prediction |= {f"{direction}predicted": sides[1 - query][best], f"{direction}rank": rank}
    return predictions
