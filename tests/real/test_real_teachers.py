"""Downloaded teachers on real text."""

import json
import re
import sys

import pytest
import torch

import streamdistill
from streamdistill.config.presets import TEACHERS
from streamdistill.data import transfer
from streamdistill.data.collate import Collator
from streamdistill.engine.init import teacher_aliases
from streamdistill.teachers.live import Scorer
from streamdistill.teachers.scores import best_reading
from streamdistill.teachers.targets import Teachers
from tests.support.dense import DenseTeacher, dense_rows
from tests.support.running import PROGRAM, column, deepspeed, run, spec_of, validations_of

pytestmark = pytest.mark.real
CPU = torch.device("cpu")

FILL_MASK_WITHOUT_US = """
import json, sys
sys.modules["streamdistill"] = None
from transformers import pipeline
fill_mask = pipeline("fill-mask", model=sys.argv[1])
prompts = ["Paris is the capital of France[MASK]", "Berlin ist die Hauptstadt von Deutschland[MASK]"]
print(json.dumps([answer["token_str"] for prompt in prompts for answer in fill_mask(prompt, top_k=50)]))
"""


def assert_reads_context(scores):
    assert scores["teacher_accuracy"] > 0.4
    assert scores["accuracy"] > 1.5 * scores["frequency_accuracy"]
    assert scores["teacher_loss"] < scores["loss"] < scores["frequency_loss"]


def test_targets_equal_those_from_dense_logits(corpus):
    spec = spec_of(
        {
            "teachers": "en,de",
            "corpus": [corpus("en"), corpus("de")],
            "seq_len": 128,
            "batch_size": 6,
            "recipe": "thesis",
            "precision": "fp32",
        }
    )
    assert len(spec.union) == 54_364
    batches, teachers = spec.sampler.batches(1), spec.load_teachers(CPU)
    micro = transfer.load(Collator(spec.languages, spec.languages, ())(batches), CPU)
    first_choices = teachers["de"].predict(micro.teacher["de"], 1)[0].teacher_ids.flatten().tolist()
    assert "[unused_punctuation0]" in [spec.teachers["de"].vocabulary.tokens[number] for number in first_choices]

    stock = {language: DenseTeacher(TEACHERS[language]) for language in teachers}
    expected = torch.cat([row.targets for row in dense_rows(batches, stock, spec.union.tokenizer(512))])
    targets = Teachers(teachers, spec.union, spec.settings, CPU, {}, ()).targets(micro)
    dense = torch.zeros_like(expected).scatter_add(1, targets.student_ids[:, 1:], targets.probabilities)
    torch.testing.assert_close(dense, expected, rtol=0, atol=1e-4)


def test_german_bert_is_not_marked_down_for_its_placeholders(corpus):
    spec = spec_of({"teachers": "de", "corpus": corpus("de"), "seq_len": 64, "max_text": "1MB"})
    scorer, rows = Scorer(spec.load_teachers(CPU)["de"], 8, CPU), spec.corpora["de"].validation().teacher.cut(0, 64)
    raw = rows.accuracy(scorer.score(rows).topk_ids[:, 0])
    assert best_reading(scorer.score_with_labels, rows, spec.teachers["de"].vocabulary).scores["accuracy"] > raw + 0.05


def test_german_bert_reads_its_placeholders_in_training_and_english_bert_has_none(corpus):
    spec = spec_of({"teachers": "en,de", "corpus": [corpus("en"), corpus("de")], "seq_len": 64, "max_text": "1MB"})
    aliases, tokens = teacher_aliases(spec, spec.load_teachers(CPU), CPU), spec.teachers["de"].vocabulary.tokens
    assert aliases.keys() == {"de"}
    found = {token: tokens[aliases["de"][number]] for number, token in tokens.items()}
    assert (found["."], found[","], found["und"]) == ("[unused_punctuation0]", "[unused_punctuation1]", "und")


def test_two_ranks_learn_both_languages_and_export_a_stock_model(corpus, tmp_path):
    size = ["--student=tiny", "--steps=200", "--batch-size=16", "--seq-len=32"]
    text = ["--teachers=en,de", "--corpus", corpus("en"), "--corpus", corpus("de")]
    run(*deepspeed(2), "--module", "streamdistill", "train", *text, *size, "--out", tmp_path)
    for scores in validations_of(tmp_path)[200].values():
        assert_reads_context(scores)
    answers = json.loads(run(sys.executable, "-c", FILL_MASK_WITHOUT_US, tmp_path / "model").splitlines()[-1])
    assert "." in answers
    assert not [answer for answer in answers if re.fullmatch(r"\[.+\]", answer)]


@pytest.mark.parametrize("english", ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"])
def test_teachers_of_other_families_give_the_layers_and_most_targets(english, corpus, tmp_path):
    values = {"teachers": f"en={english},de", "corpus": [corpus("en"), corpus("de")], "max_text": "1MB"}
    values |= {"student": "small", "vocabulary": "used", "steps": 100, "batch_size": 16, "seq_len": 32, "out": tmp_path}
    spec = spec_of(values | {"seq_len": 512, "batch_size": 128})
    assert english in spec.backbone.description
    assert all((batch.teacher_index >= 0).mean() > 0.85 for batch in spec.sampler.batches(1).values())
    streamdistill.train(**values)
    assert_reads_context(validations_of(tmp_path)[100]["en"])


def test_three_teachers_of_two_architectures(corpus, tmp_path):
    teachers = "en=distilbert/distilbert-base-cased,de,it=google-bert/bert-base-multilingual-cased"
    size = {"student": "tiny", "steps": 40, "batch_size": 6, "seq_len": 32, "eval_every": 0, "log_every": 1}
    texts = list(map(corpus, ["en", "de", "it"]))
    streamdistill.train(teachers=teachers, corpus=texts, max_text="1MB", out=tmp_path, **size)
    assert all(min(counts.values()) > 0 for counts in column(tmp_path, "sequences"))
    losses = column(tmp_path, "kd_loss")
    assert sum(losses[-10:]) / 10 < sum(losses[:10]) / 10 - 0.5


def test_the_demo_learns_unseen_german_and_keeps_its_english(tmp_path):
    output = run(*PROGRAM, "demo", cwd=tmp_path)
    rows = re.findall(r"(en|de) +(\d+)% +(\d+)% +(\d+)% +(\d+)%", output)
    (_, _, english, its_teacher), (constant, before, german, _) = ([*map(int, row[1:])] for row in rows)
    assert english > 0.9 * its_teacher and german > max(before + 5, 2 * constant)
    assert not list(tmp_path.iterdir())
