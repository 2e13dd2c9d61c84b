"""Whether a cache is whole, and is the one that the settings ask for."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from streamdistill.config.fields import flag
from streamdistill.config.languages import unknown_language
from streamdistill.config.settings import Settings
from streamdistill.teachers.cache.manifest import TOKENIZER, Manifest, StoredFile, cached_languages
from streamdistill.utils.errors import UserError
from streamdistill.utils.progress import Progress

_REPAIR = "run the same `streamdistill cache` command again to mend it"


def find_manifests(settings: Settings) -> dict[str, Manifest]:
    """Load the manifests of the run's languages that its cache has."""
    if settings.cache is None:
        return {}
    found = cached_languages(settings.cache)
    manifests = {name: Manifest.load(settings.cache / name) for name in settings.teachers if name in found}
    if not manifests:
        wanted = ", ".join(settings.teachers)
        raise UserError(f"--cache {settings.cache} holds none of {wanted} (found: {', '.join(found) or 'nothing'})")
    return manifests


def with_cached_teachers(settings: Settings) -> Settings:
    """Name the teachers that were left to the cache: all of its own if none is named, and those that are no preset."""
    if settings.cache is None or settings.has_teachers:
        return settings
    found, teachers = cached_languages(settings.cache), {}
    for language, model in (settings.teachers or dict.fromkeys(found, "")).items():
        if not (model or language in found):
            raise UserError(unknown_language(language))
        teachers[language] = model or Manifest.load(settings.cache / language).teacher.given
    if not teachers:
        raise UserError(f"--cache {settings.cache} is empty; make it with `streamdistill cache --out {settings.cache}`")
    return Settings(**settings.given() | {"teachers": teachers})


def adopt_cache_settings(settings: Settings) -> Settings:
    """Take the settings that the cache was made with, where no flag says otherwise."""
    settings = with_cached_teachers(settings)
    manifests = find_manifests(settings)
    if not manifests:
        return settings
    stored = [manifest.settings for manifest in manifests.values()]
    adopted: dict[str, Any] = dict(stored[0]) | {"top_k": min(made.top_k for made in stored)}
    del adopted["precision"]  # it was the teachers'
    chosen = Settings(**(adopted | {"mask_passes": max(made.mask_passes for made in stored)} | settings.given()))

    for language, manifest in manifests.items():
        made = manifest.settings
        # Fewer predictions or masks than are stored can be used, and live languages may draw more masks.
        misfits = {
            "seq_len": chosen.seq_len != made.seq_len,
            "mask_rate": chosen.mask_rate != made.mask_rate,
            "top_k": chosen.top_k > made.top_k,
            "mask_passes": (settings.mask_passes or 0) > made.mask_passes and len(manifests) == len(settings.teachers),
        }
        for name in (name for name, misfit in misfits.items() if misfit):
            other = "this run asks for" if name in settings.given() else f"that of '{next(iter(manifests))}' with"
            raise UserError(
                f"cache for '{language}' was made with {flag(name)} {getattr(made, name)}, but {other} "
                f"{getattr(chosen, name)}; drop the flag, or make another cache"
            )
    return chosen


def check_files(folder: Path, manifest: Manifest) -> None:
    """Check the files' names and sizes. `check_shards` reads every byte."""
    planned = manifest.planned_shards()
    if TOKENIZER not in manifest.files or len(manifest.shards) < len(planned):
        raise UserError(
            f"{folder} is unfinished, with {len(manifest.shards)} of {len(planned)} shards; "
            "run the same `streamdistill cache` command again to finish it"
        )
    for name, stored in (manifest.files | manifest.shards).items():
        path = folder / name
        if not path.is_file():
            raise UserError(f"{path} is missing; {_REPAIR}")
        if (size := path.stat().st_size) != stored.bytes:
            raise UserError(f"{path} was cut or altered: it has {size:,} bytes, not {stored.bytes:,}; {_REPAIR}")
    for path in folder.glob("[!.]*.parquet"):
        if path.name not in planned:
            raise UserError(f"{path} is not a shard of this cache, and would not be read; move it away")
    _check_contents({folder / name: stored for name, stored in manifest.files.items()}, lambda done: None)


def check_shards(
    cache: Path, manifests: Mapping[str, Manifest], local_rank: int, local_world_size: int, progress: Progress
) -> None:
    """Verify the checksums of this rank's share of the shards."""
    shards = [
        (cache / language / name, stored)
        for language, manifest in manifests.items()
        for name, stored in manifest.shards.items()
    ]
    share = dict(shards[local_rank::local_world_size])
    with progress.task("checking the cache", len(share)) as advance:
        _check_contents(share, advance)


def _check_contents(files: Mapping[Path, StoredFile], advance: Callable[[float], None]) -> None:
    for done, (path, stored) in enumerate(files.items(), 1):
        if StoredFile.of(path) != stored:
            raise UserError(f"{path} was altered: its checksum is not the manifest's; {_REPAIR}")
        advance(done)
