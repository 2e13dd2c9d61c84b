"""Load a model's tokenizer as its files describe it.

`AutoTokenizer` takes only the tokens from tokenizer.json or a SentencePiece model. The rules come from a class and its
defaults, which may lower-case a cased vocabulary or run BPE over a WordPiece one.
"""

from collections.abc import Iterable
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import regex
from tokenizers import Tokenizer, decoders, normalizers, pre_tokenizers, processors
from tokenizers.models import BPE, WordPiece
from transformers import AutoTokenizer, PreTrainedConfig, PreTrainedTokenizerFast
from transformers.models.auto import tokenization_auto

from streamdistill.models.source import ModelSource, explaining_failure, from_pretrained
from streamdistill.models.spm import load_sentencepiece
from streamdistill.utils.errors import UserError
from streamdistill.vocabulary.teacher import SpecialIds, TeacherVocabulary

_USUAL_TOKENS = {
    "pad_token": ("[PAD]", "<pad>"),
    "unk_token": ("[UNK]", "<unk>"),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "mask_token": ("[MASK]", "<mask>"),
}
# In tokenizers that come from a decoder, and spell all in bytes.
_STAND_INS = {"cls": "bos", "sep": "eos", "unk": "pad"}
# The flags of tokenizer_config.json that have a counterpart in tokenizer.json, and its name there.
_FLAGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
    "add_prefix_space": "add_prefix_space",
}
_SPACES = ("Ġ", "▁", "â")  # byte-level BPE's, SentencePiece's, and the first byte of that
_PLACEHOLDER = regex.compile(r"\[.+\]|<.+>.*")
_STRAY_SHARE = 0.002  # of a vocabulary's tokens may have capitals or accents that its text did not have


def load_tokenizer(source: ModelSource, *, trust_class: bool = False, **options: Any) -> Any:
    """Load a model's tokenizer. With `trust_class`, return what `AutoTokenizer` makes of it."""
    with explaining_failure(source, "tokenizer"):
        load = _as_its_class if trust_class else _as_its_files
        tokenizer = load(source, **options)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        # With no files, transformers makes up a tokenizer that reads every word as [UNK].
        raise UserError(
            f"{source.name} has no tokenizer files that a {type(tokenizer).__name__} reads; add its tokenizer.json, "
            "or name the right tokenizer_class in tokenizer_config.json"
        )
    model = tokenizer.backend_tokenizer.model if isinstance(tokenizer, PreTrainedTokenizerFast) else None
    if not trust_class and isinstance(model, WordPiece) and model.token_to_id(model.unk_token) is None:
        # tokenizers would fail at the first unknown word, however far into a corpus.
        raise UserError(
            f"{source.name} has no {model.unk_token} in its vocabulary; name its own unknown token as unk_token in "
            "its tokenizer's files"
        )
    return tokenizer


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    """Save a tokenizer so that transformers 4 loads it too, which lacks version 5's name for the generic class."""
    tokenizer.save_pretrained(folder)
    config = folder / "tokenizer_config.json"
    config.write_bytes(config.read_bytes().replace(b'"TokenizersBackend"', b'"PreTrainedTokenizerFast"'))


def load_vocabulary(source: ModelSource, head_rows: int, *, trust_class: bool = False) -> TeacherVocabulary:
    """Load and validate a teacher's tokenizer. `head_rows` is the `vocab_size` of its model."""
    tokenizer = load_tokenizer(source, trust_class=trust_class)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None or not _can_merge(backend):
        raise UserError(
            f"{source.name} has a {type(tokenizer).__name__}, and only fast WordPiece, byte-level BPE and "
            "SentencePiece tokenizers can be merged"
        )
    roles = {role: getattr(tokenizer, f"{role}_token_id") for role in SpecialIds._fields}
    for role, stand_in in _STAND_INS.items():
        roles[role] = getattr(tokenizer, f"{stand_in}_token_id") if roles[role] is None else roles[role]
    for role, teacher_id in roles.items():
        if teacher_id is None:
            raise UserError(f"{source.name} has no {role} token; name it in tokenizer_config.json")
    vocabulary = TeacherVocabulary(backend.to_str(), SpecialIds(**roles), head_rows)
    fits = max(backend.get_vocab().values()) < head_rows  # otherwise, only the ids that text can produce must
    if not fits and (highest := max(*vocabulary.special, *vocabulary.ordinary_ids[-1:])) >= head_rows:
        raise UserError(
            f"{source.name} has a tokenizer with ids up to {highest} but a model of {head_rows} tokens; "
            "give it the tokenizer that it was trained with"
        )
    return vocabulary


def _can_merge(tokenizer: Tokenizer) -> bool:
    """Return whether the tokenizer marks where words start. XLM's and similar ones mark where they end."""
    if isinstance(tokenizer.model, WordPiece) and tokenizer.model.continuing_subword_prefix:
        return True
    pieces = tokenizer.encode("a a", add_special_tokens=False).tokens
    marks_ends = getattr(tokenizer.model, "end_of_word_suffix", None)
    return bool(tokenizer.decoder) and not marks_ends and any(piece.startswith(_SPACES) for piece in pieces)


def _as_its_class(source: ModelSource, **options: Any) -> Any:
    return from_pretrained(AutoTokenizer, source, "tokenizer", **options)


