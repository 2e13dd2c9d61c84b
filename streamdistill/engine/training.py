"""A training run, from settings to an exported student."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from streamdistill.data.prefetch import ahead
from streamdistill.engine import hardware, launch, library, run_folder
from streamdistill.engine.job import Job, open_job
from streamdistill.engine.layout import Layout, lay_out, resolve
from streamdistill.engine.metrics import MetricsLog
from streamdistill.engine.preparation import prepare
from streamdistill.engine.ranks import Ranks, join, launched
from streamdistill.engine.step import Trainer
from streamdistill.engine.validation import Scores, Validation
from streamdistill.errors import UserError
from streamdistill.files import write_json
from streamdistill.progress import Progress
from streamdistill.settings import Settings
from streamdistill.student.card import model_card
from streamdistill.student.export import write_model
from streamdistill.teachers.cache.checks import check_contents

_STEPS_AHEAD = 32  # enough to hide the reading of a new window of a cache


def train(settings: Settings, progress: Progress) -> Path:
    """Train as one of a launcher's ranks, as the only process, or by launching the ranks. Returns `model/`."""
    count = launch.rank_count(settings)
    if launched() or count == 1:
        _train_as_rank(settings, join(), progress)
    else:
        # Whatever can be refused is refused here, once and before any rank starts.
        launch.slots(settings)
        merged, file = resolve(settings, count)
        run_folder.check_unused(settings.run_folder)
        lay_out(open_job(merged, prepare(merged, progress)), file, count, count, hardware.local_device())
        launch.launch("train", settings)
    return settings.run_folder / run_folder.MODEL


def set_up(settings: Settings, ranks: Ranks, progress: Progress) -> tuple[Trainer, Validation | None]:
    """Prepare the text, and put the teachers and a new student on this rank's device."""
    settings, file = resolve(settings, ranks.size)
    job = open_job(settings, ranks.once_per_machine(lambda: prepare(settings, progress)))
    if job.cached:
        ranks.together(lambda: _check_shards(job, ranks, progress))
    layouts = ranks.gather(lay_out(job, file, ranks.size, ranks.local_size, ranks.device))
    layout = min(layouts, key=lambda layout: layout.micro_batch_size)  # devices may differ, but steps may not
    progress.note(_summary(job, layout, ranks))

    if ranks.device.type == "cpu":
        hardware.keep_freed_memory()
    needed = settings.kd_weight != 0 or settings.eval_every
    teachers = job.load_teachers(layout.precision, ranks.device) if needed else {}
    validation = Validation(job, teachers, ranks, layout.micro_batch_size) if settings.eval_every else None
    for language in job.corpora:
        if validation and language not in validation.rows:
            progress.note(f"{language}: too little text to hold any out, so it has no validation")
    return Trainer(job, teachers, file, layout, ranks), validation


def _train_as_rank(settings: Settings, ranks: Ranks, progress: Progress) -> None:
    if settings.devices not in (None, ranks.size, ranks.local_size):
        raise UserError(f"--devices {settings.devices} contradicts the {ranks.size} ranks that were launched; drop it")
    folder = settings.run_folder
    progress = progress if ranks.leads else Progress()
    with ExitStack() as stack:

        def claim() -> None:
            stack.enter_context(run_folder.claimed(folder))
            run_folder.check_unused(folder)

        ranks.together(claim, takes_part=ranks.leads)
        trainer, validation = set_up(settings, ranks, progress)
        stack.callback(trainer.engine.destroy)
        job = trainer.job
        run = run_folder.describe_run(job, trainer.layout, ranks)
        log = None
        if ranks.leads:
            write_json(folder / run_folder.RUN, run)
            log = stack.enter_context(closing(MetricsLog(folder)))

        scores = _loop(trainer, validation, log.write if log else lambda record: None, progress)

        weights = library.full_weights(trainer.engine)
        if ranks.leads:
            tokenizer = job.union.tokenizer(job.student.max_position_embeddings)
            write_model(folder / run_folder.MODEL, job.student, weights, tokenizer, model_card(run, scores))
        ranks.gather(None)  # no rank returns before the model is there
    progress.note(f"the student is in {folder / run_folder.MODEL}")


def _loop(
    trainer: Trainer, validation: Validation | None, log: Callable[[Mapping[str, Any]], None], progress: Progress
) -> dict[str, Scores]:
    """Run every step, and return the last validation."""
    settings = trainer.job.settings
    scores: dict[str, Scores] = {}
    with closing(ahead(map(trainer.work, range(1, settings.steps + 1)), _STEPS_AHEAD)) as works:
        started = time.perf_counter()
        for work in works:
            record = trainer.step(work) | {"seconds": time.perf_counter() - started}
            last = work.step == settings.steps
            if work.step % settings.log_every == 0 or work.step == 1 or last:
                log(record)
            progress.step(record, settings.steps)
            if validation and validation.rows and (work.step % settings.eval_every == 0 or last):
                scores = validation.run(trainer)
                record = {"step": work.step, "validation": scores}
                log(record)
                progress.validation(record)
            started = time.perf_counter()
    return scores


def _check_shards(job: Job, ranks: Ranks, progress: Progress) -> None:
    """This rank's part of reading each shard once, for its checksum."""
    assert job.settings.cache is not None
    shards = [
        (job.settings.cache / language / name, stored)
        for language, manifest in job.cached.items()
        for name, stored in manifest.shards.items()
    ]
    mine = dict(shards[ranks.local_rank :: ranks.local_size])
    with progress.task("checking the cache", len(mine)) as advance:
        check_contents(mine, advance)


def _summary(job: Job, layout: Layout, ranks: Ranks) -> str:
    origins = {name: f" (cached, {it.settings.mask_passes} mask(s) a row)" for name, it in job.cached.items()}
    shares = ", ".join(f"{name} {share:.1%}{origins.get(name, '')}" for name, share in job.batches.shares.items())
    return (
        f"student: {job.student_parameters / 1e6:.1f}M parameters, {len(job.union):,} entries; rows: {shares}\n"
        f"step: {layout.ranks} × {hardware.describe(ranks.device)}, {layout.accumulation} × {layout.micro_batch_size} "
        f"rows of {job.settings.seq_len} tokens each, {layout.precision}, ZeRO {layout.stage}"
    )
