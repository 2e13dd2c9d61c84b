"""Continued pre-training as transformers' run_mlm.py does it: stock `Trainer` with `DataCollatorForLanguageModeling`.

python tools/stock_mlm.py FacebookAI/xlm-roberta-base mt.jsonl.gz --out runs/stock --minutes 20
"""

import json
import tempfile
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import torch
import transformers
import typer

from streamdistill.distributed import hardware
from streamdistill.readers.common import Reading
from streamdistill.readers.sources import read_documents

_WARM_UP = 0.1  # of the run, as streamdistill has in a short one


class _EachStep(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, on_step: Callable[[], float]) -> None:
        self.on_step, self.share_done = on_step, 0.0

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.share_done = self.on_step()
        control.should_training_stop = self.share_done >= 1


def train(
    name: str, corpus: str, batch_size: int, seq_len: int, lr: float, on_step: Callable[[], float], out: Path
) -> int:
    """Train until `on_step`, which returns the share of the run that is done, says 1. Return the steps taken."""
    transformers.set_seed(1)
    tokenizer, device = transformers.AutoTokenizer.from_pretrained(name), hardware.local_device()
    ids = [*chain.from_iterable(tokenizer(text).input_ids for text in read_documents(corpus, Reading()))]
    rows = [{"input_ids": ids[start : start + seq_len]} for start in range(0, len(ids) - seq_len + 1, seq_len)]
    precision, callback = hardware.choose_precision("auto", device), _EachStep(on_step)

    def lr_factor(_step: int) -> float:
        return max(min(callback.share_done / _WARM_UP, (1 - callback.share_done) / (1 - _WARM_UP)), 0)

    if device.type == "cpu":
        hardware.keep_freed_memory()
    with tempfile.TemporaryDirectory() as unused:
        arguments = transformers.TrainingArguments(
            unused,
            per_device_train_batch_size=batch_size,
            learning_rate=lr,
            max_steps=10**9,
            bf16=precision == "bf16",
            fp16=precision == "fp16",
            use_cpu=device.type == "cpu",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            transformers.AutoModelForMaskedLM.from_pretrained(name),
            arguments,
            data_collator=transformers.DataCollatorForLanguageModeling(tokenizer),
            train_dataset=rows,
            callbacks=[callback],
        )
        trainer.create_optimizer()
        trainer.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(trainer.optimizer, lr_factor)
        trainer.train()
    trainer.save_model(str(out))
    return int(trainer.state.global_step)


def main(
    model: str,
    corpus: str,
    out: Annotated[Path, typer.Option()],
    minutes: Annotated[float, typer.Option()],
    batch_size: int = 16,
    seq_len: int = 64,
    lr: float = 1e-4,
) -> None:
    """Train for so many minutes, with streamdistill's allocator settings and a schedule that goes by the clock."""
    ends: list[float] = []

    def share_done() -> float:
        ends.append(time.monotonic())
        return (ends[-1] - ends[0]) / (60 * minutes)

    steps = train(model, corpus, batch_size, seq_len, lr, share_done, out)
    typer.echo(json.dumps({"steps": steps, "tokens": steps * batch_size * seq_len}))


if __name__ == "__main__":
    typer.run(main)
