"""Confidence intervals."""

from typing import Any

import numpy as np
from scipy.special import stdtrit


def compute_half_interval(samples: np.ndarray) -> Any:
    """Compute the half-width of Student's 95% interval for the mean over axis 0. NaN for a single sample."""
    count = len(samples)
    if count < 2:
        return np.full(np.shape(samples)[1:], np.nan)
    return stdtrit(count - 1, 0.975) * np.std(samples, axis=0, ddof=1) / np.sqrt(count)
