"""MergeDistill as it is usually written: stock `BertForMaskedLM` for the student and the teachers, in plain PyTorch.

It is given every advantage that needs no change to the models: our batches, half-precision teachers called once a
language, losses on the masked positions only, fused AdamW, and stored logits that are already on the device.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from transformers import BertForMaskedLM, PreTrainedModel

from streamdistill.data.tensors import MicroBatch
from streamdistill.engine import schedule
from streamdistill.engine.hardware import DTYPES
from streamdistill.engine.job import Job
from streamdistill.settings import Precision
from streamdistill.teachers.targets import Remapper, Targets


class UsualRecipe:
    def __init__(self, job: Job, precision: Precision, device: torch.device) -> None:
        self._job, self._precision, self._device = job, precision, device
        self._remapper = Remapper(job.union, device)
        self._lookups = {language: torch.tensor(ids, device=device) for language, ids in job.union.lookups.items()}
        self._student = BertForMaskedLM(job.student).to(device).train()
        self._optimizer = torch.optim.AdamW(self._student.parameters(), lr=job.settings.lr, fused=True)
        self._scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")

    @torch.no_grad()
    def score(self, batch: MicroBatch, teachers: Mapping[str, PreTrainedModel]) -> Targets:
        student_ids, values = [], []
        for language, rows in batch.items():
            logits = teachers[language](input_ids=rows.input_ids, attention_mask=rows.attention_mask).logits
            top = logits.flatten(0, 1)[rows.positions].topk(self._job.settings.top_k)
            student_ids.append(self._lookups[language][top.indices])
            values.append(top.values.float())
        return Targets(torch.cat(student_ids), torch.cat(values).softmax(dim=-1))

    def step(self, number: int, batch: MicroBatch, targets: Targets) -> Tensor:
        inputs, weight = self._remapper.inputs(batch), schedule.kd_weight(self._job.settings, number)
        with torch.autocast(self._device.type, DTYPES[self._precision], enabled=self._precision != "fp32"):
            logits = self._student(input_ids=inputs.input_ids, attention_mask=inputs.attention_mask).logits
        logprobs = logits.flatten(0, 1)[inputs.positions].float().log_softmax(dim=-1)
        kd = -(targets.probabilities * logprobs.gather(1, targets.student_ids)).sum(dim=1).mean()
        loss = weight * kd + (1 - weight) * torch.nn.functional.nll_loss(logprobs, inputs.labels)
        torch.autograd.backward(self._scaler.scale(loss))
        self._scaler.unscale_(self._optimizer)
        torch.nn.utils.clip_grad_norm_(self._student.parameters(), self._job.settings.clip_norm)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        return loss.detach()
