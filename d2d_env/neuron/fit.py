"""Estimating the balancing inhibitory rate from an episode's measurements alone.

Near the balance b, the log ratio of the measured rate to the target is about s·(b − x) at inhibition x. Far from it the
neuron saturates or falls silent, and a measurement gives only the sign. A logistic regression of the squashed ratio
on x uses both kinds. Its loss is convex, and a Gaussian prior regularises the slope s until the
measurements determine it.
"""

import math
from collections.abc import Sequence

import numpy as np

from d2d_env.core.jit import kernel
from d2d_env.neuron.poisson import Floats
from d2d_env.neuron.task_settings import BalanceSettings

FANO_FACTOR = 1.5  # The variance of a spike count over its mean, near 4 Hz.
SLOPE_PRIOR_STD = 0.3  # As a fraction of slope_guess_per_hz.
MIN_SLOPE = 0.05  # As a fraction of slope_guess_per_hz. It keeps the estimate finite.


def compute_log_ratio(settings: BalanceSettings, rate_hz: float | Floats) -> Floats:
    """Return ln(rate / target), offset so that it is finite for a silent neuron and averages zero at the target."""
    return np.log((rate_hz * settings.duration_s + FANO_FACTOR / 2) / settings.target_count)


def compute_log_ratio_std(settings: BalanceSettings) -> float:
    """Return the standard deviation of one `compute_log_ratio` at the target."""
    return math.sqrt(FANO_FACTOR / settings.target_count)


def fit_balance(
    settings: BalanceSettings, inh_rates_hz: Sequence[float], rates_hz: Sequence[float]
) -> tuple[float, float]:
    """Return the inhibitory rate of the balance in Hz, and the evidence for it.

    The evidence counts a measurement at the balance as 1, and one far away as 0.
    """
    current_hz, guess = inh_rates_hz[-1], settings.slope_guess_per_hz
    x = (np.array(inh_rates_hz) - current_hz) * guess
    squashed = np.tanh(compute_log_ratio(settings, np.array(rates_hz)))
    intercept, slope, evidence = _fit_tanh(x, squashed, (compute_log_ratio_std(settings) / SLOPE_PRIOR_STD) ** 2)
    balance_hz = current_hz + intercept / (max(slope, MIN_SLOPE) * guess)
    return settings.clip_inh_hz(balance_hz), evidence


@kernel
def _fit_tanh(x: Floats, y: Floats, prior: float) -> tuple[float, float, float]:
    """Fit y = tanh(intercept − slope·x) by Newton's method, with a penalty of prior·(slope − 1)²/2."""
    intercept, slope, evidence = 0.0, 1.0, 0.0
    for _ in range(100):
        g_intercept, g_slope = 0.0, prior * (slope - 1)
        evidence, h_cross, h_slope = 1e-12, 0.0, prior
        for i in range(len(x)):
            fitted = math.tanh(intercept - slope * x[i])
            weight = 1 - fitted * fitted
            g_intercept += fitted - y[i]
            g_slope -= (fitted - y[i]) * x[i]
            evidence += weight
            h_cross -= weight * x[i]
            h_slope += weight * x[i] * x[i]
        d_slope = (g_slope - g_intercept * h_cross / evidence) / (h_slope - h_cross * h_cross / evidence)
        d_intercept = (g_intercept - h_cross * d_slope) / evidence
        # The tails are flat, so a full step can overshoot: move no point's argument by more than about one.
        max_change = max(abs(d_intercept - d_slope * x.min()), abs(d_intercept - d_slope * x.max()))
        damping = math.log1p(max_change) / max_change if max_change > 0 else 1.0
        intercept -= damping * d_intercept
        slope -= damping * d_slope
        if max_change < 1e-7:
            break
    return intercept, slope, evidence
