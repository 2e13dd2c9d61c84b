import json

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import streamdistill
from streamdistill import UserError
from streamdistill.evaluation.examples import Translation
from streamdistill.evaluation.protocol import data_name
from streamdistill.evaluation.tasks import TASKS
from tests.support.pairs import mean_state
from tests.support.world import make_documents, write_lines


def test_scores_and_predictions_equal_a_search_with_stock_transformers(world, tmp_path):
    firsts = sorted({text for text in make_documents("aa", 60) if 25 < len(text) < 70 and "?" not in text})
    seconds = [f"{text.partition(' ')[2]} dar kelb {number}" for number, text in enumerate(firsts)]
    files = write_lines(tmp_path / "a.aa", [*firsts, ""]), write_lines(tmp_path / "a.bb", [*seconds, "alone"])
    folder, data = world.start("bert"), f"{files[0]},{files[1]}"
    evaluation = streamdistill.evaluate(
        model={"m": str(folder)}, task="retrieval", data=data, predictions=tmp_path / "p"
    )

    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    first, second = (
        torch.stack([mean_state(model, tokenizer(text).input_ids) for text in side]) for side in (firsts, seconds)
    )
    cosines, expected = torch.cosine_similarity(first[:, None], second, dim=2), {}
    for direction, table in (("", cosines), ("reverse_", cosines.T)):
        ranks = [1 + row.argsort(descending=True).tolist().index(number) for number, row in enumerate(table)]
        expected[f"{direction}p_at_1"] = 100 * ranks.count(1) / len(ranks)
        expected[f"{direction}mrr"] = 100 * sum(1 / rank for rank in ranks) / len(ranks)
    assert len({*expected.values()}) > 2 and 0 < expected["p_at_1"] < 100
    assert {result.metric: result.mean for result in evaluation.results} == pytest.approx(expected)
    assert evaluation.baselines[0].score == pytest.approx(100 / len(firsts))
    lines = [*map(json.loads, next((tmp_path / "p").rglob("*.jsonl")).read_text().splitlines())]
    assert [line["predicted"] for line in lines] == [seconds[best] for best in cosines.argmax(dim=1)]


def test_the_baseline_knows_that_a_word_has_several_translations():
    _, scores = TASKS["retrieval"].baseline([], [Translation(*pair) for pair in ("ax", "ay", "bz")])
    expected = {"p_at_1": (2 / 3 + 2 / 3 + 1 / 3) / 3, "mrr": (5 / 6 + 5 / 6 + 11 / 18) / 3}
    expected |= {"reverse_p_at_1": 1 / 2, "reverse_mrr": 3 / 4}
    assert scores == pytest.approx({name: 100 * score for name, score in expected.items()})


def test_too_few_pairs_are_refused(world, tmp_path):
    with pytest.raises(UserError, match="a search needs 2 or more"):
        streamdistill.evaluate(
            model=str(world.start("bert")), task="retrieval", data=write_lines(tmp_path / "a.tsv", ["a\tb"])
        )


def test_names_in_tables():
    assert data_name("flores/dev.mt,flores/dev.en") == "dev.mt,dev.en"
    assert data_name("topic-mt/test.tsv,topic-en/test.tsv") == "topic-mt,topic-en"
    assert data_name("mt,en=data/memory.tmx") == "memory.tmx mt,en"
