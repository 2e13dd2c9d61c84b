"""No run, cache or learned vocabulary of a corpus trains on what another validates on."""

import json
import random
import re
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamdistill
from streamdistill.data import repeats
from streamdistill.data.holdout import held_out_spans
from tests.support.running import spec_of
from tests.support.world import make_documents, write_lines


def words_of(text):
    return tuple(re.findall(r"\w+", text.lower()))


def ngrams(words, n):
    return {words[start : start + n] for start in range(len(words) - n + 1)}


LINES = st.lists(st.sampled_from(["a", "A", "ab", "ba", "c", "é", ",", " "]), max_size=6).map(" ".join)


@given(st.lists(LINES, max_size=6), st.lists(st.lists(LINES, max_size=3), max_size=3))
def test_what_stays_held_out_shares_no_paragraph_or_ngram_with_the_rest(paragraphs, batches):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(repeats, "NGRAM_WORDS", 3)
        finder = repeats.RepeatFinder(paragraphs)
        for batch in batches:
            finder.see(batch)
        kept = finder.unrepeated()
    training = [*(line for batch in batches for line in batch), *(line for line in paragraphs if line not in kept)]
    for held in map(words_of, kept):
        assert held
        assert all(held != words and not ngrams(held, 3) & ngrams(words, 3) for words in map(words_of, training))


def test_only_repeated_paragraphs_leave_the_validation_text():
    run = " ".join("abcdefghijklm")
    finder = repeats.RepeatFinder(["See also", "on no account", f"x {run} y", "* * *", f"z {run[:-2]}"])
    finder.see(["first\nSEE  ALSO:", "no on account", f"{run.upper()}, indeed"])
    assert finder.unrepeated() == ["on no account", f"z {run[:-2]}"]


@pytest.mark.parametrize(
    ("letters", "length"), [("กขคงจฉชซญดตถทนบ", 40), ("가나다라마바사아자차", 18), ("abcdefgh", 35)]
)
def test_a_sentence_is_found_inside_a_paragraph_and_a_paragraph_by_its_sentences(letters, length):
    chance = random.Random(0)
    first, second, third, *fresh = ("".join(chance.choices(letters, k=length)) for _ in range(9))
    mostly_new = " ".join([*fresh[:4], first])
    finder = repeats.RepeatFinder([fresh[4], first, f"{second}. {third}.", fresh[5][:20], mostly_new])
    finder.see([f"{third}!", f"xy {first} (z)", second])
    assert finder.unrepeated() == [fresh[4], fresh[5][:20], mostly_new]


@pytest.fixture(scope="module")
def paragraphs():
    """Each has a number of its own, spelled in tokens that every vocabulary here has."""
    texts = make_documents("aa", 6000)
    return [f"[ {' '.join(str(number))} ] {text[:40].rpartition(' ')[0]}" for number, text in enumerate(texts)]


@pytest.fixture(scope="module")
def corpus(paragraphs, tmp_path_factory):
    chance = random.Random(0)
    documents = [
        [*paragraphs[first : first + 3], chance.choice(paragraphs), paragraphs[0]] for first in range(0, 6000, 3)
    ]
    lines = (json.dumps({"text": "\n".join(document)}) for document in documents + documents[:500])
    return write_lines(tmp_path_factory.mktemp("corpus") / "aa.jsonl", lines)


def numbers_in(spec, batch):
    rows = batch.student
    ids = rows.input_ids.copy()
    ids.flat[rows.positions] = rows.labels
    text = spec.union.tokenizer(64).decode(ids.ravel(), skip_special_tokens=True)
    return set(re.findall(r"\[(\d+)\]", "".join(text.split())))


