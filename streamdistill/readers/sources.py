"""Resolving a `--corpus` source to files, or to a data set on the Hub."""

import glob
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

from streamdistill.readers import leipzig
from streamdistill.readers.arrow import arrow_files, read_dataset, read_saved
from streamdistill.readers.changes import Snapshot, read_unchanged
from streamdistill.readers.common import Reading, Unparsed, parsed
from streamdistill.readers.formats import content_format, file_format, scan_file
from streamdistill.readers.outputs import Outputs
from streamdistill.utils.errors import UserError, first_line

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
WithShares = Iterator[tuple[T, float]]  # each item with the share of its source that has been read

HUB_PREFIX = "hf:"
_NOT_CORPUS = re.compile(r"(readme|licen[cs]e)(\.(md|txt))?|_success|thumbs\.db|desktop\.ini", re.IGNORECASE)


@dataclass(frozen=True)
class Part(Generic[T_co]):
    """One file or data set of a corpus, or of parallel text."""

    size: int  # bytes, to weigh its share of the progress bar
    fingerprint: str  # changes whenever its documents could
    read: Callable[[], WithShares[T_co]]  # ends in a `UserError` if what it read is not what was fingerprinted
    is_wikitext: bool = False


def find_files(sources: Iterable[str], reading: Reading | None = None) -> list[Path]:
    """Return the files and saved data sets of all local sources, without duplicates.

    Given a `reading`, also look at each file's first lines, to refuse markup and leave out what is no text.
    """
    files: dict[Path, Path] = {}
    for source in sources:
        if not source.startswith(HUB_PREFIX):
            for path in _without_side_files(expand(source), reading) if reading else expand(source):
                file_format(path)
                if reading and path.is_file():
                    content_format(path, reading)
                files.setdefault(path.resolve(), path)
    return list(files.values())


def _without_side_files(paths: list[Path], reading: Reading) -> list[Path]:
    named = (path for path in paths if leipzig.SENTENCES.fullmatch(path.name))
    side = {file for path in named if content_format(path, reading) == "leipzig" for file in leipzig.side_files(path)}
    return [path for path in paths if path not in side]


def find_parts(sources: tuple[str, ...], reading: Reading) -> list[Part[str | Unparsed]]:
    from_hub, saved = partial(read_dataset, reading=reading), partial(read_saved, reading=reading)
    hub = [dataset_part(source, from_hub) for source in dict.fromkeys(sources) if source.startswith(HUB_PREFIX)]
    paths = find_files(sources, reading)
    return [*(dataset_part(path, saved) if path.is_dir() else file_part(path, reading) for path in paths), *hub]


def read_documents(source: str, reading: Reading) -> Iterator[str]:
    return (text for part in find_parts((source,), reading) for item, _ in part.read() for text in parsed(item))


def is_on_disk(source: str) -> bool:
    return bool(_matches(source))


def glob_root(pattern: Path) -> Path:
    """Return the part of a glob that comes before its first wildcard."""
    return Path(*takewhile(lambda part: not glob.has_magic(part), pattern.parts))


def _matches(source: str) -> list[Path]:
    path = Path(source).expanduser()
    if path.exists():
        return [path]
    if "**" in path.parts:  # `glob` would follow links round and round
        for top in glob.glob(str(Path(*path.parts[: path.parts.index("**")]))):  # noqa: PTH207
            deque(_walk(Path(top)), maxlen=0)
    return sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207


def expand(source: str) -> list[Path]:
    """Return the files and saved data sets that a file, folder or glob names."""
    try:
        return _expand(source)
    except OSError as error:
        _refuse(error)


def _expand(source: str) -> list[Path]:
    matches = _matches(source)
    if not matches:
        raise UserError(f"{source} does not exist; give a file, a folder, a glob or hf:NAME[:CONFIG]")
    path = Path(source).expanduser()
    if path.is_file():
        return matches
    outputs = Outputs(path if path.exists() else glob_root(path))
    matches = [match for match in matches if match not in outputs]
    files = [file for match in matches for file in (_folder_files(match, outputs) if match.is_dir() else [match])]
    if not files:
        raise UserError(f"{source} holds no files, other than any that streamdistill wrote")
    for file in files:
        if not (file.is_file() or is_saved_dataset(file)):
            raise UserError(f"{file} is a pipe or a broken link, and a corpus is read twice; give a regular file")
    return files


