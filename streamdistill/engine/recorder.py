"""Everything that a run writes while it trains. All ranks make each call, and the main one writes.

Models are copied to host memory, and then written by another thread while training goes on.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from torch import Tensor

from streamdistill.engine.trainer import Trainer
from streamdistill.runs import best
from streamdistill.runs import folder as run_folder
from streamdistill.runs.setbacks import new_setbacks
from streamdistill.runs.state import save_state
from streamdistill.runs.tracking import MetricsLog
from streamdistill.student.card import model_card, source_models
from streamdistill.student.export import ModelWriter
from streamdistill.utils.errors import RankError, RunError, first_line
from streamdistill.utils.files import atomic_write, write_json


class Recorder:
    def __init__(self, trainer: Trainer, run: Mapping[str, Any]) -> None:
        self._trainer, self._run, self._ranks = trainer, run, trainer.ranks
        self._settings, self._folder = trainer.spec.settings, trainer.spec.settings.run_folder
        self._log: MetricsLog | None = None
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="recorder")
        self._writes: dict[str, Future[None]] = {}  # the last one of each kind
        self.longest_write = 0.0  # seconds
        self._ranks.on_main(self._open)
        language = self._settings.keep_best
        self._lowest_loss = self._ranks.on_main(lambda: best.lowest_loss(self._folder, language)) if language else 0.0

    def log(self, record: Mapping[str, Any]) -> None:
        if self._log:
            with self._explaining_failures(RankError):
                self._log.write(record)

    def new_setbacks(self) -> list[str]:
        """Describe what the last validation shows to be amiss. Only the main rank knows."""
        return new_setbacks(self._log.validations, self._settings.steps) if self._log else []

    def save_checkpoint(self) -> None:
        self._wait("checkpoint")  # so that copies never pile up in memory
        trainer = self._trainer
        state = trainer.backend.state(trainer.steps_done, trainer.skipped_steps, keep=self._ranks.is_main)

        def save(write_model: Callable[[Path], None]) -> None:
            _check_finite(state.optimizer_state, state.step)
            save_state(self._folder, state, write_model, self._settings.keep_checkpoints)

        self._write_later("checkpoint", state.weights, save)

    def keep_if_best(self, validation: Mapping[str, Mapping[str, float]]) -> None:
        language = self._settings.keep_best
        if language and (loss := validation[language]["loss"]) < self._lowest_loss:
            self._wait("best")
            self._lowest_loss, weights = loss, self._trainer.backend.weights(keep=self._ranks.is_main)
            self._write_later(
                "best", weights, partial(best.save, self._folder, language, self._trainer.steps_done, loss)
            )

    def export(self) -> None:
        """Write `model/`, whose presence marks the run as finished."""

        def save(write_model: Callable[[Path], None]) -> None:
            with atomic_write(self._folder / run_folder.MODEL) as draft:
                write_model(draft)

        self._write_later("model", self._trainer.backend.weights(keep=self._ranks.is_main), save)
        self.finish_writing()

    def has_failed(self) -> bool:
        """Tell, without waiting, whether a write has failed. Only the main rank knows."""
        return any(write.done() and write.exception() for write in self._writes.values())

    def finish_writing(self) -> None:
        """Wait for all writes, and raise on every rank if one has failed."""
        self._ranks.on_main(lambda: [write.result() for write in self._writes.values()])

    def close(self) -> None:
        self._thread.shutdown()  # a checkpoint from before a failure is still worth having
        if self._log:
            with suppress(OSError):  # what matters was flushed, or has failed with a message already
                self._log.close()

    def _open(self) -> None:
        spec = self._trainer.spec
        with self._explaining_failures(RunError):
            write_json(self._folder / run_folder.RUN, self._run)
            self._log = MetricsLog(self._folder, self._run, self._trainer.steps_done)
            has_types = getattr(spec.student, "type_vocab_size", 0) > 1
            names = ["input_ids", *["token_type_ids"] * has_types, "attention_mask"]
            tokenizer = spec.union.tokenizer(spec.max_length, model_input_names=names)
            self._model_writer = ModelWriter(spec.student, tokenizer, source_models(self._run), bool(spec.pairs))

    def _wait(self, kind: str) -> None:
        self._ranks.on_main(lambda: self._writes[kind].result() if kind in self._writes else None)

    def _write_later(
        self, kind: str, weights: Mapping[str, Tensor], save: Callable[[Callable[[Path], None]], None]
    ) -> None:
        """Have the writing thread call `save` with a function that writes this step's model to a folder."""
        if (log := self._log) is None:
            return
        step = self._trainer.steps_done
        card = model_card(self._run, step, log.validations.get(step, {}), log.retrievals.get(step, {}))

        def write() -> None:
            started = time.monotonic()
            _check_finite(weights, step)
            with self._explaining_failures(RunError):
                log.flush()
                save(lambda folder: self._model_writer.write(folder, weights, card))
            self.longest_write = max(self.longest_write, time.monotonic() - started)

        self._writes[kind] = self._thread.submit(write)

    @contextmanager
    def _explaining_failures(self, failure: type[RunError]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # tokenizers reports a failed write as a bare Exception.
            if not (isinstance(error, OSError | SafetensorError) or "os error" in str(error)):
                raise
            raise failure(
                f"cannot write to {self._folder} ({first_line(error)}); make room, and the same command goes on from "
                "the last checkpoint"
            ) from None


def _check_finite(tensors: Mapping[str, Tensor], step: int) -> None:
    for name, tensor in tensors.items():
        if not np.isfinite(tensor.numpy()).all():  # PyTorch would start a second pool of threads beside the step's
            raise RunError(f"{name} is not finite at step {step}, so nothing was saved; lower --lr")
