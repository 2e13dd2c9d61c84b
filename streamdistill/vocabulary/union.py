"""The student's vocabulary: the set union of its teachers', with special tokens matched by role."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from transformers import BertTokenizer

from streamdistill.vocabulary.teacher import SpecialIds, TeacherVocabulary

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
STUDENT_SPECIAL = SpecialIds(*range(len(SPECIAL_TOKENS)))


@dataclass(frozen=True)
class UnionVocabulary:
    teachers: Mapping[str, TeacherVocabulary]
    student_ids: dict[str, int]
    lookups: dict[str, NDArray[np.int64]]  # by language: [teacher's size], from its ids to the student's

    def __len__(self) -> int:
        return len(self.student_ids)

    def overlap(self, first: str, second: str) -> int:
        """How many entries the teachers of two languages share."""
        return len(np.intersect1d(self.lookups[first], self.lookups[second]))

    def tokenizer(self, max_length: int) -> BertTokenizer:
        """The student's tokenizer. It loses case or accents only if every teacher's does."""
        teachers = self.teachers.values()
        tokenizer = BertTokenizer(
            vocab=dict(self.student_ids),
            do_lower_case=all(teacher.normalize("A") == "a" for teacher in teachers),
            strip_accents=all(teacher.normalize("ż") == "z" for teacher in teachers),
            tokenize_chinese_chars=any(len(teacher.words("中文")) == 2 for teacher in teachers),
            model_max_length=max_length,
        )
        tokenizer.add_tokens([word for teacher in teachers for word in teacher.added_words.values()])
        return tokenizer


def unite(teachers: Mapping[str, TeacherVocabulary]) -> UnionVocabulary:
    student_ids = dict(zip(SPECIAL_TOKENS, STUDENT_SPECIAL, strict=True))
    lookups = {}
    for language, teacher in teachers.items():
        roles = dict(zip(teacher.special, SPECIAL_TOKENS, strict=True))
        lookup = np.full(teacher.size, STUDENT_SPECIAL.unk, dtype=np.int64)  # head rows with no entry stay [UNK]
        for teacher_id, token in teacher.entries.items():
            if teacher_id < teacher.size:
                lookup[teacher_id] = student_ids.setdefault(roles.get(teacher_id, token), len(student_ids))
        lookups[language] = lookup
    return UnionVocabulary(teachers, student_ids, lookups)
