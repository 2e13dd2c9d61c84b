"""Matching a live teacher's hidden states, which teach at every token and not only at the masked ones."""

from typing import NamedTuple

import torch
from torch import Tensor

from streamdistill.data.tensors import TensorRows

_RIDGE = 0.05  # of the features' mean variance


class StateScale(NamedTuple):
    """Of a teacher's states on a sample: [width] each. A few dimensions are far larger than the rest."""

    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, states: Tensor, attention_mask: Tensor | None) -> "StateScale":
        states = states.flatten(0, 1) if attention_mask is None else states[attention_mask]
        deviation, mean = torch.std_mean(states.float(), dim=0, correction=0)
        return cls(mean, deviation + 1e-4)


class StateTargets(NamedTuple):
    states: Tensor  # [rows, student's length, teacher's width], standardised
    matched: Tensor  # [rows, student's length], whether the teacher has a token that starts at the same character


def state_targets(rows: TensorRows, states: Tensor, scale: StateScale) -> StateTargets:
    if rows.partners is not None:
        states, matched = states.take_along_dim(rows.partners.clamp(min=0)[..., None], dim=1), rows.partners >= 0
    elif rows.attention_mask is not None:
        matched = rows.attention_mask
    else:
        matched = torch.ones_like(rows.input_ids, dtype=torch.bool)
    return StateTargets((states - scale.mean) / scale.deviation, matched)


def state_loss(projected: Tensor, targets: StateTargets) -> Tensor:
    """The sum over tokens. Answering with the teacher's mean state costs about 1 for each."""
    return ((projected - targets.states).square().mean(dim=-1) * targets.matched).sum()


def fitted_projection(states: Tensor, targets: StateTargets) -> tuple[Tensor, Tensor]:
    """The weight and the bias that map the student's first states best, so that the first steps already teach."""
    inputs, outputs = states[targets.matched].double(), targets.states[targets.matched].double()
    centred = inputs - inputs.mean(dim=0)
    gram = centred.T @ centred
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-6)
    weight = torch.linalg.solve(gram, centred.T @ outputs).T
    return weight.float().cpu().contiguous(), (outputs.mean(dim=0) - weight @ inputs.mean(dim=0)).float().cpu()
