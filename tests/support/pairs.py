"""Parallel text between the made-up languages, a tiny sentence teacher, and the pairs' losses written the slow way."""

import json
import random
from itertools import product

import torch
from torch.nn import functional

from tests.support.families import make_start
from tests.support.world import WORDS, make_documents, write_lines

DICTIONARY = dict(zip(*([word for word in WORDS[name] if "#" not in word] for name in ("aa", "bb")), strict=False))


def make_pairs(count, seed=0, longest=7):
    """Sentences of `aa`, each with its word-for-word translation."""
    chance = random.Random(seed)
    sentences = (chance.choices([*DICTIONARY], k=chance.randint(2, longest)) for _ in range(count))
    return [(" ".join(words) + ".", " ".join(map(DICTIONARY.get, words)) + ".") for words in sentences]


def write_table(path, pairs):
    return write_lines(path, map("\t".join, pairs))


def make_sentence_teacher(folder, architecture="bert"):
    """A plain encoder with a tokenizer of its own, narrower than the students."""
    return make_start(folder, architecture, make_documents("bb", 50), "uncased", hidden_size=8, num_attention_heads=2)


def pair_values(folder, count=300, **changes):
    """Keywords that give a run sentences, a dictionary in the other order, a sentence teacher and all three losses."""
    sentences = write_table(folder / "sentences.tsv", make_pairs(count, longest=4))
    words = write_table(folder / "words.tsv", product(["cane", "pane"], DICTIONARY))  # a word has many senses
    return {
        "parallel": [f"aa,bb={sentences}", f"bb,aa={words}"],
        "sentence_teacher": f"bb={make_sentence_teacher(folder / 'sentence-teacher')}",
        "parallel_share": 0.75,
        "tlm_share": 0.3,
        "seq_len": 32,
    } | changes


def pairs_of(folder):
    return json.loads((folder / "run.json").read_text())["pairs"]


def as_lists(sequences):
    return [
        sequences.tokens[start : start + length].tolist()
        for start, length in zip(sequences.starts, sequences.lengths, strict=True)
    ]


def unpacked(rows):
    """Yield the ids of each sequence in packed rows, its masked places and their true ids."""
    labels = dict(zip(rows.positions.tolist(), rows.labels.tolist(), strict=True))
    for row, (ids, index) in enumerate(zip(rows.input_ids, rows.packing.sequence_index, strict=True)):
        for number in sorted({*index} - {-1}):
            cells = [row * rows.length + column for column in range(rows.length) if index[column] == number]
            places = [place for place, cell in enumerate(cells) if cell in labels]
            yield ids[index == number].tolist(), places, [labels[cells[place]] for place in places]


def mean_state(model, ids):
    return model.base_model(torch.tensor([ids])).last_hidden_state[0].mean(dim=0)


def dense_pair_losses(student, teacher, rotation, step_pairs, tlm_rows, temperature=0.05):
    """Run each sequence alone through stock models. The teacher reads each pair's second side."""
    masked = [(student(torch.tensor([ids])).logits[0, places], labels) for ids, places, labels in unpacked(tlm_rows)]
    tlm = functional.cross_entropy(
        torch.cat([logits for logits, _ in masked]), torch.tensor([label for _, labels in masked for label in labels])
    )

    sides = as_lists(step_pairs.pairs.sides.truncated(tlm_rows.length))
    pairs = list(zip(sides[::2], sides[1::2], strict=True))
    embeddings = [[mean_state(student, ids) for ids in pair] for pair in pairs]
    contrastive, distances = [], []
    for number, (pair, teacher_ids) in enumerate(zip(pairs, as_lists(step_pairs.pairs.teacher), strict=True)):
        negatives = [at for at, other in enumerate(pairs) if other[0] != pair[0] and other[1] != pair[1]]
        target = rotation @ mean_state(teacher, teacher_ids).detach()
        for side, own in enumerate(embeddings[number]):
            candidates = torch.stack([embeddings[at][1 - side] for at in (number, *negatives)])
            contrastive.append(-(torch.cosine_similarity(own, candidates) / temperature).log_softmax(dim=0)[0])
            distances.append(2 - 2 * torch.cosine_similarity(own, target, dim=0))
    return {
        "tlm_loss": tlm,
        "contrastive_loss": torch.stack(contrastive).mean(),
        "sentence_loss": torch.stack(distances).mean(),
    }
