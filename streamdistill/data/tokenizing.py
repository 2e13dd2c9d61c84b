"""Building a token store from a corpus."""

import hashlib
import json
import unicodedata
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from streamdistill.data import store
from streamdistill.data.prefetch import ahead
from streamdistill.data.readers import Reading
from streamdistill.data.sources import Part, find_parts
from streamdistill.errors import UserError
from streamdistill.files import staged, write_json
from streamdistill.progress import Progress
from streamdistill.vocabulary.teacher import TeacherVocabulary

PASSAGE_CHARACTERS = 50_000
_BATCH_CHARACTERS = 2_000_000


class _Passage(NamedTuple):
    text: str
    hash: int
    bytes: int
    ends_document: bool


def tokenize_corpus(
    language: str,
    sources: tuple[str, ...],
    reading: Reading,
    vocabulary: TeacherVocabulary,
    work_folder: Path,
    progress: Progress,
) -> store.TokenStore:
    """The store of these sources under this tokenizer, built only if no earlier run has left it."""
    parts = find_parts(sources, reading)
    identity = [store.FORMAT_VERSION, vocabulary.fingerprint, vocabulary.size, vars(reading)]
    identity += [part.fingerprint for part in parts]
    folder = work_folder / "tokens" / hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]
    try:
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not folder.exists():  # another run may have built it while this one waited
                    total = sum(part.size for part in parts)
                    with progress.task(f"tokenizing {language}", total) as advance, staged(folder) as draft:
                        _build(draft, _batches(parts, advance), vocabulary, sources)
    except OSError as error:
        raise UserError(f"cannot write its tokens to {work_folder} ({error.strerror}); pass --work-dir DIR") from None
    return store.TokenStore.open(folder)


def _build(
    folder: Path, batches: Iterator[list[_Passage]], vocabulary: TeacherVocabulary, sources: tuple[str, ...]
) -> None:
    folder.mkdir()
    dtype = "<u2" if vocabulary.size <= 2**16 else "<u4"
    counts = np.zeros(vocabulary.size, dtype=np.int64)
    fingerprint = hashlib.sha256()
    written, text_bytes, text_passages, document_open = 0, 0, 0, False
    with (folder / store.TOKENS).open("wb") as token_file, (folder / store.PASSAGES).open("wb") as passage_file:
        for batch in ahead(batches, depth=2):
            encodings = vocabulary.tokenizer.encode_batch_fast([p.text for p in batch], add_special_tokens=False)
            pieces, index = [], []
            for passage, encoding in zip(batch, encodings, strict=True):
                teacher_ids = encoding.ids
                document_open = document_open or bool(teacher_ids)
                if passage.ends_document and document_open:
                    teacher_ids.append(vocabulary.special.sep)
                    document_open = False
                if teacher_ids:
                    pieces.append(teacher_ids)
                    index.append((passage.hash, written, written + len(teacher_ids), passage.bytes))
                    written += len(teacher_ids)
            tokens = np.fromiter(chain.from_iterable(pieces), dtype=dtype)
            passages = np.array(index, dtype=store.PASSAGE)
            token_file.write(tokens.tobytes())
            passage_file.write(passages.tobytes())
            counts += np.bincount(tokens, minlength=vocabulary.size)
            text_bytes, text_passages = text_bytes + int(passages["bytes"].sum()), text_passages + len(passages)
            fingerprint.update(passages["hash"].tobytes())
    if not written:
        raise UserError(f"{', '.join(sources)} is empty: it holds no text")
    np.save(folder / store.COUNTS, counts)
    summary = {
        "format_version": store.FORMAT_VERSION,
        "dtype": dtype,
        "documents": int(counts[vocabulary.special.sep]),
        "fingerprint": fingerprint.hexdigest(),
        "text_bytes": text_bytes,
        "text_passages": text_passages,
        "sources": sources,
    }
    write_json(folder / store.SUMMARY, summary)


def _batches(parts: list[Part], advance: Callable[[float], None]) -> Iterator[list[_Passage]]:
    """Passages in batches large enough for the tokenizer to spread over all cores."""
    batch: list[_Passage] = []
    characters = done = 0
    for part in parts:
        for document, share_read in part.read():
            for passage in _passages(document):
                batch.append(passage)
                characters += len(passage.text)
                if characters >= _BATCH_CHARACTERS:
                    yield batch
                    batch, characters = [], 0
                    advance(done + share_read * part.size)
        done += part.size
    yield batch


def _passages(document: str) -> Iterator[_Passage]:
    """A document in composed characters, cut between words where it is very long."""
    text = unicodedata.normalize("NFC", document).strip()
    start = 0
    while start < len(text):
        end = start + PASSAGE_CHARACTERS
        if end < len(text) and (space := max(text.rfind(blank, start, end) for blank in " \n")) > start:
            end = space
        passage = text[start:end]
        content = b" ".join(passage.encode().split())
        digest = hashlib.blake2b(content, digest_size=8).digest()
        yield _Passage(passage, int.from_bytes(digest, "little"), len(content), ends_document=end >= len(text))
        start = end
