"""Metrics pooled over training seeds, and their paired differences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from d2d_env.core.intervals import compute_half_interval
from d2d_env.metrics.ratio import Ratio


class Estimate(NamedTuple):
    """A metric with two sources of sampling error: the episodes and the training seeds."""

    value: float
    """NaN if the metric is undefined."""
    deviations: np.ndarray
    """Each episode's first-order influence on `value`."""
    seed_interval: float

    @classmethod
    def from_ratios(cls, ratios: Sequence[Ratio]) -> Estimate:
        """Average `ratios`, one for each training seed, all measured on the same episodes."""
        defined = [ratio for ratio in ratios if ratio.value is not None]
        if not defined:
            return cls(np.nan, np.full(len(ratios[0].denominator), np.nan), 0)
        values = np.array([ratio.value for ratio in defined])
        deviations = np.mean([ratio.deviations for ratio in defined], axis=0)
        return cls(float(values.mean()), deviations, float(compute_half_interval(values)) if len(defined) > 1 else 0)

    @property
    def interval(self) -> float:
        """The half-width of the 95% interval, with both errors added in quadrature. NaN for a single episode."""
        return float(np.hypot(compute_half_interval(self.deviations), self.seed_interval))

    def subtract(self, other: Estimate) -> Estimate:
        """Subtract `other`, paired by episode, so that the variation common to both cancels."""
        seed_interval = float(np.hypot(self.seed_interval, other.seed_interval))
        return Estimate(self.value - other.value, self.deviations - other.deviations, seed_interval)
