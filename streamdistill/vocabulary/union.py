"""The student's vocabulary: the set union of its teachers', with special tokens matched by role."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from streamdistill.vocabulary.forms import in_every_form
from streamdistill.vocabulary.pieces import CONTINUATION, stands_alone
from streamdistill.vocabulary.rules import SPECIAL_TOKENS, STUDENT_SPECIAL, TextRules, text_rules
from streamdistill.vocabulary.teacher import SpecialIds, TeacherVocabulary


@dataclass(frozen=True)
class UnionVocabulary:
    teachers: Mapping[str, TeacherVocabulary]
    student_ids: dict[str, int]
    lookups: dict[str, NDArray[np.int64]]  # by language: [teacher's size], from its ids to the student's
    # The same after a bracket, where a BPE or SentencePiece token with no space before it starts a word.
    word_start_lookups: dict[str, NDArray[np.int64]]
    renumbered: NDArray[np.int64]  # from the ids before any pruning, which token stores hold
    rules: TextRules

    is_kept = False  # whether it is one model's own tokenizer

    def __len__(self) -> int:
        return len(self.student_ids)

    @property
    def stored_special(self) -> SpecialIds:
        """Return the special tokens' ids before any pruning."""
        return STUDENT_SPECIAL

    @cached_property
    def special(self) -> SpecialIds:
        return SpecialIds(*self.renumbered[[*self.stored_special]].tolist())

    def valid(self, language: str) -> NDArray[np.bool_]:
        """Return a mask over a teacher's logits that is true for the tokens that a student can learn from it."""
        return self.teachers[language].possible

    def blank(self, language: str) -> NDArray[np.bool_]:
        """Return a mask over a teacher's logits that is true for white space which the student has no token for."""
        return self.teachers[language].blank

    def token_count(self, language: str) -> int:
        """Count the tokens that a teacher brings."""
        return len(self.teachers[language].tokens)

    def origins(self, source: TeacherVocabulary) -> NDArray[np.int64]:
        """Return each student token's id in a model's vocabulary, or -1."""
        ids = token_ids(source)
        return np.array([ids.get(token, -1) for token in self.student_ids])

    def overlap(self, first: str, second: str) -> int:
        """Count the tokens that the teachers of two languages share."""
        return len(np.intersect1d(self.lookups[first], self.lookups[second]))

    @cached_property
    def ordinary_ids(self) -> dict[str, NDArray[np.int64]]:
        """Return, by language, the teacher ids that text can produce and that the student has a token for."""
        return {
            name: np.flatnonzero(self.valid(name) & (ids != self.special.unk)) for name, ids in self.lookups.items()
        }

    def tokenizer(self, max_length: int, **options: Any) -> Any:
        """Build the student's tokenizer."""
        added_words = [word for teacher in self.teachers.values() for word in teacher.added_words.values()]
        return self.rules.tokenizer(self.student_ids, added_words, model_max_length=max_length, **options)

    @cached_property
    def text_tokenizer(self) -> Tokenizer:
        """Return the student's tokenizer for corpora, in which a literal "[MASK]" stays text."""
        tokenizer = self.tokenizer(max_length=2**31).backend_tokenizer
        tokenizer.encode_special_tokens = True
        return tokenizer

    @cached_property
    def fingerprint(self) -> str:
        added = [teacher.added_words for teacher in self.teachers.values()]
        return hashlib.sha256(json.dumps([[*self.student_ids], self.rules.identity, added]).encode()).hexdigest()

    def pruned(self, used: NDArray[np.bool_]) -> Self:
        """Return a vocabulary of only the `used` tokens, the special and added tokens, and single characters.

        WordPiece's longest-first matching never chose the dropped tokens, so the corpus is tokenized as before.
        """
        always = {
            *SPECIAL_TOKENS,
            *(word for teacher in self.teachers.values() for word in teacher.added_words.values()),
        }
        spelling = [token in always or len(token.removeprefix(CONTINUATION)) == 1 for token in self.student_ids]
        return self._renumbered(used | spelling)

    def _renumbered(self, kept: NDArray[np.bool_]) -> Self:
        new_ids = np.cumsum(kept) - 1
        renumbered = np.where(kept, new_ids, new_ids[self.special.unk])
        student_ids = {token: int(renumbered[old]) for token, old in self.student_ids.items() if kept[old]}
        lookups, word_starts = (
            {language: renumbered[lookup] for language, lookup in by_language.items()}
            for by_language in (self.lookups, self.word_start_lookups)
        )
        return replace(
            self, student_ids=student_ids, lookups=lookups, word_start_lookups=word_starts, renumbered=renumbered
        )


