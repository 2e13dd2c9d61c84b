"""`--save`, and a grid of rates. A saved model is run by stock transformers, and scored by other libraries."""

import ast
import json
import re
from statistics import fmean

import pytest
import yaml
from seqeval import metrics as span_metrics
from sklearn.metrics import f1_score
from transformers import AutoTokenizer, pipeline

import streamdistill
from streamdistill import UserError
from streamdistill.evaluation import formats
from streamdistill.evaluation.protocol import Suite, TaskSettings
from tests.support.families import make_family_teacher
from tests.support.task_sets import write_task
from tests.support.world import make_documents

TASKS = ["pos", "ner", "classify", "multilabel", "pair", "qa", "parse"]
# Too short to learn all, so that the scores tell the seeds and the rates apart.
PROTOCOL = {"seeds": "1,2", "epochs": 3, "batch_size": 16, "dropout": 0}
RATES = (3e-4, 4e-3)


@pytest.fixture(scope="module")
def saved(encoder_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    tasks = [TaskSettings(task=task, data=write_task(folder / task, task), lr=RATES, **PROTOCOL) for task in TASKS]
    suite = Suite(model={"tiny": encoder_folder}, tasks=tasks, work_dir=folder / "work")
    return folder, suite, streamdistill.evaluate(suite, save=folder / "models")


def run_usage(folder, **names):
    """Run the code on a model's card, and return the value of its last line."""
    *statements, last = ast.parse(re.search("```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1]).body
    names |= {"FOLDER": str(folder)}
    exec(compile(ast.Module(statements, []), "card", "exec"), names)
    return eval(compile(ast.Expression(last.value), "card", "eval"), names)


def stock_score(task, folder, rows):
    if task in ("pos", "ner"):
        tagger, gold = (
            pipeline("token-classification", model=folder),
            [row.get("upos") or row["ner_tags"] for row in rows],
        )
        found = tagger([row["tokens"] for row in rows], is_split_into_words=True, ignore_labels=[])
        tags = [[token["entity"] for token in tokens if not token["word"].startswith("##")] for tokens in found]
        return (span_metrics.f1_score if task == "ner" else span_metrics.accuracy_score)(gold, tags)
    if task == "multilabel":
        found = [{it["label"]: it["score"] > 0.5 for it in run_usage(folder, text=row["text"])} for row in rows]
        columns = (([name in row["labels"] for row in rows], [own[name] for own in found]) for name in found[0])
        return fmean(f1_score(*column) for column in columns)
    if task == "qa":
        answers = (run_usage(folder, question=row["question"], context=row["context"]) for row in rows)
        return fmean(answer == row["answers"][0]["text"] for answer, row in zip(answers, rows, strict=True))
    if task == "parse":
        trees = zip(streamdistill.parse(folder, [row["tokens"] for row in rows]), rows, strict=True)
        pairs = (zip(arcs, zip(row["head"], row["deprel"], strict=True), strict=True) for arcs, row in trees)
        return fmean(arc == gold for sentence in pairs for arc, gold in sentence)
    inputs = [{"text": row.get("text"), "first": row.get("premise"), "second": row.get("hypothesis")} for row in rows]
    return fmean(run_usage(folder, **own)[0]["label"] == row["label"] for own, row in zip(inputs, rows, strict=True))


@pytest.mark.parametrize("task", TASKS)
def test_a_saved_model_scores_what_was_reported(saved, task):
    root, _, evaluation = saved
    folder, lines = root / "models/tiny" / task, (root / task / "test.jsonl").read_text().splitlines()
    record = json.loads((folder / "fine-tuning.json").read_text())
    result = next(it for it in evaluation.results if it.data == task and (task, it.metric) != ("qa", "f1"))
    reported = result.scores[record["seed"] - 1]
    assert 100 * stock_score(task, folder, [*map(json.loads, lines)]) == pytest.approx(reported)
    assert record["lr"] == result.lr and reported > 10
    card = (folder / "README.md").read_text()
    (indexed,) = yaml.safe_load(card.split("---")[1])["model-index"][0]["results"]
    assert {"type": result.metric, "value": round(reported, 2)} in indexed["metrics"]
    assert "trivial baseline" in card and "trained on 64" in card and str(root.parent) not in card


def test_a_saved_tagger_finds_entities_in_raw_text(saved, tmp_path):
    root, suite, _ = saved
    values = PROTOCOL | {"seeds": 1, "epochs": 15, "lr": 1e-2}
    streamdistill.evaluate(model=suite.model, task="ner", data=root / "ner", **values, save=tmp_path)
    (entity,) = run_usage(tmp_path, text="wab wac darijiet wad")
    assert (entity["entity_group"], entity["word"]) == ("THING", "darijiet")


def test_the_rate_and_the_seed_are_those_that_did_best_on_dev(saved):
    root, _, evaluation = saved
    stored = (json.loads(file.read_text()) for file in (root / "work/evaluations").glob("*.json"))
    dev = {it["trial"]: max(next(iter(epoch.values())) for epoch in it["outcome"]["validation"]) for it in stored}
    for task in TASKS:
        scores = {lr: [dev[f"tiny on {task}, seed {seed}, lr {lr:g}"] for seed in (1, 2)] for lr in RATES}
        record = json.loads((root / "models/tiny" / task / "fine-tuning.json").read_text())
        assert sum(scores[record["lr"]]) == max(map(sum, scores.values()))
        assert scores[record["lr"]][record["seed"] - 1] == max(scores[record["lr"]])
    assert "of the rates 0.0003, 0.004, the dev set chose 0.004" in formats.as_markdown(evaluation)
    assert [entry.name for entry in (root / "work/evaluations").iterdir() if entry.is_dir()] == []


def test_the_test_set_has_no_say_and_a_diverging_rate_only_loses(encoder_folder, tmp_path):
    """With the test labels turned round, the rate that learns least does best on them."""
    test = write_task(tmp_path / "data", "pos") / "test.jsonl"
    test.write_text(test.read_text().replace('"NOUN"', '"-"').replace('"X"', '"NOUN"').replace('"-"', '"X"'))
    values = {"model": encoder_folder, "task": "pos", "data": test.parent, "work_dir": tmp_path / "work"} | PROTOCOL
    chosen = streamdistill.evaluate(**values, lr="1e-9,1e-2,1e30").results[0]
    assert chosen.lr == 1e-2 and chosen.mean < streamdistill.evaluate(**values, lr=1e-9).results[0].mean


def test_saving_later_gives_the_same_model_and_no_other_replaces_it(saved, tmp_path):
    root, suite, _ = saved
    alone = suite.model_copy(update={"tasks": suite.tasks[1:2]})
    for _ in range(2):
        streamdistill.evaluate(alone, save=tmp_path)
    assert (tmp_path / "model.safetensors").read_bytes() == (root / "models/tiny/ner/model.safetensors").read_bytes()
    with pytest.raises(UserError, match="holds a model from other weights, data or settings"):
        streamdistill.evaluate(suite.model_copy(update={"tasks": suite.tasks[:1]}), save=tmp_path)
    with pytest.raises(UserError, match="is not an empty folder"):
        streamdistill.evaluate(alone, save=suite.model["tiny"])
    with pytest.raises(UserError, match="fine-tunes none"):
        streamdistill.evaluate(model=suite.model, task="mlm", data=root / "classify", save=tmp_path / "new")


def test_a_saved_tokenizer_cuts_a_first_word_as_fine_tuning_did(tmp_path):
    make_family_teacher(tmp_path / "bpe", "bpe", make_documents("aa", 60))
    values = {"task": "pos", "data": write_task(tmp_path / "pos", "pos"), "seeds": 1, "epochs": 1, "max_length": 20}
    streamdistill.evaluate(model=tmp_path / "bpe", **values, save=tmp_path / "saved")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "saved")
    assert tokenizer.tokenize("ilma ilma") == 2 * tokenizer.tokenize("ilma") and tokenizer.model_max_length == 20
