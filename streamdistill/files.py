"""Writing files and folders so that they appear whole or not at all."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A hidden path to build a file or folder at, which becomes `path` on success. One writer at a time."""
    draft = path.with_name(f".{path.name}.partial")
    _remove(draft)
    try:
        yield draft
        for entry in (*draft.rglob("*"), draft):
            _flush(entry)  # or a power cut could leave the new name on empty files
        if path.is_dir() and draft.is_dir():
            discard(path)
        draft.replace(path)
    finally:
        _remove(draft)


def discard(folder: Path) -> None:
    """Delete a folder, without ever leaving a part of it under its name."""
    hidden = folder.with_name(f".{folder.name}.discarded")
    _remove(hidden)
    _remove(folder.rename(hidden))


def write_json(path: Path, content: Any) -> None:
    with staged(path) as draft:
        draft.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _flush(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            os.fsync(file)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
