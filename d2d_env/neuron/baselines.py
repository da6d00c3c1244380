"""Baselines for the presets with constant excitation. They have the agent's measurements, but may set any rate.

A baseline is a generator function. It gets the settings and the first measurement, yields an inhibitory rate, and is
sent the output rate measured there.
"""

import math
from collections.abc import Callable, Generator

from d2d_env.neuron.fit import compute_log_ratio, compute_log_ratio_std, fit_balance
from d2d_env.neuron.task_settings import BALANCE_BASELINES, PAPER_BALANCE_HZ, BalanceSettings

Search = Generator[float, float]
Baseline = Callable[[BalanceSettings, float, float], Search]


def hold_paper_balance(settings: BalanceSettings, inh_rate_hz: float, rate_hz: float) -> Search:
    """Set the balancing rate of the paper's fixed inputs."""
    while True:
        yield PAPER_BALANCE_HZ


def run_bisection(settings: BalanceSettings, inh_rate_hz: float, rate_hz: float) -> Search:
    """Halve the allowed range, measuring a midpoint until its sign is significant, or for a third of the steps left."""
    low_hz, high_hz = 0.0, settings.max_inh_rate_hz
    remaining_steps = settings.max_steps
    threshold = 2.5 * compute_log_ratio_std(settings)  # About 1% of single tests then take the wrong sign.
    while True:
        middle_hz, total, repeats = (low_hz + high_hz) / 2, 0.0, 0
        while repeats < max(1, remaining_steps // 3) and abs(total) <= threshold * math.sqrt(repeats):
            total += float(compute_log_ratio(settings, (yield middle_hz)))
            repeats += 1
        remaining_steps -= repeats
        low_hz, high_hz = (middle_hz, high_hz) if total > 0 else (low_hz, middle_hz)


def run_stochastic_approximation(settings: BalanceSettings, inh_rate_hz: float, rate_hz: float) -> Search:
    """Robbins–Monro on the log ratio, whose gain starts to fall as 1/n once measurements come near the target."""
    num_near = 0
    while True:
        ratio = float(compute_log_ratio(settings, rate_hz))
        if abs(ratio) < 0.5 + 2 * compute_log_ratio_std(settings):
            num_near += 1
        inh_rate_hz = settings.clip_inh_hz(inh_rate_hz + ratio / (settings.slope_guess_per_hz * max(1, num_near)))
        rate_hz = yield inh_rate_hz


def follow_fit(settings: BalanceSettings, inh_rate_hz: float, rate_hz: float) -> Search:
    """Always set the pooled estimate that the default preset's observation encodes."""
    inh_rates_hz, rates_hz = [inh_rate_hz], [rate_hz]
    while True:
        inh_rates_hz.append(fit_balance(settings, inh_rates_hz, rates_hz)[0])
        rates_hz.append((yield inh_rates_hz[-1]))


BASELINES: dict[str, Baseline] = dict(
    zip(BALANCE_BASELINES, (run_bisection, run_stochastic_approximation, follow_fit, hold_paper_balance), strict=True)
)
