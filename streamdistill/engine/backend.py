"""DeepSpeed: its engine, the workarounds that it needs, and all use of its internals."""

import io
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from streamdistill.data.batch import Rows
from streamdistill.engine.gradients import GradientReducer
from streamdistill.engine.optimizer import INITIAL, adamw, clip_in_update, decay_to_initial, parameter_groups
from streamdistill.engine.parallel import deepspeed_config
from streamdistill.engine.spec import RunSpec
from streamdistill.models.families import family_of
from streamdistill.models.weights import token_axes
from streamdistill.runs.state import TrainState
from streamdistill.student.model import Student, StudentOutput
from streamdistill.utils.errors import UserError

_ADAM_STATE = ("exp_avg", "exp_avg_sq")
_LOSS_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")


def import_deepspeed() -> ModuleType:
    if not torch.cuda.is_available():
        os.environ.setdefault("DS_ACCELERATOR", "cpu")  # or the import warns on stdout
    import deepspeed

    # Stage 3 calls collectives by names that PyTorch has deprecated, which would be said on every step.
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed.c10d_logger")
    # Replace this table unread: the first read probes every op, and warns for each on a GPU with no CUDA toolkit.
    # The first start on CPU would otherwise compile a shared-memory op, and crash with no compiler.
    deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}
    if not torch.cuda.is_available():
        # It refuses fp16 on a CPU that only emulates it, which would leave no way to rehearse an fp16 run.
        deepspeed.get_accelerator().is_fp16_supported = lambda: True
    return deepspeed


