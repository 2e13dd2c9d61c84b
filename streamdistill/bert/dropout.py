"""Dropout that is cheap on CPU too."""

import numpy as np
import torch
from torch import Tensor

_LEVELS = 2**16


def dropout(values: Tensor, rate: float) -> Tensor:
    """As `torch.nn.functional.dropout` in training, and likewise fixed by PyTorch's seed."""
    if not rate:
        return values
    if values.device.type != "cpu":
        return torch.nn.functional.dropout(values, rate)
    # PyTorch draws a number for each element from a slow generator, a tenth of a step. This gets four from each draw.
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = torch.from_numpy(generator.random_raw(-(-values.numel() // 4)).view(np.int16)[: values.numel()])
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    kept = draws.view(values.shape).ge_(dropped - _LEVELS // 2).to(values.dtype)
    return values * kept.mul_(_LEVELS / (_LEVELS - dropped))
