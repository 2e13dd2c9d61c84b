"""What a run does and leaves, on one rank."""

import json
import math
from itertools import compress

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForMaskedLM, AutoTokenizer

import streamdistill
from streamdistill import Progress, RunError
from streamdistill.engine import loop
from streamdistill.engine.trainer import Trainer
from streamdistill.teachers.live import LiveTeacher
from tests.support.dense import DenseTeacher
from tests.support.running import CONFIGS, column, spec_of, steps_of, take_steps, trainer_of, validations_of, weights_of
from tests.support.watching import Watcher
from tests.support.world import VOCABULARIES, make_teacher, write_lines


@pytest.fixture(scope="module")
def finished(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    streamdistill.train(**world.plain(out=folder, steps=41, warmup=4, lr=1e-2, eval_every=30))
    return folder


def test_metrics_follow_the_schedules(finished):
    records = steps_of(finished)
    assert [record["step"] for record in records] == list(range(1, 42))
    assert column(finished, "lambda") == pytest.approx([1 - step / 40 for step in range(41)])
    assert column(finished, "lr") == pytest.approx([0.0025, 0.005, 0.0075] + [n / 3800 for n in range(38, 0, -1)])
    for record in records:
        assert sum(record["sequences"].values()) == 8
        assert 7 * 16 < record["tokens"] <= 8 * 16
        assert record["seconds"] > 0
    assert records[-1]["mlm_loss"] < records[0]["mlm_loss"] - 0.5


def test_tensorboard_holds_the_same_figures(finished):
    events = EventAccumulator(str(finished / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(column(finished, "loss"))
    expected = {step: scores["bb"]["accuracy"] for step, scores in validations_of(finished).items()}
    assert {event.step: event.value for event in events.Scalars("validation/bb/accuracy")} == pytest.approx(expected)


@pytest.mark.parametrize("language", ["aa", "bb"])
def test_validation_equals_stock_models_and_a_count_of_tokens(language, finished, world):
    assert list(validations_of(finished)) == [30, 41]
    corpus = spec_of(world.plain()).corpora[language]
    teacher = DenseTeacher(world.teacher(language))
    student = AutoModelForMaskedLM.from_pretrained(finished / "model")
    vocabulary = AutoTokenizer.from_pretrained(finished / "model").get_vocab()
    training = corpus.masked(*torch.stack([torch.arange(len(corpus)), torch.zeros(len(corpus))]).long().numpy()).teacher
    training.input_ids.ravel()[training.positions] = training.labels
    counts = {n: int((training.input_ids == n).sum()) + 1 for n in teacher.tokens if teacher.is_possible(n)}

    answers = {"": [], "frequency_": []}
    hidden = []
    for ids, places, labels, _ in teacher.rows(corpus.validation().teacher):
        ours = student(torch.tensor([[vocabulary[teacher.tokens[number]] for number in ids]])).logits[0, places]
        for place, label in enumerate(labels):
            student_label = vocabulary[teacher.tokens[label]]
            answers[""].append((ours[place].softmax(0)[student_label].item(), ours[place].argmax() == student_label))
            hidden.append(ids[places[place]] != label)
            answers["frequency_"].append((counts[label] / sum(counts.values()), label == max(counts, key=counts.get)))

    scores = validations_of(finished)[41][language]
    for model, pairs in answers.items():
        assert scores[f"{model}loss"] == pytest.approx(sum(-math.log(p) for p, _ in pairs) / len(pairs), rel=1e-5)
        right = sum(bool(right) for _, right in compress(pairs, hidden))
        assert scores[f"{model}accuracy"] == pytest.approx(right / sum(hidden))
    for name, score in teacher.scores(corpus.validation().teacher).items():
        assert scores[f"teacher_{name}"] == pytest.approx(score, rel=1e-5)


def test_the_model_card_names_no_local_path(finished, world):
    card = (finished / "model" / "README.md").read_text()
    assert "teacher-aa (a local model)" in card
    assert not any(str(world.folder) in file.read_text() for file in (finished / "model").glob("*.[jm][sd]*"))


def test_validation_and_logging_do_not_change_a_run_with_dropout(world, tmp_path):
    variants = {"plain": {"eval_every": 0}, "watched": {"eval_every": 1, "log_every": 2}, "reseeded": {"seed": 1}}
    for name, changes in variants.items():
        streamdistill.train(**world.values(out=tmp_path / name, dropout=0.3, **changes))
    plain, watched, reseeded = (weights_of(tmp_path / name) for name in variants)
    assert validations_of(tmp_path / "plain") == {}
    assert all(torch.equal(plain[name], watched[name]) for name in plain)
    assert not any(torch.equal(plain[name], reseeded[name]) for name in plain)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_recomputing_activations_keeps_fewer_and_changes_nothing(precision, world, tmp_path):
    kept = {"keep": [], "recompute": []}
    for choice, sizes in kept.items():
        values = world.values(dropout=0.3, precision=precision, activations=choice, eval_every=2, out=tmp_path / choice)
        with torch.autograd.graph.saved_tensors_hooks(lambda it, to=sizes: noted(it, to), lambda it: it):
            streamdistill.train(**values)
    torch.testing.assert_close(*(weights_of(tmp_path / choice) for choice in kept), rtol=0, atol=0)
    assert sum(kept["recompute"]) < 0.7 * sum(kept["keep"])


def noted(tensor, sizes):
    """Of what the forward pass keeps, and not what the backward pass makes again."""
    sizes.append(tensor.numel() * (torch._C._current_graph_task_id() < 0))
    return tensor


@pytest.mark.parametrize("file", ["zero0", "zero3"])
def test_teachers_never_change(file, world):
    trainer = trainer_of(world.values(deepspeed=CONFIGS / f"{file}.json", precision="bf16", lr=0.1))
    take_steps(trainer, 1, 2, 3)
    for language, teacher in trainer.teachers.live.items():
        stock = AutoModelForMaskedLM.from_pretrained(world.deep_teacher(language)).to(torch.bfloat16)
        assert not teacher.model.training
        for parameter, expected in zip(teacher.model.parameters(), stock.parameters(), strict=True):
            assert parameter.dtype == torch.bfloat16
            assert torch.equal(parameter, expected)
            assert parameter.grad is None


@pytest.mark.parametrize(("weight", "calls"), [("anneal", 3), (0, 0)])
def test_one_teacher_call_per_language_and_micro_batch(weight, calls, world, monkeypatch):
    trainer = trainer_of(world.values(kd_weight=weight, micro_batch_size=4, share=["aa=0.25"]))
    seen, answer = [], LiveTeacher.predict
    monkeypatch.setattr(
        LiveTeacher, "predict", lambda self, rows, *rest: seen.append(rows) or answer(self, rows, *rest)
    )
    (record,) = take_steps(trainer, 1)
    assert len(seen) == calls
    assert (record["kd_loss"] > 0) == (calls > 0)


def watch_a_step(values):
    trainer = trainer_of(values)
    take_steps(trainer, 1)
    (batch,) = trainer.batches.build([2])
    with Watcher() as watcher:
        trainer.train_step(batch)
    return trainer, batch, watcher


def test_no_tensor_holds_logits_for_unmasked_tokens(world):
    trainer, batch, watcher = watch_a_step(world.plain(seq_len=60))
    sizes = {len(trainer.spec.union), *(teacher.vocabulary.size for teacher in trainer.spec.teachers.values())}
    logits = [shape.numel() // shape[-1] for shape in watcher.shapes if len(shape) > 1 and shape[-1] in sizes]
    assert max(logits) == len(batch.micro_batches[0].student.labels) < 0.2 * 8 * 60


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_step_never_waits_for_the_device(precision, world):
    assert watch_a_step(world.values(micro_batch_size=2, precision=precision, targets="tail"))[2].waits == []


def test_metrics_are_read_only_on_steps_that_log_validate_or_save_and_none_is_lost(world, tmp_path, monkeypatch):
    reads, shown, progress, read = [], [], Progress(), Trainer.read_metrics
    progress.step = lambda record, _steps: shown.append(record["loss"])
    streamdistill.train(**world.values(steps=23, out=tmp_path / "every"))
    monkeypatch.setattr(Trainer, "read_metrics", lambda self: reads.append(self.steps_done) or read(self))
    monkeypatch.setattr(loop, "_CPU_REPORT_SECONDS", math.inf)
    sparse = {"log_every": 10, "eval_every": 7, "save_every": 12}
    streamdistill.train(**world.values(steps=23, out=tmp_path / "sparse", **sparse), progress=progress)
    assert reads == [1, 7, 10, 12, 14, 20, 21, 23]
    assert column(tmp_path / "sparse", "step") == [1, 10, 20, 23]
    assert shown == column(tmp_path / "every", "loss")


def test_a_bad_step_between_two_reads_changes_no_weight_and_is_named(world):
    trainer = trainer_of(world.values(steps=9))
    first, second, third = trainer.batches.build([1, 2, 3])
    trainer.train_step(first)
    before = trainer.backend.weights(keep=True)
    with trainer.backend.engine.module.head.register_forward_hook(lambda _module, _inputs, output: output * math.nan):
        trainer.train_step(second)
    torch.testing.assert_close(trainer.backend.weights(keep=True), before, rtol=0, atol=0)
    trainer.train_step(third)
    assert all(weight.isfinite().all() for weight in trainer.backend.weights(keep=True).values())
    with pytest.raises(RunError, match="not finite at step 2"):
        trainer.read_metrics()


def test_one_sentence_is_a_corpus_and_three_languages_share_two_teachers(world, tmp_path):
    values = world.plain(out=tmp_path / "run", share=["cc=0.25"])
    values["teachers"] += f",cc={world.teacher('aa')}"
    values["corpus"].append(f"cc={write_lines(tmp_path / 'cc.txt', ['dar kelb.'])}")
    streamdistill.train(**values)
    assert [counts["cc"] for counts in column(tmp_path / "run", "sequences")] == [2, 2, 2]
    assert set(validations_of(tmp_path / "run")[3]) == {"aa", "bb"}
    teachers = trainer_of(values).teachers.live
    assert teachers["cc"] is teachers["aa"]


def test_a_loss_that_is_not_finite_stops_before_the_update(world):
    trainer = trainer_of(world.plain())
    trainer.teachers.live["bb"].model.vocab_transform.bias.fill_(math.nan)
    before = [parameter.clone() for parameter in trainer.backend.engine.parameters()]
    with pytest.raises(RunError, match="not finite at step 1"):
        take_steps(trainer, 1)
    assert all(map(torch.equal, before, trainer.backend.engine.parameters()))


def test_a_cased_teacher_beside_an_uncased_one_gives_a_cased_student_with_accents(world, tmp_path):
    uncased = make_teacher(tmp_path / "uncased", [*VOCABULARIES["bb"], "citta"], do_lower_case=True)
    model = streamdistill.train(**world.plain(teachers=f"bb={uncased},aa={world.teacher('aa')}", out=tmp_path / "run"))
    assert AutoTokenizer.from_pretrained(model).tokenize("Żejt ġobon citta") == ["Żejt", "ġobon", "citta"]
    assert json.loads((model / "config.json").read_text())["pad_token_id"] == 0
