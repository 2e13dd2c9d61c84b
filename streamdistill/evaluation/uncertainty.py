"""Confidence intervals and paired tests, for a score that is a mean over both seeds and test examples.

Seeds and examples are crossed random effects: every seed is scored on the same examples. The variance of the mean has
a part from each. Student's t takes the harmonic mean of their degrees of freedom, weighted by those parts;
Satterthwaite's rule gives intervals that are too narrow with two or three seeds.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from streamdistill.evaluation.metrics import Ratio
from streamdistill.evaluation.results import SIGNIFICANCE, Comparison


class _Estimate(NamedTuple):
    mean: float
    error: float  # the standard error
    freedom: float

    @property
    def quantile(self) -> float:
        return float(stats.t.isf(SIGNIFICANCE / 2, self.freedom))

    def interval(self) -> list[float]:
        return [self.mean + side * self.quantile * self.error for side in (-1, 1)]


def interval(by_seed: Sequence[Ratio]) -> list[float] | None:
    """Return the 95% interval of the mean score, or None for a single example."""
    values, influences = _linearized(by_seed)
    if (examples := influences.shape[1]) < 2:
        return None
    estimate = _estimate(values, influences)
    if not by_seed[0].is_percent:
        return estimate.interval()
    # Wilson's interval, for as many coin tosses as have this error. It stays within 0 to 100, and has width at both.
    share, variance = min(estimate.mean / 100, 1), (estimate.error / 100) ** 2
    spread = estimate.quantile**2 * (variance / (share * (1 - share)) if variance > 1e-20 else 1 / examples)
    reach = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return [min(max(100 * (share + spread / 2 + side * reach) / (1 + spread), 0), 100) for side in (-1, 1)]


def compare(by_seed: Sequence[Ratio], reference: Sequence[Ratio]) -> Comparison | None:
    """Test whether a model's mean score differs from the reference's, pairing both the examples and the seeds."""
    values, influences = (own - other for own, other in zip(_linearized(by_seed), _linearized(reference), strict=True))
    if influences.shape[1] < 2:
        return None
    estimate = _estimate(values, influences)
    p_value = 2 * stats.t.sf(abs(estimate.mean) / max(estimate.error, 1e-9), estimate.freedom)
    of_sign_test = 2.0 ** (1 - influences.shape[1])  # a few examples may all agree by chance, and show no spread
    return Comparison(estimate.mean, estimate.interval(), max(float(p_value), of_sign_test))


def _linearized(by_seed: Sequence[Ratio]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    return np.array([ratio.value for ratio in by_seed]), np.stack([ratio.influences() for ratio in by_seed])


def _estimate(values: NDArray[np.float64], influences: NDArray[np.float64]) -> _Estimate:
    """`values` are the seeds' scores, and `influences` [seeds, examples] the examples' deviations from them."""
    seeds, examples = influences.shape
    of_examples = influences.mean(axis=0).var(ddof=1) / examples
    if seeds == 1:
        return _Estimate(float(values[0]), math.sqrt(of_examples), examples - 1)
    of_seeds = values.var(ddof=1) / seeds
    # Both parts hold the chance in one seed's answer to one example, which must count once.
    of_both = influences.var(axis=0, ddof=1).sum() / (examples - 1) / (seeds * examples)
    variance = of_examples + max(of_seeds - of_both, 0)
    share = min(of_seeds / variance, 1) if variance else 0
    freedom = 1 / (share / (seeds - 1) + (1 - share) / (examples - 1))
    return _Estimate(float(values.mean()), math.sqrt(variance), freedom)
