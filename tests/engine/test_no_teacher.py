"""Languages with no teacher or a borrowed one."""

import json
import unicodedata

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForMaskedLM, AutoTokenizer, BertForMaskedLM

import streamdistill
from streamdistill import Settings, UserError
from streamdistill.student.init.embeddings import EmbeddingTable, merge_embeddings
from streamdistill.vocabulary.learning import learned_vocabulary
from streamdistill.vocabulary.rules import TextRules
from streamdistill.vocabulary.union import UnionVocabulary
from tests.support.dense import DenseRow, DenseTeacher, dense_losses, dense_rows, masked_count
from tests.support.many_runs import train, train_on_ranks
from tests.support.running import CONFIGS, column, snapshot, spec_of, validations_of, weights_of
from tests.support.world import ROLES, make_documents, make_teacher, write_lines

LETTERS = "abdehijklmnorstwxzfcgMRZ"
BORROWED = [*ROLES, ".", "?", "7", "ke", "##lb", "Roma", *LETTERS, *(f"##{it}" for it in LETTERS)]


@pytest.fixture(scope="module")
def borrowed(tmp_path_factory):
    """It spells `aa`, but for ġ, ħ, ż and Ż."""
    return make_teacher(tmp_path_factory.mktemp("borrowed"), BORROWED)


def continued(world, model, **changes):
    values = world.plain(["aa"], teachers="aa=none", init=str(model), tokenization="student") | changes
    return {name: value for name, value in values.items() if name != "student"}


def untaught_rows(rows, spec):
    tokens = {number: token for token, number in spec.teachers["aa"].vocabulary.tokenizer.get_vocab().items()}
    vocabulary = spec.union.tokenizer(64).get_vocab()
    for row in (rows.cut(number, number + 1) for number in range(len(rows))):
        ids, labels = (
            [vocabulary[tokens[it]] for it in part] for part in (row.input_ids[0, : row.lengths[0]], row.labels)
        )
        yield DenseRow(ids, row.positions.tolist(), labels, torch.zeros(len(labels), len(vocabulary)))


@pytest.mark.parametrize("own_teacher", [False, True])
def test_each_language_has_its_own_weight_of_distillation(own_teacher, world, tmp_path):
    values = world.plain(steps=1, lr=0.3, warmup=0, clip_norm=0, micro_batch_size=2, share="aa=0.4", kd_weight=["0.8"])
    if own_teacher:
        values["kd_weight"].append("aa=0.3")
    else:
        values["teachers"] = f"aa=none,bb={world.teacher('bb')}"
    spec, weights = spec_of(values), {"aa": 0.3 * own_teacher, "bb": 0.8}
    torch.manual_seed(0)
    student, batch, loss = BertForMaskedLM(spec.student), spec.sampler.batches(1), 0
    for language, group in batch.items():
        teachers = {language: DenseTeacher(world.teacher(language))}
        taught = dense_rows({language: group}, teachers, spec.union.tokenizer(64))
        kd, mlm = dense_losses(student, list(taught if weights[language] else untaught_rows(group.teacher, spec)))
        loss += (
            (weights[language] * kd + (1 - weights[language]) * mlm) * len(group.student.labels) / masked_count(batch)
        )
    loss.backward()

    config = json.loads((CONFIGS / "zero2.json").read_text()) | {"zero_allow_untested_optimizer": True}
    (tmp_path / "zero2.json").write_text(json.dumps(config))
    train(**values, sgd=True, out=tmp_path / "one")
    train_on_ranks(2, [values | {"sgd": True, "deepspeed": tmp_path / "zero2.json", "out": tmp_path / "two"}], tmp_path)
    for run in (tmp_path / "one", tmp_path / "two"):
        assert column(run, "loss") == pytest.approx([loss.item()], rel=2e-5)
        assert ("teacher_loss" in validations_of(run)[1]["aa"]) == own_teacher
        for name, parameter in student.named_parameters():
            torch.testing.assert_close(parameter - weights_of(run)[name], 0.3 * parameter.grad, rtol=1e-3, atol=5e-7)


def test_alone_it_is_plain_pre_training_whose_student_can_teach(world, tmp_path):
    values = world.values(corpus=f"aa={world.corpus('aa')}", teachers="aa=none", steps=40, lr=0.01)
    model = streamdistill.train(**values, out=tmp_path / "first")
    assert set(column(tmp_path / "first", "lambda")) == {0}
    assert column(tmp_path / "first", "loss")[-1] < 0.7 * column(tmp_path / "first", "loss")[0]
    assert AutoTokenizer.from_pretrained(model).tokenize("Żejt ġobon.") == ["Żejt", "ġobon", "."]
    assert "began with random weights" in (model / "README.md").read_text()
    assert streamdistill.plan(**values).languages["aa"].health is None
    assert streamdistill.plan(**values | {"teachers": f"aa={model}"}).languages["aa"].health.unknown_share == 0


