"""Small data sets of every task in the made-up language `aa`, which a tiny model can learn."""

import json
import random

import torch
import transformers

from tests.support.world import VOCABULARIES, make_tokenizer, write_lines

NOUNS, OTHERS = ["ilma", "darijiet", "kelb", "xemx"], ["wab", "wac", "wad", "wafa"]
SIZES = {"train": 64, "dev": 16, "test": 24}


def make_encoder(folder, max_length=32):
    """Random weights, of a size from which it learns quickly."""
    tokenizer = make_tokenizer(VOCABULARIES["aa"])
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        max_position_embeddings=max_length,
        initializer_range=0.1,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
        **shape,
    )
    torch.manual_seed(0)
    transformers.BertForMaskedLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def write_task(folder, task):
    folder.mkdir(parents=True)
    for split, size in SIZES.items():
        chance = random.Random(f"{task} {split}")
        write_lines(folder / f"{split}.jsonl", [json.dumps(_example(task, chance)) for _ in range(size)])
    return folder


def _example(task, chance):
    words = chance.choices(OTHERS, k=chance.randint(2, 5))
    noun = chance.choice(NOUNS)
    words.insert(chance.randint(0, len(words)), noun)
    text = " ".join(words)
    return {
        "pos": {"tokens": words, "upos": ["NOUN" if word == noun else "X" for word in words]},
        "ner": {"tokens": words, "ner_tags": ["B-THING" if word == noun else "O" for word in words]},
        "parse": {
            "tokens": words,
            "head": [0 if word == noun else words.index(noun) + 1 for word in words],
            "deprel": ["root" if word == noun else f"dep-{word}" for word in words],
        },
        "classify": {"text": text, "label": noun},
        "multilabel": {"text": text, "labels": [noun, "short" if len(noun) == 4 else "long"]},
        "pair": {"premise": "Malta Roma", "hypothesis": text, "label": noun},
        "qa": {"question": "Malta", "context": text, "answers": [{"text": noun, "answer_start": text.index(noun)}]},
    }[task]
