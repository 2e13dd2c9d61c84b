"""Everything that is fetched, checked or tokenized before a run. The quick checks come first."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from streamdistill.config.languages import NO_TEACHER
from streamdistill.config.settings import Settings
from streamdistill.data.corpus import unknown_share
from streamdistill.data.store import TokenStore
from streamdistill.data.text import CorpusText, reading_of
from streamdistill.engine.languages import LanguageSpec, student_rules, unite_languages, with_vocabulary
from streamdistill.engine.pair_inputs import PairInputs, PairReader
from streamdistill.models import load as loading
from streamdistill.readers.sources import find_files, is_on_disk
from streamdistill.student.config import check_student
from streamdistill.student.init.checkpoint import find_init_checkpoint
from streamdistill.student.init.source import choose_backbone
from streamdistill.student.tokenizer import choose_tokenizer
from streamdistill.teachers.cache.checks import adopt_cache_settings, check_files, find_manifests
from streamdistill.teachers.cache.manifest import Manifest
from streamdistill.teachers.cache.reading import check_teacher, teacher_info, teacher_with_weights
from streamdistill.utils.errors import UserError, about
from streamdistill.utils.files import folder_bytes
from streamdistill.utils.progress import Progress
from streamdistill.utils.units import size
from streamdistill.vocabulary.union import UnionVocabulary

_MAX_UNKNOWN = 0.5


class Prepared(NamedTuple):
    languages: Mapping[str, LanguageSpec]
    pairs: PairInputs = PairInputs()


def prepare(settings: Settings, progress: Progress) -> Prepared:
    init_checkpoint = find_init_checkpoint(settings)
    check_student(settings, init_checkpoint)
    manifests = find_manifests(settings)
    live = [language for language in settings.teachers if language not in manifests]
    for language in live:
        with _about("corpus", language):
            find_files(settings.sources(language), reading_of(language, settings))

    for language, sources in settings.validation.items():
        with _about("validation text", language):
            if language in manifests:
                raise UserError("a cache holds its own, with its teacher's scores; drop --validation, or --cache")
            find_files(sources, reading_of(language, settings.for_validation()))

    pair_reader = PairReader(settings, progress)
    if settings.parallel and init_checkpoint and not init_checkpoint.model.has_hidden_states:
        raise UserError(f"--init {settings.init} gives no hidden state for each token, which --parallel needs")

    prepared = {}
    for language, manifest in manifests.items():
        with _about("cache", language):
            prepared[language] = _prepare_cached(manifest, settings, progress)

    inspect = cache(partial(loading.inspect, trust_class=settings.format_version == 1))
    teachers = {}
    for language in live:
        with _about("teacher", language):
            if settings.teachers[language] != NO_TEACHER:
                teachers[language] = inspect(loading.locate(settings.teachers[language], settings.trust_remote_code))
                _check_limits(teachers[language], settings)
            elif init_checkpoint:
                teachers[language] = loading.TeacherInfo.absent(init_checkpoint.model.vocabulary)

    if not manifests:  # a cached language may have no teacher any more
        choose_backbone(settings, init_checkpoint, {name: model for name, model in teachers.items() if model.exists})
    cached = {language: spec.teacher for language, spec in prepared.items()}
    kept = choose_tokenizer(settings, init_checkpoint, cached | teachers).kept

    texts = {}
    for language in live:
        with _about("corpus", language):
            text = texts[language] = CorpusText(language, settings, progress)
            prepared[language] = with_vocabulary(language, teachers.get(language), text, settings, kept)

    rules = student_rules(prepared, settings, kept)
    for language, count in settings.extend_vocab.items():
        if not settings.learns_vocabulary(language):
            with _about("corpus", language):
                spec, text = prepared[language], texts[language]
                if kept and not kept.is_wordpiece:
                    learned = text.learn_merges(count, rules, kept)
                else:
                    learned = text.learn_tokens(count, rules, spec.teacher.vocabulary)
                prepared[language] = replace(spec, learned=tuple(dict.fromkeys([*spec.learned, *learned])))

    prepared = {language: prepared[language] for language in settings.teachers}
    in_student_tokens, united = settings.tokenization == "student", None
    if in_student_tokens or settings.parallel:  # pairs are always in the student's tokens
        united = unite_languages(prepared, settings, kept, pair_reader.characters)
    union = united if in_student_tokens else None
    for language in live:
        with _about("corpus", language):
            store = _tokenize(texts[language], prepared[language].teacher, union, language in settings.extend_vocab)
            prepared[language] = replace(prepared[language], folder=store.folder)
    for language in settings.validation:
        with _about("validation text", language):
            text, spec = CorpusText(language, settings.for_validation(), progress), prepared[language]
            store = text.unseen_tokens(texts[language], spec.teacher.vocabulary, union)
            _check_known(store, spec.teacher, union, language in settings.extend_vocab)
            prepared[language] = replace(spec, validation=store.folder)
        if share := store.repeated_share:
            progress.note(f"{language}: validation leaves out {share:.1%} of its paragraphs, as the corpus has them")
    return Prepared(prepared, pair_reader.tokenize(united, prepared, texts) if united else PairInputs())


def prepare_ahead(settings: Settings, progress: Progress) -> None:
    """Run the `prepare` command. The row length matters only to training, which checks it."""
    shortest = {} if settings.cache or "seq_len" in settings.model_fields_set else {"seq_len": 5}
    settings = adopt_cache_settings(settings.model_copy(update=shortest))
    for language, spec in prepare(settings, progress).languages.items():
        if spec.manifest and settings.init == "teachers":
            teacher_with_weights(language, spec.teacher, settings)
        progress.note(f"{language}: {spec.teacher.source.name}, and {size(folder_bytes(spec.folder))} in {spec.folder}")
    progress.note("ready: training with these inputs now works under HF_HUB_OFFLINE=1")


def _tokenize(
    text: CorpusText, teacher: loading.TeacherInfo, union: UnionVocabulary | None = None, extended: bool = False
) -> TokenStore:
    _check_known(store := text.tokens(teacher.vocabulary, union), teacher, union, extended)
    return store


def _check_known(
    store: TokenStore, teacher: loading.TeacherInfo, union: UnionVocabulary | None, extended: bool
) -> None:
    """Refuse text that is mostly [UNK], unless only to a teacher that is `extended`."""
    if (unknown := unknown_share(store, None if extended else teacher.vocabulary, union)) > _MAX_UNKNOWN:
        reader = f"its teacher {teacher.source.name}" if teacher.exists and not extended else "the student"
        raise UserError(
            f"{reader} reads {unknown:.0%} of it as unknown tokens, so it is in another language or encoding; "
            "check --corpus, --teachers and --encoding, or add a new script with --extend-vocab and "
            "--tokenization student"
        )


def _prepare_cached(manifest: Manifest, settings: Settings, progress: Progress) -> LanguageSpec:
    assert settings.cache is not None
    language, folder = manifest.language, settings.cache / manifest.language
    check_teacher(manifest, settings.teachers[language])
    check_files(folder, manifest)
    teacher = teacher_info(folder, manifest)
    # A corpus that is named must be the cache's. The one that it was made from may since have been deleted.
    sources = settings.corpus.get(language, ())
    if sources and (sources != manifest.corpus.sources or all(map(is_on_disk, sources))):
        stored = {
            name: {language: value} for name, value in manifest.corpus.reading_options.items() if value is not None
        }
        as_cached = settings.model_copy(
            update={name: stored[name] for name in stored.keys() - settings.model_fields_set}
            | {"format_version": manifest.format_version}
        )
        store = _tokenize(CorpusText(language, as_cached, progress), teacher)
        if store.fingerprint != manifest.corpus.fingerprint:
            raise UserError(f"it was made from another corpus than {', '.join(sources)}; drop that --corpus")
    return LanguageSpec(teacher, folder, manifest, manifest.characters if settings.format_version > 1 else "")


def _check_limits(teacher: loading.TeacherInfo, settings: Settings) -> None:
    name, limit = teacher.source.name, teacher.max_length
    if limit and settings.seq_len > limit:
        raise UserError(f"--seq-len {settings.seq_len} is past the {limit} tokens that {name} reads; lower it")
    if settings.tokenization == "teacher" and not teacher.vocabulary.is_wordpiece:
        raise UserError(
            f"{name} has no WordPiece tokenizer, so it can teach only live and with "
            "--tokenization student, which rules out `cache`, `bench` and --recipe thesis"
        )
    if settings.top_k > teacher.vocabulary.size:
        raise UserError(f"--top-k {settings.top_k} is more than the {teacher.vocabulary.size} tokens of {name}")


def _about(thing: str, language: str) -> AbstractContextManager[None]:
    return about(f"{thing} for '{language}'")
