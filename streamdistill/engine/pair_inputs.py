"""Reading and tokenizing a run's parallel text, and checking its sentence teacher, before the run."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamdistill.config.settings import Settings
from streamdistill.data import rng
from streamdistill.data.pairs.corpus import PairSource
from streamdistill.data.pairs.text import ParallelText, TeacherTokenizer
from streamdistill.data.text import CorpusText
from streamdistill.engine.languages import LanguageSpec
from streamdistill.models import load as loading
from streamdistill.models.sentence import SentenceModel
from streamdistill.teachers.cache.reading import CachedCorpus
from streamdistill.utils.errors import about
from streamdistill.utils.files import file_digest
from streamdistill.utils.progress import Progress
from streamdistill.vocabulary.union import UnionVocabulary

_LONGEST_FOR_TEACHER = 512  # tokens


@dataclass(frozen=True)
class SentenceTeacher:
    model: SentenceModel
    fingerprint: str  # of its weights, and of how it reads and pools
    licence: str | None


@dataclass(frozen=True)
class PairInputs:
    """Ready on this machine's disk, and small enough to send to the other ranks."""

    sources: tuple[PairSource, ...] = ()
    characters: str = ""
    teacher: SentenceTeacher | None = None


class PairReader:
    """Reads all pairs once as it is made, so that a mistake in them is refused before any corpus is tokenized."""

    def __init__(self, settings: Settings, progress: Progress) -> None:
        self._settings, self._progress, self._texts = settings, progress, []
        for names, sources in settings.parallel.items():
            first, second = names.split(",")
            for source in dict.fromkeys(sources):
                with about(f"--parallel {names}"):
                    text = ParallelText((first, second), source, settings, progress)
                    self._texts.append((names, text, survey := text.survey()))
                if survey.misalignment:
                    progress.note(f"--parallel {names}={source}: {survey.misalignment}; check it before you train")
        self.characters = "".join(sorted({character for *_, survey in self._texts for character in survey.characters}))
        with about("--sentence-teacher"):
            self._teacher = _inspect_teacher(settings)

    def tokenize(
        self, union: UnionVocabulary, languages: Mapping[str, LanguageSpec], texts: Mapping[str, CorpusText]
    ) -> PairInputs:
        """`texts` are the corpora of the languages that no cache holds."""
        settings, teacher, sources = self._settings, self._teacher, dict[tuple[tuple[str, str], str], PairSource]()
        tokenizers = {}
        if teacher:
            identity = str(rng.key(repr(teacher.model), teacher.model.tokenizer.backend_tokenizer.to_str()))
            tokenizers = dict.fromkeys(settings.sentence_teacher, TeacherTokenizer(identity, teacher.model.encode))
        paired = {language for _, text, _ in self._texts for language in text.languages}
        validation = {name: self._validation_text(name, languages[name], texts.get(name)) for name in paired}
        for names, text, survey in self._texts:
            with about(f"--parallel {names}"):
                store = text.tokens(union, tokenizers, validation)
            source = PairSource(text.languages, text.source, store, survey.empty + store.without_tokens)
            if sources.setdefault((text.languages, store.fingerprint), source) is source:
                self._progress.note(f"--parallel {names}={text.source}: {_describe(source)}")
        return PairInputs(tuple(sources.values()), self.characters, teacher)

    def _validation_text(self, language: str, spec: LanguageSpec, text: CorpusText | None) -> list[str]:
        if language in self._settings.validation:
            return CorpusText(language, self._settings.for_validation(), self._progress).sampled_text()
        if text:
            return text.held_out()
        assert spec.manifest
        vocabulary = spec.teacher.vocabulary
        rows = CachedCorpus(spec.folder, spec.manifest, np.arange(vocabulary.size), None).validation().teacher
        return vocabulary.tokenizer.decode_batch(rows.true_ids().tolist())


def _inspect_teacher(settings: Settings) -> SentenceTeacher | None:
    if not settings.sentence_teacher:
        return None
    source = loading.locate(next(iter(settings.sentence_teacher.values())), settings.trust_remote_code)
    model = SentenceModel.inspect(source, _LONGEST_FOR_TEACHER)
    dense = (source.file(f"{folder}/model.safetensors") for kind, folder in model.modules if kind == "Dense")
    weights = [loading.fingerprint_of(source), *(file_digest(Path(file)) for file in dense if file)]
    reading = [model.max_length, model.first_token, model.modules, model.prompt, model.lowers_case]
    return SentenceTeacher(model, json.dumps([weights, reading]), loading.licence_of(source))


def _describe(source: PairSource) -> str:
    reasons = {"with an empty side": source.empty, "that repeat validation text": source.store.in_validation}
    left_out = " and ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
    return f"{source.store.count:,} pairs" + f"; left out {left_out}" * bool(left_out)
