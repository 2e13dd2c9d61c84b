"""The arithmetic that a step cannot do without, and the rate at which this device does arithmetic."""

import statistics
import time
from collections.abc import Mapping
from typing import Any

import torch
from transformers import AutoConfig

from streamdistill.analysis.timing import timed
from streamdistill.data.batch import Batch, Rows
from streamdistill.engine.spec import RunSpec
from streamdistill.models.source import load_pretrained

_SIDE = {"cpu": 1536, "cuda": 8192}  # of square matrices that reach the device's best rate


def forward_flops(config: Any, rows: Rows) -> int:
    """Count a BERT's matrix products. Of its last layer, unmasked tokens need only the keys and the values."""
    width, length, masked = config.hidden_size, rows.input_ids.shape[1], len(rows.labels)
    keys_and_values = 2 * width**2
    rest = 2 * width**2 + 2 * length * width + 2 * width * config.intermediate_size
    every_token = config.num_hidden_layers * (keys_and_values + rest) - rest
    return 2 * (int(rows.lengths.sum()) * every_token + masked * (rest + width**2 + width * config.vocab_size))


def step_flops(spec: RunSpec, batches: Mapping[str, Batch]) -> int:
    """A backward pass costs two forward ones."""
    total = 0
    for language, batch in batches.items():
        total += 3 * forward_flops(spec.student, batch.student)
        if language in spec.live_distilled:
            teacher = load_pretrained(AutoConfig, spec.teachers[language].source, "config")
            projection = 2 * int(batch.student.lengths.sum()) * spec.student.hidden_size * teacher.hidden_size
            total += forward_flops(teacher, batch.teacher) + 3 * projection * (language in spec.projected)
    return total


def matrix_rate(device: torch.device, dtype: torch.dtype, seconds: float = 0.5) -> float:
    """Return FLOP/s, as the median over some time."""
    side = _SIDE[device.type]
    left, right, product = torch.randn(3, side, side, device=device, dtype=dtype)
    times, end = list[float](), time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        times.append(timed(lambda: torch.mm(left, right.T, out=product))[1])
    return 2 * side**3 / statistics.median(times)
