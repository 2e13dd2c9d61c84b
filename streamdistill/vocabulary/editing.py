"""Adding tokens to a WordPiece, BPE or Unigram tokenizer and dropping them, each in its own form."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from streamdistill.vocabulary.rules import TextRules, with_long_words_split
from streamdistill.vocabulary.teacher import TeacherVocabulary

BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")  # what byte fallback spells an unknown character with
_MERGE_BONUS = 0.1  # of a new Unigram token's log-probability over its two parts', so that it takes their place


@dataclass(frozen=True)
class TokenizerFile:
    """The content of a tokenizer.json."""

    fields: dict[str, Any]  # all but the model's tokens, scores and merges
    tokens: list[str | None]  # by id, with the added tokens; None where an id has none
    scores: dict[str, float]  # of Unigram
    merges: list[tuple[str, str]]  # of BPE

    @classmethod
    def of(cls, vocabulary: TeacherVocabulary, rules: TextRules) -> Self:
        """Take a model's tokenizer, and make it lose no more of a text than the `rules` allow."""
        tokenizer = with_long_words_split(vocabulary.tokenizer) if vocabulary.is_wordpiece else vocabulary.tokenizer
        fields = json.loads(tokenizer.to_str())
        fields["normalizer"] = rules.applied_to(fields["normalizer"])
        model, by_id = fields["model"], {number: token for token, number in vocabulary.ids.items()}
        pieces, merges = model.pop("vocab"), [(left, right) for left, right in model.pop("merges", [])]
        scores = dict(pieces) if model["type"] == "Unigram" else {}
        return cls(fields, [*map(by_id.get, range(max(by_id) + 1))], scores, merges)

    @property
    def kind(self) -> str:
        return str(self.fields["model"]["type"])

    @property
    def prefix(self) -> str:
        """What marks a token that continues a word, if anything does."""
        return self.fields["model"].get("continuing_subword_prefix") or ""

    @property
    def has_byte_fallback(self) -> bool:
        return bool(self.fields["model"].get("byte_fallback"))

    @property
    def reserved_ids(self) -> set[int]:
        """Those of the added tokens, and of the model's unknown one."""
        model, added = self.fields["model"], {token["id"] for token in self.fields["added_tokens"]}
        unknown = self.tokens.index(name) if (name := model.get("unk_token", "")) and name in self.tokens else None
        unknown = model.get("unk_id", unknown)
        return added if unknown is None else added | {unknown}

    def build(self) -> Tokenizer:
        model = dict(self.fields["model"])
        if self.kind == "Unigram":
            lowest = min(self.scores.values())
            model["vocab"] = [(token, self.scores.get(token or "", lowest)) for token in self.tokens]
        else:
            model["vocab"] = {token: number for number, token in enumerate(self.tokens) if token is not None}
        if self.kind == "BPE":
            model["merges"] = self.merges
        return Tokenizer.from_str(json.dumps(self.fields | {"model": model}))

    def for_corpora(self) -> Tokenizer:
        """Build a tokenizer to which a literal "<mask>" is text. A Unigram model would match it by itself."""
        added = self.fields["added_tokens"]
        hidden = {token["id"] for token in added if token["special"]} if self.kind == "Unigram" else set()
        tokens = [f"\0 {token}" if number in hidden else token for number, token in enumerate(self.tokens)]
        fields = self.fields | {"added_tokens": [token for token in added if token["id"] not in hidden]}
        tokenizer = replace(self, fields=fields, tokens=tokens).build()
        tokenizer.encode_special_tokens = True
        return tokenizer

    def character_tokens(self, characters: Iterable[str]) -> Iterator[str]:
        """Yield the single-character tokens that spell any word made of `characters`."""
        blank = self.fields["model"] | {"type": "WordLevel", "vocab": {}, "unk_token": ""}
        steps = Tokenizer.from_str(json.dumps(self.fields | {"model": blank, "added_tokens": []}))

        def words(text: str) -> list[str]:
            text = steps.normalizer.normalize_str(text)
            return [word for word, _ in steps.pre_tokenizer.pre_tokenize_str(text)] if steps.pre_tokenizer else [text]

        for character in sorted({*"".join(words(" ".join(characters)))}):
            yield character
            if self.prefix and len(words("x" + character)) == 1:
                yield self.prefix + character

    def spelling(self, characters: Iterable[str]) -> Self:
        """Return a tokenizer that reads none of the `characters` as unknown."""
        return self if self.has_byte_fallback else self.extended(self.character_tokens(characters))

    def joined(self, left: str, right: str) -> str:
        return left + right.removeprefix(self.prefix)

    def extended(self, learned: Iterable[str]) -> Self:
        """Append tokens, each given as itself or as a merge of two with a space between them. No id changes."""
        tokens, known, merges = [*self.tokens], {*self.tokens}, dict.fromkeys(self.merges)
        scores, lowest = dict(self.scores), min(self.scores.values(), default=0.0)
        merged_scores: dict[str, float] = {}
        for item in learned:
            token, _, right = item.partition(" ") if len(item) > 1 else (item, "", "")
            if right:
                parts, token = (token, right), self.joined(token, right)
                merges[parts] = None
                score = sum(merged_scores.get(part) or scores.get(part, lowest) for part in parts) + _MERGE_BONUS
                merged_scores.setdefault(token, score)
            if token not in known:
                known.add(token)
                tokens.append(token)
                scores[token] = merged_scores.get(token, lowest)
        is_unigram, is_bpe = self.kind == "Unigram", self.kind == "BPE"
        return type(self)(self.fields, tokens, scores if is_unigram else {}, [*merges] if is_bpe else [])

    def needed(self, used: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return the ids that cut a corpus into its `used` tokens as before, and can still spell any other text."""
        reserved = self.reserved_ids
        kept = {
            token
            for number, token in enumerate(self.tokens)
            if token is not None
            and (
                used[number]
                or number in reserved
                or len(token.removeprefix(self.prefix)) == 1
                or BYTE_TOKEN.match(token)
            )
        }
        # BPE reaches a token only through its parts. Those are shorter, so one pass from the longest finds them all.
        for left, right in sorted(self.merges, key=lambda merge: -len(self.joined(*merge).removeprefix(self.prefix))):
            if self.joined(left, right) in kept:
                kept |= {left, right}
        return np.array([token in kept for token in self.tokens])

    def pruned(self, kept: NDArray[np.bool_]) -> Self:
        tokens, new_ids = [token for token, keep in zip(self.tokens, kept, strict=True) if keep], kept.cumsum() - 1
        fields, known = _renumbered(self.fields, new_ids.tolist()), {*tokens}
        merges = [merge for merge in self.merges if self.joined(*merge) in known]
        return type(self)(fields, tokens, {token: self.scores[token] for token in self.scores.keys() & known}, merges)


def _renumbered(content: Any, new_ids: list[int], key: str = "") -> Any:
    """Replace the token ids in a tokenizer.json's added tokens, post-processor and model."""
    if isinstance(content, dict):
        return {name: _renumbered(item, new_ids, name) for name, item in content.items()}
    if isinstance(content, list):
        return [_renumbered(item, new_ids, key) for item in content]
    return new_ids[content] if type(content) is int and key in ("id", "ids", "unk_id", "cls", "sep") else content
