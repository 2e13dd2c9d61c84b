"""Time streamdistill's step beside the usual recipe, with live teachers and on stored logits.

    python tools/compare_baseline.py --corpus en=en.jsonl.gz --corpus de=de.jsonl.gz

Each contender runs in a process of its own, since allocator settings and peak memory belong to a process. They take
turns, round after round, so that a slow spell of the machine falls on all of them.
"""

import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
import typer
from usual_recipe import UsualRecipe

from streamdistill import Progress, Settings
from streamdistill.cli.output import save_json, size, table
from streamdistill.cli.terminal import terminal_progress
from streamdistill.data import tensors
from streamdistill.engine import hardware
from streamdistill.engine.job import open_job
from streamdistill.engine.preparation import prepare
from streamdistill.engine.ranks import join
from streamdistill.engine.training import set_up

WARM_UP_STEPS = 3


class Contender(NamedTuple):
    name: str
    recipe: str  # ours, live or stored
    keeps_freed_memory: bool


OURS = Contender("streamdistill, live teachers", "ours", True)
AS_USERS_RUN_THEM = [
    Contender("usual recipe, live teachers", "live", False),
    Contender("usual recipe, stored logits", "stored", False),
]
WITH_OUR_ALLOCATOR = [
    Contender(f"{name}, our allocator settings", recipe, True) for name, recipe, _ in AS_USERS_RUN_THEM
]


def our_step(settings: Settings) -> Callable[[int], object]:
    trainer, _ = set_up(settings, join(), Progress())
    return lambda number: trainer.step(trainer.work(number))


def usual_step(settings: Settings, stored: bool) -> Callable[[int], object]:
    device = hardware.local_device()
    precision = hardware.best_precision(device) if settings.precision == "auto" else settings.precision
    job = open_job(settings, prepare(settings, Progress()))
    teachers = {language: teacher.model for language, teacher in job.load_teachers(precision, device).items()}
    recipe = UsualRecipe(job, precision, device)

    def batch(number: int) -> tensors.MicroBatch:
        return tensors.to_device(tensors.stage(job.batches.at(number), device), device)

    if stored:
        targets = {number: recipe.score(batch(number), teachers) for number in range(1, settings.steps + 1)}
        teachers.clear()
        return lambda number: recipe.step(number, batch(number), targets[number]).item()

    def live(number: int) -> object:
        rows = batch(number)
        return recipe.step(number, rows, recipe.score(rows, teachers)).item()

    return live


def measure(contender: Contender, values: dict[str, Any]) -> tuple[list[float], int]:
    """The seconds of each step after the warm-up, and the peak memory in bytes."""
    settings, on_gpu = Settings(**values), torch.cuda.is_available()
    if contender.keeps_freed_memory and not on_gpu:
        hardware.keep_freed_memory()
    with terminal_progress():
        step = our_step(settings) if contender == OURS else usual_step(settings, contender.recipe == "stored")
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    seconds = []
    for number in range(1, settings.steps + 1):
        started = time.perf_counter()
        step(number)
        if on_gpu:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    peak = torch.cuda.max_memory_allocated() if on_gpu else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return seconds[WARM_UP_STEPS:], peak


def main(
    corpus: Annotated[list[str], typer.Option(metavar="LANG=SOURCE")],
    teachers: str = "en,de",
    student: str = "base",
    batch_size: int = 16,
    seq_len: int = 128,
    precision: str = "auto",
    deepspeed: Annotated[Path | None, typer.Option(help="For our side.")] = None,
    steps: Annotated[int, typer.Option(help="Timed steps in each round.")] = 4,
    rounds: int = 2,
    json: Path | None = None,
) -> None:
    """Time streamdistill's step beside the usual recipe."""
    values: dict[str, Any] = {
        "teachers": teachers,
        "corpus": corpus,
        "student": student,
        "seq_len": seq_len,
        "precision": precision,
    }
    values |= {"batch_size": batch_size, "micro_batch_size": batch_size, "deepspeed": deepspeed}
    values |= {"steps": WARM_UP_STEPS + steps, "eval_every": 0}
    contenders = [OURS, *AS_USERS_RUN_THEM, *([] if torch.cuda.is_available() else WITH_OUR_ALLOCATOR)]
    seconds: dict[Contender, list[float]] = {contender: [] for contender in contenders}
    peaks = dict.fromkeys(contenders, 0)

    with terminal_progress() as progress:
        prepare(Settings(**values), progress)
        for round_number in range(1, rounds + 1):
            for contender in contenders:
                with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
                    times, peak = process.submit(measure, contender, values).result()
                seconds[contender] += times
                peaks[contender] = max(peaks[contender], peak)
                progress.note(f"round {round_number}, {contender.name}: {statistics.median(times):.3f} s")

    medians = {contender: statistics.median(times) for contender, times in seconds.items()}
    rows = [
        {
            "": contender.name,
            "seconds a step": f"{medians[contender]:.3f}",
            "range": f"{min(seconds[contender]):.3f} to {max(seconds[contender]):.3f}",
            "tokens/s": f"{batch_size * seq_len / medians[contender]:,.0f}",
            "peak memory": size(peaks[contender]),
            "ours is faster by": "" if contender == OURS else f"{medians[contender] / medians[OURS]:.2f}×",
        }
        for contender in contenders
    ]
    where = hardware.describe(hardware.local_device())
    progress.console.print(table(f"{student} student, {batch_size} × {seq_len} tokens, on {where}", rows))
    save_json(json, {c.name: {"seconds": seconds[c], "peak_bytes": peaks[c]} for c in contenders})


if __name__ == "__main__":
    typer.run(main)
