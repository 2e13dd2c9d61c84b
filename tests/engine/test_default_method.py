"""The default method, and its variants: every layout gives the dense computation's gradients."""

import json

import numpy as np
import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

import streamdistill
from streamdistill.data.corpus import sample_rows
from streamdistill.distributed.ranks import join
from streamdistill.engine.init import hidden_samples, init_weights
from streamdistill.student.model import stock_model
from tests.support.dense import masked_count, token_count
from tests.support.families import SHAPE, make_family_teacher
from tests.support.many_runs import train_on_ranks
from tests.support.running import CONFIGS, column, spec_of, steps_of, weights_of
from tests.support.world import make_documents

LAYOUTS = [(1, "zero0", 8), *((2, f"zero{stage}", 2) for stage in range(4))]
METHODS = {
    "defaults": {},
    "top-k": {"targets": "topk", "hidden_weight": 2, "kd_weight": 0.7, "vocabulary": "used"},
    "rare copied teacher": {"share": "aa=0.125", "student": SHAPE},
}
RATE = 0.01


@pytest.fixture(scope="module", params=METHODS)
def values(request, world, tmp_path_factory):
    plain_sgd = {"steps": 3, "lr": RATE, "lr_decay": "none", "warmup": 0, "clip_norm": 0}
    values = world.values(**plain_sgd, **METHODS[request.param])
    if values["student"] is SHAPE:
        (file := tmp_path_factory.mktemp("student") / "student.json").write_text(json.dumps(SHAPE))
        values["student"] = str(file)
    return values


def student_token(piece, opening, family):
    if family == "bb":
        return piece
    return piece.strip() if piece.startswith(" ") or opening or not piece.isalnum() else "##" + piece


def dense_losses(spec, batch, student, projections, teachers):
    """Return each language's part of the three means."""
    vocabulary, parts = spec.union.tokenizer(64).get_vocab(), {}
    for language, group in batch.items():
        sums = torch.zeros(3)
        teacher, tokenizer, mean, deviation = teachers[language]
        for row in (group.cut(number, number + 1) for number in range(len(group))):
            own = row.student
            with torch.no_grad():
                theirs = teacher(
                    torch.tensor(row.teacher.input_ids[:, : row.teacher.lengths[0]]), output_hidden_states=True
                )
            mine = student(torch.tensor(own.input_ids[:, : own.lengths[0]]), output_hidden_states=True)
            for at, label, answer, opening in zip(
                own.positions, own.labels, row.teacher_index, row.is_word_start, strict=True
            ):
                predicted, classes = mine.logits[0, at].softmax(-1), {label: 1.0}
                if answer >= 0:
                    top, classes = theirs.logits[0, row.teacher.positions[answer]].softmax(-1).topk(8), {}
                    scale = 1 if spec.settings.targets == "tail" else top.values.sum()
                    for probability, number in zip((top.values / scale).tolist(), top.indices.tolist(), strict=True):
                        piece = (
                            tokenizer.decode([number]) if language == "aa" else tokenizer.convert_ids_to_tokens(number)
                        )
                        possible = spec.union.teachers[language].possible[number]
                        target = vocabulary.get(student_token(piece, opening, language), label) if possible else label
                        classes[target] = classes.get(target, 0) + probability
                rest = (1 - sum(classes.values())) * (1 - predicted[list(classes)].sum()).log()
                kd = -sum(probability * predicted[it].log() for it, probability in classes.items()) - rest
                sums = sums + torch.stack([kd, -predicted[label].log(), torch.zeros(())])
                if language not in projections and answer >= 0:
                    goal = roberta_features(teacher, theirs)[0, row.teacher.positions[answer]]
                    error = (student.cls.predictions.transform(mine.hidden_states[-1])[0, at] - goal) / deviation
                    sums = sums + torch.tensor([0, 0, 1]) * error.square().mean() / 0.3
            if language not in projections:
                continue
            matched = np.flatnonzero(row.token_alignment[0] >= 0)
            goal = (theirs.hidden_states[2][0, row.token_alignment[0, matched]] - mean) / deviation
            states = mine.hidden_states[{2: 1, 3: 2}[student.config.num_hidden_layers]]
            projected = torch.nn.functional.linear(states[0, matched], *projections[language])
            sums = sums + torch.tensor([0, 0, 1]) * (projected - goal).square().mean(-1).sum()
        parts[language] = sums / torch.tensor([masked_count(batch), masked_count(batch), token_count(batch)])
    return parts


@torch.no_grad()
def roberta_features(model, output):
    return model.lm_head.layer_norm(torch.nn.functional.gelu(model.lm_head.dense(output.hidden_states[-1])))


