"""The run folder: claiming it, telling whose it is, and `run.json`."""

import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from streamdistill.config.settings import FORMAT_VERSION
from streamdistill.runs import best, checkpoints
from streamdistill.runs.metrics import read_metrics
from streamdistill.utils.errors import UserError, first_line
from streamdistill.utils.files import check_format_version

RUN, MODEL = "run.json", "model"


def is_finished(folder: Path) -> bool:
    return (folder / MODEL).exists()


def read_run(folder: Path) -> dict[str, Any] | None:
    path = folder / RUN
    try:
        run = dict(json.loads(path.read_text(encoding="utf-8")))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, TypeError, ValueError) as error:
        raise UserError(f"{path} cannot be read ({first_line(error)}); restore it, or use another folder") from None
    check_format_version(path, run, FORMAT_VERSION)
    return run


def settings_to_keep(folder: Path) -> dict[str, Any]:
    """Return the settings that the folder's run keeps, whatever the defaults are, unless a flag changes them."""
    run = read_run(folder)
    if run is None or not _has_work(folder):
        return {}
    kept = {"format_version": run["format_version"]}
    if checkpoints.exists(folder):
        kept["save_every"] = run["settings"]["save_every"]
        kept["compile"] = run["settings"]["compile"] if run["engine"].get("compiled") else "off"
    return kept


def recorded_start(folder: Path) -> dict[str, Any] | None:
    """Return what `run.json` says of the initial weights, if the folder's run has begun."""
    return (read_run(folder) or {}).get("start") if _has_work(folder) else None


def run_id(folder: Path, identity: Mapping[str, Any]) -> str:
    """Return the id of the folder's run if it is this one, or a new id. Refuse a folder with another run's work."""
    run, has_work = read_run(folder), _has_work(folder)
    if run is None and has_work:
        raise UserError(f"{folder} holds results but no {RUN}; choose another folder with --out")
    changes = list(_differences(_whole_identity(run["identity"]), identity)) if run else []
    if changes and has_work:
        raise UserError(
            f"{folder} holds another run: {'; '.join(changes)}. Undo that, or choose another folder with --out"
        )
    return run["id"] if run and not changes else uuid.uuid4().hex[:12]


def claimed_unless_finished(folder: Path) -> AbstractContextManager[None]:
    """Claim the folder, but leave a finished run's untouched, as that is only read."""
    return nullcontext() if is_finished(folder) else claimed(folder)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold the folder against other runs."""
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UserError(f"{folder} is in use by another process; choose another folder with --out") from None
    except OSError as error:
        raise UserError(f"cannot write to {folder} ({error.strerror}); choose another folder with --out") from None
    try:
        yield
    finally:
        lock.release()


def _whole_identity(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Add the parts that the first release did not record, with the values that its runs have."""
    unset: dict[str, Any] = {"--validation": None, "--loss-weight": {}, "--embedding-eps": None, "--init-decay": 0}
    unset |= {"the student's tokenizer": None, "--parallel": None}
    return {"--format-version": 1, "--embedding-lr": stored.get("--lr"), **unset, **stored}


def _has_work(folder: Path) -> bool:
    return is_finished(folder) or checkpoints.exists(folder) or bool(read_metrics(folder)) or best.exists(folder)


def _differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> Iterator[str]:
    """Describe how two identities differ. Parts that only one side has follow from another difference."""
    for name in (name for name in wanted if name in stored and stored[name] != wanted[name]):
        before, now = stored[name], wanted[name]
        if not name.startswith("--"):
            yield f"{name} has changed"
        elif isinstance(before, dict) and isinstance(now, dict):
            key = min(key for key in before.keys() | now.keys() if before.get(key) != now.get(key))
            yield f"{name} had {key} {before.get(key, 'unset')}, not {now.get(key, 'unset')}"
        else:
            yield f"{name} was {'unset' if before is None else before}, not {'unset' if now is None else now}"
