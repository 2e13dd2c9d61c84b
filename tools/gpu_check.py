"""Check and time the real training path on this machine's GPUs, with no network.

    python tools/gpu_check.py
    python tools/gpu_check.py --small      # tiny models, also on CPU

The status is 1 if a check or a contender fails. The figures of speed and memory are only printed.
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import Future, ProcessPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
import typer
from path_checks import Figure, PathChecks
from race import Contender, Race, lending_memory_afterwards, standings
from stand_ins import write_language

from streamdistill.cli.output import save_json
from streamdistill.cli.terminal import TerminalProgress, terminal_progress
from streamdistill.distributed import hardware

VOCAB_SIZES = {"mt": 52_000, "it": 31_102}  # of the default run's teachers
CHECKS = ("compiled", "zero_stages", "waits", "pairs", "half_precision", "cache_parity")


class Scale(NamedTuple):
    raced_size: str  # of the student and the teachers
    checked_size: str
    vocabulary: float  # as a share of the real ones
    seq_len: int
    batch_size: int  # of which one of 8 ranks has an eighth
    laps: int


FULL, SMALL = Scale("base", "mini", 1, 512, 128, 3), Scale("tiny", "tiny", 0.01, 32, 16, 2)


def contenders(scale: Scale, on_gpu: bool) -> list[tuple[str, dict[str, Contender]]]:
    """Return the whole default batch, and then the part of it that the only one of 8 ranks with two teachers gets."""
    rank_rows, compiled = scale.batch_size // 8, {"compile": "on"} if on_gpu else {}
    # The usual recipe's logits of all tokens would not fit beside the others in one micro-batch.
    usual = {"recipe": "thesis", "micro_batch_size": scale.batch_size // 2}
    whole = {
        "streamdistill, defaults": Contender("ours", compiled),
        "streamdistill, --compile off": Contender("ours", {"compile": "off"}),
        "usual recipe, live teachers": Contender("usual", usual),
        "usual recipe, stored logits": Contender("stored", usual),
    }
    part = {"batch_size": rank_rows, "micro_batch_size": rank_rows, "share": {"mt": 0.25}}
    one_rank = {
        "defaults": Contender("ours", part | compiled),
        "--compile off": Contender("ours", part | {"compile": "off"}),
    } | ({"--cuda-graphs on": Contender("ours", part | compiled | {"cuda_graphs": "on"})} if on_gpu else {})
    return [
        (f"{scale.batch_size} × {scale.seq_len} tokens", whole),
        (f"{rank_rows} × {scale.seq_len} tokens", one_rank),
    ]


def stand_in_run(
    pool: ProcessPoolExecutor, folder: Path, size: str, scale: Scale, rows: int, steps: int
) -> dict[str, Any]:
    """Write teachers and enough text for so many steps, and return the settings of a run on them."""
    folder.mkdir()
    shares = {"mt": 0.03, "it": 0.97}
    written = {
        language: pool.submit(
            write_language, folder, language, size, int(scale.vocabulary * vocab_size),
            int(max(shares[language], 0.25) * rows * steps * scale.seq_len),
        )
        for language, vocab_size in VOCAB_SIZES.items()
    }  # fmt: skip
    teachers, corpora = ({language: job.result()[part] for language, job in written.items()} for part in (0, 1))
    inputs = {"teachers": teachers, "corpus": corpora, "share": shares, "work_dir": folder / "work"}
    step = {"student": size, "seq_len": scale.seq_len, "batch_size": rows, "micro_batch_size": rows}
    return inputs | step | {"devices": 1, "eval_every": 0}


def run_check(name: str, values: dict[str, Any], folder: Path, *arguments: Any) -> Any:
    with terminal_progress(), lending_memory_afterwards():  # the first silences the libraries
        return getattr(PathChecks(values, Path(tempfile.mkdtemp(dir=folder))), name)(*arguments)


def report(name: str, check: Future[list[Figure]], progress: TerminalProgress) -> bool:
    """Print a check's outcome, and return whether it passed."""
    if not check.done() or check.exception():
        progress.note(f"FAILED: {name}: {repr(check.exception()) if check.done() else 'it did not end in time'}")
        return False
    for figure in check.result():
        verdict = "passed" if figure.value <= figure.limit else "FAILED"
        progress.note(f"{verdict}: {figure.name}: {figure.value:.2g} (at most {figure.limit:g})")
    return all(figure.value <= figure.limit for figure in check.result())