class Backend:
    """The student in a DeepSpeed engine. Every rank must make each call."""

    def __init__(self, spec: RunSpec, student: Student, state: TrainState) -> None:
        settings, parallel = spec.settings, spec.parallel
        config = deepspeed_config(settings, spec.deepspeed, parallel)
        self._parameters, self._cuda_graphs = dict(student.named_weights()), settings.cuda_graphs == "on"
        self._constants, self._token_axes = student.constants, token_axes(spec.student)
        self._idle_length = 1 if family_of(spec.student) else settings.seq_len  # others may need the run's own
        groups = parameter_groups(self._parameters, self._token_axes, spec.method, settings.weight_decay)
        self._peak_rates, self._init_decay = [group["lr"] for group in groups], spec.method.init_decay / settings.steps
        self._optimizer = adamw(groups, spec.deepspeed.adam, parallel.zero_stage)
        self._state_keys = [*_ADAM_STATE]
        if self._init_decay:
            self._state_keys.append(INITIAL)
            self._optimizer.register_step_post_hook(decay_to_initial)
        self.engine = engine = _start_engine(student, self._optimizer, config)
        # DeepSpeed averages over micro-batches and ranks, where the losses need sums.
        self._loss_scale, self._reducer = parallel.accumulation * parallel.world_size, None
        if parallel.zero_stage == 0 and engine.communication_data_type == torch.float32:
            engine.enable_backward_allreduce, self._loss_scale = False, parallel.accumulation
            if parallel.world_size > 1:
                self._reducer = GradientReducer(reversed(self._parameters.values()))
        engine.clip_fp32_gradients = partial(clip_in_update, self._optimizer, config["gradient_clipping"])
        if parallel.zero_stage == 0:
            engine.zero_grad = self._optimizer.zero_grad  # its own walks through every module, in every step
        self._restore(state)
        if self._init_decay and not state.optimizer_state:
            self._keep_initial(state.weights, spec.new_tokens())

    def forward(self, *inputs: Any) -> StudentOutput:
        return self.engine(*inputs)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Run the student with no dropout and no gradients."""
        self.engine.eval()
        with torch.no_grad():
            yield
        self.engine.train()

    def backward(self, loss: Tensor) -> None:
        """Add the gradients of `loss` to those of the step's other micro-batches and ranks."""
        is_last = self.engine.is_gradient_accumulation_boundary()
        with self._reducer.summing() if self._reducer and is_last else nullcontext():
            self.engine.backward(loss * self._loss_scale)
        if self._cuda_graphs and not is_last:  # the next micro-batch's graphs reuse the memory that these are in
            for parameter in self._parameters.values():
                parameter.grad = parameter.grad.clone()  # type: ignore[union-attr]

    def step(self) -> None:
        self.engine.step()

    def scale_lr(self, factor: float) -> None:
        """Set the learning rates, and the decay to the initial weights, to this share of their peaks."""
        for group, peak in zip(self.engine.basic_optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"], group["init_decay"] = factor * peak, min(factor * self._init_decay, 1.0)

    def grad_norm(self) -> Tensor:
        """Return the last step's norm before clipping. It is negative or not finite if the update was skipped."""
        norm = self.engine.get_global_grad_norm() if self.engine.was_step_applied() else None
        return torch.as_tensor(-1 if norm is None else norm, dtype=torch.float32, device=self.engine.device).view(())

    def weights(self, keep: bool) -> dict[str, Tensor]:
        """Copy the whole fp32 weights to the host of the rank that is to `keep` them."""
        return {name: tensor.to("cpu", copy=True) for name, tensor in self._gathered(None) if keep} | self._constants

    def state(self, step: int, skipped_steps: int, keep: bool) -> TrainState:
        """Copy all that a checkpoint holds, in a form that is the same for every ZeRO stage and number of ranks."""
        optimizer_state = {
            f"{key}/{name}": tensor.to("cpu", copy=True)
            for key in self._state_keys
            for name, tensor in self._gathered(key)
            if keep
        }
        return TrainState(self.weights(keep), optimizer_state, step, skipped_steps, self._loss_scaler())

    def _loss_scaler(self) -> dict[str, Any]:
        if self.engine.torch_autocast_z0_gradscaler:
            return self.engine.torch_autocast_z0_gradscaler.state_dict()
        scaler = self.engine.optimizer.loss_scaler if self.engine.fp16_enabled() else None
        return {name: getattr(scaler, name) for name in _LOSS_SCALER_FIELDS if hasattr(scaler, name)}

    def _restore(self, state: TrainState) -> None:
        """The module was given `state.weights`, but the engine made its fp32 copy from their rounded form."""
        engine, scaler = self.engine, state.loss_scaler or self._loss_scaler()
        self._idle_step()
        for name, parameter in self._parameters.items():
            self._scatter(parameter, state.weights[name], None)
            for key in self._state_keys if state.optimizer_state else ():
                self._scatter(parameter, state.optimizer_state[f"{key}/{name}"], key)
        for entry in engine.basic_optimizer.state.values():
            if "step" in entry:
                entry["step"].fill_(state.step - state.skipped_steps)
        if engine.torch_autocast_z0_gradscaler:
            engine.torch_autocast_z0_gradscaler.load_state_dict(scaler)
        else:
            for name, value in scaler.items():
                setattr(engine.optimizer.loss_scaler, name, value)

    def _keep_initial(self, weights: Mapping[str, Tensor], new_tokens: list[int]) -> None:
        for name, parameter in self._parameters.items():
            free_rows = torch.tensor(new_tokens if name in self._token_axes else [], dtype=torch.long)
            self._scatter(parameter, weights[name].index_fill(self._token_axes.get(name, 0), free_rows, 0), INITIAL)

    def _idle_step(self) -> None:
        """Update by zero. The optimizer's state, and DeepSpeed's maps into it, exist only after a first step."""
        engine = self.engine
        self.scale_lr(0.0)
        ids = torch.ones((1, self._idle_length), dtype=torch.long, device=engine.device)
        for _ in range(engine.gradient_accumulation_steps()):
            logprobs, projected, *_ = self.forward(Rows(ids, None, ids[:, 0] - 1, ids[:, 0]), ids[:, :1])
            self.backward(torch.stack([output.float().sum() for output in (logprobs, *projected.values())]).sum() * 0)
            self.step()
        if engine.zero_optimization_stage() in (1, 2):
            # They map the state as soon as the first parameter group has any, and so miss the other groups'.
            engine.optimizer._hp_optimizer_states_linked = False
            engine.optimizer._lazy_init_hp_params_optimizer_state()

    def _gathered(self, key: str | None) -> Iterator[tuple[str, Tensor]]:
        """Yield each parameter's whole fp32 weight, or the part of Adam's state that `key` names."""
        access = import_deepspeed().utils
        for name, parameter in self._parameters.items():
            if not self.engine.zero_optimization():
                tensor = self._optimizer.state[parameter][key] if key else parameter
            elif key:
                tensor = access.safe_get_full_optimizer_state(parameter, key)
            else:
                tensor = access.safe_get_full_fp32_param(parameter)
            yield name, tensor.detach()

    @torch.no_grad()
    def _scatter(self, parameter: Any, value: Tensor, key: str | None) -> None:
        engine, stage = self.engine, self.engine.zero_optimization_stage()
        if stage == 0:
            (self._optimizer.state[parameter][key] if key else parameter).copy_(value)
            return
        access = import_deepspeed().utils
        set_weight, set_state = access.safe_set_full_fp32_param, access.safe_set_full_optimizer_state
        if stage == 3:
            # Its setters for whole tensors fail on one whose size the number of ranks does not divide.
            set_weight, set_state = access.safe_set_local_fp32_param, access.safe_set_local_optimizer_state
            part = parameter.ds_tensor.ds_numel
            padded = torch.nn.functional.pad(value.flatten(), (0, part * engine.world_size - value.numel()))
            value = padded.view(engine.world_size, part)[engine.global_rank]
        if key:
            set_state(parameter, value, key)
        else:
            set_weight(parameter, value)


def _start_engine(student: Student, optimizer: torch.optim.Optimizer, config: dict[str, Any]) -> Any:
    deepspeed = import_deepspeed()
    deepspeed.init_distributed()  # adopts the process group that is already there
    try:
        deepspeed.DeepSpeedConfig(config)
    except (AssertionError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split("For further information")[0].split())
        raise UserError(f"DeepSpeed refuses its config: {reason}") from None
    with redirect_stdout(io.StringIO()):  # its optimizers print memory reports, whatever the log level
        engine, *_ = deepspeed.initialize(model=student, optimizer=optimizer, config=config)
    if scaler := engine.torch_autocast_z0_gradscaler:
        scaler.load_state_dict(scaler.state_dict() | _loss_scaling(config["fp16"]))
    engine.train()
    return engine


def _loss_scaling(block: Mapping[str, Any]) -> dict[str, Any]:
    """Translate the fp16 block for autocast's scaler, to which DeepSpeed does not pass it."""
    if fixed := block.get("loss_scale"):
        return {"scale": float(fixed), "growth_interval": 2**31 - 1}
    return {
        "scale": 2.0 ** block.get("initial_scale_power", 16),
        "growth_interval": block.get("loss_scale_window", 1000),
    }