def unite(
    teachers: Mapping[str, TeacherVocabulary],
    characters: Iterable[str] = (),
    learned: Iterable[str] = (),
    rules: TextRules | None = None,
    spellings: Mapping[str, Mapping[str, str]] | None = None,
) -> UnionVocabulary:
    """Build the union: the teachers' tokens, then the `learned` ones, then a token for each of `characters`.

    `spellings` say, by language, which learned token a teacher means by one of its own, as `está` by `esta`.
    """
    rules = rules or text_rules(teachers)
    student_ids = dict(zip(SPECIAL_TOKENS, STUDENT_SPECIAL, strict=True))
    lookups = {}
    for language, teacher in teachers.items():
        roles = dict(zip(teacher.special, SPECIAL_TOKENS, strict=True))
        lookup = np.full(teacher.size, STUDENT_SPECIAL.unk, dtype=np.int64)  # head rows with no token stay [UNK]
        for teacher_id, token in teacher.tokens.items():
            if teacher_id < teacher.size:
                lookup[teacher_id] = student_ids.setdefault(roles.get(teacher_id, token), len(student_ids))
        lookups[language] = lookup
    for token in (*learned, *character_tokens(characters, rules)):
        student_ids.setdefault(token, len(student_ids))
    for language, meant in (spellings or {}).items():
        lookups[language] = respelled(lookups[language], student_ids, meant)
    unprefixed = np.array(
        [student_ids.get(token.removeprefix(CONTINUATION), STUDENT_SPECIAL.unk) for token in student_ids]
    )
    word_starts = {
        name: lookup if teachers[name].is_wordpiece else unprefixed[lookup] for name, lookup in lookups.items()
    }
    return UnionVocabulary(teachers, student_ids, lookups, word_starts, np.arange(len(student_ids)), rules)


def respelled(lookup: NDArray[np.int64], student_ids: Mapping[str, int], meant: Mapping[str, str]) -> NDArray[np.int64]:
    """Return a lookup that leads to the spelling which each token is `meant` as."""
    new_ids = np.arange(max(student_ids.values()) + 1)
    for token in meant.keys() & student_ids.keys():
        new_ids[student_ids[token]] = student_ids[meant[token]]
    return new_ids[lookup]


def token_ids(vocabulary: TeacherVocabulary) -> dict[str, int]:
    """Map each token, in the union's WordPiece form, to the teacher's id.

    Where several share a form, such as a comma with and without a space, keep the first, which is the commonest.
    """
    tokens = vocabulary.tokens | dict(zip(vocabulary.special, SPECIAL_TOKENS, strict=True))
    return {token: token_id for token_id, token in reversed(tokens.items()) if token_id < vocabulary.size}


def character_tokens(characters: Iterable[str], rules: TextRules) -> Iterable[str]:
    """Yield the single-character tokens, with and without `##`, that spell `characters` in any Unicode form."""
    normalizer = rules.tokenizer().backend_tokenizer.normalizer
    for character in sorted(
        set("".join(normalizer.normalize_str(" ".join(in_every_form("".join(characters)))).split()))
    ):
        yield character
        if not stands_alone(character) or (character.isalpha() and not rules.tokenize_chinese_chars):
            yield CONTINUATION + character
