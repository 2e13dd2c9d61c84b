"""Rows in the student's own tokens, checked against the tokenizers' offsets in the text itself."""

import io
import json
import unicodedata

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from streamdistill import Progress, Settings
from streamdistill.data.corpus import Corpus
from streamdistill.data.store import SegmentIndex, SegmentIndexWriter
from streamdistill.data.text import CorpusText
from streamdistill.models import load as loading
from streamdistill.vocabulary.union import unite
from tests.support.families import FAMILIES, make_family_teacher
from tests.support.running import spec_of
from tests.support.world import write_lines

TAUGHT = ["the Pizza was in Ġnien (Malta), it's ġobon and pizzas 42.", "The cat sat; pizzas Żejt ħobż"] * 3
PARTNERS = ["Pizzeria Thema catering (atin) Maltas obo gnien zejt"]
PARTS = [*" ".join(TAUGHT + PARTNERS).split(), "THE", "’", "),", "中文", "😀", "é", "²", "\u200b", "\u0301", "[MASK]"]
TEXTS = st.lists(
    st.tuples(st.sampled_from(PARTS), st.sampled_from([" ", " ", " ", "", "\n", "  ", "\xa0"])), max_size=12
)
DOCUMENTS = st.lists(TEXTS.map(lambda parts: "cat " + "".join(map("".join, parts))), min_size=1, max_size=3)
SEQ_LEN = 14


@pytest.fixture(scope="module")
def teachers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    folders = {family: make_family_teacher(folder / family, family, TAUGHT) for family in FAMILIES}
    folders["partner"] = make_family_teacher(folder / "partner", "cased", PARTNERS)
    return {
        name: (loading.inspect(loading.locate(str(it))), AutoTokenizer.from_pretrained(it))
        for name, it in folders.items()
    }


def stream(tokenizer, documents):
    """Each token of all documents, with the characters that it stands for, less white space."""
    tokens = []
    for number, text in enumerate(documents):
        found = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, split_special_tokens=True)
        for token, (start, end) in zip(found["input_ids"], found["offset_mapping"], strict=True):
            blank = not tokenizer.decode([token]).strip()
            tokens.append((token, {(number, at) for at in range(start, end) if not (blank or text[at].isspace())}))
        tokens.append((tokenizer.sep_token_id, {(number, len(text))}))
    return tokens[:-1]


def unmasked(rows):
    ids = rows.input_ids.copy()
    ids.flat[rows.positions] = rows.labels
    return [row[1 : length - 1].tolist() for row, length in zip(ids, rows.lengths, strict=True)]


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=30, phases=[Phase.generate])
@given(documents=DOCUMENTS, seed=st.integers(0, 9), prune=st.booleans())
def test_the_ids_are_the_exported_tokenizers_and_hidden_characters_are_hidden_from_both(
    family, teachers, tmp_path_factory, documents, seed, prune
):
    folder, (teacher, stock) = tmp_path_factory.mktemp("case"), teachers[family]
    documents = [unicodedata.normalize("NFC", text).replace("\u200b", " ").strip() for text in documents]
    source = write_lines(folder / "text.jsonl", map(json.dumps, documents))
    options = Settings(
        teachers="xx=x", corpus={"xx": source}, work_dir=folder, seq_len=SEQ_LEN, mask_rate=0.3, seed=seed
    )
    text = CorpusText("xx", options, Progress())
    union = unite({"xx": teacher.vocabulary, "yy": teachers["partner"][0].vocabulary}, text.characters())
    store = text.tokens(teacher.vocabulary, union)
    union = union.pruned(store.student_counts > 0) if prune else union
    corpus = Corpus("xx", store, union, options, teacher_max_length=64)
    numbers = np.arange(len(corpus))
    rows = corpus.masked(numbers, 0 * numbers)
    union.tokenizer(64).save_pretrained(folder / "exported")
    exported = AutoTokenizer.from_pretrained(folder / "exported")
    own, theirs = stream(exported, documents), stream(stock, documents)

    assert [token for row in unmasked(rows.student) for token in row] == [token for token, _ in own]
    assert exported.unk_token_id not in [token for token, _ in own]

    for number in numbers:
        row = rows.cut(number, number + 1)
        mine, (read,) = own[number * (SEQ_LEN - 2) :][: SEQ_LEN - 2], unmasked(row.teacher)
        first = min(min(characters) for _, characters in mine)
        starts = [at for at in range(len(theirs)) if [token for token, _ in theirs[at : at + len(read)]] == read]
        start = max(at for at in starts if min(next(it for _, it in theirs[at:] if it)) <= first)
        sides = [(mine, row.student, exported), (theirs[start : start + len(read)], row.teacher, stock)]
        chosen, hidden, visible = set(), set(), set()
        for tokens, side, tokenizer in sides:
            for column, (_, characters) in enumerate(tokens, 1):
                (chosen if column in side.positions else visible).update(characters)
                if side.input_ids[0, column] == tokenizer.mask_token_id:
                    hidden.update(characters)
        assert not chosen & visible
        for tokens, side, tokenizer in sides:
            for column, (_, characters) in enumerate(tokens, 1):
                assert not characters & hidden or side.input_ids[0, column] == tokenizer.mask_token_id

        for position, label, answer in zip(row.student.positions, row.student.labels, row.teacher_index, strict=True):
            piece, characters = exported.convert_ids_to_tokens(int(label)).removeprefix("##"), mine[position - 1][1]
            if answer >= 0:
                token, its_characters = sides[1][0][row.teacher.positions[answer] - 1]
                assert its_characters == characters
                assert row.token_alignment[0, position] == row.teacher.positions[answer]
                assert stock.decode([token]).strip().removeprefix("##") == piece


