import json

import pytest
from transformers import AutoTokenizer

from streamdistill.analysis.health import sample
from tests.support.dense import DenseTeacher
from tests.support.running import spec_of
from tests.support.world import VOCABULARIES


def test_plan_agrees_with_counts_made_from_the_text_and_a_stock_teacher(cli, world, tmp_path):
    printed = cli(
        "plan",
        *world.plain_flags(steps=1000, alpha=0.5, devices=2, out=tmp_path / "run"),
        "--json",
        tmp_path / "plan.json",
    )
    plan = json.loads((tmp_path / "plan.json").read_text())
    aa, bb = plan["languages"]["aa"], plan["languages"]["bb"]
    first, second = map(set, VOCABULARIES.values())

    assert not (tmp_path / "run").exists()
    assert (aa["vocabulary"], bb["vocabulary"]) == (len(first), len(second))
    assert (aa["overlap"]["bb"], plan["union_vocabulary"]) == (len(first & second), len(first | second))
    assert f"the student has {len(first | second)} tokens" in printed
    assert aa["natural_share"] == pytest.approx(aa["sequences"] / (aa["sequences"] + bb["sequences"]))
    assert aa["share"] / bb["share"] == pytest.approx((aa["sequences"] / bb["sequences"]) ** 0.5)
    assert aa["passes"] == pytest.approx(8000 * aa["share"] / aa["sequences"], rel=1e-3)
    assert (aa["loss_weight"], aa["kd_weight"]) == (1, "anneal")
    assert (plan["devices"], plan["micro_batch_size"]) == (2, 4)

    tokens = AutoTokenizer.from_pretrained(world.teacher("aa")).tokenize(world.corpus("aa").read_text())
    assert aa["documents"] == 150
    assert aa["sequences"] + aa["validation_sequences"] == pytest.approx((len(tokens) + 150) / 14, abs=2)
    assert aa["health"]["unknown_share"] == pytest.approx(tokens.count("[UNK]") / len(tokens))

    teacher = DenseTeacher(world.teacher("aa"))
    rows = sample(spec_of(world.plain()).corpora["aa"], 16).teacher
    assert aa["health"]["accuracy"] == pytest.approx(teacher.scores(rows)["accuracy"])
    answers = [pair for _, _, labels, logits in teacher.rows(rows) for pair in zip(labels, logits, strict=True)]
    expected = {
        "top_k_mass": sum(float(logits.softmax(0).topk(8).values.sum()) for _, logits in answers),
        "impossible_share": sum(not teacher.is_possible(int(logits.argmax())) for _, logits in answers),
    }
    for name, total in expected.items():
        assert total > 0
        assert aa["health"][name] == pytest.approx(total / len(answers), rel=1e-4)
