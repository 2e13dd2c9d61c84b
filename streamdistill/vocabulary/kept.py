"""The student's vocabulary where only one is in play: that of the model it starts from, with the same ids."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from streamdistill.vocabulary.editing import TokenizerFile
from streamdistill.vocabulary.pieces import CONTINUATION
from streamdistill.vocabulary.rules import TextRules
from streamdistill.vocabulary.teacher import SpecialIds, TeacherVocabulary
from streamdistill.vocabulary.union import UnionVocabulary, respelled


@dataclass(frozen=True)
class KeptVocabulary(UnionVocabulary):
    """`student_ids` holds the tokens in the tokenizer's own form."""

    start: TeacherVocabulary
    file: TokenizerFile
    size: int  # a model may have rows past its tokenizer's last token

    is_kept = True

    def __len__(self) -> int:
        return self.size

    @property
    def stored_special(self) -> SpecialIds:
        return self.start.special

    def valid(self, language: str) -> NDArray[np.bool_]:
        return self.teachers[language].produced

    def blank(self, language: str) -> NDArray[np.bool_]:
        return np.zeros(self.teachers[language].size, dtype=np.bool_)

    def token_count(self, language: str) -> int:
        return len(self.teachers[language].ids)

    def origins(self, source: TeacherVocabulary) -> NDArray[np.int64]:
        tokens = [*self.file.tokens, *[None] * (self.size - len(self.file.tokens))]
        ids = np.array([number if token is None else source.ids.get(token, -1) for number, token in enumerate(tokens)])
        return np.where(ids < source.size, ids, -1)

    def tokenizer(self, max_length: int, **options: Any) -> Any:
        roles = {f"{role}_token": self.file.tokens[number] for role, number in self.special._asdict().items()}
        if roles["cls_token"] != "[CLS]":
            roles |= {"bos_token": roles["cls_token"], "eos_token": roles["sep_token"]}
        # A tokenizer's own class would rebuild all but the tokens from its defaults whenever it is loaded.
        backend = self.file.build()
        options["add_prefix_space"] = getattr(backend.pre_tokenizer, "add_prefix_space", False)
        return PreTrainedTokenizerFast(tokenizer_object=backend, model_max_length=max_length, **roles, **options)

    @cached_property
    def text_tokenizer(self) -> Tokenizer:
        return self.file.for_corpora()

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([vars(self.file), self.size], sort_keys=True).encode()).hexdigest()

    def pruned(self, used: NDArray[np.bool_]) -> Self:
        used = used.copy()
        used[[*self.special]] = True
        kept = self.file.needed(used)
        file = self.file.pruned(kept)
        renumbered = self._renumbered(np.pad(kept, (0, self.size - len(kept))))
        return replace(renumbered, file=file, size=len(file.tokens))


def keep(
    start: TeacherVocabulary,
    teachers: Mapping[str, TeacherVocabulary],
    characters: Iterable[str],
    learned: Iterable[str],
    rules: TextRules,
    spellings: Mapping[str, Mapping[str, str]],
) -> KeptVocabulary:
    """Do what `unite` does, but in the form of `start` and after its tokens."""
    file = TokenizerFile.of(start, rules).spelling(characters)

    def own_form(token: str) -> str:
        is_marked = start.is_wordpiece and token.startswith(CONTINUATION)
        return file.prefix + token.removeprefix(CONTINUATION) if is_marked else token

    file = file.extended(map(own_form, learned))
    student_ids = {token: number for number, token in enumerate(file.tokens) if token is not None}
    size, lookups = max(start.size, len(file.tokens)), {}
    for language, teacher in teachers.items():
        lookup = np.full(teacher.size, start.special.unk, dtype=np.int64)
        for token, teacher_id in teacher.ids.items():
            if teacher_id < teacher.size and token in student_ids:
                lookup[teacher_id] = student_ids[token]
        lookup[[*teacher.special]] = start.special
        meant = {own_form(token): own_form(spelling) for token, spelling in spellings.get(language, {}).items()}
        lookups[language] = respelled(lookup, student_ids, meant)
    return KeptVocabulary(teachers, student_ids, lookups, lookups, np.arange(size), rules, start, file, size)


def lent_vocabulary(start: TeacherVocabulary, characters: str, rules: TextRules) -> TeacherVocabulary:
    """Build the vocabulary of a language that has no teacher: the kept one, with all of `characters`."""
    file = TokenizerFile.of(start, rules).spelling(characters)
    return TeacherVocabulary(file.build().to_str(), start.special, max(start.size, len(file.tokens)))
