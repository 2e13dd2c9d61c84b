"""Time continued pre-training beside stock `Trainer`, on the same text and with the same allocator settings.

python tools/compare_trainer.py FacebookAI/xlm-roberta-base mt.jsonl.gz

Each contender is a whole run in a process of its own, from loading the model to saving it. They run one after
another, as stock XLM-R alone can fill the memory.
"""

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import stock_mlm
import torch
import typer
from transformers import AutoConfig

import streamdistill
from streamdistill.analysis.timing import peak_memory
from streamdistill.cli.output import save_json, table
from streamdistill.cli.terminal import terminal_progress
from streamdistill.distributed import hardware
from streamdistill.models.configs import dropout_rates
from streamdistill.utils.units import size

WARM_UP_STEPS = 2
CONTENDERS = ("stock", "same", "same-used", "defaults", "defaults-used")
_CONTENDERS_HELP = "`same` masks and drops out as stock does, and `used` has --vocabulary used."


class _Clock(streamdistill.Progress):
    def __init__(self) -> None:
        self.times = [time.perf_counter()]

    def step(self, *_: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.times.append(time.perf_counter())


def _run(contender: str, values: Mapping[str, Any], keep_freed_memory: bool) -> dict[str, Any]:
    clock, changes = _Clock(), dict[str, Any]()
    if not keep_freed_memory:
        hardware.keep_freed_memory = lambda: None

    def share_done() -> float:
        clock.step()
        return float((len(clock.times) - 1) / values["steps"])

    with tempfile.TemporaryDirectory() as folder, terminal_progress():
        if contender == "stock":
            sizes = values["batch_size"], values["seq_len"]
            stock_mlm.train(values["init"], values["corpus"]["xx"], *sizes, 1e-4, share_done, Path(folder))
        else:
            if contender.startswith("same"):
                rates = dropout_rates(AutoConfig.from_pretrained(values["init"]))
                changes |= {"mask_rate": 0.15, "dropout": max(rates.values())}
            changes |= {"vocabulary": "used"} if contender.endswith("used") else {}
            streamdistill.train(**values, **changes, out=folder, progress=clock)
    seconds = [end - start for start, end in pairwise(clock.times)]
    return {"name": contender, "start_up": seconds[0], "seconds": seconds[WARM_UP_STEPS:], "memory": peak_memory()}


def main(
    model: str,
    corpus: str,
    batch_size: int = 16,
    seq_len: int = 128,
    steps: Annotated[int, typer.Option(help="Timed steps of each contender.")] = 6,
    contenders: Annotated[str, typer.Option(help=_CONTENDERS_HELP)] = ",".join(CONTENDERS),
    keep_freed_memory: Annotated[bool, typer.Option(help="streamdistill's allocator settings, or glibc's.")] = True,
    json: Path | None = None,
) -> None:
    """Time continued pre-training beside stock Trainer."""
    if unknown := set(contenders.split(",")) - {*CONTENDERS}:
        raise typer.BadParameter(f"there is no contender '{min(unknown)}'")
    values: dict[str, Any] = {"teachers": "xx=none", "init": model, "corpus": {"xx": corpus}, "seq_len": seq_len}
    values |= {"batch_size": batch_size, "micro_batch_size": batch_size, "steps": WARM_UP_STEPS + steps}
    values |= {"devices": 1, "log_every": 1, "eval_every": 0, "save_every": 0}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        results = [pool.submit(_run, name, values, keep_freed_memory).result() for name in contenders.split(",")]
    save_json(json, results)

    first, rows = results[0], []
    for result in results:
        seconds = statistics.median(result["seconds"])
        rows.append(
            {
                "": result["name"],
                "seconds a step": f"{seconds:.2f}",
                "range": f"{min(result['seconds']):.2f} to {max(result['seconds']):.2f}",
                "tokens/s": f"{batch_size * seq_len / seconds:,.0f}",
                "against the first": f"{statistics.median(first['seconds']) / seconds:.2f}×",
                "peak memory": f"{size(result['memory'])} ({result['memory'] / first['memory']:.0%})",
                "to the first step's end": f"{result['start_up']:.0f} s",
            }
        )
    with terminal_progress() as progress:
        where = hardware.describe(hardware.local_device())
        progress.console.print(table(f"{model}, {batch_size} × {seq_len} on {where}", rows))


if __name__ == "__main__":
    typer.run(main)
