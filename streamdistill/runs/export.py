"""Export a model from a run, finished or not, without its teachers or corpora."""

import shutil
from pathlib import Path

from streamdistill.runs import best, checkpoints
from streamdistill.runs import folder as run_folder
from streamdistill.utils.errors import UserError
from streamdistill.utils.files import is_vacant, new_folder, real_path
from streamdistill.utils.progress import Progress

_OF_TRAINING = {checkpoints.RECORD, checkpoints.OPTIMIZER, best.RECORD}


def export_model(run: Path, out: Path, best_for: str | None, progress: Progress) -> Path:
    """Copy the run's newest model, or its best for the language `best_for`, to `out`, and return `out`."""
    if run_folder.read_run(run) is None:
        raise UserError(f"{run} is not a run folder: it has no {run_folder.RUN}")
    target = real_path(out)
    if target.is_relative_to(real_path(run / run_folder.MODEL)):
        raise UserError(f"{out} is kept for the finished student; choose another folder with --out")
    source = _find_checkpoint(run, best_for, progress)
    if target.is_relative_to(real_path(source)):
        raise UserError(f"{out} lies in {source}, which is to be copied; choose another folder with --out")
    try:
        if target.is_file() or not is_vacant(target):
            raise UserError(f"{out} is not an empty folder; choose another with --out")
        with new_folder(target, last="config.json") as draft:  # without its config, it is no model yet
            _copy_model(source, draft)
    except OSError as error:
        raise UserError(f"cannot copy {source} to {out}: {error.strerror or error}") from None
    progress.note(f"the student of {source} is in {out}")
    return out


def _copy_model(source: Path, draft: Path) -> None:
    """Copy the stock model out of a checkpoint, `model/` or `best-LANG/`, but not the modes that it was stored with."""
    copied_inode = None
    while copied_inode != (inode := source.stat().st_ino):  # a run that is still going may replace its best step
        for path in source.rglob("*"):
            if path.is_file() and path.name not in _OF_TRAINING:
                (copy := draft / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
        copied_inode = inode


def _find_checkpoint(run: Path, best_for: str | None, progress: Progress) -> Path:
    if best_for:
        if not best.folder(run, best_for).is_dir():
            raise UserError(f"{run} has no best step for '{best_for}'; a run keeps one with --keep-best {best_for}")
        return best.folder(run, best_for)
    source = run / run_folder.MODEL if run_folder.is_finished(run) else checkpoints.newest_whole(run, progress)
    if source is None:
        raise UserError(f"{run} has no checkpoint yet; send the run SIGUSR1 to make it save and stop")
    return source
