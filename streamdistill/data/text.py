"""A corpus's text, and what is computed from it: its characters, learned tokens and token stores."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter

from streamdistill.config.settings import Settings
from streamdistill.data import store
from streamdistill.data.holdout import Candidates, Holdout, paragraphs
from streamdistill.data.hub_sample import hub_sample
from streamdistill.data.passages import Passage, Sample
from streamdistill.data.reading import CorpusReader, Work
from streamdistill.data.repeats import RepeatFinder
from streamdistill.data.selection import Selection, find_repeats, learning_texts
from streamdistill.data.survey import Survey, survey, survey_batches
from streamdistill.data.tokenizing import PassageTokenizer, Tokenized, write_tokens
from streamdistill.data.work_folder import TextCache
from streamdistill.distributed import hardware
from streamdistill.readers.common import Reading, Unparsed
from streamdistill.readers.sources import HUB_PREFIX, Part, file_part, find_parts
from streamdistill.utils.errors import UserError
from streamdistill.utils.progress import Progress
from streamdistill.vocabulary import learning
from streamdistill.vocabulary.editing import TokenizerFile
from streamdistill.vocabulary.merges import learn_merges
from streamdistill.vocabulary.rules import TextRules
from streamdistill.vocabulary.teacher import TeacherVocabulary
from streamdistill.vocabulary.union import UnionVocabulary

T = TypeVar("T")

_CHARACTERS = "characters.npy"


def reading_of(language: str, settings: Settings) -> Reading:
    return Reading(**{name: value for name, value in settings.reading_options(language).items() if name != "max_text"})


class CorpusText:
    """One language's corpus. What is computed from it is stored in the work folder, by a hash of its inputs."""

    def __init__(self, language: str, settings: Settings, progress: Progress) -> None:
        self.sources, reading = settings.sources(language), reading_of(language, settings)
        self._language, self._progress = language, progress
        self._version, self._cap = settings.format_version, settings.reading_options(language)["max_text"]
        parts = _find_parts(self.sources, reading, self._cap, settings, progress)
        self._reader = CorpusReader(parts, self._version, hardware.text_processes(), settings.work_folder)
        identity = [vars(reading), self._cap, *(part.fingerprint for part in parts)]
        self._cache = TextCache(settings.work_folder, self._version, self.sources, identity)

    def characters(self) -> str:
        """Return every character of the text that the run reads."""
        if self._version > 1 and not self._sample:
            return self._survey.characters

        def build(folder: Path) -> dict[str, Any]:
            found = {*chain.from_iterable(self._read("reading", self._selection.characters))}
            np.save(folder / _CHARACTERS, np.array(sorted(found), dtype=np.int64))
            return {}

        found = np.load(self._cache.folder("characters", [], build) / _CHARACTERS)
        return "".join(map(chr, found.tolist()))

    def learn_tokens(self, count: int, rules: TextRules, beside: TeacherVocabulary | None = None) -> list[str]:
        """Learn up to `count` WordPiece tokens that `beside` lacks."""
        characters, known = self.characters(), {*beside.tokens.values()} if beside else set[str]()

        def learn() -> list[str]:
            if self._version > 1:
                texts = learning.within_memory(self._learning_text())
            else:
                texts = self._read("learning tokens for", self._selection.texts)
            return learning.learn_tokens(texts, characters, rules, count, known)

        return self._cache.value("entries", [count, rules.identity, beside and beside.fingerprint], learn)

    def learn_merges(self, count: int, rules: TextRules, kept: TeacherVocabulary) -> list[str]:
        """Learn up to `count` tokens for a kept tokenizer that is no WordPiece."""

        def learn() -> list[str]:
            file = TokenizerFile.of(kept, rules).spelling(self.characters())
            return learn_merges(learning.within_memory(self._learning_text()), file, count)

        return self._cache.value("entries", ["merges", count, rules.identity, kept.fingerprint], learn)

    def learn_spellings(self, vocabulary: TeacherVocabulary) -> dict[str, list[str]]:
        """Return how the corpus spells the tokens of a vocabulary that has no marks."""

        def learn() -> dict[str, list[str]]:
            return learning.learn_spellings(self._learning_text(), vocabulary)

        return self._cache.value("spellings", [vocabulary.fingerprint], learn)

    def tokens(self, vocabulary: TeacherVocabulary, union: UnionVocabulary | None = None) -> store.TokenStore:
        """Return the token store for the teacher's tokenizer and, given a `union`, for the student's too."""

        def build(folder: Path) -> dict[str, Any]:
            sample, holdout = self._sample, Holdout(self._survey.held_out) if self._version > 1 else None
            tokenizer = PassageTokenizer(vocabulary, union, self._version)

            def batches() -> Iterator[Tokenized]:
                for tokenized, found in self._read("tokenizing", partial(self._selection.tokens, tokenizer, holdout)):
                    if holdout and found:
                        holdout.repeats.note(found)
                    yield tokenized

            summary = write_tokens(folder, batches(), tokenizer)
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
            for found in corpus._read("comparing the validation text with", partial(find_repeats, repeats)):
                repeats.note(found)
            unseen = {*repeats.unrepeated()}
            passages = [Passage.of("\n".join(filter(unseen.__contains__, document))) for document in documents]
            tokenizer = PassageTokenizer(vocabulary, union, self._version)
            summary = write_tokens(folder, [tokenizer(passages)[0]], tokenizer)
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
        return [*chain.from_iterable(self._read("reading the validation text of", self._selection.texts))]

    @cached_property
    def _survey(self) -> Survey:
        def read() -> dict[str, Any]:
            return asdict(survey(self._read("reading", partial(survey_batches, Candidates())), self._cap))

        return TypeAdapter(Survey).validate_python(self._cache.value("survey", [], read))

    @property
    def _sample(self) -> Sample | None:
        return None if self._cap is None else self._survey.sample

    @property
    def _selection(self) -> Selection:
        held_out = frozenset(passage.hash for passage in self._survey.held_out) if self._version > 1 else None
        return Selection(self._sample, held_out)

    def _learning_text(self) -> list[str]:
        """Read a sample of the training text by falling hash, so that any start of it is a sample too."""
        rests = {passage.hash: passage.rest for passage in self._survey.held_out}
        chosen = self._read("learning tokens for", partial(learning_texts, self._survey.learning_sample, rests))
        return [text for _, text in sorted(chain.from_iterable(chosen), reverse=True)]

    def _read(self, task: str, work: Work[T]) -> Iterator[T]:
        with self._progress.task(f"{task} {self._language}", self._reader.size) as advance:
            yield from self._reader.map(work, advance)


def _find_parts(
    sources: tuple[str, ...], reading: Reading, cap: int | None, settings: Settings, progress: Progress
) -> list[Part[str | Unparsed]]:
    if cap is None or settings.format_version == 1:
        return find_parts(sources, reading)
    on_hub = [source for source in dict.fromkeys(sources) if source.startswith(HUB_PREFIX)]
    local = find_parts(tuple(source for source in sources if source not in on_hub), reading)
    where = settings.work_folder, settings.format_version
    return local + [file_part(hub_sample(source, reading, cap, *where, progress), Reading()) for source in on_hub]


def _tokenizers_identity(vocabulary: TeacherVocabulary, union: UnionVocabulary | None) -> list[Any]:
    return [vocabulary.fingerprint, vocabulary.size, union.fingerprint if union else None]
