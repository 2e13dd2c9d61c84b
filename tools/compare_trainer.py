"""Time continued pre-training beside stock `Trainer`, on the same text and with the same allocator settings.

python tools/compare_trainer.py FacebookAI/xlm-roberta-base mt.jsonl.gz

Each contender is a whole run in a process of its own, from loading the model to saving it. They take turns step by
step, so that a slow spell of the machine falls on all of them.
"""

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection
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
_AS_STOCK = {"mask_rate": 0.15}
CONTENDERS: dict[str, dict[str, Any] | None] = {
    "stock": None,
    "same": _AS_STOCK,
    "same-used": _AS_STOCK | {"vocabulary": "used"},
    "defaults": {},
    "defaults-used": {"vocabulary": "used"},
}


class _Turns(streamdistill.Progress):
    """After each step, sends its seconds and waits for the next turn."""

    def __init__(self, parent: Connection) -> None:
        self._parent, self._began, self.steps_done = parent, time.perf_counter(), 0

    def step(self, *_: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self._parent.send(time.perf_counter() - self._began)
        self._parent.recv()
        self._began, self.steps_done = time.perf_counter(), self.steps_done + 1


def _run(parent: Connection, values: Mapping[str, Any], changes: Mapping[str, Any] | None) -> None:
    turns = _Turns(parent)

    def share_done() -> float:
        turns.step()
        return float(turns.steps_done / values["steps"])

    with tempfile.TemporaryDirectory() as folder, terminal_progress():
        if changes is None:
            hardware.keep_freed_memory()
            sizes = values["batch_size"], values["seq_len"]
            stock_mlm.train(values["init"], values["corpus"]["xx"], *sizes, 1e-4, share_done, Path(folder))
        else:
            streamdistill.train(**values, **changes, out=folder, progress=turns)
    parent.send(peak_memory())


def _race(values: Mapping[str, Any], contenders: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    spawn, pipes, start_up = multiprocessing.get_context("spawn"), {}, {}
    for name, changes in contenders.items():
        pipes[name], theirs = spawn.Pipe()
        spawn.Process(target=_run, args=(theirs, values, changes), daemon=True).start()
        theirs.close()
        start_up[name] = pipes[name].recv()

    def turn(name: str) -> Any:
        pipes[name].send(None)
        return pipes[name].recv()

    rounds = [{name: turn(name) for name in pipes} for _ in range(values["steps"] - 1)][WARM_UP_STEPS - 1 :]
    return {
        name: {"seconds": [times[name] for times in rounds], "first_step": start_up[name], "peak_memory": turn(name)}
        for name in pipes
    }


def main(
    model: str,
    corpus: str,
    batch_size: int = 16,
    seq_len: int = 128,
    steps: Annotated[int, typer.Option(help="Timed steps of each contender.")] = 6,
    contenders: Annotated[str, typer.Option(help="`same` masks and drops out as stock does.")] = ",".join(CONTENDERS),
    json: Path | None = None,
) -> None:
    """Time continued pre-training beside stock Trainer. All contenders are in memory at once."""
    if unknown := set(contenders.split(",")) - CONTENDERS.keys():
        raise typer.BadParameter(f"there is no contender '{min(unknown)}'")
    values: dict[str, Any] = {"teachers": "xx=none", "init": model, "corpus": {"xx": corpus}, "seq_len": seq_len}
    values |= {"batch_size": batch_size, "micro_batch_size": batch_size, "steps": WARM_UP_STEPS + steps}
    values |= {"devices": 1, "log_every": 1, "eval_every": 0, "save_every": 0}
    chosen = {name: CONTENDERS[name] for name in contenders.split(",")}
    with terminal_progress() as progress:
        dropout = max(dropout_rates(AutoConfig.from_pretrained(model)).values())
        chosen |= {name: own | {"dropout": dropout} for name, own in chosen.items() if own and name.startswith("same")}
        results = _race(values, chosen)
        first = next(iter(results.values()))
        rows = [
            {
                "": name,
                "seconds a step": f"{seconds:.3f}",
                "range": f"{min(result['seconds']):.2f} to {max(result['seconds']):.2f}",
                "tokens/s": f"{batch_size * seq_len / seconds:,.0f}",
                "against the first": f"{statistics.median(first['seconds']) / seconds:.2f}×",
                "peak memory": f"{size(result['peak_memory'])} ({result['peak_memory'] / first['peak_memory']:.0%})",
                "to the first step's end": f"{result['first_step']:.0f} s",
            }
            for name, result in results.items()
            for seconds in [statistics.median(result["seconds"])]
        ]
        where = hardware.describe(hardware.local_device())
        progress.console.print(table(f"{model}, {batch_size} × {seq_len} on {where}", rows))
    save_json(json, results)


if __name__ == "__main__":
    typer.run(main)
