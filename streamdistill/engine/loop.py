"""A training run, from settings to an exported student. The same settings on the same folder continue it."""

import time
from contextlib import ExitStack, closing
from pathlib import Path

from streamdistill.config.settings import Settings
from streamdistill.data.prefetch import prefetch
from streamdistill.distributed import hardware, launch
from streamdistill.distributed.ranks import Ranks, join, launched
from streamdistill.distributed.signals import Stopper, handling_signals
from streamdistill.engine.describe import describe_run, identity, summary
from streamdistill.engine.recorder import Recorder
from streamdistill.engine.spec import RunSpec, plan_spec, rank_spec
from streamdistill.engine.trainer import Trainer
from streamdistill.engine.validation import Validation
from streamdistill.runs import best, checkpoints
from streamdistill.runs import folder as run_folder
from streamdistill.runs.state import TrainState, load_state
from streamdistill.runs.tracking import check_tracker
from streamdistill.teachers.cache.checks import check_shards, with_cached_teachers
from streamdistill.utils.errors import Stopped, UserError
from streamdistill.utils.progress import Progress

PREFETCHED_STEPS = 32  # enough to hide the reading of a new window of a cache
_CPU_REPORT_SECONDS = 1.0  # a CPU has no device to wait for, so it shows its progress between logged steps too


def train(settings: Settings, progress: Progress, started: float) -> Path:
    """Train as one of a launcher's ranks, as the only process, or by launching the ranks. Return `model/`."""
    settings = with_cached_teachers(settings)  # the run folder is named after them
    folder, count = settings.run_folder, launch.rank_count(settings.devices)
    check_tracker(settings.track)
    if launched() or count == 1:
        ranks = join()
        with ranks.leaving_on_failure():
            _train_as_rank(settings, ranks, progress if ranks.is_main else Progress(), started)
        return folder / run_folder.MODEL

    # Whatever can be refused is refused here, once and before any rank starts.
    launch.slots(settings.devices)
    with run_folder.claimed_unless_finished(folder):
        run_folder.run_id(folder, identity(spec := plan_spec(settings, count, progress)))
    if run_folder.is_finished(folder):
        progress.note(_finished(folder))
    else:
        launch.launch("train", settings, spec.prepared, started)
        if not run_folder.is_finished(folder):
            raise Stopped(f"the run in {folder} stopped before its last step")
    return folder / run_folder.MODEL


def start(
    spec: RunSpec, ranks: Ranks, progress: Progress, state: TrainState | None = None
) -> tuple[Trainer, Validation | None]:
    """Put the teachers and the student on this rank's device."""
    settings = spec.settings
    if cache := settings.cache:
        ranks.together(lambda: check_shards(cache, spec.cached, ranks.local_rank, ranks.local_world_size, progress))
    if state is None:
        ranks.once_per_machine(lambda: spec.backbone)  # it may have to download a cached language's teacher
        progress.note(f"starting from {spec.backbone.description}")
    progress.note(summary(spec, ranks.device))
    if settings.warmup_steps > settings.steps:
        progress.note(f"the warm-up of {settings.warmup_steps:,} steps outlasts the run, so --lr is never reached")
    if ranks.device.type == "cpu":
        hardware.keep_freed_memory()
    teachers = spec.load_teachers(ranks.device, None if settings.eval_every else settings.distilled)
    validation = Validation(spec, teachers, ranks) if settings.eval_every else None
    for language in spec.corpora:
        if validation and language not in validation.batches:
            progress.note(f"{language}: too little text to hold any out, repeats aside, so it has no validation")
    paired = spec.pairs.corpora if spec.pairs and validation else []
    for languages in sorted(
        {it.source.languages for it in paired} - {it.source.languages for it in paired if it.held_out}
    ):
        progress.note(f"{' and '.join(languages)}: too few pairs to hold any out, so retrieval has no validation")
    return Trainer(spec, teachers, ranks, progress, state), validation