@pytest.mark.parametrize("family", FAMILIES)
def test_words_that_both_have_whole_get_the_teachers_targets_unless_their_case_differs(family, teachers, tmp_path):
    source = write_lines(tmp_path / "text.txt", ["the was the pizzas The was"])
    folders = {"xx": teachers[family][0].source.name, "yy": teachers["partner"][0].source.name}
    spec = spec_of({"teachers": folders, "corpus": {"xx": source, "yy": source}, "seq_len": 24, "mask_rate": 1})
    rows = spec.corpora["xx"].masked(np.array([0]), np.array([0]))
    pieces = spec.union.tokenizer(64).convert_ids_to_tokens(rows.student.labels.tolist())
    taught = [piece for piece, answer in zip(pieces, rows.teacher_index, strict=True) if answer >= 0]
    assert {"was", "pizzas"} <= set(taught)
    assert family != "uncased" or pieces[pieces.index("pizzas") + 1] not in taught


@pytest.mark.parametrize(("version", "taught"), [(1, [True] * 4), (2, [False, True, True, False])])
def test_the_teacher_gives_no_target_at_either_end_of_its_row(version, taught, world, tmp_path):
    text = write_lines(tmp_path / "text.txt", ["dar kelb xemx ilma"])
    values = world.plain(["aa"], corpus={"aa": text}, tokenization="student", mask_rate=1, format_version=version)
    assert (spec_of(values).corpora["aa"].masked(np.array([0]), np.array([0])).teacher_index >= 0).tolist() == taught


def test_roberta_s_space_mark_is_not_the_maltese_letter(teachers):
    vocabulary, stock = teachers["bpe"][0].vocabulary, teachers["bpe"][1]
    assert [vocabulary.tokens.get(it) for it in stock.encode(" was", add_special_tokens=False)] == ["was"]
    assert vocabulary.tokens.get(stock.convert_tokens_to_ids("Ġ")) is None
    assert not any(token.startswith("Ġ") and not "Ġnien".startswith(token) for token in vocabulary.tokens.values())


def test_control_characters_before_a_document_change_nothing(teachers, tmp_path):
    def fingerprint(text):
        options = Settings(teachers="xx=x", corpus={"xx": write_lines(tmp_path / "it.txt", [text])}, work_dir=tmp_path)
        return CorpusText("xx", options, Progress()).tokens(teachers["sentencepiece"][0].vocabulary).fingerprint

    assert fingerprint("\x08\x7fThe cat") == fingerprint("The cat")


def test_both_tokenizations_hold_out_the_same_text_and_mask_at_the_same_rate(world):
    own, theirs = (spec_of(world.plain(tokenization=it, mask_rate=0.15)).corpora["bb"] for it in ("student", "teacher"))
    held_out = [token for row in unmasked(theirs.validation().student) for token in row]
    assert len(held_out) > 50
    assert unmasked(own.validation().student)[0][:10] == held_out[:10]
    assert unmasked(own.validation().student)[-1][-2:] == held_out[-2:]
    numbers = np.arange(len(own) - 1)
    rows = own.masked(numbers, 0 * numbers).student
    assert len(rows.labels) / sum(token > 4 for row in unmasked(rows) for token in row) == pytest.approx(0.15, abs=0.01)


@given(st.lists(st.lists(st.booleans(), max_size=300), min_size=1, max_size=5), st.integers(0, 500))
def test_marks_count_and_find_as_a_plain_array_does(tmp_path_factory, batches, gap):
    batches, file = [*batches, [False] * gap], io.BytesIO()
    writer = SegmentIndexWriter(file)
    for batch in batches:
        writer.write(np.array(batch, dtype=bool))
    writer.finish()
    (path := tmp_path_factory.mktemp("marks") / "marks").write_bytes(file.getvalue())
    plain, marks = np.array([*(it for batch in batches for it in batch), True]), SegmentIndex(path)
    places = np.arange(len(plain))
    assert marks.at(places).tolist() == plain.tolist()
    assert marks.before(places).tolist() == (plain.cumsum() - plain).tolist()
    assert marks.place_of(np.arange(plain.sum())).tolist() == np.flatnonzero(plain).tolist()
