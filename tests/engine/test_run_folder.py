"""What an existing folder allows, and what survives a failure."""

import math
import resource
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForMaskedLM, AutoTokenizer

import streamdistill
from streamdistill import RunError, UserError, losses
from streamdistill.runs import folder as run_folder
from tests.support.families import make_family_teacher
from tests.support.many_runs import train
from tests.support.running import CONFIGS, column, snapshot, spec_of, weights_of
from tests.support.world import make_documents, write_lines


@pytest.fixture(scope="module")
def made(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    train(**world.values(steps=8, save_every=2, out=folder / "finished"))
    train(**world.values(steps=8, save_every=2, out=folder / "stopped"), stop_after=5)
    return folder


@pytest.fixture
def stopped(made, world, tmp_path):
    """The settings of a run of 8 steps with checkpoints of steps 4 and 5."""
    return world.values(steps=8, save_every=2, out=shutil.copytree(made / "stopped", tmp_path / "run"))


def saved_steps(folder):
    return sorted(path.name for path in (folder / "checkpoints").iterdir())


def assert_ends_as_if_unbroken(values, made):
    streamdistill.train(**values)
    assert column(values["out"], "step") == list(range(1, 9))
    torch.testing.assert_close(weights_of(values["out"]), weights_of(made / "finished"), rtol=0, atol=0)


def test_only_the_newest_checkpoints_are_kept(stopped):
    assert saved_steps(stopped["out"]) == ["step-0000004", "step-0000005"]
    streamdistill.train(**stopped, keep_checkpoints=3)
    assert saved_steps(stopped["out"]) == ["step-0000005", "step-0000006", "step-0000008"]


@pytest.mark.parametrize("devices", [1, 2])
def test_a_finished_run_says_so_and_changes_nothing(devices, made, world):
    before, notes, progress = snapshot(made / "finished"), [], streamdistill.Progress()
    progress.note = notes.append
    streamdistill.train(**world.values(steps=8, out=made / "finished"), devices=devices, progress=progress)
    assert [note for note in notes if "is finished" in note]
    assert snapshot(made / "finished") == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": 9, "lr": 0.5}, "--steps was 8, not 9; --lr was 0.001, not 0.5"),
        ({"mask_passes": 1}, "--mask-passes was unset, not 1"),
        ({"hidden_weight": 0}, "--hidden-weight was 10.0, not 0"),
        ({"precision": "bf16"}, "--precision was fp32, not bf16"),
        ({"dropout": 0.1}, "--dropout was"),
        ({"student": "tiny"}, "--student had hidden_size 16, not 128"),
        ({"deepspeed": CONFIGS / "zero2.json"}, "--deepspeed had zero_optimization unset"),
        ({"max_text": "bb=5kB"}, "the corpus for 'bb' has changed"),
    ],
)
def test_another_setting_is_refused_by_name(changes, message, stopped):
    before = snapshot(stopped["out"] / "checkpoints"), column(stopped["out"], "loss")
    with pytest.raises(UserError, match=message):
        streamdistill.train(**stopped | changes)
    assert (snapshot(stopped["out"] / "checkpoints"), column(stopped["out"], "loss")) == before


def test_teachers_and_corpora_may_move_but_not_change(stopped, made, world, tmp_path):
    teacher = make_family_teacher(tmp_path / "teacher", "bpe", make_documents("aa", 50), num_hidden_layers=4)
    corpus = write_lines(tmp_path / "aa.txt", make_documents("aa", 149))
    moved = stopped | {
        "teachers": {"aa": teacher, "bb": world.deep_teacher("bb")},
        "corpus": {"aa": corpus, "bb": world.corpus("bb")},
    }
    with pytest.raises(UserError, match="the teacher for 'aa' has changed; the corpus for 'aa' has changed"):
        streamdistill.train(**moved)
    shutil.copytree(world.deep_teacher("aa"), teacher, dirs_exist_ok=True)
    shutil.copy(world.corpus("aa"), corpus)
    assert_ends_as_if_unbroken(moved | {"eval_every": 1, "save_every": 0, "work_dir": tmp_path / "work"}, made)


@pytest.mark.parametrize("devices", [1, 2])
def test_a_folder_in_use_is_refused(devices, stopped):
    with run_folder.claimed(stopped["out"]), pytest.raises(UserError, match="in use by another process"):
        streamdistill.train(**stopped, devices=devices)


