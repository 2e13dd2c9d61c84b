"""The defaults that go by the amount of text and by the initial weights."""

import json
import shutil

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForMaskedLM

import streamdistill
from streamdistill import Settings, UserError
from streamdistill.data import transfer
from streamdistill.data.collate import Collator
from streamdistill.engine.method import choose_method
from streamdistill.student.init.source import Start
from tests.support.families import SHAPE
from tests.support.many_runs import train, train_on_ranks
from tests.support.running import CONFIGS, spec_of, trainer_of, weights_of
from tests.support.world import VOCABULARIES, make_teacher

RANDOM, NARROWED, MODEL, COPY = Start(), Start(True), Start(True, True), Start(True, True, ["mt"])
ROWS, SHARES = {"mt": 1000, "it": 1_000_000}, {"mt": 0.05, "it": 0.95}


def method(start=COPY, shares=SHARES, **values):
    """Maltese is read 20 times, and Italian 0.38 times."""
    settings = Settings(**{"teachers": "mt,it", "steps": 4000, "batch_size": 100} | values)
    return choose_method(settings, ROWS, shares, start)


def weights(name, **values):
    return [getattr(language, name) for language in method(**values).languages.values()]


def test_a_rare_language_gets_a_quarter_of_the_loss_and_leans_on_its_teacher():
    assert weights("passes") == pytest.approx([20, 0.38])
    assert weights("loss_weight") == pytest.approx([0.25 / 0.05, 0.75 / 0.95])
    assert weights("kd_weight") == pytest.approx([1 - 3 / 100, 0.6])


@pytest.mark.parametrize(
    "values", [{"shares": {"mt": 0.3, "it": 0.7}}, {"teachers": "mt=none,it"}, {"kd_weight": 0}, {"loss_weight": 1}]
)
def test_no_language_is_raised_that_is_common_or_has_no_teacher(values):
    assert weights("loss_weight", **values) == [1, 1]


def test_given_loss_weights_are_relative_and_a_very_rare_language_is_raised_thirty_times():
    assert weights("loss_weight", loss_weight="mt=2") == pytest.approx([2 / 1.05, 1 / 1.05])
    assert weights("loss_weight", shares={"mt": 1e-4, "it": 1 - 1e-4})[0] == pytest.approx(30)


@pytest.mark.parametrize(
    ("start", "values", "rates"),
    [
        (RANDOM, {"student": "mini"}, (1e-3, 1e-3)),
        (NARROWED, {"student": "mini"}, (1e-3, 3e-3)),
        (MODEL, {"student": "mini"}, (1e-4, 1e-3)),
        (COPY, {"student": "tiny"}, (2e-4, 2e-3)),
        (COPY, {"lr": 0.01}, (0.01, 0.01)),
        (RANDOM, {"student": "mini", "recipe": "thesis"}, (1e-4, 1e-4)),
    ],
)
def test_a_student_that_starts_as_a_whole_model_has_a_low_rate_at_any_size(start, values, rates):
    chosen = method(start, **values)
    assert (chosen.lr, chosen.embedding_lr) == rates


def test_only_a_copied_teacher_whose_text_repeats_is_decayed_to():
    assert [method().init_decay, method(MODEL).init_decay, method(steps=100).init_decay] == [12, 0, 0]


def test_dropout_is_for_true_tokens_that_repeat():
    assert not method().has_dropout
    assert not method(kd_weight=0, steps=100).has_dropout
    assert method(kd_weight=0).has_dropout
    assert method(dropout=0.2).has_dropout


@pytest.mark.parametrize("plain", [{"recipe": "thesis"}, {"format_version": 1}])
def test_the_recipe_and_the_first_release_adapt_to_nothing(plain):
    chosen = method(**plain)
    assert (weights("loss_weight", **plain), weights("kd_weight", **plain)) == ([1, 1], ["anneal"] * 2)
    assert (chosen.embedding_lr, chosen.embedding_eps, chosen.has_dropout) == (chosen.lr, None, True)


def test_a_student_trained_without_dropout_is_exported_with_it(world, tmp_path):
    values = world.values(dropout=None, steps=1)
    exported = AutoConfig.from_pretrained(streamdistill.train(**values, out=tmp_path / "default"))
    streamdistill.train(**values | {"dropout": 0}, out=tmp_path / "none")
    torch.testing.assert_close(weights_of(tmp_path / "default"), weights_of(tmp_path / "none"), rtol=0, atol=0)
    assert exported.hidden_dropout_prob == 0.1
    (tmp_path / "student.json").write_text(json.dumps(SHAPE | {"hidden_dropout_prob": 0.1}))
    assert spec_of(values | {"student": str(tmp_path / "student.json")}).training_config.hidden_dropout_prob == 0.1


