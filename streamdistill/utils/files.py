"""Writing files and folders so that they appear whole or not at all."""

import hashlib
import json
import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from streamdistill.utils.errors import UserError

_MARK = "streamdistill"  # in temporary names, whose leftovers are deleted unseen, so that none can be a user's file


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, and rename it to `path` on success. Allows one writer at a time.

    A file that is replaced keeps its mode, and a folder keeps the entries that the new one lacks.
    """
    with _drafting(path) as (draft, mode):
        yield draft
        _finish(draft, _mode(path) if path.is_file() else mode)
        if path.is_dir() and draft.is_dir():
            _carry_over(path, draft)
            discard(path, successor=draft)
        else:
            draft.replace(path)


def new_folder(folder: Path, last: str) -> AbstractContextManager[Path]:
    """Give a temporary path for what is to become a folder that is missing or empty.

    One that exists may be a mount or a shell's working directory. It is filled in place, and `last` comes last.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    return _filling(folder, last) if folder.is_dir() else atomic_write(folder)


@contextmanager
def _filling(folder: Path, last: str) -> Iterator[Path]:
    """Yield a temporary path for a folder, and move its entries into the existing `folder`, ending with `last`."""
    with _drafting(folder / last) as (draft, mode):
        yield draft
        _finish(draft, mode)
        for entry in sorted(draft.iterdir(), key=lambda entry: entry.name == last):
            entry.rename(folder / entry.name)


def discard(folder: Path, successor: Path | None = None) -> None:
    """Delete a folder by renaming it first, so that it is never seen half deleted. `successor` takes its name."""
    hidden = _temporary(folder, "discarded")
    _remove(hidden)
    folder.rename(hidden)
    if successor:
        successor.rename(folder)
    _remove(hidden)


def is_vacant(path: Path) -> bool:
    """Tell whether a path is missing, an empty file, or a folder with at most the draft of a write that was killed."""
    if path.is_dir():
        return all(entry.name.endswith(f".{_MARK}.partial") for entry in path.iterdir())
    return not os.path.lexists(path) or (path.is_file() and not path.stat().st_size)


def real_path(path: Path) -> Path:
    """Resolve a path's links. Unlike `Path.resolve` before Python 3.13, a loop of links raises nothing."""
    return Path(os.path.realpath(path))


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    with atomic_write(path) as draft:
        draft.write_text(json.dumps(content, indent=indent, ensure_ascii=False) + "\n", encoding="utf-8")


def json_keys(content: bytes) -> set[str]:
    """Return the keys of a JSON object, or none if `content` is anything else."""
    try:
        record = json.loads(content)
    except (RecursionError, ValueError):
        return set()
    return set(record) if isinstance(record, dict) else set()


def check_format_version(path: Path, stored: Mapping[str, Any], supported: int) -> None:
    """Refuse a stored file whose format version is not one from 1 to `supported`."""
    if (version := stored.get("format_version")) not in range(1, supported + 1):
        raise UserError(f"{path} has format version {version}, not up to {supported}; upgrade streamdistill")


def is_stream(path: Path) -> bool:
    """Tell whether a path is a pipe, a device or an open descriptor, in which a write replaces nothing."""
    return _descriptor(path) is not None or path.is_fifo() or path.is_char_device()


def write_output(path: Path, content: str | bytes) -> None:
    """Write a file that the user named, which may also be a stream or a link."""
    data, real = content.encode() if isinstance(content, str) else content, real_path(path)
    try:
        if is_stream(path):
            # Opening /dev/stdout by its name would empty the log that it is redirected to.
            number = _descriptor(path)
            with path.open("wb") if number is None else open(number, "wb", closefd=False) as stream:
                stream.write(data)
        elif is_vacant(real) or os.path.ismount(real) or not os.access(real.parent, os.W_OK):
            real.parent.mkdir(parents=True, exist_ok=True)
            real.write_bytes(data)
        else:
            with atomic_write(real) as draft:  # or a full disk would cost the earlier content
                draft.write_bytes(data)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def weights_fingerprint(folder: Path) -> str:
    """Return a hash of the weight files that transformers would load, or an empty string if there are none."""
    files = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    return "+".join(file_digest(file)[:32] for file in files)


def _descriptor(path: Path) -> int | None:
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", str(path))
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(str(path))


def _temporary(path: Path, state: str) -> Path:
    return path.with_name(f".{path.name}.{_MARK}.{state}")


@contextmanager
def _drafting(path: Path) -> Iterator[tuple[Path, int]]:
    """Yield a free temporary path beside `path`, and the mode that a new file gets there."""
    draft = _temporary(path, "partial")
    _remove(draft)
    try:
        draft.touch()  # os.umask() cannot be read without setting it for all threads, and knows of no default ACL
        mode = _mode(draft)
        draft.unlink()
        yield draft, mode
    finally:
        _remove(draft)


def _finish(draft: Path, mode: int) -> None:
    for path in filter(Path.is_file, (*draft.rglob("*"), draft)):
        with suppress(OSError):  # some file systems have no modes
            path.chmod(mode)  # safetensors writes for the owner alone
        with path.open("rb") as file:
            os.fsync(file)  # or a power cut could leave the new name on empty files


def _carry_over(folder: Path, draft: Path) -> None:
    """Give the draft what someone else has put in the folder. Nothing is moved, as a kill would strand it."""

    def link(source: str, target: str) -> None:
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)

    def written(parent: str, _names: list[str]) -> list[str]:
        return [entry.name for entry in draft.iterdir()] if Path(parent) == folder else []

    shutil.copytree(folder, draft, symlinks=True, ignore=written, copy_function=link, dirs_exist_ok=True)


def _mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
