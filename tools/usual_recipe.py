"""MergeDistill as it is usually written: stock `BertForMaskedLM` for the student and the teachers, in plain PyTorch.

It is given every advantage that needs no change to the models: our batches, half-precision teachers called once a
language, losses on the masked positions only, fused AdamW, no waiting for the device, and stored logits that are
already there.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from transformers import BertForMaskedLM, PreTrainedModel

from streamdistill import losses
from streamdistill.data import transfer
from streamdistill.data.batch import Rows
from streamdistill.data.collate import MicroBatch
from streamdistill.distributed.hardware import DTYPES
from streamdistill.engine.batches import GlobalBatch
from streamdistill.engine.spec import RunSpec
from streamdistill.models.load import load_model


class UsualRecipe:
    def __init__(self, spec: RunSpec, device: torch.device) -> None:
        self._settings, self._precision, self._device = spec.settings, spec.parallel.precision, device
        self._teachers = {
            language: load_model(teacher.source, DTYPES[self._precision]).to(device)
            for language, teacher in spec.live.items()
        }
        self._lookups = {language: torch.tensor(ids, device=device) for language, ids in spec.union.lookups.items()}
        self._student = BertForMaskedLM(spec.training_config).to(device).train()
        self._optimizer = torch.optim.AdamW(self._student.parameters(), lr=spec.method.lr, fused=True)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._precision == "fp16")
        self._stored: dict[int, list[tuple[Tensor, Tensor]]] = {}
        self._loss = torch.zeros(())

    def store(self, batches: Iterable[GlobalBatch]) -> None:
        """Score these steps ahead of training, and let the teachers go."""
        for batch in batches:
            self._stored[batch.step] = [*map(self._targets, transfer.to_device(batch.micro_batches, self._device))]
        self._teachers.clear()

    def step(self, batch: GlobalBatch) -> None:
        weight = float(batch.term_weights[0, losses.KD])
        for index, micro in enumerate(transfer.to_device(batch.micro_batches, self._device)):
            student_ids, probabilities = self._stored[batch.step][index] if self._stored else self._targets(micro)
            with torch.autocast(self._device.type, DTYPES[self._precision], enabled=self._precision != "fp32"):
                logprobs = self._masked_logits(self._student, micro.student).float().log_softmax(dim=-1)
            kd = -(probabilities * logprobs.gather(1, student_ids)).sum(dim=1).mean()
            loss = weight * kd + (1 - weight) * torch.nn.functional.nll_loss(logprobs, micro.student.labels)
            torch.autograd.backward(self._scaler.scale(loss / len(batch.micro_batches)))
            self._loss = loss.detach()
        self._scaler.unscale_(self._optimizer)
        torch.nn.utils.clip_grad_norm_(self._student.parameters(), self._settings.clip_norm)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()

    def last_loss(self) -> float:
        return self._loss.item()

    @torch.no_grad()
    def _targets(self, micro: MicroBatch) -> tuple[Tensor, Tensor]:
        student_ids, logits = [], []
        for language, rows in micro.teacher.items():
            top = self._masked_logits(self._teachers[language], rows).topk(self._settings.top_k)
            student_ids.append(self._lookups[language][top.indices])
            logits.append(top.values.float())
        return torch.cat(student_ids), torch.cat(logits).softmax(dim=-1)

    def _masked_logits(self, model: PreTrainedModel, rows: Rows) -> Tensor:
        return model(input_ids=rows.input_ids, attention_mask=rows.attention_mask).logits.flatten(0, 1)[rows.positions]


class StrongRecipe(UsualRecipe):
    """As an expert would write it for BERTs: compiled base models, and heads on the masked positions only."""

    def __init__(self, spec: RunSpec, device: torch.device) -> None:
        super().__init__(spec, device)
        for model in (self._student, *self._teachers.values()):
            model.bert.compile()

    def _masked_logits(self, model: PreTrainedModel, rows: Rows) -> Tensor:
        states = model.bert(input_ids=rows.input_ids, attention_mask=rows.attention_mask).last_hidden_state
        return model.cls(states.flatten(0, 1)[rows.positions])
