"""The model card describes the run that happened."""

import shutil

import pytest
from huggingface_hub import ModelCard

import streamdistill
from tests.evaluation.test_saving import run_usage


@pytest.fixture(scope="module")
def teachers(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("licensed")
    for language, licence in (("aa", "mit"), ("bb", "cc-by-nc-sa-4.0")):
        shutil.copytree(world.deep_teacher(language), folder / language)
        (folder / language / "README.md").write_text(f"---\nlicense: {licence}\n---\n")
    return {language: str(folder / language) for language in ("aa", "bb")}


def test_inherited_weights_bring_their_licence_also_to_a_second_phase(world, teachers, tmp_path):
    first = streamdistill.train(**world.values(teachers=teachers), out=tmp_path / "first")
    second = streamdistill.train(**world.values(teachers="aa=none,bb=none", init=str(first)), out=tmp_path / "second")
    for card in (ModelCard.load(folder / "README.md") for folder in (first, second)):
        assert card.data.license == "cc-by-nc-sa-4.0"
        assert "bb (a local model), whose licence (cc-by-nc-sa-4.0) **forbids commercial use" in card.text
    card = ModelCard.load(first / "README.md")
    assert "distillation for aa, bb" in card.text and "MergeDistill" in card.text and "@misc" in card.text
    assert "teacher's loss" not in card.text  # which is on other tokens
    assert [result.dataset_name for result in card.data.eval_results] == ["held-out aa text", "held-out bb text"]
    assert len(run_usage(first, before="dar", after="kelb")) == 5


def test_a_run_with_no_distillation_and_no_inherited_weights_claims_neither(world, teachers, tmp_path):
    model = streamdistill.train(**world.values(teachers=teachers, kd_weight=0, init="random"), out=tmp_path)
    card = ModelCard.load(model / "README.md")
    assert card.data.license is None and "| vocabulary for bb | bb (a local model) |  | cc-by-nc-sa-4.0 |" in card.text
    assert not any(word in card.text.partition("## Citations")[0] for word in ("istillation", "teacher", "inherits"))
    assert "MergeDistill" not in card.text