@pytest.mark.parametrize("ranks", [1, 2])
def test_all_but_new_tokens_decay_to_the_initial_ones_in_every_stage_and_after_a_stop(ranks, world, tmp_path):
    flat = world.values(steps=2, lr_decay="none", warmup=0, kd_weight=0.5, save_every=1, eval_every=0)
    streamdistill.train(**flat | {"lr": 0}, out=tmp_path / "start")
    # The first update has the same gradient whatever the decay, which then takes back 0.6 / 2 of it.
    train(**flat | {"steps": 1}, out=tmp_path / "free")
    start, free = weights_of(tmp_path / "start"), weights_of(tmp_path / "free")
    spec = spec_of(flat)
    by_token = torch.ones(len(spec.union))
    by_token[spec.union.lookups["aa"]] = 0.7  # the tokens of the teacher that gives the layers
    assert 0.7 < by_token.mean() < 1
    stages = [f"zero{stage}" for stage in range(4)]
    runs = [flat | {"init_decay": 0.6, "deepspeed": CONFIGS / f"{it}.json", "out": tmp_path / it} for it in stages]
    whole = [values | {"out": tmp_path / f"whole-{it}"} for it, values in zip(stages, runs, strict=True)]
    train_on_ranks(ranks, [values | {"stop_after": 1} for values in runs] + runs + whole, tmp_path)
    for stage in stages:
        first = AutoModelForMaskedLM.from_pretrained(tmp_path / stage / "checkpoints/step-0000001").state_dict()
        for name, left in (
            ("bert.embeddings.word_embeddings.weight", by_token[:, None]),
            ("cls.predictions.bias", by_token),
            ("cls.predictions.transform.LayerNorm.weight", 0.7),
        ):
            torch.testing.assert_close(first[name] - start[name], left * (free[name] - start[name]), rtol=0, atol=1e-5)
        torch.testing.assert_close(
            weights_of(tmp_path / stage), weights_of(tmp_path / f"whole-{stage}"), rtol=0, atol=0
        )


def test_the_first_update_is_adams_with_each_groups_rate_and_epsilon(world, tmp_path):
    once = world.values(steps=1, warmup=0, clip_norm=0, weight_decay=0, eval_every=0, lr=1e-4)
    train(**once | {"lr": 0}, out=tmp_path / "start")
    train(**once | {"lr": 1}, sgd=True, out=tmp_path / "sgd")
    train(**once, out=tmp_path / "adam")
    start, sgd, adam = (weights_of(tmp_path / name) for name in ("start", "sgd", "adam"))
    for name, rate, eps in (
        ("bert.embeddings.word_embeddings.weight", 1e-3, 3e-4),
        ("cls.predictions.bias", 1e-3, 3e-4),
        ("cls.predictions.transform.LayerNorm.weight", 1e-3, 1e-8),
        ("cls.predictions.transform.dense.weight", 1e-4, 1e-8),
    ):
        gradient = start[name] - sgd[name]
        expected = rate * gradient / (gradient.abs() + eps)
        torch.testing.assert_close(start[name] - adam[name], expected, rtol=0.01, atol=2e-6)


def test_a_cached_run_that_started_as_its_teacher_continues_without_it(world, tmp_path):
    teacher = shutil.copytree(world.deep_teacher("bb"), tmp_path / "teacher")
    (tmp_path / "student.json").write_text(json.dumps(SHAPE))
    values = world.values(["bb"], teachers={"bb": teacher}, student=str(tmp_path / "student.json"), save_every=1)
    values |= {"cache": streamdistill.cache(**values, out=tmp_path / "cache"), "lr": None, "loss_weight": 1}
    train(**values, out=tmp_path / "whole")
    train(**values, out=tmp_path / "stopped", stop_after=1)
    shutil.rmtree(teacher)
    train(**values, out=tmp_path / "stopped")
    torch.testing.assert_close(weights_of(tmp_path / "stopped"), weights_of(tmp_path / "whole"), rtol=0, atol=0)
    with pytest.raises(UserError, match=r"--embedding-lr was 0\.001, not 0\.5"):
        train(**values, out=tmp_path / "stopped", embedding_lr=0.5)


def test_a_teacher_reads_and_predicts_its_placeholder_in_the_place_of_a_token(world, tmp_path, monkeypatch):
    folder = make_teacher(tmp_path, tokens := VOCABULARIES["aa"])
    stop, placeholder = tokens.index("."), tokens.index("[unused0]")
    aliases = np.where(np.arange(len(tokens)) == stop, placeholder, np.arange(len(tokens)))
    monkeypatch.setattr("streamdistill.engine.trainer.teacher_aliases", lambda *_: {"aa": aliases})
    trainer = trainer_of(world.values(["aa"], teachers={"aa": folder}, init="random", top_k=len(tokens)))
    batch = trainer.spec.sampler.batches(1)["aa"]
    targets = trainer.teachers.targets(transfer.load(Collator(["aa"], ["aa"], ())({"aa": batch}), torch.device("cpu")))

    ids = torch.tensor(batch.teacher.input_ids)
    assert (ids == stop).any()
    logits = AutoModelForMaskedLM.from_pretrained(folder)(ids.where(ids != stop, placeholder)).logits
    expected = logits.flatten(0, 1)[batch.teacher.positions[batch.teacher_index]].softmax(1)[:, [stop, placeholder]]
    student_stop = trainer.spec.union.student_ids["."]
    found = (targets.probabilities * (targets.student_ids[:, 1:] == student_stop)).sum(1)
    compared = (batch.teacher_index >= 0) & (batch.student.labels != student_stop)
    torch.testing.assert_close(found[compared], expected.sum(1)[compared], rtol=1e-4, atol=1e-6)
