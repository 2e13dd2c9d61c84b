"""`checkpoints/step-N/`: the student as a stock model, with Adam's moments and the counters beside it. No pickles."""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from streamdistill.utils.errors import UserError
from streamdistill.utils.files import atomic_write, check_format_version, discard, file_digest, write_json
from streamdistill.utils.progress import Progress

FORMAT_VERSION = 1
CHECKPOINTS, RECORD, OPTIMIZER = "checkpoints", "checkpoint.json", "optimizer.safetensors"
# What a save or a pruning leaves when it is killed.
_LEFTOVER = re.compile(r"\.step-\d{7,}(\.streamdistill)?\.(partial|discarded)")


def save(run: Path, step: int, counters: Mapping[str, Any], write: Callable[[Path], None], keep: int) -> None:
    """Write a checkpoint, and only then delete all but the newest `keep` and those that the user has added to."""
    folder = run / CHECKPOINTS / f"step-{step:07}"
    folder.parent.mkdir(exist_ok=True)
    for entry in folder.parent.iterdir():
        if _LEFTOVER.fullmatch(entry.name) and entry.is_dir():
            shutil.rmtree(entry)
    with atomic_write(folder) as draft:
        write(draft)
        files = {name: file_digest(draft / name) for name in _file_names(draft)}
        write_json(draft / RECORD, {"format_version": FORMAT_VERSION, "step": step, **counters, "files": files})
    for older in [other for its_step, other in _newest_first(run) if its_step <= step][keep:]:
        if _is_untouched(older):
            discard(older)


def newest_whole(run: Path, progress: Progress) -> Path | None:
    """Return the newest undamaged checkpoint, or None if there is none at all. Refuse a run with only damaged ones."""
    problems = []
    for _, folder in _newest_first(run):
        if (problem := _damage(folder)) is None:
            return folder
        problems.append(problem)
        progress.note(f"passing over a damaged checkpoint: {problem}")
    if problems:
        raise UserError(
            f"no checkpoint is whole ({problems[0]}); restore one, or delete {run / CHECKPOINTS} to start again"
        )
    return None


def size(parameters: int, with_initial_weights: bool = False) -> int:
    """Return a checkpoint's bytes: the weights and two moments, in fp32, and any weights that they decay to."""
    return 4 * (3 + with_initial_weights) * parameters


def check_visible(folder: Path) -> None:
    if not folder.is_dir():
        raise UserError(f"{folder} is not on every machine; put the run folder on a disk that they share")


def exists(run: Path) -> bool:
    return any(_newest_first(run))


def _newest_first(run: Path) -> Iterator[tuple[int, Path]]:
    named = (re.fullmatch(r"step-(\d+)", path.name) for path in (run / CHECKPOINTS).glob("step-*"))
    yield from sorted(((int(match[1]), run / CHECKPOINTS / match[0]) for match in named if match), reverse=True)


def _is_untouched(folder: Path) -> bool:
    """Tell whether a folder is a checkpoint that holds only the files that were saved in it."""
    try:
        saved = {RECORD, *read_record(folder)["files"]}
        return not folder.is_symlink() and {*_file_names(folder)} <= saved
    except (KeyError, OSError, TypeError, UserError, ValueError):
        return False


def _file_names(folder: Path) -> list[str]:
    """Return all below a folder but the folders that hold something, by its path from there."""
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not (path.is_dir() and any(path.iterdir())))
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def read_record(folder: Path) -> dict[str, Any]:
    record = dict(json.loads((folder / RECORD).read_text(encoding="utf-8")))
    if "format_version" not in record:
        raise ValueError("not a checkpoint record")
    check_format_version(folder, record, FORMAT_VERSION)
    return record


def _damage(folder: Path) -> str | None:
    try:
        for name, digest in read_record(folder)["files"].items():
            if file_digest(folder / name) != digest:
                return f"{folder / name} was cut or altered"
    except OSError as error:
        return f"{error.filename} cannot be read: {error.strerror}"
    except (KeyError, TypeError, ValueError):
        return f"{folder / RECORD} was cut or altered"
    return None
