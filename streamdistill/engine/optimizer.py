"""AdamW and gradient clipping, with PyTorch's fused kernels. DeepSpeed's own would be compiled on first use."""

from collections import defaultdict
from collections.abc import Container, Mapping
from typing import Any

import torch
from torch import Tensor

from streamdistill.engine.gradients import misaligns
from streamdistill.engine.method import Method
from streamdistill.student.model import PROJECTIONS
from streamdistill.utils.errors import UserError

INITIAL = "initial"  # in the optimizer's state, beside Adam's moments: the weights that `--init-decay` leads back to


def parameter_groups(
    parameters: Mapping[str, Tensor], of_tokens: Container[str], method: Method, weight_decay: float
) -> list[dict[str, Any]]:
    """Group the parameters by their options. `lr` is a group's peak rate. Those `of_tokens` have a row for each.

    Adam moves a token that no batch holds as far as a common one, always away from the text at hand. A large epsilon
    stops that, and leaves room for a higher rate.
    """
    groups: dict[tuple[float, float | None, float], dict[str, Tensor]] = defaultdict(dict)
    for name, parameter in sorted(parameters.items(), key=lambda item: misaligns(item[1])):  # ZeRO flattens a group
        is_token = name in of_tokens
        lr = method.embedding_lr if is_token or parameter.ndim == 1 or name.startswith(PROJECTIONS) else method.lr
        groups[lr, method.embedding_eps if is_token else None, weight_decay * (parameter.ndim > 1)][name] = parameter
    return [
        {"params": [*named.values()], "lr": lr, "weight_decay": decay}
        | {"has_tokens": any(name in of_tokens for name in named)}
        | ({"eps": eps} if eps else {})
        for (lr, eps, decay), named in groups.items()
    ]


def adamw(groups: list[dict[str, Any]], options: Mapping[str, Any], zero_stage: int) -> torch.optim.Optimizer:
    try:
        return (torch.optim.AdamW if zero_stage else _ManyTensorAdamW)(groups, fused=True, **options)
    except (IndexError, TypeError, ValueError) as error:
        raise UserError(f"--deepspeed: AdamW refuses the optimizer's {dict(options)}: {error}") from None


@torch.no_grad()
def decay_to_initial(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """After an update, move the weights back by each group's `init_decay` of the way.

    A new token has nothing to go back to. ZeRO flattens and shards the state, so its initial row is marked by zeros.
    """
    for group in optimizer.param_groups:
        if parameters := group["params"]:
            for parameter in (parameter for parameter in parameters if INITIAL not in optimizer.state[parameter]):
                optimizer.state[parameter][INITIAL] = parameter.clone()
            initial = [optimizer.state[parameter][INITIAL] for parameter in parameters]
            if group["has_tokens"]:
                initial = [old.where(old != 0, now) for old, now in zip(initial, parameters, strict=True)]
            torch._foreach_lerp_(parameters, initial, group["init_decay"])


def clip_in_update(optimizer: Any, limit: float) -> Tensor:
    """Replace ZeRO 0's clipping, which waits for the device, rewrites every gradient, and lets a NaN into the weights.

    A fused optimizer divides by `grad_scale` as it reads a gradient, and does nothing if `found_inf`.
    """
    gradients = [parameter.grad for group in optimizer.param_groups for parameter in group["params"]]
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    optimizer.grad_scale, optimizer.found_inf = (norm / limit).clamp(min=1), (~norm.isfinite()).float()
    return norm


class _ManyTensorAdamW(torch.optim.AdamW):
    """The stock kernel on the stock state, with one step counter and no checks of each tensor in every step.

    With ZeRO 0's hundreds of tensors, those take a tenth of the host's time. Every parameter must have a gradient.
    """

    grad_scale: Tensor
    found_inf: Tensor

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        if not self.state:
            super().step()  # creates the state
            self._steps = next(iter(self.state.values()))["step"]
            for state in self.state.values():
                state["step"] = self._steps
            return
        self._steps += 1
        for group in self.param_groups:
            parameters = group["params"]
            states = [self.state[parameter] for parameter in parameters]
            torch._fused_adamw_(
                parameters,
                [parameter.grad for parameter in parameters],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                [self._steps] * len(parameters),
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
                grad_scale=self.grad_scale,
                found_inf=self.found_inf,
            )
        self._steps -= self.found_inf
