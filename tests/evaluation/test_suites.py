"""Whole evaluations, in real worker processes."""

import csv
import json
from statistics import mean, stdev

import psutil
import pytest

import streamdistill
from streamdistill import UserError
from streamdistill.evaluation.protocol import Suite, TaskSettings
from tests.support.running import PROGRAM, finish, start, wait_for
from tests.support.task_sets import make_encoder, write_task

TASKS = ["pos", "ner", "classify", "multilabel", "pair", "qa"]


@pytest.fixture(scope="module")
def suite(world, encoder_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    lines = [f"models = ['small={encoder_folder}']", "reference = 'small'", "seeds = [1, 2]", "precision = 'fp32'"]
    lines += ["epochs = 12", "lr = 0.005", "batch-size = 8"]
    for task in TASKS:
        lines += ["[[tasks]]", f"task = '{task}'", f"data = '{write_task(folder / task, task)}'"]
        lines += [f"test-data = ['again={folder / task}']"] * (task == "ner")
    lines += ["[[tasks]]", "task = 'mlm'", f"data = '{world.corpus('aa')}'", "seeds = [1, 2, 3]"]
    (folder / "suite.toml").write_text("\n".join(lines))
    return folder / "suite.toml"


@pytest.fixture(scope="module")
def unbroken(suite):
    folder = suite.parent
    return streamdistill.evaluate(suite, work_dir=folder / "work", predictions=folder / "predictions")


def test_every_task_is_learned(unbroken):
    trivial = {(baseline.test, baseline.metric): baseline.score for baseline in unbroken.baselines}
    learned = [result for result in unbroken.results if result.task != "mlm"]
    assert [*dict.fromkeys(result.test for result in learned)] == ["pos", "ner", "again", *TASKS[2:]]
    assert all(result.mean > 90 for result in learned), learned
    assert trivial["classify", "accuracy"] < 50 and trivial["qa", "exact_match"] == 0


def test_figures_follow_from_the_saved_predictions(unbroken, suite):
    (loss,) = (result for result in unbroken.results if result.metric == "loss")
    files = [suite.parent / f"predictions/small/aa.txt/aa.txt.seed-{seed}.jsonl" for seed in (1, 2, 3)]
    passages = [[json.loads(line) for line in file.read_text().splitlines()] for file in files]
    by_seed = [mean(word["loss"] for passage in seed for word in passage["predicted"]) for seed in passages]
    assert [loss.scores, loss.mean, loss.std] == [
        pytest.approx(value) for value in (by_seed, mean(by_seed), stdev(by_seed))
    ]
    sentence = json.loads((suite.parent / "predictions/small/ner/again.seed-2.jsonl").read_text().splitlines()[0])
    assert sentence["predicted"] == sentence["gold"] and len(sentence["words"]) == len(sentence["predicted_subwords"])


def test_a_killed_suite_ends_with_the_same_table_on_any_number_of_devices(unbroken, suite, tmp_path):
    outputs = [f"--{kind}=table.{kind}" for kind in ("json", "markdown", "csv", "latex")]
    command = [*PROGRAM, "evaluate", f"--suite={suite}", "--work-dir=work", *outputs]
    process = start(*command, cwd=tmp_path)
    wait_for(lambda: len([*tmp_path.glob("work/evaluations/[!.]*.json")]) >= 7, process)
    workers = psutil.Process(process.pid).children()
    process.kill()
    finish(process, -9)  # its output ends only once the worker has gone too
    assert len(workers) == 1
    kept = {file: file.stat().st_mtime_ns for file in tmp_path.glob("work/evaluations/[!.]*.json")}

    output = finish(start(*command, "--devices=2", cwd=tmp_path))
    assert f"{len(kept)} of 15 seeds are finished already" in output and len(kept) < 15
    assert kept == {file: file.stat().st_mtime_ns for file in kept}
    assert json.loads((tmp_path / "table.json").read_text()) == unbroken.as_json()
    with (tmp_path / "table.csv").open() as file:
        means = [float(row["mean"]) for row in csv.DictReader(file) if row["model"] == "small"]
    assert means == [result.mean for result in unbroken.results]
    assert {file.suffix for file in tmp_path.rglob("*") if file.is_file()} == {
        ".json",
        ".csv",
        ".markdown",
        ".latex",
        "",
    }


def test_finished_seeds_serve_only_the_same_model_examples_and_protocol(world, suite, encoder_folder, tmp_path):
    from streamdistill.evaluation.encoders import check_model
    from streamdistill.evaluation.loading import load_splits
    from streamdistill.evaluation.trials import TaskData, Trial

    def key(model=encoder_folder, data=suite.parent / "classify", seed=1, **options):
        (settings,) = Suite.load(model=str(model), task="classify", data=data, **options).tasks
        data = TaskData(settings, load_splits(settings, streamdistill.Progress()))
        return Trial("name", check_model(str(model), False), data, seed).key

    edited = write_task(tmp_path / "copy", "classify")
    assert key() == key(data=edited, seeds="1,2")
    (edited / "test.jsonl").write_text((edited / "test.jsonl").read_text().replace("wab", "wac", 1))
    keys = [
        key(),
        key(seed=2),
        key(world.teacher("aa")),
        key(data=edited),
        key(lr=1),
        key(max_length=9),
        key(patience=1),
    ]
    assert len(set(keys)) == len(keys)


def test_a_seed_that_fails_costs_no_other(suite, encoder_folder, tmp_path):
    common = {"task": "classify", "data": str(suite.parent / "classify"), "seeds": 1, "epochs": 1, "batch_size": 8}
    tasks = [TaskSettings(name="wild", lr=1e30, **common), TaskSettings(name="calm", **common)]
    with pytest.raises(streamdistill.RunError, match=r"on wild, seed 1: .* not finite.* 1 seed\(s\) failed"):
        streamdistill.evaluate(Suite(model=encoder_folder, tasks=tasks, work_dir=tmp_path))
    (kept,) = tmp_path.glob("evaluations/*.json")
    assert json.loads(kept.read_text())["trial"].endswith("on calm, seed 1")


def test_defaults_are_the_thesis_protocol():
    tasks = {
        task: Suite.load(model="m", task=task, data="d").tasks[0] for task in ("multilabel", "classify", "ner", "pos")
    }
    assert [(task.batch_size, task.dropout, *task.lr) for task in tasks.values()] == [
        *[(32, 0.5, 4e-5), (32, 0.5, 2e-5), (64, 0.2, 2e-5), (128, 0.3, 2e-5)]
    ]
    assert {(task.epochs, task.patience, task.seeds) for task in tasks.values()} == {(200, 20, (1, 2, 3, 4, 5))}


def test_flags_win_over_a_task_and_a_task_over_its_suite(suite):
    assert [task.seeds for task in Suite.load(suite).tasks[-2:]] == [(1, 2), (1, 2, 3)]
    assert {task.seeds for task in Suite.load(suite, seeds="7").tasks} == {(7,)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": None}, "--task is required"),
        ({"task": "nli"}, "--task: expected 'pos'"),
        ({"seeds": "1-5"}, "--seeds: expected whole numbers"),
        ({"seeds": "1,1"}, "twice"),
        ({"epoch": 3}, "did you mean 'epochs'"),
        ({"reference": "other"}, "--reference other is none of the models"),
        ({"model": ["a=x", "a=y"]}, "two are called 'a'"),
        ({"model": "/no/such"}, "--model: /no/such is neither a folder"),
        ({"data": "/no/such"}, "/no/such does not exist"),
        ({"work_dir": "/dev/null/work"}, "cannot write to /dev/null/work"),
    ],
)
def test_refusals(suite, encoder_folder, changes, message):
    with pytest.raises(UserError, match=message):
        streamdistill.evaluate(**{"model": encoder_folder, "task": "pos", "data": suite.parent / "pos"} | changes)


def test_a_model_that_changes_during_its_evaluation_is_not_scored(tmp_path):
    model, progress = make_encoder(tmp_path / "model"), streamdistill.Progress()
    progress.status = lambda _: (model / "notes.txt").write_text("new")
    values = {"task": "pos", "data": write_task(tmp_path / "pos", "pos"), "seeds": 1, "epochs": 1, "work_dir": tmp_path}
    with pytest.raises(streamdistill.RunError, match="changed during the evaluation"):
        streamdistill.evaluate(model=str(model), progress=progress, **values)
    assert not list(tmp_path.glob("evaluations/*.json"))
