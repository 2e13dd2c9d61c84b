"""Time streamdistill's step beside the usual recipe, with live teachers and on stored logits.

python tools/compare_baseline.py --corpus en=en.jsonl.gz --corpus de=de.jsonl.gz
"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from race import WARM_UP_STEPS, Contender, race, standings

from streamdistill import Settings
from streamdistill.cli.output import save_json
from streamdistill.cli.terminal import terminal_progress
from streamdistill.engine import hardware
from streamdistill.engine.preparation import prepare

CONTENDERS = {
    "streamdistill, --recipe thesis": Contender("ours"),
    "usual recipe, live teachers": Contender("usual"),
    "usual recipe, stored logits": Contender("stored"),
}
DEFAULTS = {"streamdistill, defaults": Contender("ours", {"recipe": None})}
STRONG = {"strong recipe, live teachers": Contender("strong")}


def main(
    corpus: Annotated[list[str], typer.Option(metavar="LANG=SOURCE")],
    teachers: str = "en,de",
    student: str = "base",
    batch_size: int = 16,
    seq_len: int = 128,
    precision: str = "auto",
    deepspeed: Annotated[Path | None, typer.Option(help="For our side.")] = None,
    steps: Annotated[int, typer.Option(help="Timed steps of each contender.")] = 8,
    defaults: Annotated[bool, typer.Option(help="Add our default method.")] = False,
    strong: Annotated[bool, typer.Option(help="Add a compiled recipe with heads on masked positions only.")] = False,
    json: Path | None = None,
) -> None:
    """Time streamdistill's step beside the usual recipe."""
    values: dict[str, Any] = {"teachers": teachers, "corpus": corpus, "student": student, "seq_len": seq_len}
    values |= {"batch_size": batch_size, "micro_batch_size": batch_size, "steps": WARM_UP_STEPS + steps}
    values |= {"precision": precision, "deepspeed": deepspeed, "eval_every": 0, "recipe": "thesis"}
    contenders = CONTENDERS | (DEFAULTS if defaults else {}) | (STRONG if strong else {})
    races = {"as users run them": False} | ({} if torch.cuda.is_available() else {"same allocator settings": True})
    where, results = hardware.describe(hardware.local_device()), {}

    with terminal_progress() as progress:
        prepare(Settings(**values), progress)
        for title, same_allocator in races.items():
            results[title] = race(values, contenders, same_allocator)
            progress.console.print(
                standings(f"{student}, {batch_size} × {seq_len} on {where}: {title}", results[title])
            )
    save_json(json, {title: {name: asdict(it) for name, it in result.items()} for title, result in results.items()})


if __name__ == "__main__":
    typer.run(main)