def _train_as_rank(settings: Settings, ranks: Ranks, progress: Progress, started: float) -> None:
    if settings.devices not in (None, ranks.world_size, ranks.local_world_size):
        raise UserError(
            f"--devices {settings.devices} contradicts the {ranks.world_size} ranks that were launched; drop it"
        )
    folder, stopper = settings.run_folder, Stopper(settings.time_limit, started)
    with ExitStack() as stack:
        ranks.on_main(lambda: stack.enter_context(run_folder.claimed_unless_finished(folder)))
        spec = rank_spec(settings, ranks, progress)
        run_id = ranks.on_main(lambda: run_folder.run_id(folder, identity(spec)))
        if ranks.on_main(lambda: run_folder.is_finished(folder)):
            progress.note(_finished(folder))
            return
        remedy = hardware.smaller_micro_batch(spec.parallel.micro_batch_size)
        stack.enter_context(hardware.explaining_out_of_memory(remedy))

        if checkpoint := ranks.on_main(lambda: checkpoints.newest_whole(folder, progress)):
            progress.note(f"continuing from {checkpoint}")
            ranks.together(lambda: checkpoints.check_visible(checkpoint))
        trainer, validation = start(spec, ranks, progress, load_state(checkpoint) if checkpoint else None)
        stack.callback(trainer.backend.engine.destroy)
        stopper.expect_to_save(spec.checkpoint_bytes)

        if checkpoint:
            start_scores = ranks.on_main(lambda: (run_folder.read_run(folder) or {}).get("start_scores", {}))
        else:
            start_scores = validation.student_scores(trainer.backend) if validation else {}
        if validation:
            validation.compare_with_start(start_scores)

        stack.enter_context(handling_signals(stopper.on_signal))
        facts = run_id, bool(checkpoint), trainer.is_compiled, start_scores
        run = ranks.on_main(lambda: describe_run(spec, ranks.device, *facts))
        recorder = stack.enter_context(closing(Recorder(trainer, run)))
        _loop(trainer, validation, recorder, stopper, progress)
        recorder.finish_writing()
        if trainer.steps_done < spec.settings.steps:
            reason = next(filter(None, ranks.gather(stopper.reason)))
            saved = "saved; the same command goes on from there"
            outcome = saved if spec.settings.save_every else "not saved (--save-every 0)"
            progress.note(message := f"stopped by {reason} after step {trainer.steps_done:,}, which is {outcome}")
            raise Stopped(message)
        recorder.export()
    progress.note(f"the student is in {folder / run_folder.MODEL}")
    if language := settings.keep_best:
        progress.note(f"its best step for {language} is in {best.folder(folder, language)}")


def _loop(
    trainer: Trainer, validation: Validation | None, recorder: Recorder, stopper: Stopper, progress: Progress
) -> None:
    """Take the remaining steps. The host waits for the device only on those that log, validate or save."""
    settings, ranks = trainer.spec.settings, trainer.ranks
    steps = range(trainer.steps_done + 1, settings.steps + 1)
    last_read = last_save = time.perf_counter()

    def due(every: int) -> bool:
        return trainer.steps_done == settings.steps or (every > 0 and trainer.steps_done % every == 0)

    with closing(prefetch(trainer.batches.build(steps), PREFETCHED_STEPS)) as batches:
        for batch in batches:
            with stopper.timing("step"):
                trainer.train_step(batch)
            now = time.perf_counter()
            stop, failed, time_to_save, time_to_report = ranks.any(
                stopper.wanted(recorder.longest_write),
                recorder.has_failed(),
                now - last_save >= settings.save_seconds,
                now - last_read >= _CPU_REPORT_SECONDS and ranks.device.type == "cpu",
            )
            if failed:
                recorder.finish_writing()
            log = due(settings.log_every) or batch.step == 1
            validate = validation and validation.has_text and due(settings.eval_every)
            save = settings.save_every and (due(settings.save_steps) or time_to_save or stop)
            if not (log or validate or save or stop or time_to_report):
                continue

            records = trainer.read_metrics()
            seconds = {"seconds": (time.perf_counter() - last_read) / len(records)}
            if log:
                recorder.log(records[-1] | seconds)
            for record in records:
                progress.step(record | seconds, settings.steps)
            if validation and validate:
                with stopper.timing("validation"):
                    scores = validation.run(trainer.backend)
                    recorder.log(record := {"step": batch.step, **scores})
                    progress.validation(record)
                    for message in recorder.new_setbacks():
                        progress.note(message)
                    recorder.keep_if_best(scores["validation"])
            if save:
                with stopper.timing("copy"):
                    recorder.save_checkpoint()
                last_save = time.perf_counter()
            if stop:
                return
            last_read = time.perf_counter()


def _finished(folder: Path) -> str:
    return f"this run is finished, and nothing was changed; the student is in {folder / run_folder.MODEL}"
