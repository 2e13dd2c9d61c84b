"""Tiny teachers and made-up languages, so that the default suite needs no network."""

import random
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers

from tests.support.families import STARTS, make_family_teacher, make_start

ROLES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
SHARED = [".", ",", "[", "]", "Malta", "Roma", "##s", "##a", *"0123456789"]
WORDS = {
    "aa": [
        "ġobon",
        "Żejt",
        "ilma",
        "ħobż",
        "dar",
        "kelb",
        "xemx",
        "baħar",
        "##ijiet",
        *(f"wa{c}" for c in "bcdfghjklm"),
    ],
    "bb": ["cane", "pane", "Sole", "mare", "città", "casa", "##ino", *(f"zo{c}" for c in "bcdfghjklmnpq")],
}
PLACEHOLDERS = [f"[unused{number}]" for number in range(6)]
VOCABULARIES = {
    "aa": ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", *WORDS["aa"], *SHARED, *PLACEHOLDERS],
    "bb": ["[PAD]", *PLACEHOLDERS[:3], "[MASK]", "[SEP]", *SHARED, "[CLS]", *WORDS["bb"], "[UNK]"],
}
_SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
SHAPES = {
    "bert": _SMALL,
    "distilbert": {"dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 32},
    "electra": _SMALL | {"embedding_size": 8},
    "albert": _SMALL | {"embedding_size": 8},
    "mpnet": _SMALL,
    "roformer": _SMALL,
    "modernbert": _SMALL,
    "mobilebert": _SMALL | {"embedding_size": 8, "intra_bottleneck_size": 8, "true_hidden_size": 8},
}
STUDENT = '{"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 64}'


def make_tokenizer(tokens, **options):
    return transformers.BertTokenizer(
        vocab={token: number for number, token in enumerate(tokens)}, **{"do_lower_case": False} | options
    )


def make_teacher(folder, tokens, architecture="bert", surplus_rows=0, max_length=64, **tokenizer_options):
    """Random weights, large enough that the answers differ clearly from place to place."""
    tokenizer = make_tokenizer(tokens, **tokenizer_options)
    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=len(tokens) + surplus_rows,
        pad_token_id=tokenizer.pad_token_id,
        max_position_embeddings=max_length,
        initializer_range=0.4,
        **SHAPES[architecture],
    )
    torch.manual_seed(len(tokens))
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def make_documents(language, count, seed=0):
    """Words by Zipf's law, in documents of very different lengths. Some words are unknown to the teacher."""
    chance = random.Random(f"{language} {seed}")
    words = [word for word in WORDS[language] if "#" not in word] + ["Malta", "Romas", "7", "???"]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return [" ".join(chance.choices(words, weights, k=chance.choice([3, 5, 9, 40]))) + "." for _ in range(count)]


def write_lines(path, lines):
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return path


@dataclass(frozen=True)
class World:
    """A BERT for `aa` with [PAD] at 3 and surplus head rows, and a DistilBERT for `bb`, which has more text."""

    folder: Path

    def build(self):
        make_teacher(self.teacher("aa"), VOCABULARIES["aa"], surplus_rows=4)
        make_teacher(self.teacher("bb"), VOCABULARIES["bb"], "distilbert")
        write_lines(self.corpus("aa"), make_documents("aa", 150))
        write_lines(self.corpus("bb"), make_documents("bb", 600))
        for language, family in (("aa", "bpe"), ("bb", "uncased")):
            make_family_teacher(self.deep_teacher(language), family, make_documents(language, 50))
        for architecture in STARTS:
            make_start(self.start(architecture), architecture, make_documents("aa", 50))
        (self.folder / "student.json").write_text(STUDENT)
        return self

    def teacher(self, language):
        return self.folder / f"teacher-{language}"

    def deep_teacher(self, language):
        return self.folder / f"deep-{language}"

    def start(self, architecture):
        return self.folder / f"start-{architecture}"

    def corpus(self, language):
        return self.folder / f"{language}.txt"

    def values(self, languages=("aa", "bb"), **changes):
        """Keywords for a short, exact run of the default method, with a RoBERTa and an uncased BERT to start from."""
        return {
            "teachers": ",".join(f"{language}={self.deep_teacher(language)}" for language in languages),
            "corpus": [f"{language}={self.corpus(language)}" for language in languages],
            "student": str(self.folder / "student.json"),
            "work_dir": self.folder / "work",
            "seq_len": 16,
            "batch_size": 8,
            "steps": 3,
            "lr": 1e-3,
            "dropout": 0,
            "precision": "fp32",
            "log_every": 1,
            "save_every": 0,
        } | changes

    def plain(self, languages=("aa", "bb"), **changes):
        """The same for what a cache or the dense reference can follow: the teachers' tokens, and logits alone."""
        teachers = ",".join(f"{language}={self.teacher(language)}" for language in languages)
        method = {"teachers": teachers, "init": "random", "tokenization": "teacher", "hidden_weight": 0}
        method |= {"targets": "topk", "kd_weight": "anneal", "loss_weight": 1}
        return self.values(languages, **method | changes)

    def continued(self, model, **changes):
        """Keywords for continued pre-training on `aa`, of a folder or of this world's model of an architecture."""
        values = self.values(["aa"], teachers="aa=none", init=str(self.start(model) if model in STARTS else model))
        del values["student"]
        return values | changes

    def flags(self, languages=("aa", "bb"), **changes):
        return as_flags(self.values(languages, **changes))

    def plain_flags(self, languages=("aa", "bb"), **changes):
        return as_flags(self.plain(languages, **changes))


def as_flags(values):
    return [
        f"--{name.replace('_', '-')}={item}"
        for name, value in values.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
