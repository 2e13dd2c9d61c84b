import json
import shutil

import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer, BertConfig, BertForMaskedLM

import streamdistill
from streamdistill import UserError
from streamdistill.student.init.narrowing import narrowed
from tests.support.families import FAMILIES, SHAPE, make_family_teacher
from tests.support.running import weights_of
from tests.support.world import VOCABULARIES, make_documents, make_teacher


def load(folder):
    return AutoModelForMaskedLM.from_pretrained(folder).eval(), AutoTokenizer.from_pretrained(folder)


def untrained(world, folder, shape, **changes):
    (folder / "student.json").write_text(json.dumps(shape))
    values = world.values(student=str(folder / "student.json"), lr=0, steps=1, out=folder / "run")
    return streamdistill.train(**values | changes)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_student_of_its_teachers_shape_starts_with_the_same_answers(family, world, tmp_path):
    first = make_family_teacher(tmp_path / "first", family, make_documents("aa", 50))
    student, own = load(untrained(world, tmp_path, SHAPE, teachers={"aa": first, "bb": world.teacher("bb")}))
    teacher, theirs = load(first)
    words = ["ilma", "dar", "kelb"]
    ids = [theirs.encode(" " + word, add_special_tokens=False) for word in words]
    assert [len(it) for it in ids] == [1, 1, 1]

    def answers(model, tokenizer, ids):
        row = [tokenizer.cls_token_id, ids[0], tokenizer.mask_token_id, *ids[1:], tokenizer.sep_token_id]
        return model(torch.tensor([row])).logits[0][:, ids]

    expected = answers(teacher, theirs, [it for (it,) in ids])
    torch.testing.assert_close(answers(student, own, own.convert_tokens_to_ids(words)), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("init", ["teachers", "donor"])
def test_a_second_teachers_rows_are_turned_back_into_the_bodys_space(init, world, tmp_path):
    """The second teacher is the first with its space turned, stretched and shifted, and two entries renamed."""
    first = make_teacher(tmp_path / "first", VOCABULARIES["aa"])
    renamed = {"dar": "casa", "kelb": "cane"}
    second = make_teacher(tmp_path / "second", [renamed.get(it, it) for it in VOCABULARIES["aa"]])
    (model, tokenizer), (other, _) = load(first), load(second)
    rotation = torch.linalg.qr(torch.randn(16, 16)).Q
    with torch.no_grad():
        torch.nn.init.normal_(model.cls.predictions.bias)
        other.get_input_embeddings().weight.copy_(3 * model.get_input_embeddings().weight @ rotation + 1)
        other.cls.predictions.bias.copy_(model.cls.predictions.bias - 2)
    model.save_pretrained(first)
    other.save_pretrained(second)
    changes = {"teachers": {"aa": first, "bb": second}, "corpus": dict.fromkeys(["aa", "bb"], world.corpus("aa"))}
    if init == "donor":
        changes = {"teachers": {"aa": second}, "corpus": {"aa": world.corpus("aa")}, "init": str(first)}
    student, own = load(untrained(world, tmp_path, model.config.to_dict(), **changes))
    mine, theirs = own.convert_tokens_to_ids([*renamed.values()]), tokenizer.convert_tokens_to_ids([*renamed])
    for rows in (lambda it: it.get_input_embeddings().weight, lambda it: it.cls.predictions.bias):
        torch.testing.assert_close(rows(student)[mine], rows(model)[theirs], atol=1e-3, rtol=0)


def test_a_narrow_student_keeps_what_its_teachers_layers_do():
    """The teacher uses 14 of its 32 directions, two heads of four, and half of its neurons. So little is lost."""
    torch.manual_seed(0)
    shape = {"vocab_size": 200, "num_hidden_layers": 2, "max_position_embeddings": 16, "initializer_range": 0.15}
    wide = BertForMaskedLM(BertConfig(hidden_size=32, num_attention_heads=4, intermediate_size=64, **shape)).eval()
    used = torch.linalg.qr(torch.eye(32).sub(1 / 32) @ torch.randn(32, 14)).Q
    used = used @ used.T
    with torch.no_grad():
        for table in (it.weight for it in wide.bert.embeddings.children() if isinstance(it, torch.nn.Embedding)):
            table.copy_(table @ used)
        wide.bert.embeddings.token_type_embeddings.weight.zero_()
        for layer in wide.bert.encoder.layer:
            for dense, idle in ((layer.attention.output.dense, slice(8, 24)), (layer.output.dense, slice(0, 64, 2))):
                dense.weight.copy_(2 * used @ dense.weight)
                dense.weight[:, idle] = 0
    ids = torch.randint(200, (64, 16))
    config = BertConfig(hidden_size=16, num_attention_heads=2, intermediate_size=32, **shape)
    narrow = narrowed(wide, config, ids, torch.full([200], 1 / 200)).eval()

    def likeness(first, second):
        grams = [torch.cov(it.flatten(0, 1).sub(it.mean((0, 1)))).flatten() for it in (first, second)]
        return torch.cosine_similarity(*grams, dim=0)

    goal = wide.bert(ids).last_hidden_state
    assert likeness(narrow.bert(ids).last_hidden_state, goal) > 0.85 > 0.7 > likeness(narrow.bert.embeddings(ids), goal)


def test_plan_names_the_first_teacher_that_fits_or_says_why_none_does(world):
    teachers = {"bb": world.teacher("bb"), "aa": world.folder / "deep-aa"}
    plan = streamdistill.plan(**world.values(teachers=teachers))
    assert plan.start == f"the layers of the 'aa' teacher, {teachers['aa']}"
    assert 0.3 < plan.languages["aa"].health.taught_share < 1
    start = streamdistill.plan(**world.values(teachers=teachers, student="tiny")).start
    assert start.startswith(
        "random weights, as no teacher's layers fit the student: that of 'bb' has num_hidden_layers 1"
    )


def test_a_cached_run_starts_as_a_live_one_and_needs_its_teacher_only_then(world, tmp_path):
    teacher = shutil.copytree(world.folder / "deep-bb", tmp_path / "teacher")
    values = world.values(teachers={"bb": teacher}, corpus={"bb": world.corpus("bb")}, lr=0, save_every=1)
    cache = streamdistill.cache(**values | {"out": tmp_path / "cache"})
    streamdistill.train(**values | {"tokenization": "teacher", "out": tmp_path / "live"})
    streamdistill.train(**values | {"cache": cache, "out": tmp_path / "cached"})
    torch.testing.assert_close(weights_of(tmp_path / "cached"), weights_of(tmp_path / "live"), rtol=0, atol=0)

    shutil.rmtree(teacher)
    shutil.rmtree(tmp_path / "cached/model")
    assert streamdistill.train(**values | {"cache": cache, "out": tmp_path / "cached"}).is_dir()
    for command in (streamdistill.train, streamdistill.prepare):
        with pytest.raises(UserError, match="--init random needs no teacher"):
            command(**values | {"cache": cache, "out": tmp_path / "new"})
    with pytest.raises(UserError, match="a cache holds rows in its teachers' tokens"):
        streamdistill.train(**values | {"cache": cache, "tokenization": "student"})
