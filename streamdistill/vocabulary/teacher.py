"""One teacher's vocabulary, and which of its tokens text can produce."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tokenizers.models import WordPiece

from streamdistill.vocabulary.pieces import CONTINUATION, spellings, wordpiece


class SpecialIds(NamedTuple):
    pad: int
    unk: int
    cls: int
    sep: int
    mask: int


@dataclass(frozen=True)
class TeacherVocabulary:
    tokenizer_json: str
    special: SpecialIds
    size: int  # rows of the teacher's head, which may be more than the tokenizer has tokens

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self.tokenizer_json)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # a literal "[MASK]" in a document stays text
        return tokenizer

    @property
    def is_wordpiece(self) -> bool:
        """Whether it marks the tokens that continue a word. Some WordPiece models mark spaces instead, as BPE does."""
        return isinstance(model := self.tokenizer.model, WordPiece) and bool(model.continuing_subword_prefix)

    @property
    def kind(self) -> str:
        """Return WordPiece, BPE or Unigram."""
        return type(self.tokenizer.model).__name__

    @cached_property
    def ids(self) -> dict[str, int]:
        """Return each token's id, in the tokenizer's own form."""
        ids = self.tokenizer.get_vocab()
        # Unigram has no gaps, but may list a piece twice, as CamemBERT does <unk>. No text matches this stand-in.
        shadowed = {*range(max(ids.values()))} - {*ids.values()} if self.kind == "Unigram" else ()
        return ids | {f"\0 {number}": number for number in shadowed}

    @cached_property
    def digest(self) -> str:
        """Return a hash of `ids`."""
        return hashlib.sha256(json.dumps(self.ids, sort_keys=True).encode()).hexdigest()[:16]

    def has(self, other: "TeacherVocabulary") -> bool:
        """Tell whether it has every token of another, in the same form. Special tokens may have other names."""
        roles = {other.tokenizer.id_to_token(number) for number in other.special}
        is_alike = (self.kind, self.is_wordpiece) == (other.kind, other.is_wordpiece)
        return is_alike and other.ids.keys() - roles <= self.ids.keys()

    @cached_property
    def tokens(self) -> dict[int, str]:
        """Return the token strings by id, in order, with the student's `##` prefix on word continuations.

        BPE and SentencePiece tokens that have no WordPiece form are left out.
        """
        if not self.is_wordpiece:
            pieces = {number: piece for number, text in self._spellings.items() if (piece := wordpiece(text))}
            return dict(
                sorted(
                    (
                        pieces
                        | {teacher_id: str(self.tokenizer.id_to_token(teacher_id)) for teacher_id in self.special}
                    ).items()
                )
            )
        prefix = self.tokenizer.model.continuing_subword_prefix
        return {
            teacher_id: CONTINUATION + token.removeprefix(prefix) if token.startswith(prefix) else token
            for token, teacher_id in sorted(self.ids.items(), key=lambda item: item[1])
        }

    @cached_property
    def added_words(self) -> dict[int, str]:
        """Return the added tokens, which are matched before pre-tokenization, such as AraBERT's link marker."""
        added = self.tokenizer.get_added_tokens_decoder() if self.is_wordpiece else {}
        return {i: token.content for i, token in added.items() if not token.special and i not in self.special}

    @cached_property
    def ordinary_ids(self) -> NDArray[np.int64]:
        """Return the ids that text can produce. That excludes special tokens and placeholders such as `[unused1]`."""
        reserved = {*self.special, *self.tokenizer.get_added_tokens_decoder()}
        whole = [i for i, token in self.tokens.items() if i not in reserved and self._stays_whole(token)]
        return np.array(sorted([*whole, *self.added_words]), dtype=np.int64)

    @cached_property
    def possible(self) -> NDArray[np.bool_]:
        """Return a mask over the teacher's logits that is true for `ordinary_ids`."""
        possible = np.zeros(self.size, dtype=np.bool_)
        possible[self.ordinary_ids] = True
        return possible

    @cached_property
    def produced(self) -> NDArray[np.bool_]:
        """Return `possible`, with the BPE and SentencePiece tokens that text produces but the student cannot have."""
        produced = self.possible.copy()
        produced[[number for number in self._spellings if number < self.size and number not in self.special]] = True
        return produced

    @cached_property
    def blank(self) -> NDArray[np.bool_]:
        """Return a mask over the teacher's logits that is true for tokens of only white space."""
        blank = np.zeros(self.size, dtype=np.bool_)
        added = {number: token.content for number, token in self.tokenizer.get_added_tokens_decoder().items()}
        blank[
            [
                teacher_id
                for teacher_id, text in (self._spellings | added).items()
                if teacher_id < self.size and not text.strip()
            ]
        ] = True
        return blank

    @cached_property
    def fingerprint(self) -> str:
        """Return a hash of the tokenization rules and tokens, whichever version of `tokenizers` saved them."""
        saved = json.loads(self.tokenizer_json)
        rules = [saved["normalizer"], saved["pre_tokenizer"], self.special, self.tokens, self.added_words]
        rules += [] if self.is_wordpiece else [saved["model"]]  # its merges or its scores decide the cuts
        return hashlib.sha256(json.dumps(rules, sort_keys=True).encode()).hexdigest()

    @property
    def lowers_case(self) -> bool:
        return self.normalize("A").strip("▁ ") == "a"

    @property
    def strips_marks(self) -> bool:
        """Tell whether it drops accents, and with them every combining mark."""
        return self.normalize("ż").strip("▁ ") == "z"

    def normalize(self, text: str) -> str:
        normalizer = self.tokenizer.normalizer
        return normalizer.normalize_str(text) if normalizer else text

    def words(self, text: str) -> list[str]:
        """Normalize and pre-tokenize `text` into the words that are then split into tokens."""
        splitter, text = self.tokenizer.pre_tokenizer, self.normalize(text)
        return [word for word, _ in splitter.pre_tokenize_str(text)] if splitter else [text]

    @cached_property
    def _spellings(self) -> dict[int, str]:
        return {} if self.is_wordpiece else spellings(self.tokenizer)

    def _stays_whole(self, token: str) -> bool:
        if not self.is_wordpiece:
            return True
        if token.startswith(CONTINUATION) and token != CONTINUATION:
            token = "x" + token.removeprefix(CONTINUATION)
        return self.words(token) == [token]
