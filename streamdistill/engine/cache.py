"""`cache`: scoring whole corpora into parquet shards, on one rank or many."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from streamdistill.config.settings import Settings
from streamdistill.data.corpus import Corpus
from streamdistill.data.store import TokenStore
from streamdistill.distributed import hardware, launch
from streamdistill.distributed.ranks import Ranks, join, launched
from streamdistill.engine.languages import LanguageSpec
from streamdistill.engine.prepare import prepare
from streamdistill.runs.folder import claimed
from streamdistill.teachers.cache.manifest import MANIFEST, Manifest, StoredFile
from streamdistill.teachers.cache.shards import bytes_per_row
from streamdistill.teachers.cache.writing import CacheWriter, continued, new_manifest, size_sample
from streamdistill.teachers.live import Scorer, load_teachers
from streamdistill.utils.errors import UserError
from streamdistill.utils.progress import Progress
from streamdistill.utils.units import size
from streamdistill.vocabulary.union import unite


def write_cache(settings: Settings, progress: Progress) -> Path:
    """Score what the cache folder still lacks, and return the folder."""
    if settings.cache is not None:
        raise UserError("--cache names a cache to train on; the folder to write is --out")
    settings = settings.for_cache()
    if launched() or launch.rank_count(settings.devices) == 1:
        with (
            join().leaving_on_failure(),
            hardware.explaining_out_of_memory(hardware.smaller_micro_batch(settings.micro_batch_size)),
        ):
            _write_as_rank(settings, join(), progress)
    else:
        launch.slots(settings.devices)
        launch.launch("cache", settings, _prepare(settings, progress))
    return settings.cache_folder


def _prepare(settings: Settings, progress: Progress) -> dict[str, tuple[LanguageSpec, Settings]]:
    """Return each language with its settings. One that is in the cache folder already keeps its format version."""
    versions = {
        language: Manifest.load(folder).format_version if (folder / MANIFEST).exists() else settings.format_version
        for language in settings.teachers
        for folder in [settings.cache_folder / language]
    }
    prepared: dict[str, tuple[LanguageSpec, Settings]] = {}
    for version in set(versions.values()):
        teachers = {language: model for language, model in settings.teachers.items() if versions[language] == version}
        some = settings.model_copy(update={"teachers": teachers, "format_version": version})
        prepared |= {language: (spec, some) for language, spec in prepare(some, progress).languages.items()}
    return {language: prepared[language] for language in settings.teachers}


def _write_as_rank(settings: Settings, ranks: Ranks, progress: Progress) -> None:
    progress = progress if ranks.is_main else Progress()
    prepared = launch.prepared_once(ranks, lambda: _prepare(settings, progress))
    precision = hardware.choose_precision(settings.precision, ranks.device)
    if ranks.device.type == "cpu":
        hardware.keep_freed_memory()
    sources = {language: spec.teacher.source for language, (spec, _) in prepared.items()}
    teachers = load_teachers(sources, hardware.DTYPES[precision], ranks.device)

    with ExitStack() as stack:
        work: list[tuple[CacheWriter, Manifest]] = []
        for language, (spec, own_settings) in prepared.items():
            folder = settings.cache_folder / language
            corpus = Corpus(
                language, TokenStore.open(spec.folder), unite({language: spec.teacher.vocabulary}), own_settings
            )
            scorer = Scorer(teachers[language], settings.top_k, ranks.device, settings.micro_batch_size)
            wanted = new_manifest(language, spec.teacher, corpus, own_settings, precision)
            wanted = wanted.model_copy(update={"characters": spec.characters})
            ranks.on_main(partial(stack.enter_context, claimed(folder)))
            manifest = ranks.on_main(partial(continued, folder, wanted))
            work.append((CacheWriter(folder, spec.teacher, corpus, scorer), manifest))
        ranks.on_main(lambda: _announce(work, settings.cache_folder, progress))
        for writer, manifest in work:
            _write_language(writer, manifest, ranks, progress)
    progress.note(f"the cache is in {settings.cache_folder}; train on it with --cache {settings.cache_folder}")
    progress.note("a run on it reads the teachers' tokens (--tokenization teacher) and matches no hidden states")


def _announce(work: list[tuple[CacheWriter, Manifest]], folder: Path, progress: Progress) -> None:
    missing = 0.0
    for writer, manifest in work:
        planned, rows = manifest.planned_shards(), manifest.rows * manifest.settings.mask_passes
        rows_left = sum(len(numbers) for name, (_, numbers) in planned.items() if name not in manifest.shards)
        if rows_left:
            sample = writer.scorer.score(size_sample(writer.corpus, manifest.settings.seq_len))
            per_row = bytes_per_row(sample, min(manifest.shard_rows, manifest.rows))
            missing += rows_left * per_row
            progress.note(
                f"{manifest.language}: {rows:,} rows, an estimated {size(rows * per_row)}; "
                f"{len(manifest.shards)} of {len(planned)} shards are there"
            )
    if missing:
        progress.note(f"to write: about {size(missing)}; free on the disk: {size(shutil.disk_usage(folder).free)}")


def _write_language(writer: CacheWriter, manifest: Manifest, ranks: Ranks, progress: Progress) -> None:
    """Have every rank write a shard in each round, and then list them in the manifest, which alone is trusted."""

    def begin() -> Manifest:
        with _disk(writer.folder):
            if manifest.files:
                return manifest
            manifest.save(writer.folder)
            begun = writer.write_companions(manifest)
            begun.save(writer.folder)
            return begun

    def write(name: str, advance: Callable[[float], None]) -> StoredFile:
        with _disk(writer.folder):
            return writer.write_shard(name, *planned[name], advance)

    def save() -> None:
        with _disk(writer.folder):
            manifest.save(writer.folder)

    manifest = ranks.on_main(begin)
    planned = manifest.planned_shards()
    missing = [name for name in planned if name not in manifest.shards]
    with (progress if missing else Progress()).task(f"scoring {manifest.language}", len(missing)) as advance:
        for first in range(0, len(missing), ranks.world_size):
            names = missing[first : first + ranks.world_size]
            report = partial(_report, advance, first, len(names))
            mine = partial(write, names[ranks.rank % len(names)], report)
            written = dict(zip(names, ranks.together(mine, takes_part=ranks.rank < len(names)), strict=False))
            manifest = manifest.model_copy(update={"shards": dict(sorted((manifest.shards | written).items()))})
            ranks.on_main(save)
    total = sum(shard.bytes for shard in manifest.shards.values())
    tokens = manifest.rows * manifest.settings.mask_passes * manifest.settings.seq_len
    progress.note(f"{manifest.language}: complete, {size(total)}, {total / tokens:.2f} bytes a token")


def _report(advance: Callable[[float], None], finished: int, in_hand: int, share: float) -> None:
    advance(finished + in_hand * share)


@contextmanager
def _disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"cannot write to {folder} ({error.strerror or error}); make room, and the same command goes on from here"
        ) from None
