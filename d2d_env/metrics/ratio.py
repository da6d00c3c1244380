"""The form of every metric: a total divided by a total."""

from typing import NamedTuple

import numpy as np

from d2d_env.core.intervals import compute_half_interval


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide elementwise. The result is NaN where `denominator` is 0."""
    return numerator / np.where(denominator == 0, np.nan, denominator)


class Ratio(NamedTuple):
    """A metric over several episodes, such as their bits over their joules.

    Attributes:
        numerator: That of each episode, shape (episodes,).
        denominator: That of each episode, shape (episodes,). It is 1 for a plain mean.
    """

    numerator: np.ndarray
    denominator: np.ndarray

    @classmethod
    def from_samples(cls, samples: np.ndarray) -> Ratio:
        """Create the mean of `samples`, shape (episodes,), ignoring NaN."""
        is_defined = ~np.isnan(samples)
        return cls(np.where(is_defined, samples, 0), is_defined.astype(float))

    @property
    def value(self) -> float | None:
        """The ratio of the totals, or None unless the total denominator is positive."""
        return float(self.numerator.sum() / self.denominator.sum()) if self.denominator.sum() > 0 else None

    @property
    def deviations(self) -> np.ndarray:
        """Each episode's first-order influence on `value` (the delta method), shape (episodes,)."""
        value = self.numerator.sum() / self.denominator.sum()
        return (self.numerator - value * self.denominator) / self.denominator.mean()

    @property
    def interval(self) -> float | None:
        """The half-width of the 95% confidence interval. None without a value, and for a single episode."""
        return None if self.value is None or len(self.numerator) < 2 else float(compute_half_interval(self.deviations))
