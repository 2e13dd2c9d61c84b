"""A teacher's loss and accuracy, with its tokens read as the text that they stand for.

Some teachers learned a token that their tokenizer never produces, such as a placeholder where a full stop belongs. As a
prediction, it is read as the true token that most often lies behind it. That is learned on one half of the masked
positions and applied to the other, so that no position's own label helps it. In the teacher's input, it takes that
token's place.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdistill.data.batch import Rows
from streamdistill.teachers.live import SCORED_K
from streamdistill.vocabulary.teacher import TeacherVocabulary

_NOTHING = -1
_LEAST_COUNT = 3

Score = Callable[[Rows], tuple[Rows, NDArray[np.float32]]]  # as `Scorer.score_with_labels`


class Reading(NamedTuple):
    scores: dict[str, float]
    aliases: NDArray[np.int64] | None  # for each teacher id, the one that takes its place in the input


def best_reading(score: Score, rows: Rows, vocabulary: TeacherVocabulary) -> Reading:
    """Score the teacher with and without its placeholders in its input, and return what gives the lower loss."""
    scored, label_logprobs = score(rows)
    readings = [Reading(_scores(scored, label_logprobs, vocabulary), None)]
    if (aliases := find_aliases(scored, vocabulary)) is not None:
        scored, label_logprobs = score(replace(rows, input_ids=aliases[rows.input_ids]))
        readings.append(
            Reading(_scores(replace(scored, input_ids=rows.input_ids), label_logprobs, vocabulary), aliases)
        )
    return min(readings, key=lambda reading: reading.scores["loss"])


def find_aliases(scored: Rows, vocabulary: TeacherVocabulary) -> NDArray[np.int64] | None:
    """Map each token to the placeholder that the teacher mostly predicts for it, or to itself. None if none has one."""
    assert scored.topk_ids is not None
    pairs = Counter(zip(scored.topk_ids[:, 0].tolist(), scored.labels.tolist(), strict=True)).most_common()
    commonest_label = {token: label for (token, label), _ in reversed(pairs)}
    commonest_prediction = {label: token for (token, label), count in reversed(pairs) if count >= _LEAST_COUNT}
    lookup, is_text = np.arange(vocabulary.size), vocabulary.produced
    for label, token in commonest_prediction.items():
        is_placeholder = not is_text[token] and token not in vocabulary.special
        if is_placeholder and is_text[label] and commonest_label[token] == label:
            lookup[label] = token
    return None if np.array_equal(lookup[scored.input_ids], scored.input_ids) else lookup


def teacher_accuracy(scored: Rows, vocabulary: TeacherVocabulary) -> float:
    """Return the share of hidden tokens that the teacher gets right, from its top k."""
    ids, probabilities, _ = _read_as_text(scored, vocabulary)
    totals = ((ids[:, :, None] == ids[:, None, :]) * probabilities[:, None, :]).sum(axis=2)
    return scored.accuracy(ids[np.arange(len(ids)), totals.argmax(axis=1)])


def _scores(scored: Rows, label_logprobs: NDArray[np.float32], vocabulary: TeacherVocabulary) -> dict[str, float]:
    ids, probabilities, is_alias = _read_as_text(scored, vocabulary)
    credit = (probabilities * (is_alias & (ids == scored.labels[:, None]))).sum(axis=1)
    with np.errstate(divide="ignore"):
        losses = -np.logaddexp(label_logprobs, np.log(credit))
    return {"loss": float(losses.mean()), "accuracy": teacher_accuracy(scored, vocabulary)}


def _read_as_text(
    scored: Rows, vocabulary: TeacherVocabulary
) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.bool_]]:
    """Return the predictions as tokens of text, their probabilities, and which were read so: [masked, k] each."""
    assert scored.topk_ids is not None
    assert scored.topk_logprobs is not None
    predicted, is_text = scored.topk_ids[:, :SCORED_K].astype(np.int64), vocabulary.produced
    ids, half = np.empty_like(predicted), np.arange(len(predicted)) % 2
    for this in (0, 1):
        evidence = (half != this) & ~is_text[predicted[:, 0]] & is_text[scored.labels]
        meaning = np.where(is_text, np.arange(vocabulary.size), _NOTHING)
        pairs = Counter(zip(predicted[evidence, 0], scored.labels[evidence], strict=True))
        for (token, label), _ in reversed(pairs.most_common()):
            meaning[token] = label
        ids[half == this] = meaning[predicted[half == this]]
    probabilities = np.exp(scored.topk_logprobs[:, :SCORED_K], dtype=np.float64) * (ids != _NOTHING)
    return ids, probabilities, ~is_text[predicted]
