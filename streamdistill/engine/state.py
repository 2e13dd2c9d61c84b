"""The student's training state, whole and by parameter name, however DeepSpeed has spread it over the ranks.

In this form a checkpoint is the same for every ZeRO stage and number of ranks. Every rank must make each call.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from streamdistill.engine.library import Engine, import_deepspeed

MOMENTS = ("exp_avg", "exp_avg_sq")
_LOSS_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")


@dataclass(frozen=True)
class State:
    weights: Mapping[str, Tensor]  # fp32
    moments: Mapping[str, Tensor] = field(default_factory=dict)  # Adam's, as "exp_avg/NAME"; none before the first step
    step: int = 0
    skipped_steps: int = 0  # in which fp16 overflowed
    loss_scaler: dict[str, Any] = field(default_factory=dict)


def full_weights(engine: Engine, keep: bool) -> dict[str, Tensor]:
    """On the host, for the rank that is to `keep` them. The module's own may be rounded or empty."""
    return {name: tensor.to("cpu", copy=True) for name, tensor in _gathered(engine, None) if keep}


def full_moments(engine: Engine, keep: bool) -> dict[str, Tensor]:
    return {
        f"{moment}/{name}": tensor.to("cpu", copy=True)
        for moment in MOMENTS
        for name, tensor in _gathered(engine, moment)
        if keep
    }


def loss_scaler(engine: Engine) -> dict[str, Any]:
    if engine.torch_autocast_z0_gradscaler:
        return engine.torch_autocast_z0_gradscaler.state_dict()
    scaler = engine.optimizer.loss_scaler if engine.fp16_enabled() else None
    return {name: getattr(scaler, name) for name in _LOSS_SCALER_FIELDS if hasattr(scaler, name)}


def restore(engine: Engine, state: State) -> None:
    """Into a new engine whose module was given `state.weights`. Its fp32 copy was made from their rounded form."""
    fresh_scaler = loss_scaler(engine)
    _idle_step(engine)
    for name, parameter in engine.module.named_weights():
        _scatter(engine, parameter, state.weights[name], None)
        for moment in MOMENTS if state.moments else ():
            _scatter(engine, parameter, state.moments[f"{moment}/{name}"], moment)
    for entry in engine.basic_optimizer.state.values():
        if "step" in entry:
            entry["step"].fill_(state.step - state.skipped_steps)
    scaler = state.loss_scaler or fresh_scaler
    if engine.torch_autocast_z0_gradscaler:
        engine.torch_autocast_z0_gradscaler.load_state_dict(scaler)
    else:
        for name, value in scaler.items():
            setattr(engine.optimizer.loss_scaler, name, value)


def _idle_step(engine: Engine) -> None:
    """An update by zero. The optimizer's state, and DeepSpeed's maps into it, exist only after a first step."""
    for group in engine.basic_optimizer.param_groups:
        group["lr"] = 0.0
    ids = torch.ones((1, 1), dtype=torch.long, device=engine.device)
    for _ in range(engine.gradient_accumulation_steps()):
        logprobs, projected = engine(ids, None, ids[0] - 1, ids)
        engine.backward(sum(it.float().sum() for it in (logprobs, *projected)) * 0)
        engine.step()
    if engine.zero_optimization_stage() in (1, 2):
        # They map the state as soon as the first parameter group has any, and so miss the second group's.
        engine.optimizer._hp_optimizer_states_linked = False
        engine.optimizer._lazy_init_hp_params_optimizer_state()


def _gathered(engine: Engine, moment: str | None) -> Iterator[tuple[str, Tensor]]:
    access = import_deepspeed().utils
    for name, parameter in engine.module.named_weights():
        if not engine.zero_optimization():
            tensor = engine.basic_optimizer.state[parameter][moment] if moment else parameter
        elif moment:
            tensor = access.safe_get_full_optimizer_state(parameter, moment)
        else:
            tensor = access.safe_get_full_fp32_param(parameter)
        yield name, tensor.detach()


@torch.no_grad()
def _scatter(engine: Engine, parameter: Any, value: Tensor, moment: str | None) -> None:
    access, stage = import_deepspeed().utils, engine.zero_optimization_stage()
    if stage == 0:
        (engine.basic_optimizer.state[parameter][moment] if moment else parameter).copy_(value)
        return
    set_weight, set_moment = access.safe_set_full_fp32_param, access.safe_set_full_optimizer_state
    if stage == 3:
        # Its setters for whole tensors fail on one whose size the number of ranks does not divide.
        set_weight, set_moment = access.safe_set_local_fp32_param, access.safe_set_local_optimizer_state
        part = parameter.ds_tensor.ds_numel
        padded = torch.nn.functional.pad(value.flatten(), (0, part * engine.world_size - value.numel()))
        value = padded.view(engine.world_size, part)[engine.global_rank]
    if moment:
        set_moment(parameter, value, moment)
    else:
        set_weight(parameter, value)
