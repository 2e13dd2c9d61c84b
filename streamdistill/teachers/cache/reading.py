"""A language's cache in the place of its corpus and its teacher."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from streamdistill.config.settings import Settings
from streamdistill.data.batch import Batch
from streamdistill.data.corpus import CorpusFacts
from streamdistill.data.sampler import BLOCK_ROWS, WINDOW_BLOCKS
from streamdistill.models import load as loading
from streamdistill.models.load import ModelSource, TeacherInfo
from streamdistill.models.tokenizer import load_vocabulary
from streamdistill.teachers.cache.manifest import TOKENIZER, VALIDATION, Manifest
from streamdistill.teachers.cache.shards import StoredRows, gather_rows
from streamdistill.utils.errors import UserError
from streamdistill.utils.files import weights_fingerprint
from streamdistill.vocabulary.teacher import SpecialIds, TeacherVocabulary


class CachedCorpus:
    """Rows that come with their teacher's predictions. Only the shuffle's current window is in memory."""

    def __init__(self, folder: Path, manifest: Manifest, lookup: NDArray[np.int64], mask_passes: int | None) -> None:
        """`lookup` maps teacher ids to student ids."""
        self._folder, self.manifest, self._lookup = folder, manifest, lookup
        stored = manifest.settings.mask_passes
        self._mask_passes = min(mask_passes or stored, stored)
        self._block = lru_cache(maxsize=WINDOW_BLOCKS)(self._read_block)
        self.facts = CorpusFacts(**dict(manifest.corpus))

    def __len__(self) -> int:
        return self.manifest.rows

    def masked(self, rows: NDArray[np.int64], passes: NDArray[np.int64]) -> Batch:
        pairs = zip(rows.tolist(), (passes % self._mask_passes).tolist(), strict=True)
        return self._gather([(self._block(mask_pass, row // BLOCK_ROWS), row % BLOCK_ROWS) for row, mask_pass in pairs])

    def validation(self) -> Batch:
        if VALIDATION not in self.manifest.files:
            return self._gather([])
        stored = StoredRows.read(self._folder / VALIDATION, 0, self.manifest.settings.top_k)
        return self._gather([(stored, row) for row in range(len(stored))])

    def _gather(self, rows: list[tuple[StoredRows, int]]) -> Batch:
        teacher = gather_rows(rows, self.manifest.settings.seq_len, self.manifest.teacher.special_ids["pad"])
        return Batch.in_teacher_tokens(teacher, self._lookup)

    def _read_block(self, mask_pass: int, block: int) -> StoredRows:
        manifest, row = self.manifest, block * BLOCK_ROWS
        path = self._folder / manifest.shard_of(mask_pass, row)
        return StoredRows.read(path, row % manifest.shard_rows // BLOCK_ROWS, manifest.settings.top_k)


def teacher_info(folder: Path, manifest: Manifest) -> TeacherInfo:
    teacher = manifest.teacher
    tokenizer = (folder / TOKENIZER).read_text(encoding="utf-8")
    vocabulary = TeacherVocabulary(tokenizer, SpecialIds(**teacher.special_ids), teacher.head_rows)
    source = ModelSource(teacher.name, teacher.revision)
    return TeacherInfo(
        source, teacher.fingerprint, vocabulary, teacher.architecture, teacher.parameters, None, teacher.licence
    )


def teacher_with_weights(language: str, teacher: TeacherInfo, settings: Settings) -> TeacherInfo:
    """Find the teacher that made a cache: where `--teachers` has it now, or at the commit that it had then."""
    source, given = teacher.source, settings.teachers[language]
    moved = Path(given).expanduser().is_dir()
    try:
        is_named = moved or not source.revision or settings.trust_remote_code  # only the user can pin trusted code
        name = given if is_named else f"{source.name}@{source.revision}"
        found = loading.inspect(loading.locate(name, settings.trust_remote_code))
        if found.fingerprint != teacher.fingerprint:
            raise UserError(f"{given} has other weights now")
    except UserError as error:
        raise UserError(
            f"the student starts from the teacher that made the cache for '{language}', but {error}. "
            "--init random needs no teacher"
        ) from None
    return replace(teacher, source=found.source, is_tied=found.is_tied)


def check_teacher(manifest: Manifest, model: str) -> None:
    """Compare a teacher that is on disk by content, and any other by name. Nothing is downloaded."""
    teacher, folder = manifest.teacher, Path(model).expanduser()
    name, _, revision = model.partition("@")
    if fingerprint := weights_fingerprint(folder):
        if fingerprint != teacher.fingerprint:
            raise UserError(f"it was made by another teacher: {model} has other weights than {teacher.given} had")
        vocabulary = load_vocabulary(loading.locate(model), teacher.head_rows, trust_class=manifest.format_version == 1)
        if vocabulary.fingerprint != teacher.tokenizer_fingerprint:
            raise UserError(f"it was made with another tokenizer than {model} has now")
    elif not (
        model == teacher.given
        or str(folder.resolve()) == teacher.name
        or (name == teacher.name and (teacher.revision or "").startswith(revision))
    ):
        raise UserError(f"it was made by another teacher: {teacher.given}, not {model}; name that one in --teachers")
