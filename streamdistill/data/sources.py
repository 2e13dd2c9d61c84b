"""What a `--corpus` source stands for: files, or a data set on the Hub."""

import glob
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from streamdistill.data.readers import Documents, Reading, as_text, file_format, find_field, read_file
from streamdistill.errors import UserError, first_line
from streamdistill.files import file_digest

HUB_PREFIX = "hf:"
_NOT_CORPUS = re.compile(r"(readme|licen[cs]e)(\.(md|txt))?|_success|thumbs\.db|desktop\.ini", re.IGNORECASE)


@dataclass(frozen=True)
class Part:
    """One file or data set of a corpus."""

    size: int  # bytes, to weigh its share of the progress bar
    fingerprint: str  # changes whenever its documents could
    read: Callable[[], Documents]


def find_files(sources: Iterable[str]) -> list[Path]:
    """The files of all local sources, each once."""
    files: dict[Path, Path] = {}
    for source in sources:
        if not source.startswith(HUB_PREFIX):
            for path in _expand(source):
                file_format(path)
                files.setdefault(path.resolve(), path)
    return list(files.values())


def find_parts(sources: tuple[str, ...], reading: Reading) -> list[Part]:
    hub = [_hub_part(source, reading) for source in dict.fromkeys(sources) if source.startswith(HUB_PREFIX)]
    return [_file_part(path, reading) for path in find_files(sources)] + hub


def is_on_disk(source: str) -> bool:
    return bool(_matches(source))


def _matches(source: str) -> list[Path]:
    path = Path(source).expanduser()
    return [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207


def _expand(source: str) -> list[Path]:
    matches = _matches(source)
    if not matches:
        raise UserError(f"{source} does not exist; give a file, a folder, a glob or hf:NAME[:CONFIG]")
    files = [file for match in matches for file in (_folder_files(match) if match.is_dir() else [match])]
    if not files:
        raise UserError(f"{source} holds no files")
    for file in files:
        if not file.is_file():
            raise UserError(f"{file} is a pipe or a broken link, and a corpus is read twice; give a regular file")
    return files


def _folder_files(folder: Path) -> list[Path]:
    files: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        files += (Path(parent, name) for name in names if not (name.startswith(".") or _NOT_CORPUS.fullmatch(name)))
    return sorted(files)


def _file_part(path: Path, reading: Reading) -> Part:
    try:
        digest = file_digest(path)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}") from None
    return Part(path.stat().st_size, f"{file_format(path)} {digest}", partial(read_file, path, reading))


def _hub_part(source: str, reading: Reading) -> Part:
    import datasets  # slow to import, and not needed for local files

    name, _, config = source.removeprefix(HUB_PREFIX).partition(":")
    try:
        dataset = datasets.load_dataset(name, config or None, split="train")
    except Exception as error:  # the library and its HTTP client share no base class
        raise UserError(
            f"cannot load {source} ({first_line(error)[:300]}); check the name and the connection to the Hub, "
            "or give local files with --corpus LANG=PATH"
        ) from None
    field = find_field(source, dataset.column_names, reading.text_field)

    def read() -> Documents:
        done = 0
        for batch in dataset.select_columns(field).iter(batch_size=1024):
            done += len(batch[field])
            for value in batch[field]:
                yield as_text(source, field, value), done / len(dataset)

    # `datasets` keeps each revision of a data set in a folder named by its hash.
    files = [Path(file["filename"]) for file in dataset.cache_files]
    fingerprint = [source, len(dataset), *(f"{file.parent.name}/{file.name}" for file in files)]
    return Part(sum(file.stat().st_size for file in files), str(fingerprint), read)