def test_it_joins_the_default_method_and_resumes_exactly(world, tmp_path):
    values = world.values(steps=4, save_every=2, dropout=0.1, extend_vocab=["aa=20", "bb=5"])
    values["teachers"] = {"aa": "none", "bb": world.deep_teacher("bb")}
    train(**values, out=tmp_path / "whole")
    train(**values, out=tmp_path / "broken", stop_after=2)
    train(**values | {"work_dir": tmp_path / "work"}, out=tmp_path / "broken")  # which learns the tokens again
    assert min(column(tmp_path / "whole", "hidden_loss")) > 0
    torch.testing.assert_close(weights_of(tmp_path / "broken"), weights_of(tmp_path / "whole"), rtol=0, atol=0)


def test_it_trains_beside_a_cached_language(world, tmp_path):
    cache = streamdistill.cache(**world.plain(["bb"]), out=tmp_path / "cache")
    values = world.plain(teachers=f"aa=none,bb={world.teacher('bb')}", mask_passes=1)
    streamdistill.train(**values, out=tmp_path / "live")
    streamdistill.train(**values, cache=cache, out=tmp_path / "cached")
    assert column(tmp_path / "cached", "loss") == pytest.approx(column(tmp_path / "live", "loss"), abs=1e-3)


def test_continued_pre_training_starts_as_the_model_and_adds_only_characters(world, borrowed, tmp_path):
    student = streamdistill.train(**continued(world, borrowed, lr=0), out=tmp_path)
    (old, before), (new, after) = (
        (AutoTokenizer.from_pretrained(it), AutoModelForMaskedLM.from_pretrained(it)) for it in (borrowed, student)
    )
    assert {len(it.removeprefix("##")) for it in new.get_vocab().keys() - old.get_vocab().keys()} == {1}
    logits = [model(**it("kelb [MASK].", return_tensors="pt")).logits for it, model in ((old, before), (new, after))]
    torch.testing.assert_close(logits[1][..., new.convert_tokens_to_ids(BORROWED)], logits[0])
    text = world.corpus("aa").read_text(encoding="utf-8")
    assert "[UNK]" in old.tokenize(text) and "[UNK]" not in new.tokenize(text)


@pytest.mark.parametrize("as_teacher", [False, True])
def test_learned_entries_start_from_their_subwords(as_teacher, world, borrowed, tmp_path):
    values = continued(world, borrowed, lr=0, extend_vocab="aa=200")
    if as_teacher:
        values |= {"teachers": f"aa={borrowed}", "init": "teachers", "student": str(borrowed / "config.json")}
    tokenizer = AutoTokenizer.from_pretrained(streamdistill.train(**values, out=tmp_path))
    name = "bert.embeddings.word_embeddings.weight"
    old, new = load_file(borrowed / "model.safetensors")[name], weights_of(tmp_path)[name]
    for word, pieces in {"kelb": "ke ##lb", "ġobon": "g ##o ##b ##o ##n", "Roma": "Roma"}.items():
        (entry,) = tokenizer.encode(word, add_special_tokens=False)
        torch.testing.assert_close(new[entry], old[[BORROWED.index(it) for it in pieces.split()]].mean(dim=0))


def test_a_model_that_spells_all_of_a_word_beats_one_that_spells_it_in_fewer_pieces():
    def rows(tokens, vectors):
        vectors = torch.cat([torch.eye(5, 3), vectors])
        return EmbeddingTable(learned_vocabulary("", tokens, TextRules()), vectors, vectors[:, 0])

    shared, vectors = [f"w{number}" for number in range(30)], torch.eye(33)[:, 30:] + torch.rand(33, 3)
    body, other = rows([*shared, "##x"], vectors[:31]), rows([*shared, "##x", "ħ", "##u"], vectors)
    found, _ = merge_embeddings(UnionVocabulary({}, {"ħux": 0}, {}, {}, np.arange(1), TextRules()), body, [other])
    torch.testing.assert_close(found[0], vectors[30:].mean(dim=0))


