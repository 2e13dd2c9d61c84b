"""Time a run's step with its pairs and without them, in turns, so that both meet the same load on the machine.

    python tools/pair_speed.py --teachers … --parallel … --parallel-share 0.5 --seq-len 64 --batch-size 16

It takes the flags of `train`, runs on one device and writes no run folder.
"""

from functools import partial
from statistics import median

import typer

from streamdistill.analysis.timing import timed
from streamdistill.cli.options import with_settings
from streamdistill.cli.terminal import terminal_progress
from streamdistill.config.settings import Settings
from streamdistill.distributed.ranks import join
from streamdistill.engine.loop import start
from streamdistill.engine.spec import plan_spec
from streamdistill.engine.trainer import Trainer


def take_steps(trainer: Trainer, steps: range) -> int:
    """Build the steps' batches and train on them. Return their tokens, without padding."""
    for batch in trainer.batches.build(steps):
        trainer.train_step(batch)
    return sum(record["tokens"] for record in trainer.read_metrics())


@with_settings()
def main(settings: Settings, turns: int = 7, steps_a_turn: int = 2) -> None:
    """Print the median time per token of both, after a turn to warm up."""
    settings = Settings(**settings.given() | {"eval_every": 0})
    variants = {"with pairs": settings, "without": settings.without_pairs()}
    with terminal_progress() as progress:
        trainers = {name: start(plan_spec(own, 1, progress), join(), progress)[0] for name, own in variants.items()}
        seconds: dict[str, list[float]] = {name: [] for name in trainers}
        for first in range(1, (turns + 1) * steps_a_turn, steps_a_turn):
            for name, trainer in trainers.items():
                tokens, taken = timed(partial(take_steps, trainer, range(first, first + steps_a_turn)))
                seconds[name].append(taken / tokens)
        paired, plain = (median(own[1:]) for own in seconds.values())
        progress.note(
            f"µs a token: {1e6 * paired:,.1f} with pairs and {1e6 * plain:,.1f} without, {paired / plain:.2f}×"
        )


if __name__ == "__main__":
    typer.run(main)
