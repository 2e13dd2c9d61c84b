"""A run's languages, each with its vocabulary, and the student's vocabulary from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

from streamdistill.config.settings import Settings
from streamdistill.data.text import CorpusText
from streamdistill.models import load as loading
from streamdistill.teachers.cache.manifest import Manifest
from streamdistill.vocabulary.kept import keep, lent_vocabulary
from streamdistill.vocabulary.learning import DEFAULT_VOCAB_SIZE, borrowed_vocabulary, learned_vocabulary
from streamdistill.vocabulary.rules import TextRules, text_rules
from streamdistill.vocabulary.teacher import TeacherVocabulary
from streamdistill.vocabulary.union import UnionVocabulary, unite


@dataclass(frozen=True)
class LanguageSpec:
    """One language, ready on this machine's disk. It is small enough to send to the other ranks."""

    teacher: loading.TeacherInfo
    folder: Path  # its token store, or its cache
    manifest: Manifest | None = None  # of the cache
    characters: str = ""  # of its text
    learned: tuple[str, ...] = ()  # tokens beside its teacher's
    spellings: dict[str, str] = field(default_factory=dict)  # the commonest of each token whose marks it strips
    validation: Path | None = None  # the token store of its `--validation` text


def with_vocabulary(
    language: str,
    teacher: loading.TeacherInfo | None,
    text: CorpusText,
    settings: Settings,
    kept: TeacherVocabulary | None,
) -> LanguageSpec:
    """Return a language with the tokens that its text needs. `teacher` is None if no model brings a vocabulary.

    `kept` is the tokenizer that the student keeps, if it keeps one.
    """
    version, in_student_tokens = settings.format_version, settings.tokenization == "student"
    characters, spellings = text.characters() if in_student_tokens or version > 1 else "", {}
    if teacher is None:
        rules = TextRules(version=version)
        tokens = text.learn_tokens(settings.extend_vocab.get(language, DEFAULT_VOCAB_SIZE), rules)
        teacher = loading.TeacherInfo.absent(learned_vocabulary(text.characters(), tokens, rules))
    elif version > 1:
        vocabulary = teacher.vocabulary
        if in_student_tokens and vocabulary.strips_marks and (vocabulary.is_wordpiece or not kept):
            spellings = text.learn_spellings(vocabulary)
        if not teacher.exists:
            borrow, rules = lent_vocabulary if kept else borrowed_vocabulary, text_rules({language: vocabulary})
            teacher = loading.TeacherInfo.absent(borrow(vocabulary, characters, rules))
    learned = tuple(spelling for token, found in spellings.items() for spelling in found if spelling != token)
    return LanguageSpec(
        teacher, Path(), None, characters, learned, {token: found[0] for token, found in spellings.items()}
    )


def student_rules(
    languages: Mapping[str, LanguageSpec], settings: Settings, kept: TeacherVocabulary | None
) -> TextRules:
    vocabularies = {name: language.teacher.vocabulary for name, language in languages.items()}
    return text_rules(vocabularies | ({"": kept} if kept else {}), settings.tokenization, settings.format_version)


def unite_languages(
    languages: Mapping[str, LanguageSpec], settings: Settings, kept: TeacherVocabulary | None, characters: str = ""
) -> UnionVocabulary:
    """Build the student's vocabulary, before any pruning. It spells the corpora, and these further `characters`."""
    rules = student_rules(languages, settings, kept)
    for language in languages.values():
        # On a teacher's tokens it never trains on a capital or a mark that the teacher drops, but must spell them.
        is_students = settings.tokenization == "student" or not language.teacher.exists
        if is_students or rules.keep_more_than(language.teacher.vocabulary, language.characters):
            characters += language.characters
    teachers = {name: language.teacher.vocabulary for name, language in languages.items()}
    learned = chain.from_iterable(language.learned for language in languages.values())
    spellings = {name: language.spellings for name, language in languages.items()}
    return (partial(keep, kept) if kept else unite)(teachers, characters, learned, rules, spellings)
