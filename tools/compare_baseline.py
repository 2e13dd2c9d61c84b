"""Time streamdistill's step beside the usual recipe, with live teachers and on stored logits.

    python tools/compare_baseline.py --corpus en=en.jsonl.gz --corpus de=de.jsonl.gz

Each contender lives in a process of its own, since allocator settings and peak memory belong to a process. They take
turns step by step, so that a slow spell of the machine falls on all of them. Three are in memory at a time.
"""

import multiprocessing
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from usual_recipe import UsualRecipe

from streamdistill import Progress, Settings
from streamdistill.analysis.timing import peak_memory, timed
from streamdistill.cli.output import save_json, table
from streamdistill.cli.terminal import terminal_progress
from streamdistill.data import tensors
from streamdistill.engine import hardware
from streamdistill.engine.job import open_job
from streamdistill.engine.preparation import prepare
from streamdistill.engine.ranks import join
from streamdistill.engine.setup import settle_together, start
from streamdistill.units import size

WARM_UP_STEPS = 3
OURS, LIVE, STORED = "streamdistill, live teachers", "usual recipe, live teachers", "usual recipe, stored logits"

_step: Callable[[int], object]  # of the contender that lives in this process


def our_step(settings: Settings) -> Callable[[int], object]:
    trainer, _ = start(settle_together(settings, join(), Progress()), join(), Progress())
    return lambda number: trainer.step(trainer.work(number))


def usual_step(settings: Settings, stored: bool) -> Callable[[int], object]:
    device = hardware.local_device()
    precision = hardware.choose_precision(settings.precision, device)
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


def become(contender: str, values: dict[str, Any], keep_freed_memory: bool) -> None:
    global _step
    if keep_freed_memory:
        hardware.keep_freed_memory()
    with terminal_progress():
        settings = Settings(**values)
        _step = our_step(settings) if contender == OURS else usual_step(settings, stored=contender == STORED)
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()


def take_step(number: int) -> float:
    return timed(partial(_step, number))[1]


def race(values: dict[str, Any], same_allocator: bool) -> dict[str, dict[str, Any]]:
    """Each contender's seconds for every step after the warm-up, and its peak memory."""
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        homes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in (OURS, LIVE, STORED)}
        for name, home in homes.items():
            home.submit(become, name, values, same_allocator).result()
        rounds = [
            {name: home.submit(take_step, number).result() for name, home in homes.items()}
            for number in range(1, values["steps"] + 1)
        ]
        return {
            name: {"seconds": [it[name] for it in rounds[WARM_UP_STEPS:]], "peak": home.submit(peak_memory).result()}
            for name, home in homes.items()
        }


def main(
    corpus: Annotated[list[str], typer.Option(metavar="LANG=SOURCE")],
    teachers: str = "en,de",
    student: str = "base",
    batch_size: int = 16,
    seq_len: int = 128,
    precision: str = "auto",
    deepspeed: Annotated[Path | None, typer.Option(help="For our side.")] = None,
    steps: Annotated[int, typer.Option(help="Timed steps of each contender.")] = 8,
    json: Path | None = None,
) -> None:
    """Time streamdistill's step beside the usual recipe."""
    values: dict[str, Any] = {"teachers": teachers, "corpus": corpus, "student": student, "seq_len": seq_len}
    values |= {"batch_size": batch_size, "micro_batch_size": batch_size, "steps": WARM_UP_STEPS + steps}
    values |= {"precision": precision, "deepspeed": deepspeed, "eval_every": 0, "recipe": "thesis"}
    races = {"as users run them": False} | ({} if torch.cuda.is_available() else {"same allocator settings": True})
    where, results = hardware.describe(hardware.local_device()), {}

    with terminal_progress() as progress:
        prepare(Settings(**values), progress)
        for title, same_allocator in races.items():
            results[title] = race(values, same_allocator)
            medians = {name: statistics.median(it["seconds"]) for name, it in results[title].items()}
            rows = (
                {
                    "": name,
                    "seconds a step": f"{medians[name]:.3f}",
                    "range": f"{min(it['seconds']):.3f} to {max(it['seconds']):.3f}",
                    "tokens/s": f"{batch_size * seq_len / medians[name]:,.0f}",
                    "peak memory": size(it["peak"]),
                    "ours is faster by": "" if name == OURS else f"{medians[name] / medians[OURS]:.2f}×",
                }
                for name, it in results[title].items()
            )
            progress.console.print(table(f"{student} student, {batch_size} × {seq_len} on {where}: {title}", rows))
    save_json(json, results)


if __name__ == "__main__":
    typer.run(main)