def _as_its_files(source: ModelSource, **options: Any) -> Any:
    with explaining_failure(source, "tokenizer_config.json"):
        config = tokenization_auto.get_tokenizer_config(source.name, revision=source.revision)
    stated = {name: value for name, value in config.items() if value is not None}
    kind = _named_class(source, stated)
    if not issubclass(kind, PreTrainedTokenizerFast):  # it cuts text in Python, in ways that no file describes
        return _as_its_class(source, **options)
    if not source.file("tokenizer.json"):
        return _from_vocabulary(source, kind, stated, options)

    # With no vocabulary, the class shows its defaults and what the flags mean to it.
    flags = {flag: stated[flag] for flag in _FLAGS if flag in stated}
    blank = None if kind is PreTrainedTokenizerFast else kind(**flags)
    if blank is not None and type(blank.backend_tokenizer.pre_tokenizer) is pre_tokenizers.PreTokenizer:
        return _as_its_class(source, **options)  # RoFormer's word splitter is Python code too
    tokenizer = from_pretrained(PreTrainedTokenizerFast, source, "tokenizer", **options)
    _complete(tokenizer, blank)
    if blank is not None:
        _apply_flags(tokenizer.backend_tokenizer, blank.backend_tokenizer, flags)
        tokenizer.model_input_names = stated.get("model_input_names", blank.model_input_names)
    return tokenizer


def _named_class(source: ModelSource, stated: dict[str, Any]) -> Any:
    """Return the tokenizer class that the configs name or that the architecture implies, or else the generic one."""
    model, _ = PreTrainedConfig.get_config_dict(source.name, revision=source.revision)
    usual = tokenization_auto.TOKENIZER_MAPPING_NAMES.get(model.get("model_type"))
    name = stated.get("tokenizer_class") or model.get("tokenizer_class") or usual
    if name is None or name.startswith("PreTrainedTokenizer"):
        return PreTrainedTokenizerFast
    return tokenization_auto.tokenizer_class_from_name(name.removesuffix("Fast")) or PreTrainedTokenizerFast


def _complete(tokenizer: Any, blank: Any) -> None:
    """Supply what a tokenizer.json leaves to its class: the special tokens' roles and places, and a decoder."""
    backend = tokenizer.backend_tokenizer
    # Named by its text alone, a token would lose its flags, such as that RoBERTa's <mask> takes the space before it.
    added = {token.content: token for token in backend.get_added_tokens_decoder().values()}
    for role, usual in _USUAL_TOKENS.items():
        candidates = filter(None, (getattr(blank, role, None), *usual))
        known = [token for token in candidates if backend.token_to_id(token) is not None]
        if known and getattr(tokenizer, role) is None:
            tokenizer.add_special_tokens({role: added.get(known[0], known[0])})
    ends = (tokenizer.sep_token, tokenizer.sep_token_id), (tokenizer.cls_token, tokenizer.cls_token_id)
    expected = blank.num_special_tokens_to_add(pair=True) if blank is not None else 0
    if expected and not tokenizer.num_special_tokens_to_add(pair=True) and all(token for token, _ in ends):
        backend.post_processor = (
            processors.RobertaProcessing(*ends, trim_offsets=False)
            if expected == 4
            else processors.BertProcessing(*ends)
        )
    if backend.decoder is None:
        if isinstance(backend.model, WordPiece):
            backend.decoder = decoders.WordPiece(backend.model.continuing_subword_prefix)
        else:
            backend.decoder = (
                decoders.ByteLevel() if "ByteLevel" in str(backend.pre_tokenizer) else decoders.Metaspace()
            )
    if isinstance(backend.model, BPE):
        backend.model.dropout = None  # left on from pretraining, it would cut a text differently each time


def _apply_flags(backend: Tokenizer, blank: Tokenizer, flags: Iterable[str]) -> None:
    """Let the config's flags overrule tokenizer.json, in the steps that it shares with its class.

    Every version of transformers does so, which makes it what the model's authors ran.
    """
    for step in ("normalizer", "pre_tokenizer", "post_processor"):
        saved, built = getattr(backend, step), getattr(blank, step)
        for name in (_FLAGS[flag] for flag in flags):
            if type(saved) is type(built) and hasattr(built, name):
                setattr(saved, name, getattr(built, name))


def _from_vocabulary(source: ModelSource, kind: Any, stated: dict[str, Any], options: dict[str, Any]) -> Any:
    """Load a vocab.txt, a vocab.json or a SentencePiece model. Its tokens settle what the config leaves open."""
    file = kind.vocab_files_names.get("vocab_file", "")
    path = source.file(file) if file.endswith(".model") and kind is not PreTrainedTokenizerFast else None
    load = partial(load_sentencepiece, source, Path(path)) if path else partial(_as_its_class, source)
    defaults = {name: parameter.default for name, parameter in signature(kind).parameters.items()}
    # Passing these replaces a null in the config, which the classes fail on.
    flags = {name: value for name, value in defaults.items() if isinstance(value, bool) and name not in stated}
    tokenizer = load(**flags | options)

    tokens = [token for token in tokenizer.get_vocab() if not _PLACEHOLDER.fullmatch(token)]
    unaccented = normalizers.BertNormalizer(False, False, strip_accents=True, lowercase=False).normalize_str
    cased = _common([token != token.lower() for token in tokens if token.lower() != token.upper()])
    accented = _common([token != unaccented(token) for token in tokens])
    found = {"do_lower_case": False} if cased and flags.get("do_lower_case") else {}
    if accented and "keep_accents" in flags:
        found["keep_accents"] = True
    if accented and "strip_accents" in defaults and not stated.keys() & {"strip_accents", "do_lower_case"}:
        found["strip_accents"] = False  # to BERT, a stated do_lower_case speaks for the accents too
    return load(**flags | found | options) if found else tokenizer


def _common(found: list[bool]) -> bool:
    return sum(found) > _STRAY_SHARE * len(found)
