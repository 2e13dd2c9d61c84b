"""Packing pairs into rows, choosing them for a step, and holding some out."""

import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdistill.data.pairs.batch import StepPairs
from streamdistill.data.pairs.misalignment import describe_misalignment
from streamdistill.data.pairs.sampler import joined_sides
from streamdistill.data.pairs.sequences import Packer, Sequences
from streamdistill.data.pairs.store import Pairs
from tests.support.pairs import DICTIONARY, as_lists, make_pairs, unpacked, write_table
from tests.support.running import spec_of

PAIRS = make_pairs(600)


@pytest.fixture(scope="module")
def values(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    sentences, words = write_table(folder / "a.tsv", PAIRS), write_table(folder / "b.tsv", DICTIONARY.items())
    return world.values(parallel=[f"aa,bb={sentences}", f"aa,bb={words}"], parallel_share=0.5, seq_len=48)


def texts_of(spec, pairs):
    sides = spec.union.tokenizer(64).batch_decode(as_lists(pairs.sides), skip_special_tokens=True)
    return [
        (first.replace(" .", "."), second.replace(" .", "."))
        for first, second in zip(sides[::2], sides[1::2], strict=True)
    ]


@given(st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=12), min_size=1, max_size=30), st.booleans())
def test_packed_rows_hold_each_sequence_once_with_its_own_positions(sequences, shares_rows):
    rows = Packer(12, 0, shares_rows).all_rows(Sequences.of(sequences))
    packing = rows.packing
    for ids, row, index in zip(sequences, packing.pooled_row, packing.pooled_index, strict=True):
        cells = packing.sequence_index[row] == index
        assert rows.input_ids[row, cells].tolist() == ids
        assert packing.position_ids[row, cells].tolist() == [*range(len(ids))]
    assert (rows.input_ids > 0).sum() == (packing.sequence_index >= 0).sum() == sum(map(len, sequences))
    assert len(rows) <= 2 * sum(map(len, sequences)) / 12 + 1 if shares_rows else len(rows) == len(sequences)


def test_tlm_joins_the_sides_and_cuts_both_alike():
    sides = Sequences.of([[1, 5, 2], [1, 6, 7, 2], [1, *range(10, 22), 2], [1, *range(30, 36), 2]])
    pairs = Pairs(sides, sides, np.zeros((2, 2)))
    assert as_lists(joined_sides(pairs, 9, np.array([True, False]))) == [
        [1, 6, 7, 2, 5, 2],
        [1, 10, 11, 12, 13, 2, 30, 31, 2],
    ]


def test_a_step_holds_true_pairs_in_the_exported_tokenizers_ids_and_little_padding(values):
    spec, filled = spec_of(values | {"vocabulary": "used"}), []
    tokenizer = spec.union.tokenizer(64)
    known = {(*tokenizer(a).input_ids, *tokenizer(b).input_ids) for a, b in (*PAIRS, *DICTIONARY.items())}
    for step in range(1, 40):
        pairs = StepPairs(spec.pairs.batcher, step)
        sides, rows = as_lists(pairs.pairs.sides), pairs.rows((0, 0), (0, 4)).sentences
        assert {(*a, *b) for a, b in zip(sides[::2], sides[1::2], strict=True)} <= known
        assert sorted(ids for ids, *_ in unpacked(rows)) == sorted(sides)
        filled.append(pairs.tokens / rows.input_ids.size)
    assert np.mean(filled) > 0.93


def test_a_step_depends_on_the_seed_but_not_on_earlier_steps_or_the_order_of_flags(values, tmp_path):
    def step(number, **changes):
        return (
            StepPairs(spec_of(values | changes).pairs.batcher, number).rows((0, 0), (0, 4)).sentences.input_ids.tolist()
        )

    batcher = spec_of(values).pairs.batcher
    in_turn = [StepPairs(batcher, number).rows((0, 0), (0, 4)).sentences.input_ids.tolist() for number in range(1, 91)]
    turned = write_table(tmp_path / "turned.tsv", [pair[::-1] for pair in PAIRS])
    assert in_turn[-1] == step(90) == step(90, parallel=[values["parallel"][1], f"bb,aa={turned}"]) != step(90, seed=1)


def test_a_pass_reads_nearly_every_pair_and_never_a_held_out_side(values):
    spec = spec_of(values)
    index, corpus = next((at, corpus) for at, corpus in enumerate(spec.pairs.corpora) if len(corpus.held_out))
    steps = round(len(corpus) / spec.pairs.batcher.sentences.pairs_per_step[index])
    seen = Counter(
        pair for step in range(1, steps + 1) for pair in texts_of(spec, StepPairs(spec.pairs.batcher, step).pairs)
    )
    training, held_out = {*texts_of(spec, corpus.sample(1000))}, texts_of(spec, corpus.held_out)
    assert len(training & seen.keys()) > 0.85 * len(training)
    assert len(held_out) == corpus.source.store.count // 20
    assert not {side for pair in held_out for side in pair} & {side for pair in (*training, *seen) for side in pair}


def test_text_in_three_languages_holds_the_same_lines_out_of_all_pairs(world, tmp_path):
    lines = [(first, second, f"Malta {number}") for number, (first, second) in enumerate(dict(PAIRS).items())]
    table = write_table(tmp_path / "a.tsv", [("aa", "bb", "cc"), *lines])
    values = world.values(parallel=[f"{names}={table}" for names in ("aa,bb", "aa,cc", "bb,cc")], seq_len=32)
    values["teachers"] += f",cc={world.deep_teacher('bb')}"
    values["corpus"].append(f"cc={world.corpus('bb')}")
    corpora = spec_of(values).pairs.corpora
    held = {text for corpus in corpora for text in corpus.held_out.text_ids.ravel()}
    assert all(len(corpus) > 0.9 * corpus.source.store.count and len(corpus.held_out) > 20 for corpus in corpora)
    assert not held & {text for corpus in corpora for text in corpus.sample(1000).text_ids.ravel()}


def test_misalignment_is_told_from_the_lengths():
    chance = random.Random(0)
    first = np.array([chance.randint(15, 200) for _ in range(1000)])
    second = np.array([round(length * chance.uniform(0.7, 1.6)) for length in first])
    assert describe_misalignment(np.stack([first, second], axis=1), 0) is None
    assert describe_misalignment(np.stack([first, second], axis=1)[first.argsort()], 0) is None
    assert describe_misalignment(np.stack([first // 20 + 2, second[::-1] // 20 + 2], axis=1), 0) is None  # words
    shifted = np.stack([first, np.append(second[:600], np.roll(second[600:], 1))], axis=1)
    assert "about 400 of its 1,000 pairs look misaligned" in (message := describe_misalignment(shifted, 0))
    assert "pairs 601 to 700" in message
    assert "900 of its 1,000 pairs have the same text" in describe_misalignment(np.stack([first, first], axis=1), 900)