def test_a_folder_with_someone_elses_model_is_refused(world, tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(UserError, match=r"holds results but no run\.json"):
        streamdistill.train(**world.values(out=tmp_path))


def test_what_a_kill_during_a_save_or_a_log_line_leaves_is_ignored(stopped, made):
    shutil.copytree(stopped["out"] / "checkpoints/step-0000004", stopped["out"] / "checkpoints/.step-0000007.partial")
    with (stopped["out"] / "metrics.jsonl").open("a") as file:
        file.write('{"step": 6, "lo')
    assert_ends_as_if_unbroken(stopped, made)
    assert saved_steps(stopped["out"]) == ["step-0000006", "step-0000008"]


def test_a_damaged_checkpoint_is_passed_over_but_never_all_of_them(stopped, made, tmp_path):
    (stopped["out"] / "checkpoints/step-0000005/optimizer.safetensors").write_bytes(b"cut")
    worse = shutil.copytree(stopped["out"], tmp_path / "worse")
    assert_ends_as_if_unbroken(stopped | {"save_every": 1}, made)
    (worse / "checkpoints/step-0000004/checkpoint.json").unlink()
    with pytest.raises(UserError, match="no checkpoint is whole"):
        streamdistill.train(**stopped | {"out": worse})


@pytest.mark.parametrize("room", [20_000, 70_000], ids=["the weights", "the moments"])
def test_a_write_that_the_system_refuses_leaves_the_last_checkpoint(room, stopped, made):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(RunError, match=r"cannot write to .*File too large.*make room"):
            streamdistill.train(**stopped, keep_checkpoints=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert saved_steps(stopped["out"]) == ["step-0000004", "step-0000005"]
    assert_ends_as_if_unbroken(stopped, made)


@pytest.mark.parametrize("file", ["zero0", "zero1", "zero2", "zero3"])
@pytest.mark.parametrize("place", ["loss", "gradients"])
def test_what_is_not_finite_never_reaches_a_checkpoint(place, file, world, tmp_path, monkeypatch):
    calls = []

    def spoiled(logprobs, *rest, sums=losses._masked_token_sums):
        calls.append(None)
        if len(calls) == 3 and place == "gradients":
            logprobs.register_hook(lambda gradient: gradient * math.nan)
        return sums(logprobs * math.nan if len(calls) == 3 and place == "loss" else logprobs, *rest)

    monkeypatch.setattr(losses, "_masked_token_sums", spoiled)
    with pytest.raises(RunError, match=f"the {place} (is|are) not finite at step 3"):
        streamdistill.train(**world.values(out=tmp_path, save_every=1, deepspeed=CONFIGS / f"{file}.json"))
    assert saved_steps(tmp_path) == ["step-0000001", "step-0000002"]


def test_out_of_memory_names_the_flag_to_lower(world, tmp_path, monkeypatch):
    monkeypatch.setattr(losses, "_masked_token_sums", lambda *_: torch.empty(2**58))
    with pytest.raises(RunError, match="out of memory; lower --micro-batch-size, which is 8"):
        streamdistill.train(**world.values(out=tmp_path))


def test_export_gives_the_student_of_the_newest_checkpoint(stopped, world, tmp_path):
    flat = world.values(lr_decay="none", kd_weight=0.5)  # so that a shorter run is the start of a longer one
    train(**flat | {"steps": 8, "save_every": 2, "out": tmp_path / "long"}, stop_after=5)
    train(**flat | {"steps": 5, "out": tmp_path / "short"})
    out = streamdistill.export(tmp_path / "long", tmp_path / "exported")
    assert {path.name for path in out.iterdir()} == {path.name for path in (tmp_path / "short/model").iterdir()}
    torch.testing.assert_close(load_file(out / "model.safetensors"), weights_of(tmp_path / "short"), rtol=0, atol=0)
    assert "after step 5 of 8" in (out / "README.md").read_text()
    for folder, message in ((out, "not an empty folder"), (stopped["out"] / "model", "kept for the finished student")):
        with pytest.raises(UserError, match=message):
            streamdistill.export(stopped["out"], folder)


def test_a_second_phase_starts_from_the_first_student_whatever_the_teachers_order(world, tmp_path):
    first = streamdistill.train(**world.plain(out=tmp_path / "first"))
    second = streamdistill.train(
        **world.plain(["bb", "aa"], init=str(first), seq_len=64, lr=0, out=tmp_path / "second")
    )

    def answers(folder):
        tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForMaskedLM.from_pretrained(folder)
        logits = model(**tokenizer("Żejt [MASK] città.", return_tensors="pt")).logits[0, 2]
        return {token: logits[number].item() for token, number in tokenizer.get_vocab().items()}

    assert AutoTokenizer.from_pretrained(second).get_vocab() == AutoTokenizer.from_pretrained(first).get_vocab()
    assert answers(second) == pytest.approx(answers(first), abs=1e-6)
    with pytest.raises(UserError, match="cannot become --student tiny"):
        spec_of(world.values(init=str(first), student="tiny"))


def test_a_second_phase_of_format_version_1_holds_out_what_the_first_did(world, tmp_path):
    values = world.plain(["aa"], corpus=f"aa={write_lines(tmp_path / 'aa.txt', make_documents('aa', 9000))}")
    values["format_version"] = 1
    first = streamdistill.train(**values | {"seq_len": 4, "out": tmp_path / "run"})

    def held_out(**changes):
        rows = spec_of(values | changes).corpora["aa"].validation().teacher
        rows.input_ids.ravel()[rows.positions] = rows.labels
        return [
            token for ids, length in zip(rows.input_ids, rows.lengths, strict=True) for token in ids[1 : length - 1]
        ]

    assert held_out(seq_len=64, init=str(first)) == held_out(seq_len=4) != held_out(seq_len=64)


def test_plan_gives_the_disk_space_that_a_run_takes(world, tmp_path):
    values = world.plain(student="tiny", steps=2, save_every=1, out=tmp_path, eval_every=0)
    disk = streamdistill.plan(**values).disk
    streamdistill.train(**values)
    for part in ("checkpoints", "model"):
        assert disk[part] == pytest.approx(sum(path.stat().st_size for path in (tmp_path / part).rglob("*")), rel=0.02)
