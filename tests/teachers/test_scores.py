"""A teacher's scores, against counts done by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest

from streamdistill.data.batch import Rows
from streamdistill.teachers.scores import best_reading


def scores_of(vocabulary, *positions):
    """A position is its input token, its true token, and the teacher's probabilities."""
    ids = {token: number for number, token in vocabulary.tokens.items()}
    inputs, labels, predictions = zip(*positions, strict=True)
    rows = Rows(
        np.array([[ids[token] for token in inputs]]),
        None,
        np.arange(len(positions)),
        np.array([ids[token] for token in labels]),
        np.array([[ids[token] for token in top] for top in predictions]),
        np.log([list(top.values()) for top in predictions]),
    )
    label_logprobs = np.log([top.get(label, 0.01) for label, top in zip(labels, predictions, strict=True)])
    return best_reading(lambda _: (rows, label_logprobs), rows, vocabulary).scores


def test_a_placeholder_is_read_as_the_token_that_it_stands_for(vocabulary):
    full_stop = {"[unused0]": 0.4, "dar": 0.45, ".": 0.1}
    full_stop_first = {"[unused0]": 0.7, "dar": 0.1, "kelb": 0.1}
    positions = [("[MASK]", ".", full_stop_first)] * 4 + [
        ("[MASK]", "kelb", full_stop_first),
        ("[MASK]", ".", full_stop),
    ]
    loss = -(4 * math.log(0.71) + math.log(0.1) + math.log(0.5)) / 6
    assert scores_of(vocabulary, *positions) == pytest.approx({"loss": loss, "accuracy": 5 / 6})


def test_a_placeholder_that_stands_for_nothing_earns_nothing(vocabulary):
    top = {"[unused0]": 0.9, "Roma": 0.05}
    scores = scores_of(vocabulary, *(("[MASK]", label, top) for label in ("dar", "kelb", "xemx", "Roma")))
    assert scores["accuracy"] == 0
    unknown = scores_of(vocabulary, *[("[MASK]", "[UNK]", {"[UNK]": 0.9, "dar": 0.05})] * 4)
    assert unknown["accuracy"] == 0


def test_visible_tokens_count_for_the_loss_but_not_for_the_accuracy(vocabulary):
    top = {"dar": 0.5, "kelb": 0.25}
    scores = scores_of(vocabulary, ("dar", "dar", top), ("[MASK]", "kelb", top), ("xemx", "dar", top))
    assert scores == pytest.approx({"loss": 4 * math.log(2) / 3, "accuracy": 1 / 2})


@pytest.mark.parametrize(("helps", "accuracy"), [(True, 1), (False, 4 / 5)])
def test_the_teacher_reads_its_own_placeholder_where_that_helps(helps, accuracy, vocabulary):
    ids = {token: number for number, token in vocabulary.tokens.items()}
    stop, alias, mask, dar, kelb = (ids[token] for token in (".", "[unused0]", "[MASK]", "dar", "kelb"))
    rows = Rows(np.array([[mask] * 5 + [stop]]), None, np.arange(5), np.array([stop] * 4 + [dar]))

    def score(rows):
        reads_alias = rows.input_ids[0, -1] == alias
        knows = reads_alias and helps
        top = np.array([[alias]] * 4 + [[dar if knows else kelb]])
        labels = np.log([0.01] * 4 + [0.9 if knows else 0.001 if reads_alias else 0.01])
        return replace(rows, topk_ids=top, topk_logprobs=np.log(np.full((5, 1), 0.9))), labels

    assert best_reading(score, rows, vocabulary).scores["accuracy"] == accuracy
