"""How a step runs on the hardware: ranks, micro-batches, precision, ZeRO stage and the memory that they take."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedConfig

from streamdistill.config.deepspeed import DeepSpeedFile, ruled_out
from streamdistill.config.settings import Precision, Settings
from streamdistill.distributed import hardware
from streamdistill.models import configs
from streamdistill.models.families import family_of
from streamdistill.utils.errors import UserError

# The estimate leaves out fragmentation, and a CPU's memory has other users.
_USABLE = {"cuda": 0.8, "cpu": 0.5}
_RUNTIME = 5 * 2**28  # the libraries, a slice of logits, and on a GPU its context and communication buffers
_BUCKET = 25_000_000  # elements; DeepSpeed's own 5e8 is several times a BERT


class ModelSizes(NamedTuple):
    student: PreTrainedConfig
    student_parameters: int
    teacher_parameters: int  # of those that stay on the device
    teacher_vocab_size: int  # the largest


@dataclass(frozen=True)
class Memory:
    """An estimate of one rank's peak, in bytes."""

    student: int  # weights, gradients and optimizer state
    teachers: int
    per_row: int  # activations of one row of a micro-batch
    runtime: int = _RUNTIME

    def total(self, rows: int) -> int:
        return self.runtime + self.student + self.teachers + rows * self.per_row


@dataclass(frozen=True)
class ParallelConfig:
    world_size: int
    micro_batch_size: int
    accumulation: int
    precision: Precision
    autocast: bool  # with fp32 weights; otherwise the weights are in `precision`
    zero_stage: int
    compile: bool  # whether to try
    memory: Memory

    def micro_batch_rows(self, rank: int) -> list[tuple[int, int]]:
        """Return the rows of the global batch that each of a rank's micro-batches takes."""
        size, first = self.micro_batch_size, rank * self.accumulation
        return [(index * size, (index + 1) * size) for index in range(first, first + self.accumulation)]


