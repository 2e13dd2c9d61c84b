"""Test examples that are also in training."""

import json
from dataclasses import replace

import pytest

from streamdistill import UserError
from streamdistill.evaluation import formats
from streamdistill.evaluation.examples import Question, Splits, Tagged
from streamdistill.evaluation.overlap import count_in_training
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.results import Evaluation
from streamdistill.evaluation.scoring import protocol as protocol_of
from streamdistill.evaluation.trials import TaskData
from tests.evaluation.test_tables import evaluation

SETTINGS = TaskSettings(task="classify", data="set")


def rows(numbers, text="text number {}", shift=0):
    return "text,label\n" + "".join(f"{text.format(n)},{(n + shift) % 2}\n" for n in numbers)


DEV = rows(range(900, 910))


def test_the_count_reaches_the_terminal_the_json_and_the_tables(load, tmp_path):
    (tmp_path / "far.csv").write_text(rows([500, 501]))
    content = {"train": rows(range(40)), "dev": DEV, "test": rows([38, 39, 39, 40, 900], "text  number {}", shift=1)}
    splits = load("classify", content, name="set", test_data=f"far={tmp_path}/far.csv")
    assert "3 of the 5 test examples of set are also in training" in load.notes
    stored = replace(evaluation(), protocol={"set": protocol_of(TaskData(SETTINGS, splits))}).as_json()
    assert stored["protocol"]["set"]["test_in_train"] == {"set": 3, "far": 0}
    (tmp_path / "scores.json").write_text(json.dumps(stored))
    for render in (formats.as_markdown, formats.as_latex):
        text = render(Evaluation.load(tmp_path / "scores.json"))
        assert "3 of the 5 test examples of set are also in training." in text
        assert "0 of the 2 test examples of set → far are also in training." in text.replace(r"$\rightarrow$", "→")


def test_an_evaluation_without_the_count_claims_none():
    del (released := evaluation()).protocol["set"]["test_in_train"]
    assert "in training" not in formats.as_markdown(released)
    assert "test_in_train" not in protocol_of(
        TaskData(TaskSettings(task="mlm", data="d"), Splits([], [], {"d": ["a"]}))
    )


def test_only_what_is_trained_on_counts(load):
    splits = load("classify", {"train": rows(range(40)), "test": rows(range(50))}, name="set", max_train=12)
    assert count_in_training(splits) == {"set": 12}


def test_the_whole_input_must_match():
    sentences = [Tagged(["a", "b"], ["X", "X"]), Tagged(["a", "b"], ["Y", "Y"]), Tagged(["a"], ["X"])]
    questions = [Question(question, context, [], None) for question, context in ("qc", "qc", "rc", "qd")]
    for first, *others in (sentences, questions):
        assert count_in_training(Splits([first], [], {"set": others})) == {"set": 1}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (dict.fromkeys(("train", "dev", "test"), rows(range(21))), {}),
        ({"train": rows(range(4)), "dev": DEV, "test": rows(range(4))}, {}),
        ({"train": rows(range(40)), "dev": DEV, "test": rows(reversed(range(40)))}, {"max_train": 5, "max_eval": 5}),
        ({"train": rows(range(40)), "dev": DEV, "test": rows(range(30))}, {}),
        ({"train": rows(range(12)), "test": rows(range(12))}, {}),
        ({"train": rows(range(40)), "dev": rows(range(40))}, {}),
    ],
)
def test_the_training_set_is_no_test_set(load, content, options):
    with pytest.raises(UserError, match=r"the test set set is training data: all of its \d+ examples"):
        load("classify", content, name="set", **options)


def test_nor_is_it_as_test_data(load, tmp_path):
    (tmp_path / "copy.csv").write_text(rows(range(40)))
    with pytest.raises(UserError, match="the test set far is training data"):
        load("classify", {"train": rows(range(40)), "dev": DEV}, test_data=f"far={tmp_path}/copy.csv")


def test_a_toy_in_every_split_is_counted_but_its_training_file_is_refused(load, tmp_path):
    load("classify", rows(range(20)), name="set")
    assert "20 of the 20 test examples of set are also in training" in load.notes
    (tmp_path / "link.csv").symlink_to(tmp_path / "train.txt")
    with pytest.raises(UserError, match=r"link\.csv is the training file"):
        load("classify", rows(range(20)), test_data=str(tmp_path / "link.csv"))