def test_no_phase_cache_or_cap_validates_on_what_another_trains_on(world, corpus, paragraphs, tmp_path):
    inputs = {"corpus": f"aa={corpus}", "eval_every": 0}
    short, long = (
        streamdistill.cache(**world.plain(["aa"], **inputs, seq_len=length, out=tmp_path / f"cache-{length}"))
        for length in (8, 64)
    )
    first = str(streamdistill.train(**world.plain(["aa"], **inputs, cache=short, seq_len=8, out=tmp_path / "first")))
    runs = [
        world.plain(["aa"], **inputs, cache=short, seq_len=8),
        world.plain(["aa"], **inputs, cache=long, seq_len=64, init=first),
        world.values(["aa"], **inputs, seq_len=64, init=first),
        world.values(["aa"], **inputs, seq_len=32, max_text="50kB"),
        world.values(["aa"], **inputs, teachers="aa=none"),
    ]
    trained, validated = [], []
    for spec in map(spec_of, runs):
        rows = np.arange(len(spec.corpora["aa"]))
        trained.append(numbers_in(spec, spec.corpora["aa"].masked(rows, 0 * rows)))
        validated.append(numbers_in(spec, spec.corpora["aa"].validation()))
    assert len(validated[0]) > 20
    assert all(numbers == validated[0] for numbers in validated)
    assert not set.union(*trained) & validated[0]
    assert len(trained[0] | validated[0]) == len(paragraphs)  # a repeated paragraph is trained on, not dropped


def test_no_token_is_learned_from_validation_text(world, tmp_path):
    names = ["".join(letters) for letters in combinations("bcdfghjklmnpq", 4)]
    corpus = write_lines(tmp_path / "a.txt", [f"{name} " * 12 for name in names])
    spec = spec_of(world.values(["aa"], teachers="aa=none", corpus=f"aa={corpus}"))
    rows, tokenizer = spec.corpora["aa"].validation().student, spec.union.tokenizer(64)
    rows.input_ids.flat[rows.positions] = rows.labels
    held_out = set(tokenizer.decode(rows.input_ids[rows.input_ids > 4]).split())
    assert len(held_out) > 10
    assert set(names) - tokenizer.get_vocab().keys() == held_out


def test_about_one_percent_is_held_out_in_any_order_with_all_its_copies(tokenize, paragraphs, tmp_path, monkeypatch):
    monkeypatch.setattr("streamdistill.data.holdout._CANDIDATE_BYTES", 10_000)  # as if the corpus were large
    monkeypatch.setattr("streamdistill.data.passages._BATCH_PASSAGES", 100)
    documents = paragraphs * 2
    forward, backward = (tokenize(write_lines(tmp_path / f"{step}.txt", documents[::step])) for step in (1, -1))
    (held, skipped), (held_backward, _) = (
        [sorted(store.tokens[start:end].tolist() for start, end in spans) for spans in held_out_spans(store)]
        for store in (forward, backward)
    )
    assert held == held_backward
    assert skipped == sorted(held * 2)
    assert sum(map(len, skipped)) == pytest.approx(len(forward.tokens) / 100, rel=0.1)


@pytest.mark.parametrize(
    ("text", "seq_len", "rows"),
    [
        (lambda paragraphs: paragraphs, 4, 256),
        (lambda paragraphs: paragraphs[:40], 16, 0),
        (lambda paragraphs: paragraphs[:1] * 500, 16, 0),
        (lambda paragraphs: [" ".join(paragraphs[:200])], 64, 2),
        (lambda paragraphs: [" ".join(paragraphs[:200])] * 2, 64, 2),
    ],
    ids=["at most 256 rows", "none under 2 kB", "copies of one document", "one document", "one document twice"],
)
def test_validation_size(text, seq_len, rows, paragraphs, world, tmp_path):
    corpus = f"aa={write_lines(tmp_path / 'a.txt', text(paragraphs))}"
    assert len(spec_of(world.plain(["aa"], corpus=corpus, seq_len=seq_len)).corpora["aa"].validation()) == rows


def test_validation_ignores_the_seed_the_partners_and_eval_every(world):
    first = spec_of(world.plain()).corpora["bb"]
    second = spec_of(world.plain(["bb"], seed=5, eval_every=0, mask_passes=1)).corpora["bb"]
    assert len(first) == len(second)
    np.testing.assert_equal(vars(first.validation().teacher), vars(second.validation().teacher))
