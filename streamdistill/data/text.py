"""A corpus's text, and what is computed from it: its characters, learned tokens and token stores."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from streamdistill.config.settings import Settings
from streamdistill.data import holdout_v1, store
from streamdistill.data.holdout import Holdout, paragraphs
from streamdistill.data.passages import Passage, Sample, passage_batches
from streamdistill.data.repeats import RepeatFinder
from streamdistill.data.survey import CharacterSet, Survey, survey
from streamdistill.data.tokenizing import write_tokens
from streamdistill.data.work_folder import TextCache
from streamdistill.readers.common import Reading
from streamdistill.readers.sources import find_parts
from streamdistill.utils.errors import UserError
from streamdistill.utils.progress import Progress
from streamdistill.vocabulary import learning
from streamdistill.vocabulary.editing import TokenizerFile
from streamdistill.vocabulary.merges import learn_merges
from streamdistill.vocabulary.rules import TextRules
from streamdistill.vocabulary.teacher import TeacherVocabulary
from streamdistill.vocabulary.union import UnionVocabulary

_CHARACTERS = "characters.npy"


def reading_of(language: str, settings: Settings) -> Reading:
    return Reading(**{name: value for name, value in settings.reading_options(language).items() if name != "max_text"})


class CorpusText:
    """One language's corpus. What is computed from it is stored in the work folder, by a hash of its inputs."""

    def __init__(self, language: str, settings: Settings, progress: Progress) -> None:
        self.sources, reading = settings.sources(language), reading_of(language, settings)
        self._language, self._progress = language, progress
        self._version, self._cap = settings.format_version, settings.reading_options(language)["max_text"]
        self._parts = find_parts(self.sources, reading)
        identity = [vars(reading), self._cap, *(part.fingerprint for part in self._parts)]
        self._cache = TextCache(settings.work_folder, self._version, self.sources, identity)

    def characters(self) -> str:
        """Return every character of the text that the run reads."""
        if self._version > 1 and not self._sample:
            return self._survey.characters

        def build(folder: Path) -> dict[str, Any]:
            found = CharacterSet()
            with self._sampled("reading") as batches:
                for batch in batches:
                    found.add(batch)
            np.save(folder / _CHARACTERS, np.array(found.code_points(), dtype=np.int64))
            return {}

        found = np.load(self._cache.folder("characters", [], build) / _CHARACTERS)
        return "".join(map(chr, found.tolist()))

    def learn_tokens(self, count: int, rules: TextRules, beside: TeacherVocabulary | None = None) -> list[str]:
        """Learn up to `count` WordPiece tokens that `beside` lacks."""
        characters, known = self.characters(), {*beside.tokens.values()} if beside else set[str]()

        def learn() -> list[str]:
            if self._version > 1:
                with self._learning_text() as sample:
                    return learning.learn_tokens(learning.within_memory(sample), characters, rules, count, known)
            with self._sampled("learning tokens for") as batches:
                texts = ([passage.text for passage in batch if not passage.spare] for batch in batches)
                return learning.learn_tokens(texts, characters, rules, count, known)

        return self._cache.value("entries", [count, rules.identity, beside and beside.fingerprint], learn)

    def learn_merges(self, count: int, rules: TextRules, kept: TeacherVocabulary) -> list[str]:
        """Learn up to `count` tokens for a kept tokenizer that is no WordPiece."""

        def learn() -> list[str]:
            file = TokenizerFile.of(kept, rules).spelling(self.characters())
            with self._learning_text() as sample:
                return learn_merges(learning.within_memory(sample), file, count)

        return self._cache.value("entries", ["merges", count, rules.identity, kept.fingerprint], learn)

    def learn_spellings(self, vocabulary: TeacherVocabulary) -> dict[str, list[str]]:
        """Return how the corpus spells the tokens of a vocabulary that has no marks."""

        def learn() -> dict[str, list[str]]:
            with self._learning_text() as sample:
                return learning.learn_spellings(sample, vocabulary)

        return self._cache.value("spellings", [vocabulary.fingerprint], learn)

    def tokens(self, vocabulary: TeacherVocabulary, union: UnionVocabulary | None = None) -> store.TokenStore:
        """Return the token store for the teacher's tokenizer and, given a `union`, for the student's too."""

        def build(folder: Path) -> dict[str, Any]:
            sample, holdout = self._sample, Holdout(self._survey.held_out) if self._version > 1 else None
            with self._sampled("tokenizing", holdout) as batches:
                summary = write_tokens(folder, batches, vocabulary, union, self._version)
            if not summary["tokens"]:
                raise UserError(f"{', '.join(self.sources)} is empty: it holds no text")
            if holdout:
                np.save(folder / store.VALIDATION, holdout.validation_hashes())
            return summary | (
                {"text_bytes": sample.text_bytes, "text_passages": sample.text_passages} if sample else {}
            )

        return store.TokenStore.open(self._cache.folder("tokens", _tokenizers_identity(vocabulary, union), build))

    def unseen_tokens(
        self, corpus: "CorpusText", vocabulary: TeacherVocabulary, union: UnionVocabulary | None
    ) -> store.TokenStore:
        """Return the token store of this text without the paragraphs that `corpus` repeats, for validation."""

        def build(folder: Path) -> dict[str, Any]:
            documents = [*map(paragraphs, self.sampled_text())]
            repeats = RepeatFinder(lines := [*chain(*documents)])
            with corpus._reading("comparing the validation text with") as batches:
                for batch in batches:
                    repeats.see([passage.text for passage in batch])
            unseen = {*repeats.unrepeated()}
            passages = [Passage.of("\n".join(filter(unseen.__contains__, document))) for document in documents]
            summary = write_tokens(folder, iter([passages]), vocabulary, union, self._version)
            if not summary["tokens"]:
                raise UserError(f"{', '.join(self.sources)} holds no text that the corpus lacks; name other text")
            return summary | {"repeated_share": 1 - fmean(line in unseen for line in lines)}

        identity = [*_tokenizers_identity(vocabulary, union), corpus._cache.identity]
        return store.TokenStore.open(self._cache.folder("tokens", identity, build))

    def held_out(self) -> list[str]:
        """Return the paragraphs that are held out of the corpus."""
        return [paragraph for passage in self._survey.held_out for paragraph in passage.paragraphs]

    def sampled_text(self) -> list[str]:
        """Return all text within the cap, which must be small."""
        with self._sampled("reading the validation text of") as batches:
            return [passage.text for batch in batches for passage in batch if not passage.spare]

    @cached_property
    def _survey(self) -> Survey:
        def read() -> dict[str, Any]:
            with self._reading("reading") as batches:
                return asdict(survey(batches, self._cap))

        return TypeAdapter(Survey).validate_python(self._cache.value("survey", [], read))

    @property
    def _sample(self) -> Sample | None:
        return None if self._cap is None else self._survey.sample

    @contextmanager
    def _sampled(self, task: str, holdout: Holdout | None = None) -> Iterator[Iterator[list[Passage]]]:
        """Read the passages within the cap, and those that are held out."""
        sample = self._sample
        with self._reading(task) as batches:
            batches = holdout.watch(batches) if holdout else batches
            if sample and self._version > 1:
                batches = sample.select(batches, {passage.hash for passage in self._survey.held_out}.__contains__)
            elif sample:
                limit = holdout_v1.candidate_limit(sample.text_bytes, sample.text_passages)
                batches = sample.select(batches, lambda digest: digest <= limit)
            yield holdout.split(batches) if holdout else batches

    @contextmanager
    def _learning_text(self) -> Iterator[list[str]]:
        """Read a sample of the training text by falling hash, so that any start of it is a sample too."""
        sample, rests = self._survey.learning_sample, {passage.hash: passage.rest for passage in self._survey.held_out}
        with self._reading("learning tokens for") as batches:
            chosen = [
                (passage.hash, rests.get(passage.hash, passage.text))
                for batch in batches
                for passage in batch
                if not sample or passage.hash >= sample.lowest_hash
            ]
            yield [text for _, text in sorted(chosen, reverse=True)]

    @contextmanager
    def _reading(self, task: str) -> Iterator[Iterator[list[Passage]]]:
        with self._progress.task(f"{task} {self._language}", sum(part.size for part in self._parts)) as advance:
            yield passage_batches(self._parts, self._version, advance)


def _tokenizers_identity(vocabulary: TeacherVocabulary, union: UnionVocabulary | None) -> list[Any]:
    return [vocabulary.fingerprint, vocabulary.size, union.fingerprint if union else None]
