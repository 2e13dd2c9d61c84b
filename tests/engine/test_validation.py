"""Validation on the user's own text, and what a run says when a language gets worse."""

import gzip

import pytest

import streamdistill
from streamdistill import UserError
from streamdistill.runs.setbacks import new_setbacks
from tests.support.many_runs import train
from tests.support.running import batch_digest, spec_of, validations_of
from tests.support.world import write_lines

OWN = ["kelb wam wal wak waj wah", "xemx wag waf wad wac wab wam"]


class Notes(streamdistill.Progress):
    def __init__(self):
        self.messages = []

    def note(self, message):
        self.messages.append(message)


def validation_text(values):
    spec = spec_of(values)
    rows = spec.corpora["aa"].validation().student
    ids = rows.input_ids.copy()
    ids.put(rows.positions, rows.labels)
    return spec.union.tokenizer(64).decode(ids.ravel(), skip_special_tokens=True).replace(" ", "")


@pytest.mark.parametrize("method", ["values", "plain"])
def test_the_users_text_is_scored_and_training_stays_as_it_was(method, world, tmp_path):
    (tmp_path / "more.txt.gz").write_bytes(gzip.compress(f"\ufeff{OWN[1]}\r\n".encode()))
    values = getattr(world, method)()
    own = values | {"validation": [f"aa={write_lines(tmp_path / 'own.txt', OWN[:1])}", f"aa={tmp_path}/more.txt.gz"]}
    assert validation_text(own) == "".join(OWN).replace(" ", "")
    assert batch_digest(own, 2) == batch_digest(values, 2)


def test_paragraphs_that_the_corpus_has_are_left_out(world, tmp_path):
    seen = max(world.corpus("aa").read_text().splitlines(), key=len).upper()
    values = world.values(validation={"aa": write_lines(tmp_path / "own.txt", [OWN[0], seen])})
    assert validation_text(values) == OWN[0].replace(" ", "")
    streamdistill.prepare(**values, progress=(notes := Notes()))
    assert "aa: validation leaves out 50.0% of its paragraphs, as the corpus has them" in notes.messages


def test_mistakes_are_refused(world, tmp_path):
    own, cache = write_lines(tmp_path / "own.txt", OWN), streamdistill.cache(**world.plain(out=tmp_path / "cache"))
    for changes, message in (
        ({"validation": {"aa": world.corpus("aa")}}, "holds no text that the corpus lacks"),
        ({"validation": {"aa": write_lines(tmp_path / "empty.txt", [" "])}}, "validation text for 'aa'"),
        ({"validation": {"aa": tmp_path / "missing.txt"}}, "validation text for 'aa'.*missing.txt"),
        ({"validation": {"cc": own}}, "--validation names 'cc'"),
        ({"validation": {"aa": own}, "cache": cache}, "a cache holds its own"),
    ):
        with pytest.raises(UserError, match=message):
            streamdistill.train(**world.plain(out=tmp_path / "run", **changes))


def test_a_run_keeps_its_validation_text(world, tmp_path):
    values = world.values(out=tmp_path / "run", steps=1)
    streamdistill.train(**values, validation={"aa": write_lines(tmp_path / "own.txt", OWN)})
    with pytest.raises(UserError, match="--validation was aa, not unset"):
        streamdistill.train(**values)
    with pytest.raises(UserError, match="the validation text for 'aa' has changed"):
        streamdistill.train(**values, validation={"aa": write_lines(tmp_path / "own.txt", OWN[:1])})


def test_validation_masks_do_not_depend_on_the_rate_of_training(world):
    low, high = (spec_of(world.values(mask_rate=rate)).corpora["bb"].validation().student for rate in (0.1, 0.5))
    assert low.input_ids.tolist() == high.input_ids.tolist()


def test_a_run_that_ruins_its_start_says_so_and_so_does_its_report(world, tmp_path):
    unmoved = validations_of(streamdistill.train(**world.values(lr=0, steps=1), out=tmp_path / "start").parent)[1]
    values = world.values(lr=1, steps=4, save_every=1, out=tmp_path / "run")
    train(**values, stop_after=2)
    model = streamdistill.train(**values, progress=(notes := Notes()))
    scores = validations_of(model.parent)[4]["aa"]
    assert (scores["start_loss"], scores["start_accuracy"]) == (unmoved["aa"]["loss"], unmoved["aa"]["accuracy"])
    warning = f"{scores['loss'] - scores['start_loss']:.2f} above its best, at the start"
    assert any(message.startswith("aa: ") and message.endswith(warning) for message in notes.messages)
    assert warning in streamdistill.report(model.parent, out=tmp_path / "report.html").read_text()


def test_a_setback_is_told_when_it_appears_and_again_at_the_end():
    validations, told = {}, []
    for step, loss in enumerate([3.0, 2.0, 2.04, 2.2, 2.3, 2.7, 2.7], 1):
        validations[step] = {"mt": {"loss": loss, "teacher_loss": 2.5, "start_loss": 4}, "it": {"loss": 9 - step}}
        told.append([message.split(", is ")[1] for message in new_setbacks(validations, steps=7)])
    behind = "0.20 above its teacher's"
    assert told == [
        ["0.50 above its teacher's"],
        [],
        [],
        ["0.20 above its best, at step 2"],
        [],
        [behind],
        ["0.70 above its best, at step 2", behind],
    ]


def test_launched_ranks_get_the_same_text(world, tmp_path):
    values = world.values(validation={"aa": [write_lines(tmp_path / f"{n}.txt", [it]) for n, it in enumerate(OWN)]})
    for devices in (1, 2):
        streamdistill.train(**values, devices=devices, out=tmp_path / str(devices))
    assert validations_of(tmp_path / "2")[3]["aa"] == pytest.approx(validations_of(tmp_path / "1")[3]["aa"], rel=1e-4)
