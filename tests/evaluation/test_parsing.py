"""Dependency parsing: treebanks, trees, and the CoNLL 2018 scores."""

import json
from itertools import product

import numpy as np
import pytest
import torch

from streamdistill import UserError
from streamdistill.evaluation.encoders import check_model, load_encoder
from streamdistill.evaluation.examples import Parsed
from streamdistill.evaluation.tasks import TASKS
from streamdistill.evaluation.trees import best_tree
from streamdistill.evaluation.windows import padded

WORDS = ["Ommi", "sajret", "il-", "ħuta", "."]
GOLD = [(2, "nsubj"), (0, "root"), (4, "det"), (2, "obj"), (2, "punct")]


def conllu(arcs=GOLD, words=WORDS):
    rows = zip(words, arcs, strict=True)
    return "".join(f"{n}\t{word}\t_\tX\t_\t_\t{arc[0]}\t{arc[1]}\t_\t_\n" for n, (word, arc) in enumerate(rows, 1))


def test_scores_of_a_case_worked_by_hand():
    examples = [Parsed(WORDS, GOLD), Parsed(["kelb", "tagħha"], [(0, "root"), (1, "nmod:poss")])]
    # Right; right; a wrong head with the right relation; a wrong relation; punctuation with a wrong head.
    first = [(2, "nsubj:pass"), (0, "root"), (2, "det"), (2, "obl"), (4, "punct")]
    scores = TASKS["parse"].score(examples, [first, [(0, "root"), (1, "nmod")]])
    assert scores == pytest.approx({"las": 100 * 4 / 7, "uas": 100 * 5 / 7})


def test_the_baseline_attaches_each_word_to_its_neighbour():
    answer, scores = TASKS["parse"].baseline([Parsed(WORDS, GOLD)], [Parsed(WORDS, GOLD)])
    assert answer.startswith("the next word") and scores == {"las": 40, "uas": 40}


@pytest.mark.parametrize("words", [1, 2, 3, 4, 5])
def test_the_tree_is_the_best_of_all_with_one_root(words):
    def is_tree(heads):
        reached = np.array([0, *heads])
        for _ in heads:
            reached = reached[reached]
        return heads.count(0) == 1 and not reached.any()

    trees = np.array([*filter(is_tree, product(range(words + 1), repeat=words))])
    for scores in np.random.default_rng(words).normal(size=(50, words, words + 1)):
        assert best_tree(scores) == trees[scores[range(words), trees].sum(axis=1).argmax()].tolist()


def test_conllu_and_records_give_the_same_trees(load, tmp_path):
    multiword, empty = "3-4\til-ħuta" + "\t_" * 8, "4.1\tkien" + "\t_" * 8
    lines = conllu().splitlines()
    text = "\n".join(["# text = Ommi sajret il-ħuta.", *lines[:2], multiword, *lines[2:4], empty, lines[4]])
    assert load("parse", text, ".conllu").train == [Parsed(WORDS, GOLD)]
    for file in tmp_path.iterdir():
        file.unlink()
    heads, relations = zip(*GOLD, strict=True)
    record = {"tokens": ["x", *WORDS], "head": ["None", *map(str, heads)], "deprel": ["_", *relations]}
    assert load("parse", json.dumps(record), ".jsonl").train == [Parsed(WORDS, GOLD)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (conllu([(9, "x"), *GOLD[1:]]), "word 1 has the head '9'"),
        (conllu([("_", "x"), *GOLD[1:]]), "word 1 has the head '_'"),
        (conllu([(2, "_"), *GOLD[1:]]), "word 1 has no relation"),
        (conllu([(2, "x"), (1, "x"), *GOLD[2:]]), "is no tree"),
        (conllu([("_", "_")] * 5), "has no heads"),
        (conllu() + conllu(), "put a blank line between sentences"),
        ("Ommi NOUN\nsajret VERB\n", "is no treebank"),
    ],
)
def test_what_is_no_tree_is_refused(load, text, message):
    with pytest.raises(UserError, match=message):
        load("parse", text, ".conllu")


def test_a_sentence_past_the_length_limit_is_parsed_whole_and_alike_in_any_batch(encoder_folder):
    long = Parsed(["darijieta", "\u200b", "kelb"] * 9, [(0, "root")] + [(1, "dep")] * 26)
    examples, checked = [long, Parsed(["ilma"], [(0, "root")])], check_model(str(encoder_folder), False)
    codec, encoder = TASKS["parse"].codec(examples), load_encoder(checked, 12, split_words=True)
    model, rows = codec.new_model(checked.source, encoder, 0).eval(), codec.encode(encoder, examples)
    for parameter in model.head.parameters():
        torch.nn.init.normal_(parameter, std=0.1)

    def run(rows, **options):
        return model(**padded(rows, encoder.tokenizer.pad_token_id, torch.device("cpu"), **options))

    together = codec.decode(examples, rows, [*run(rows).logits.detach()])
    assert [*map(len, together)] == [27, 1] and any(abs(head - at) > 12 for at, (head, _) in enumerate(together[0]))
    assert together == codec.decode(examples, rows, [run([row]).logits[0].detach() for row in rows])
    apart = sum(row.weight * run([row], targets=True).loss for row in rows) / 28
    torch.testing.assert_close(run(rows, targets=True).loss, apart)
