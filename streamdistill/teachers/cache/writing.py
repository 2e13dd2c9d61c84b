"""Writing one language's cache, in pieces that each appear whole."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from streamdistill.config.fields import flag
from streamdistill.config.settings import Settings
from streamdistill.data.batch import Rows
from streamdistill.data.corpus import Corpus
from streamdistill.data.prefetch import prefetch
from streamdistill.data.sampler import BLOCK_ROWS
from streamdistill.models.load import TeacherInfo
from streamdistill.teachers.cache import shards
from streamdistill.teachers.cache.manifest import (
    MANIFEST,
    TOKENIZER,
    VALIDATION,
    CorpusRecord,
    Manifest,
    ScoringRecord,
    StoredFile,
    TeacherRecord,
)
from streamdistill.teachers.live import Scorer
from streamdistill.teachers.scores import best_reading
from streamdistill.utils.errors import UserError
from streamdistill.utils.files import atomic_write, write_json


def new_manifest(language: str, teacher: TeacherInfo, corpus: Corpus, settings: Settings, precision: str) -> Manifest:
    """Return the manifest of a cache that has no files yet."""
    return Manifest(
        format_version=settings.format_version,
        language=language,
        teacher=TeacherRecord(
            given=settings.teachers[language],
            name=teacher.source.name,
            revision=teacher.source.revision,
            fingerprint=teacher.fingerprint,
            architecture=teacher.architecture,
            parameters=teacher.parameters,
            head_rows=teacher.vocabulary.size,
            special_ids=teacher.vocabulary.special._asdict(),
            tokenizer_fingerprint=teacher.vocabulary.fingerprint,
            licence=teacher.licence,
        ),
        corpus=CorpusRecord(**asdict(corpus.facts)),
        settings=ScoringRecord(
            **settings.model_dump(include={"seq_len", "mask_rate", "top_k", "seed"}),
            mask_passes=settings.mask_passes or 1,
            precision=precision,
        ),
        rows=len(corpus),
        shard_rows=shards.shard_rows(len(corpus)),
    )


def continued(folder: Path, wanted: Manifest) -> Manifest:
    """Return the folder's manifest, less the files that are gone or damaged. Refuse a folder with other content."""
    if not (folder / MANIFEST).exists():
        if any(folder.glob("[!.]*")):
            raise UserError(f"{folder} is not empty and has no {MANIFEST}; choose another folder with --out")
        return wanted
    found = Manifest.load(folder)
    differences = {
        "another teacher": found.teacher.fingerprint != wanted.teacher.fingerprint,
        "another tokenizer": found.teacher.tokenizer_fingerprint != wanted.teacher.tokenizer_fingerprint,
        "another corpus": found.corpus.fingerprint != wanted.corpus.fingerprint,
    } | {f"{flag(name)} {value}": value != getattr(wanted.settings, name) for name, value in found.settings}
    if causes := [cause for cause, differs in differences.items() if differs]:
        raise UserError(f"{folder} holds a cache made with {' and '.join(causes)}; choose another folder with --out")

    def intact(files: dict[str, StoredFile]) -> dict[str, StoredFile]:
        return {
            name: stored
            for name, stored in files.items()
            if (folder / name).is_file() and StoredFile.of(folder / name) == stored
        }

    files = found.files if intact(found.files) == found.files else {}
    return found.model_copy(update={"files": files, "shards": intact(found.shards)})


@dataclass(frozen=True)
class CacheWriter:
    folder: Path
    teacher: TeacherInfo
    corpus: Corpus
    scorer: Scorer

    def write_companions(self, manifest: Manifest) -> Manifest:
        """Write the tokenizer and the validation rows, with which the shards need neither teacher nor corpus."""
        vocabulary, tokenizer = self.teacher.vocabulary, self.folder / TOKENIZER
        tokenizer.parent.mkdir(exist_ok=True)
        write_json(tokenizer, json.loads(vocabulary.tokenizer_json))
        roles = {f"{role}_token": vocabulary.tokens[number] for role, number in vocabulary.special._asdict().items()}
        write_json(tokenizer.with_name("tokenizer_config.json"), {"tokenizer_class": "PreTrainedTokenizerFast"} | roles)
        files = {TOKENIZER: StoredFile.of(tokenizer)}
        scores: dict[str, float] = {}
        if len((rows := self.corpus.validation().teacher).labels):
            (self.folder / VALIDATION).parent.mkdir(exist_ok=True)
            scores = best_reading(self.scorer.score_with_labels, rows, vocabulary).scores
            files[VALIDATION] = self._write(VALIDATION, iter([shards.ScoredBlock(0, 0, self.scorer.score(rows))]))
        teacher = manifest.teacher.model_copy(update={"validation": scores})
        return manifest.model_copy(update={"files": files, "teacher": teacher})

    def write_shard(self, name: str, mask_pass: int, rows: range, advance: Callable[[float], None]) -> StoredFile:
        def blocks() -> Iterator[shards.ScoredBlock]:
            for start in rows[::BLOCK_ROWS]:
                numbers = np.arange(start, min(start + BLOCK_ROWS, rows.stop))
                masked = self.corpus.masked(numbers, np.full_like(numbers, mask_pass))
                yield shards.ScoredBlock(start, mask_pass, self.scorer.score(masked.teacher))
                advance((numbers[-1] + 1 - rows.start) / len(rows))

        return self._write(name, prefetch(blocks(), depth=2))  # one block is compressed while the next is scored

    def _write(self, name: str, blocks: Iterator[shards.ScoredBlock]) -> StoredFile:
        with atomic_write(self.folder / name) as draft:
            shards.write_shard(draft, blocks)
        return StoredFile.of(self.folder / name)


def size_sample(corpus: Corpus, seq_len: int) -> Rows:
    """Return up to a block of rows, in runs, as neighbouring rows compress better than distant ones."""
    count = min(BLOCK_ROWS, max(32_768 // seq_len, 1), len(corpus))
    runs = np.array_split(np.arange(count), 4)
    rows = np.concatenate([run + (len(corpus) - count) * (2 * number + 1) // 8 for number, run in enumerate(runs)])
    return corpus.masked(rows, np.zeros_like(rows)).teacher
