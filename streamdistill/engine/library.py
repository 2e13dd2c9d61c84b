"""Importing and starting DeepSpeed, with the workarounds that it needs."""

import io
import math
import os
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import partial
from types import ModuleType
from typing import Any

import torch

from streamdistill.errors import UserError
from streamdistill.student.model import Student

Engine = Any  # deepspeed.DeepSpeedEngine, which has no type annotations


def import_deepspeed() -> ModuleType:
    if not torch.cuda.is_available():
        os.environ.setdefault("DS_ACCELERATOR", "cpu")  # or the import warns on stdout
    import deepspeed

    # Stage 3 calls collectives by names that PyTorch has deprecated, which would be said on every step.
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed.c10d_logger")
    # The first start on CPU would otherwise compile a shared-memory op, and crash with no compiler.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    if not torch.cuda.is_available():
        # It refuses fp16 on a CPU that only emulates it, which would leave no way to rehearse an fp16 run.
        deepspeed.get_accelerator().is_fp16_supported = lambda: True
    return deepspeed


def adamw(student: Student, lr: float, weight_decay: float, options: Mapping[str, Any]) -> torch.optim.Optimizer:
    """PyTorch's fused AdamW, as DeepSpeed's would be compiled on first use. Biases and norms do not decay."""
    groups = [
        {"params": [p for p in student.parameters() if p.ndim > 1], "weight_decay": weight_decay},
        {"params": [p for p in student.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    try:
        return torch.optim.AdamW(groups, lr=lr, fused=True, **options)
    except (IndexError, TypeError, ValueError) as error:
        raise UserError(f"--deepspeed: AdamW refuses the optimizer's {dict(options)}: {error}") from None


def start_engine(student: Student, optimizer: torch.optim.Optimizer, config: dict[str, Any]) -> Engine:
    deepspeed = import_deepspeed()
    deepspeed.init_distributed()  # adopts the process group that is already there
    try:
        deepspeed.DeepSpeedConfig(config)
    except (AssertionError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split("For further information")[0].split())
        raise UserError(f"DeepSpeed refuses its config: {reason}") from None
    with redirect_stdout(io.StringIO()):  # its optimizers print memory reports, whatever the log level
        engine, *_ = deepspeed.initialize(model=student, optimizer=optimizer, config=config)
    if engine.world_size == 1 and not engine.zero_optimization():
        engine.enable_backward_allreduce = False  # it would copy every gradient twice, to sum it with nothing
    engine.clip_fp32_gradients = partial(_clip_in_update, optimizer, config["gradient_clipping"])
    if scaler := engine.torch_autocast_z0_gradscaler:
        scaler.load_state_dict(scaler.state_dict() | _loss_scaling(config["fp16"]))
    engine.train()
    return engine


def _clip_in_update(optimizer: Any, limit: float) -> torch.Tensor:
    """For stage 0, whose own clipping waits for the device, rewrites every gradient, and lets a NaN into the weights.

    A fused optimizer divides by `grad_scale` as it reads a gradient, and does nothing if `found_inf`.
    """
    norm = torch.nn.utils.get_total_norm([it.grad for group in optimizer.param_groups for it in group["params"]])
    optimizer.grad_scale, optimizer.found_inf = (norm / limit).clamp(min=1), (~norm.isfinite()).float()
    return norm


def _loss_scaling(block: Mapping[str, Any]) -> dict[str, Any]:
    """The fp16 block in the terms of autocast's scaler, to which DeepSpeed does not pass it."""
    if fixed := block.get("loss_scale"):
        return {"scale": float(fixed), "growth_interval": 2**31 - 1}
    return {
        "scale": 2.0 ** block.get("initial_scale_power", 16),
        "growth_interval": block.get("loss_scale_window", 1000),
    }


def set_learning_rate(engine: Engine, rate: float) -> None:
    for group in engine.basic_optimizer.param_groups:
        group["lr"] = rate


def gradient_norm(engine: Engine) -> float | None:
    """Of the last step, before clipping. None if it was not finite, which each optimizer reports in its own way."""
    norm = engine.get_global_grad_norm()
    return float(norm) if engine.was_step_applied() and norm is not None and 0 <= norm < math.inf else None