@pytest.fixture(scope="module")
def dense(values):
    spec, teachers, is_rare_copy = spec_of(values), {}, "share" in values
    for language, folder in spec.settings.teachers.items():
        model, sample = AutoModelForMaskedLM.from_pretrained(folder).eval(), sample_rows(spec.corpora[language], 256)
        ids = torch.tensor(sample.teacher.input_ids)
        with torch.no_grad():
            output = model(ids, ids != model.config.pad_token_id, output_hidden_states=True)
        states = output.hidden_states[2][ids != model.config.pad_token_id]
        if is_rare_copy and language == "aa":
            states = roberta_features(model, output).flatten(0, 1)[sample.teacher.positions]
        scale = states.mean(0), states.std(0, correction=0) + 1e-4
        teachers[language] = model, AutoTokenizer.from_pretrained(folder), *scale
    start = init_weights(spec, hidden_samples(spec, spec.load_teachers(join().device), {}, join().device), None, join())
    student = stock_model(spec.student, start)
    projections = {
        language: [start[f"projections.{number}.{part}"].clone().requires_grad_() for part in ("weight", "bias")]
        for number, language in enumerate(["bb"] if is_rare_copy else ["aa", "bb"])
    }
    optimizer, records = torch.optim.SGD([*student.parameters(), *sum(projections.values(), [])], RATE), []  # noqa: RUF017
    weight, share = values.get("kd_weight", 0.6), spec.sampler.shares["aa"]
    assert share < 0.25
    loss_weights = {"aa": 0.25 / share, "bb": 0.75 / (1 - share)}
    terms = torch.tensor([weight, 1 - weight, weight * values.get("hidden_weight", 10)])
    for step in (1, 2, 3):
        batch = spec.sampler.batches(step)
        assert {True, False} == {it >= 0 for rows in batch.values() for it in rows.teacher_index}
        parts = dense_losses(spec, batch, student, projections, teachers)
        kd, mlm, hidden = sum(parts.values())
        optimizer.zero_grad()
        sum(loss_weights[language] * terms @ part for language, part in parts.items()).backward()
        optimizer.step()
        records.append({"kd_loss": kd.item(), "mlm_loss": mlm.item(), "hidden_loss": hidden.item()})
    return student, start, records


@pytest.fixture(scope="module")
def runs(values, tmp_path_factory):
    folder = tmp_path_factory.mktemp("default-method")
    for count in (1, 2):
        runs = []
        for ranks, file, micro in (layout for layout in LAYOUTS if layout[0] == count):
            config = json.loads((CONFIGS / f"{file}.json").read_text()) | {"zero_allow_untested_optimizer": True}
            config["zero_optimization"]["stage3_param_persistence_threshold"] = 0
            (folder / f"{file}.json").write_text(json.dumps(config))
            layout = {"deepspeed": folder / f"{file}.json", "micro_batch_size": micro, "sgd": True}
            layout["activations"] = "recompute" if ranks == 2 else "keep"
            runs.append(values | layout | {"out": folder / f"{ranks}-{file}"})
        train_on_ranks(count, runs, folder)
    return lambda ranks, file, _: folder / f"{ranks}-{file}"


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_losses_and_gradients_equal_the_dense_ones(layout, runs, dense):
    student, start, records = dense
    for record, expected in zip(steps_of(runs(*layout)), records, strict=True):
        assert {name: record[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert records[0]["hidden_loss"] < 0.95  # the fitted projections beat the teachers' mean states
    weights = weights_of(runs(*layout))
    assert weights.keys() == dict(student.named_parameters()).keys()
    for name, parameter in student.named_parameters():
        torch.testing.assert_close(weights[name] - start[name], parameter - start[name], rtol=2e-3, atol=5e-7)


def test_a_teacher_whose_layers_do_not_fit_still_lends_its_embeddings_and_teaches(world, tmp_path):
    other = make_family_teacher(tmp_path / "other", "bpe", make_documents("aa", 50), "roformer")
    values = world.values(teachers={"aa": other, "bb": world.deep_teacher("bb")}, share="aa=0.9", eval_every=0)
    values["targets"] = "topk"  # a random teacher's top 8 hold next to none of its probability
    assert "the 'bb' teacher" in spec_of(values).backbone.description
    ends = {}
    for name, weight in (("taught", 1), ("untaught", 1e-9)):  # the second is only measured against its teachers
        streamdistill.train(**values | {"steps": 60, "lr": 0.01}, kd_weight=weight, out=tmp_path / name)
        ends[name] = {loss: np.mean(column(tmp_path / name, loss)[-10:]) for loss in ("kd_loss", "hidden_loss")}
    assert ends["taught"]["kd_loss"] < ends["untaught"]["kd_loss"] - 1
    assert ends["taught"]["hidden_loss"] < 0.75 * ends["untaught"]["hidden_loss"]
