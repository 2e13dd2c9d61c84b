"""One fine-tuning with transformers' Trainer. The best epoch's weights stay in memory, so nothing is written."""

import tempfile
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from streamdistill.distributed.hardware import DTYPES
from streamdistill.evaluation.biaffine import HEAD_LR, BiaffineParser
from streamdistill.evaluation.encoders import Encoder
from streamdistill.evaluation.examples import Examples
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.tasks import TASKS
from streamdistill.evaluation.tasks.base import Codec, Scores
from streamdistill.evaluation.windows import Window, padded, passes
from streamdistill.models.dropout import CheapDropout
from streamdistill.utils.errors import RunError


class Diverged(RunError):
    """The fine-tuned model's logits are no longer finite."""


class Predictor:
    def __init__(self, codec: Codec, encoder: Encoder, examples: Examples, precision: str) -> None:
        self.examples, self._codec, self._precision = examples, codec, precision
        self._windows, self._pad_id = codec.encode(encoder, examples), encoder.tokenizer.pad_token_id

    @torch.no_grad()
    def __call__(self, model: nn.Module) -> list[Any]:
        device, windows = next(model.eval().parameters()).device, self._windows
        logits: dict[int, Tensor] = {}
        with torch.autocast(device.type, DTYPES[self._precision], enabled=self._precision != "fp32"):
            for numbers in passes(windows, device):
                output = model(**padded([windows[number] for number in numbers], self._pad_id, device))
                scores = output.get("logits")
                scores = torch.stack([output.start_logits, output.end_logits], dim=-1) if scores is None else scores
                if not scores.isfinite().all():
                    raise Diverged("the model's logits are not finite; lower --lr, or use --precision fp32")
                logits |= zip(numbers, scores.float().cpu(), strict=True)
        return self._codec.decode(self.examples, windows, [logits[number] for number in range(len(windows))])


def fine_tune(
    model: nn.Module,
    train: list[Window],
    validation: Predictor,
    pad_id: int,
    settings: TaskSettings,
    seed: int,
    on_epoch: Callable[[int, Scores], None],
) -> tuple[int, list[Scores]]:
    """Train `model` and leave the best epoch's weights in it. Return that epoch, from 1, and each epoch's scores."""
    keeper = _BestEpoch(model, validation, settings, on_epoch)
    with tempfile.TemporaryDirectory(prefix="streamdistill-") as unused:
        arguments = TrainingArguments(
            output_dir=unused,
            num_train_epochs=settings.epochs,
            per_device_train_batch_size=settings.batch_size,
            learning_rate=settings.lr[0],
            seed=seed,
            bf16=settings.precision == "bf16",
            fp16=settings.precision == "fp16",
            use_cpu=not torch.cuda.is_available(),
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
            remove_unused_columns=False,
            dataloader_pin_memory=False,
        )
        trainer = _TrainerInPasses(
            model,
            arguments,
            train_dataset=[{"number": number} for number in range(len(train))],
            data_collator=lambda rows: {"numbers": [row["number"] for row in rows]},
            callbacks=[keeper],
        )
        trainer.windows, trainer.pad_id = train, pad_id
        trainer.remove_callback(PrinterCallback)

        trainer.train()
    trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)  # or its forward pass stays in 16 bits
    trainer.accelerator.free_memory()
    model.load_state_dict(keeper.weights)
    return keeper.best + 1, keeper.history


class _TrainerInPasses(Trainer):  # type: ignore[misc]
    """Accumulates each batch's gradient over micro-batches of similar length, to cut padding and bound memory."""

    windows: list[Window]
    pad_id: int

    def create_optimizer(self, *arguments: Any, **options: Any) -> Any:
        if isinstance(parser := self.model, BiaffineParser):
            groups = [{"params": parser.encoder.parameters()}, {"params": parser.head.parameters(), "lr": HEAD_LR}]
            self.optimizer = torch.optim.AdamW(groups, lr=self.args.learning_rate, weight_decay=0, fused=True)
        return super().create_optimizer(*arguments, **options)

    def training_step(self, model: Any, inputs: dict[str, list[int]], num_items_in_batch: Any = None) -> Tensor:
        batch, device = [self.windows[number] for number in inputs["numbers"]], self.args.device
        total, losses = sum(window.weight for window in batch), []
        model.train()
        for numbers in passes(batch, device):
            windows = [batch[number] for number in numbers]
            with CheapDropout():
                loss = model(**padded(windows, self.pad_id, device, targets=True)).loss
            loss = loss * (sum(window.weight for window in windows) / total)
            self.accelerator.backward(loss)
            losses.append(loss.detach())
        return torch.stack(losses).sum()


class _BestEpoch(TrainerCallback):  # type: ignore[misc]
    """Keeps the best epoch's weights and stops early. The task's first metric decides, and the others break ties."""

    def __init__(
        self,
        model: nn.Module,
        validation: Predictor,
        settings: TaskSettings,
        on_epoch: Callable[[int, Scores], None],
    ) -> None:
        self._model, self._validation, self._settings, self._on_epoch = model, validation, settings, on_epoch
        self.history: list[Scores] = []
        self.best = 0
        self.weights: dict[str, Tensor] = {}

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        scores = TASKS[self._settings.task].score(self._validation.examples, self._validation(self._model))
        if not self.history or [*scores.values()] > [*self.history[self.best].values()]:
            self.best = len(self.history)
            self.weights = {name: tensor.to("cpu", copy=True) for name, tensor in self._model.state_dict().items()}
        self.history.append(scores)
        self._on_epoch(len(self.history), scores)
        control.should_training_stop |= len(self.history) - 1 - self.best >= self._settings.patience