def main(
    small: Annotated[bool, typer.Option(help="Tiny models and batches.")] = False,
    checking: Annotated[bool, typer.Option(help="Run the checks.")] = True,
    timing: Annotated[bool, typer.Option(help="Measure speed and memory.")] = True,
    devices: Annotated[int | None, typer.Option(help="Ranks for the all-reduce. Default: all visible GPUs.")] = None,
    patience: Annotated[
        float | None, typer.Option(help="Seconds after which timing starts with what is ready.")
    ] = None,
    json: Annotated[Path | None, typer.Option(help="Also write each lap, and each kernel's launches and time.")] = None,
) -> None:
    """Check and time the real training path on this machine's GPUs."""
    device = hardware.local_device()
    if not small and device.type != "cuda":
        raise typer.BadParameter("no GPU is visible; pass --small to rehearse on CPU")
    scale, devices, began = SMALL if small else FULL, devices or len(hardware.visible_gpus()), time.monotonic()

    def seconds_left() -> float | None:
        return patience and max(began + patience - time.monotonic(), 0)

    with terminal_progress() as progress, ExitStack() as stack:
        progress.note(f"{hardware.describe(device)}, torch {torch.__version__}")
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamdistill-check-")))
        # Checks and contenders start up side by side, as most of their time goes into compiling on the host.
        workers = len(CHECKS) if device.type == "cuda" else 1
        pool = stack.enter_context(ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")))
        groups = contenders(scale, device.type == "cuda")
        if timing:
            raced = stand_in_run(pool, folder / "raced", scale.raced_size, scale, scale.batch_size, steps=30)
            everyone = {name: contender for _, group in groups for name, contender in group.items()}
            race = stack.enter_context(closing(Race(raced, everyone, same_allocator=False, laps=scale.laps)))
        rows = max(scale.batch_size // 8, 4, devices)
        checked = stand_in_run(pool, folder / "checked", scale.checked_size, scale, rows, steps=100) | {
            "share": {"mt": 0.25}
        }
        checks = {name: pool.submit(run_check, name, checked, folder) for name in CHECKS if checking}
        if checking and devices > 1:
            checks["all_reduce"] = pool.submit(run_check, "all_reduce", checked, folder, devices)
        wait(checks.values(), seconds_left())
        passed = [report(name, check, progress) for name, check in checks.items()]
        if all(check.done() for check in checks.values()):
            pool.shutdown()  # frees their memory on the device

        if timing:
            results = race.run(seconds_left())
            for title, group in groups:
                if finished := {name: results[name] for name in group if name in results}:
                    progress.console.print(standings(title, finished))
            for name, failure in race.failures.items():
                progress.note(f"FAILED: {name}: {failure}")
            save_json(json, {name: asdict(result) for name, result in results.items()})
            passed.append(not race.failures)
            race.close()
        if timing and devices > 1:
            rows = scale.batch_size // 8
            alone, shared = (run_check("step_seconds", raced, folder, count, rows) for count in (1, devices))
            progress.note(
                f"{rows} rows on each of {devices} ranks take {shared:.4f} s a step, and on one rank {alone:.4f} s; "
                "the difference is the part of the all-reduce that the backward pass does not hide"
            )
        progress.note(f"{'done' if all(passed) else 'a check failed'} after {time.monotonic() - began:.0f} s")
    raise typer.Exit(not all(passed))


if __name__ == "__main__":
    typer.run(main)
