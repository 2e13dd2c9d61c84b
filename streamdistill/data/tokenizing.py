"""Building a token store from a corpus."""

import hashlib
import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from streamdistill.data import store
from streamdistill.data.capping import choose_sample
from streamdistill.data.passages import Passage, passage_batches
from streamdistill.data.prefetch import ahead
from streamdistill.data.readers.common import Reading
from streamdistill.data.sources import Part, find_parts
from streamdistill.errors import UserError
from streamdistill.files import staged, write_json
from streamdistill.progress import Progress
from streamdistill.settings import Settings
from streamdistill.vocabulary.teacher import TeacherVocabulary


def tokenize_corpus(
    language: str, settings: Settings, vocabulary: TeacherVocabulary, progress: Progress
) -> store.TokenStore:
    """The store of a language's corpus under this tokenizer, built only if no earlier run has left it."""
    sources, options = settings.sources(language), settings.reading_options(language)
    cap = options.pop("max_text")
    reading = Reading(**options)
    parts = find_parts(sources, reading)
    identity = [store.FORMAT_VERSION, vocabulary.fingerprint, vocabulary.size, vars(reading), cap]
    identity += [part.fingerprint for part in parts]
    folder = settings.work_folder / "tokens" / hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]
    try:
        if not store.is_whole(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not store.is_whole(folder):  # another run may have built it while this one waited
                    with staged(folder) as draft:
                        summary = _build(draft, language, parts, cap, vocabulary, progress)
                        if not summary["tokens"]:
                            raise UserError(f"{', '.join(sources)} is empty: it holds no text")
                        write_json(draft / store.SUMMARY, summary | {"sources": sources})
    except OSError as error:
        where = settings.work_folder
        raise UserError(f"cannot write its tokens to {where} ({error.strerror}); pass --work-dir DIR") from None
    return store.TokenStore.open(folder)


def _build(
    folder: Path, language: str, parts: list[Part], cap: int | None, vocabulary: TeacherVocabulary, progress: Progress
) -> dict[str, Any]:
    folder.mkdir()
    total, sample = sum(part.size for part in parts), None
    if cap is not None:
        with progress.task(f"sampling {language}", total) as advance:
            sample = choose_sample(passage_batches(parts, advance), cap)
    with progress.task(f"tokenizing {language}", total) as advance:
        batches = passage_batches(parts, advance)
        summary = _write_tokens(folder, sample.select(batches) if sample else batches, vocabulary)
    return summary | ({"text_bytes": sample.text_bytes, "text_passages": sample.text_passages} if sample else {})


def _write_tokens(folder: Path, batches: Iterator[list[Passage]], vocabulary: TeacherVocabulary) -> dict[str, Any]:
    dtype = "<u2" if vocabulary.size <= 2**16 else "<u4"
    counts = np.zeros(vocabulary.size, dtype=np.int64)
    text_digest, spare_digest = hashlib.sha256(), hashlib.sha256()
    written, documents, text_bytes, text_passages, document_open = 0, 0, 0, 0, False
    with (folder / store.TOKENS).open("wb") as token_file, (folder / store.PASSAGES).open("wb") as passage_file:
        for batch in ahead(batches, depth=2):
            encodings = vocabulary.tokenizer.encode_batch_fast([it.text for it in batch], add_special_tokens=False)
            pieces, index = [], []
            for passage, encoding in zip(batch, encodings, strict=True):
                teacher_ids = encoding.ids
                document_open = document_open or bool(teacher_ids)
                if passage.ends_document and document_open:
                    teacher_ids.append(vocabulary.special.sep)
                    documents, document_open = documents + (not passage.spare), False
                if teacher_ids:
                    pieces.append(teacher_ids)
                    index.append((passage.hash, written, written + len(teacher_ids), passage.bytes, passage.spare))
                    written += len(teacher_ids)
            tokens = np.fromiter(chain.from_iterable(pieces), dtype=dtype)
            passages = np.array(index, dtype=store.PASSAGE)
            token_file.write(tokens.tobytes())
            passage_file.write(passages.tobytes())
            counts += np.bincount(tokens, minlength=vocabulary.size)
            text_digest.update(passages["hash"].tobytes())
            spare_digest.update(passages["hash"][passages["spare"]].tobytes())
            text_bytes, text_passages = text_bytes + sum(it.bytes for it in batch), text_passages + len(batch)
    np.save(folder / store.COUNTS, counts)
    return {
        "format_version": store.FORMAT_VERSION,
        "dtype": dtype,
        "tokens": written,
        "documents": documents,
        "fingerprint": text_digest.hexdigest()[:32] + spare_digest.hexdigest()[:32],
        "text_bytes": text_bytes,
        "text_passages": text_passages,
    }
