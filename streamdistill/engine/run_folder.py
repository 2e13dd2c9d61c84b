"""The run folder: claiming it, and `run.json`."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from streamdistill.engine import hardware
from streamdistill.engine.job import Job
from streamdistill.engine.layout import Layout
from streamdistill.engine.metrics import METRICS
from streamdistill.engine.ranks import Ranks
from streamdistill.errors import UserError

FORMAT_VERSION = 1
RUN, MODEL = "run.json", "model"
_LIBRARIES = ("streamdistill", "torch", "deepspeed", "transformers", "tokenizers", "datasets", "pyarrow", "numpy")


def check_unused(folder: Path) -> None:
    metrics = folder / METRICS
    if (folder / MODEL).exists() or (metrics.is_file() and metrics.stat().st_size):
        raise UserError(f"{folder} already holds a run; choose another folder with --out, or delete this one")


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


def describe_run(job: Job, layout: Layout, ranks: Ranks) -> dict[str, Any]:
    """The content of `run.json`."""
    settings = job.settings
    resolved = {
        "corpus": {language: corpus.facts.sources for language, corpus in job.corpora.items()},
        "devices": layout.ranks,
        "micro_batch_size": layout.micro_batch_size,
        "precision": layout.precision,
        "dropout": job.student.hidden_dropout_prob,
        "out": str(settings.run_folder),
        "work_dir": str(settings.work_folder),
    }
    return {
        "format_version": FORMAT_VERSION,
        "settings": settings.model_dump(mode="json") | resolved,
        "languages": {
            language: {
                "teacher": teacher.source.name,
                "revision": teacher.source.revision,
                "teacher_fingerprint": teacher.fingerprint,
                "vocabulary": len(teacher.vocabulary.entries),
                "tokenizer_fingerprint": teacher.vocabulary.fingerprint,
                "corpus_fingerprint": job.corpora[language].facts.fingerprint,
                "cached": language in job.cached,
                "rows": len(job.corpora[language]),
                "share": job.batches.shares[language],
                "overlap": {other: job.union.overlap(language, other) for other in job.teachers},
            }
            for language, teacher in job.teachers.items()
        },
        "student": {"parameters": job.student_parameters, "vocabulary": len(job.union)},
        "engine": {
            "device": hardware.describe(ranks.device),
            "zero_stage": layout.stage,
            "accumulation": layout.accumulation,
        },
        "versions": {name: _version(name) for name in _LIBRARIES},
    }


def _version(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:
        return None