def test_a_second_phase_keeps_the_held_out_text_and_the_source_models(world, borrowed, tmp_path):
    corpus = f"aa={write_lines(tmp_path / 'aa.txt', make_documents('aa', 9000))}"
    values = continued(world, borrowed, corpus=corpus, seq_len=5, eval_every=0, steps=1)
    first = streamdistill.train(**values, extend_vocab="aa=50", out=tmp_path / "first")

    def held_out(**changes):
        spec = spec_of(values | changes)
        rows = spec.corpora["aa"].validation().student
        rows.input_ids.ravel()[rows.positions] = rows.labels
        return spec.union.tokenizer(64).decode(rows.input_ids.ravel(), skip_special_tokens=True).replace(" ", "")

    assert held_out(extend_vocab="aa=50") == held_out(init=str(first)) != ""
    card = (streamdistill.train(**values | {"init": str(first)}, out=tmp_path / "second") / "README.md").read_text()
    assert f"| earlier: first layers | {borrowed.name} (a local model) |" in card and "--kd-weight" not in card


@pytest.mark.parametrize("vocabulary", ["union", "used"])
def test_no_character_of_the_corpus_is_unknown_in_the_form_it_was_saved_in(vocabulary, world, borrowed, tmp_path):
    text = "depoz\u0307itati 5\u2126 \u0958\u0932\u092e ġobon"  # a separate dot, the ohm sign, a letter that NFC splits
    corpus = f"aa={write_lines(tmp_path / 'aa.txt', [text, *make_documents('aa', 20)])}"
    student = streamdistill.train(
        **continued(world, borrowed, corpus=corpus, vocabulary=vocabulary), out=tmp_path / "run"
    )
    spelled = "".join(AutoTokenizer.from_pretrained(student).tokenize(text)).replace("##", "")
    assert spelled == unicodedata.normalize("NFC", text).replace(" ", "")


def test_the_count_of_learned_entries_is_the_one_asked_for(world, borrowed):
    plain, extended = (spec_of(continued(world, borrowed, **it)).union for it in ({}, {"extend_vocab": "aa=7"}))
    assert len(extended) == len(plain) + 7


def test_the_best_step_is_kept_through_overfitting_and_a_stop(world, tmp_path):
    corpus = write_lines(tmp_path / "aa.txt", make_documents("aa", 40))
    values = world.plain(["aa"], teachers="aa=none", corpus=f"aa={corpus}", lr=0.03, warmup=0, lr_decay="none")
    values |= {"mask_passes": 1, "eval_every": 5}
    long = values | {"steps": 80, "save_every": 20, "keep_best": "aa", "out": tmp_path / "run"}
    train(**long, stop_after=70)
    kept = snapshot(tmp_path / "run/best-aa")
    train(**long)
    losses = {step: scores["aa"]["loss"] for step, scores in validations_of(tmp_path / "run").items()}
    best = min(losses, key=losses.get)
    assert 5 < best < 70 and snapshot(tmp_path / "run/best-aa") == kept

    train(**values | {"steps": best, "out": tmp_path / "short"})
    out = streamdistill.export(tmp_path / "run", tmp_path / "out", best="aa")
    torch.testing.assert_close(load_file(out / "model.safetensors"), weights_of(tmp_path / "short"), rtol=0, atol=0)
    card = (out / "README.md").read_text()
    assert f"after step {best} of 80" in card and f"| aa | {losses[best]:.3f} |" in card
    with pytest.raises(UserError, match="no best step for 'aa'"):
        streamdistill.export(tmp_path / "short", tmp_path / "none", best="aa")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"kd_weight": "mt=0.5"}, "needs a teacher, and 'mt' has none"),
        ({"kd_weight": "de=0"}, "--kd-weight names 'de'"),
        ({"kd_weight": "it=2"}, "from 0 to 1"),
        ({"keep_best": "de"}, "--keep-best names 'de'"),
        ({"keep_best": "mt", "eval_every": 0}, "--eval-every 0 turns off"),
        ({"extend_vocab": "8000"}, "needs a language"),
        ({"extend_vocab": "mt=0"}, "--extend-vocab"),
        ({"extend_vocab": "it=10", "recipe": "thesis"}, "only the student's tokenizer has"),
    ],
)
def test_what_cannot_work_is_refused(values, message):
    with pytest.raises(UserError, match=message):
        Settings(teachers="mt=none,it", **values)


@pytest.mark.parametrize("command", [streamdistill.cache, streamdistill.bench])
def test_there_is_nothing_to_cache(command, tmp_path):
    with pytest.raises(UserError, match="'mt' has no teacher"):
        command(teachers="mt=none", out=tmp_path)