def choose_parallel(
    settings: Settings, file: DeepSpeedFile, sizes: ModelSizes, world_size: int, device: torch.device, available: int
) -> ParallelConfig:
    """Settle what the user left on auto. The micro-batch is the largest that fits in the `available` bytes."""
    precision = _precision(settings, file, device)
    stage = file.config.get("zero_optimization", {}).get("stage", 0)
    if stage not in range(4):
        raise UserError(f"--deepspeed {settings.deepspeed}: zero_optimization.stage must be 0, 1, 2 or 3")
    # Stage 0 in 16-bit weights cannot sum gradients in fp32, and in bf16 it runs Adam's step counter one ahead.
    # The other stages mishandle autocast's loss scaling, which only fp16 needs.
    asked = precision == "bf16" and bool(file.config.get("torch_autocast", {}).get("enabled"))
    autocast = precision != "fp32" and (stage == 0 or asked)
    compiles = device.type == "cuda" if settings.compile == "auto" else settings.compile == "on"
    if settings.cuda_graphs == "on" and not (compiles and device.type == "cuda" and stage == 0):
        raise UserError("--cuda-graphs on needs a GPU, a compiled step and ZeRO 0; drop it")

    memory = _estimate_memory(settings, sizes, precision, stage, world_size, device.type == "cuda", compiles)
    rows = settings.batch_size // world_size
    fitting = [size for size in _divisors(rows) if memory.total(size) <= _USABLE[device.type] * available]
    micro = fixed_micro_batch_size(settings, file, world_size) or max(fitting, default=1)
    return ParallelConfig(world_size, micro, rows // micro, precision, autocast, stage, compiles, memory)


def fixed_micro_batch_size(settings: Settings, file: DeepSpeedFile, ranks: int) -> int | None:
    """Return the micro-batch size if a flag or the DeepSpeed file fixes it, and refuse one that cannot work."""
    batch, micro = settings.batch_size, settings.micro_batch_size
    if batch % ranks:
        raise UserError(f"--batch-size {batch} cannot be shared by {ranks} ranks; use {-(-batch // ranks) * ranks}")
    rows = batch // ranks
    if micro and rows % micro:
        raise UserError(
            f"--micro-batch-size {micro} does not divide the {rows} rows that each of {ranks} rank(s) gets of "
            f"--batch-size {batch}; use {max(size for size in _divisors(rows) if size < micro)}"
        )
    if (steps := file.accumulation) is None:
        return micro
    if not isinstance(steps, int) or steps < 1 or rows % steps or micro not in (None, rows // steps):
        raise UserError(
            f"--deepspeed {settings.deepspeed}: gradient_accumulation_steps {steps} does not fit --batch-size {batch} "
            f'on {ranks} rank(s){f" with --micro-batch-size {micro}" if micro else ""}; write "auto" in the file'
        )
    return rows // steps


def deepspeed_config(settings: Settings, file: DeepSpeedFile, parallel: ParallelConfig) -> dict[str, Any]:
    """Return the user's DeepSpeed config with the step's own values filled in."""
    config = {name: value for name, value in file.config.items() if name != "bfloat16"}
    weights = "fp32" if parallel.autocast else parallel.precision
    zero = {"reduce_bucket_size": _BUCKET, "allgather_bucket_size": _BUCKET, "overlap_comm": True}
    # Left on, stage 3 replaces F.linear in the whole process, the teachers' included.
    zero |= config.get("zero_optimization", {}) | {"stage": parallel.zero_stage, "memory_efficient_linear": False}
    if weights != "fp32":
        config["data_types"] = {"grad_accum_dtype": "fp32"} | config.get("data_types", {})
    defaults = {
        "timers": {"throughput": {"enabled": False}},  # it waits for the device twice in every micro-batch
        "communication_data_type": "fp32",  # or stages 1 to 3 sum the ranks' gradients in the weights' 16 bits
    }
    return (defaults | config) | {
        "train_batch_size": settings.batch_size,
        "train_micro_batch_size_per_gpu": parallel.micro_batch_size,
        "gradient_accumulation_steps": parallel.accumulation,
        "gradient_clipping": settings.clip_norm or 1e30,  # at 0, stage 0 would not measure the norm
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,  # DeepSpeed's CPU Adam needs a compiler
        "bf16": config.get("bf16", {}) | {"enabled": weights == "bf16"},
        "fp16": config.get("fp16", {}) | {"enabled": weights == "fp16"},
        "torch_autocast": {"lower_precision_safe_modules": []}
        | config.get("torch_autocast", {})
        | {"enabled": parallel.autocast, "dtype": str(hardware.DTYPES[parallel.precision]).removeprefix("torch.")},
    }


def _precision(settings: Settings, file: DeepSpeedFile, device: torch.device) -> Precision:
    off = ruled_out(file)
    if settings.precision == "auto":
        best = hardware.choose_precision("auto", device)
        return "fp32" if best in off else best
    if settings.precision in off:
        raise UserError(
            f"--deepspeed {settings.deepspeed}: {settings.precision}.enabled is false, but --precision gives "
            f'{settings.precision}; drop one, or write "auto" in the file'
        )
    return settings.precision


def _estimate_memory(
    settings: Settings, sizes: ModelSizes, precision: Precision, stage: int, ranks: int, on_gpu: bool, compiles: bool
) -> Memory:
    """Offloading is not credited, so the estimate is high for it."""
    student, number = configs.sizes_of(sizes.student), 4 if precision == "fp32" else 2  # bytes
    vocab_size, family = sizes.student.vocab_size, family_of(sizes.student)

    weights = number / (ranks if stage == 3 else 1)
    gradients = (number + 4) / (ranks if stage >= 2 else 1)  # as computed, and summed in fp32
    optimizer = 16 / (ranks if stage >= 1 else 1)  # fp32 weights, two moments, and a flat copy of the gradients
    state = sizes.student_parameters * (weights + gradients + optimizer)

    is_bert = family is not None and family.converts_to_bert  # others may keep a gate and rotated vectors too
    layer = (12 * student.hidden_size + (2 if is_bert else 6) * student.intermediate_size) * number
    if stage == 0:
        layer += 4 * student.hidden_size * (4 - number)  # autocast keeps the residual stream in fp32
    if not on_gpu and any(configs.dropout_rates(sizes.student).values()):
        # On CPU, dropout rules out fused attention: the weights, the dropout mask and their product are kept.
        layer += 3 * number * student.num_attention_heads * settings.seq_len
    per_token: float = (student.num_hidden_layers + 1) * layer
    if settings.activations == "recompute":
        per_token = min(per_token, 3 * layer + student.num_hidden_layers * student.hidden_size * 4)
    if compiles or not family:  # the masked logits and their gradient, and after a stock forward pass also in fp32
        per_token += 2 * settings.mask_rate * vocab_size * (number if family else number + 4)
    # Whole logits exist for a teacher, before the student runs, and for the student in validation.
    logits = settings.mask_rate * max(sizes.teacher_vocab_size, vocab_size) * (number + 8)
    return Memory(int(state), sizes.teacher_parameters * number, int(settings.seq_len * max(per_token, layer + logits)))


def _divisors(number: int) -> list[int]:
    return [size for size in range(1, number + 1) if number % size == 0]
