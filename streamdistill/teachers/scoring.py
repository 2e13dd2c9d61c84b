"""Scoring rows outside a training step, with the answers brought to the host."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from streamdistill.data.masking import MaskedRows
from streamdistill.data.tensors import TensorRows
from streamdistill.errors import RunError
from streamdistill.teachers.live import LiveTeacher
from streamdistill.teachers.targets import TopK

_CHUNK_TOKENS = {"cpu": 2048, "cuda": 16_384}


@dataclass(frozen=True)
class Scorer:
    teacher: LiveTeacher
    k: int
    device: torch.device
    chunk_rows: int | None = None

    def score(self, rows: MaskedRows) -> MaskedRows:
        """The rows with their top k."""
        return _with_answers(rows, [TopK(*self.teacher.top_k(chunk, self.k)[:2]) for chunk in self._chunks(rows)])

    def score_and_judge(self, rows: MaskedRows) -> tuple[MaskedRows, dict[str, float]]:
        """Also the teacher's loss and accuracy on them."""
        tops, loss, right = [], 0.0, 0
        for chunk in self._chunks(rows):
            logprobs = self.teacher.logprobs(chunk)
            values, teacher_ids = logprobs.topk(self.k)
            tops.append(TopK(teacher_ids, values))
            loss -= float(logprobs.gather(1, chunk.labels[:, None]).sum())
            right += int((logprobs.argmax(dim=-1) == chunk.labels).sum())
        return _with_answers(rows, tops), {"loss": loss / len(rows.labels), "accuracy": right / len(rows.labels)}

    def _chunks(self, rows: MaskedRows) -> Iterator[TensorRows]:
        size = self.chunk_rows or max(_CHUNK_TOKENS[self.device.type] // rows.input_ids.shape[1], 1)
        for start in range(0, len(rows), size):
            yield TensorRows.stage(rows.cut(start, start + size), self.device).to(self.device)


def _with_answers(rows: MaskedRows, tops: list[TopK]) -> MaskedRows:
    teacher_ids, logprobs = (
        torch.cat([it.teacher_ids for it in tops]).cpu(),
        torch.cat([it.logprobs for it in tops]).cpu(),
    )
    if logprobs.isnan().any():
        raise RunError("a teacher's answers are not finite; use --precision bf16 or fp32")
    return replace(rows, topk_ids=teacher_ids.numpy(), topk_logprobs=logprobs.numpy())
