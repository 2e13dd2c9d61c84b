"""Every metric as a ratio of sums over examples, from which both the score and its uncertainty follow."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.preprocessing import MultiLabelBinarizer


@dataclass(frozen=True)
class Ratio:
    """The sum of the numerators over that of the denominators. A macro average has a column for each label."""

    numerators: Any  # sparse, [examples, labels]
    denominators: Any
    is_percent: bool = True

    @classmethod
    def of(cls, fractions: Iterable[tuple[float, float]], is_percent: bool = True) -> Self:
        """Build it from each example's numerator and denominator."""
        columns = sparse.csr_array(np.array([*fractions], dtype=np.float64))
        return cls(columns[:, [0]], columns[:, [1]], is_percent)

    @classmethod
    def mean_of(cls, values: Iterable[float]) -> Self:
        return cls.of((value, 1) for value in values)

    @classmethod
    def macro_f1(cls, gold: Sequence[Iterable[str]], predicted: Sequence[Iterable[str]]) -> Self:
        """Average F1 over the labels that occur in the gold or the predictions."""
        binarizer = MultiLabelBinarizer(sparse_output=True).fit([*gold, *predicted])
        wanted, given = (sparse.csr_array(binarizer.transform(labels)) for labels in (gold, predicted))
        return cls(2 * wanted * given, wanted + given)

    @property
    def value(self) -> float:
        ratios, totals = self._ratios()
        return float(ratios.sum() / max(np.count_nonzero(totals), 1))

    def influences(self) -> NDArray[np.float64]:
        """Return how far each example pulls the score, by the delta method. Of a plain mean, that is its deviation."""
        ratios, totals = self._ratios()
        weights = self.numerators.shape[0] / np.maximum(totals * np.count_nonzero(totals), 1)
        return self._scale * self.numerators @ weights - self.denominators @ (ratios * weights)

    def _ratios(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return each label's score and its denominator."""
        totals = self.denominators.sum(axis=0)
        return self._scale * self.numerators.sum(axis=0) / np.maximum(totals, 1), totals

    @property
    def _scale(self) -> int:
        return 100 if self.is_percent else 1