def _folder_files(folder: Path, outputs: Outputs) -> list[Path]:
    files: list[Path] = []
    for parent, folders, names in _walk(folder, _refuse):
        if is_saved_dataset(parent):
            files.append(parent)
            folders.clear()
            continue
        folders[:] = [name for name in folders if not (name.startswith("__MACOSX") or parent / name in outputs)]
        files += (parent / name for name in names if not (name.startswith(".") or _NOT_CORPUS.fullmatch(name)))
    return sorted(file for file in files if file not in outputs)


def _walk(top: Path, on_error: Callable[[OSError], None] | None = None) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Walk as `os.walk` does, through links but not hidden folders. Refuse a link to a folder that holds it."""
    for name, folders, names in os.walk(top, onerror=on_error, followlinks=True):
        if (folder := Path(name)) != top and folder.is_symlink():
            target, way = folder.resolve(), folder.parents[: len(folder.parts) - len(top.parts)]
            if any(step.resolve().is_relative_to(target) for step in way):
                raise UserError(f"{folder} is a link to {target}, which holds it, so it never ends; remove the link")
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield folder, folders, names


def _refuse(error: OSError) -> NoReturn:
    raise UserError(f"{error.filename} cannot be read: {error.strerror}") from None


def is_saved_dataset(folder: Path) -> bool:
    return (folder / "dataset_dict.json").is_file() or all(
        (folder / name).is_file() for name in ("state.json", "dataset_info.json")
    )


def load_saved(folder: Path) -> Any:
    import datasets  # slow to import, and not needed for plain files

    try:
        return datasets.load_from_disk(str(folder), keep_in_memory=False)
    except Exception as error:  # each missing or broken file fails in a way of its own
        raise UserError(f"{folder} cannot be read as a saved data set: {first_line(error)}") from None


def load_from_hub(source: str, split: str | None, streaming: bool = False) -> Any:
    import datasets

    name, _, config = source.removeprefix(HUB_PREFIX).partition(":")
    try:
        return datasets.load_dataset(name, config or None, split=split, streaming=streaming)
    except Exception as error:  # the library and its HTTP client share no base class
        raise _hub_failure(source, error) from None


def explaining_hub_failure(source: str, rows: Iterable[T]) -> Iterator[T]:
    try:
        yield from rows
    except Exception as error:
        raise _hub_failure(source, error) from None


def _hub_failure(source: str, error: Exception) -> UserError:
    return UserError(
        f"cannot load {source} ({first_line(error)[:300]}); check the name and the connection to the Hub, "
        "or give local files"
    )


def dataset_part(source: Path | str, read: Callable[[str, Any], WithShares[T]]) -> Part[T]:
    """Return the train split of a saved data set's folder, or of `hf:NAME`. `read` takes its name and the split."""
    return _saved_part(source, read) if isinstance(source, Path) else _hub_part(source, read)


def _saved_part(folder: Path, read: Callable[[str, Any], WithShares[T]]) -> Part[T]:
    dataset = load_saved(folder)
    if isinstance(dataset, dict):
        if "train" not in dataset:
            raise UserError(f"{folder} has no train split (found: {', '.join(dataset)}); give one split's folder")
        dataset = dataset["train"]
    files = [*map(snapshot_of, arrow_files(dataset))]
    checked = partial(read_unchanged, files, partial(read, str(folder), dataset))
    return Part(sum(file.size for file in files), str([file.digest for file in files]), checked)


def file_part(path: Path, reading: Reading) -> Part[str | Unparsed]:
    file = snapshot_of(path)
    read = partial(read_unchanged, [file], partial(scan_file, path, reading))
    return Part(file.size, f"{file_format(path)} {file.digest}", read, content_format(path, reading) == "dump")


def snapshot_of(path: Path) -> Snapshot:
    try:
        return Snapshot(path)
    except OSError as error:
        _refuse(error)


def _hub_part(source: str, read: Callable[[str, Any], WithShares[T]]) -> Part[T]:
    dataset = load_from_hub(source, "train")
    # `datasets` keeps each revision of a data set in a folder named by its hash.
    files = arrow_files(dataset)
    fingerprint = [source, len(dataset), *(f"{file.parent.name}/{file.name}" for file in files)]
    return Part(sum(file.stat().st_size for file in files), str(fingerprint), partial(read, source, dataset))
