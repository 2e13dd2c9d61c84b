"""An estimate of one rank's peak memory, from which the default micro-batch size is chosen."""

from dataclasses import dataclass

from transformers import BertConfig

from streamdistill.settings import Precision, Settings

_RUNTIME = 5 * 2**28  # the libraries, a slice of logits, and on a GPU its context and communication buffers


@dataclass(frozen=True)
class Memory:
    """Bytes."""

    student: int  # weights, gradients and optimizer state
    teachers: int
    per_row: int  # activations of one row of a micro-batch
    runtime: int = _RUNTIME

    def total(self, rows: int) -> int:
        return self.runtime + self.student + self.teachers + rows * self.per_row


def estimate(
    settings: Settings,
    student: BertConfig,
    student_parameters: int,
    teacher_parameters: int,
    teacher_entries: int,
    *,
    precision: Precision,
    stage: int,
    ranks: int,
    on_gpu: bool,
) -> Memory:
    """Offloading is not credited, so the estimate is high for it."""
    number = 4 if precision == "fp32" else 2  # bytes

    weights = number / (ranks if stage == 3 else 1)
    gradients = (number + 4) / (ranks if stage >= 2 else 1)  # as computed, and summed in fp32
    optimizer = 16 / (ranks if stage >= 1 else 1)  # fp32 weights, two moments, and a flat copy of the gradients
    state = student_parameters * (weights + gradients + optimizer)

    layer = (12 * student.hidden_size + 2 * student.intermediate_size) * number
    if stage == 0:
        layer += 4 * student.hidden_size * (4 - number)  # autocast keeps the residual stream in fp32
    if not on_gpu and student.attention_probs_dropout_prob:
        # On CPU, dropout rules out fused attention: the weights, the dropout mask and their product are kept.
        layer += 3 * number * student.num_attention_heads * settings.seq_len
    per_row = (student.num_hidden_layers + 1) * layer
    if settings.activations == "recompute":
        per_row = min(per_row, 3 * layer + student.num_hidden_layers * student.hidden_size * 4)
    # Whole logits exist for a teacher, before the student runs, and for the student in validation.
    logits = settings.mask_rate * max(teacher_entries, student.vocab_size) * (number + 8)
    per_row = settings.seq_len * max(per_row, layer + logits)
    return Memory(int(state), teacher_parameters * number, int(per_row))
