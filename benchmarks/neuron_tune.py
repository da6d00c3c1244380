"""Tune the baselines of the conductance presets: python benchmarks/neuron_tune.py

It prints `TUNED_GAINS` for d2d_env/neuron/controllers.py. Nelder–Mead minimises the mean squared true error over
episodes from a seed that evaluation does not use. Their measurements are drawn from the response table, which is
several hundred times as fast as simulating them.
"""

from collections.abc import Callable
from functools import partial
from pprint import pprint

import numpy as np
from scipy.optimize import minimize

from d2d_env.neuron.controllers import BASELINE_LOOPS, Controller
from d2d_env.neuron.response_table import ResponseTable
from d2d_env.neuron.task_settings import TABLE_DURATION_S, TrackingSettings
from d2d_env.neuron.tracking import Measurement, compute_squared_error, draw_drift

NUM_EPISODES, SEED = 1000, 1000
INITIAL_GAINS = {
    "PI": {"integral": 0.003, "proportional": 0.001, "smoothing": 0.2},
    "Vogels rule": {"learning_rate": 0.08},
    "square-root PI": {"integral": 0.03, "proportional": 0.01, "smoothing": 0.2},
}
INITIAL_VOLTAGE_GAINS = {"voltage_gain": 0.1, "coupling": 1.0}


def make_objective(settings: TrackingSettings) -> Callable[[Controller], float]:
    """Return the mean squared error of a controller. Every call has the same random numbers."""
    table, rng = ResponseTable(settings, TABLE_DURATION_S), np.random.default_rng(SEED)
    ranges = settings.exc_rate_hz, settings.start_inh_rate_hz, settings.target_rate_hz, settings.target_voltage_mv
    starts = [rng.uniform(*bounds, NUM_EPISODES) for bounds in ranges]
    factors = np.array([draw_drift(settings, rng) for _ in range(NUM_EPISODES)]).T
    noises = rng.normal(size=(len(factors), 2, NUM_EPISODES))

    def compute_cost(controller: Controller) -> float:
        (exc_hz, inh_hz, target_hz, target_mv), loop, costs = starts, None, []
        for factor, (count_noise, other_noise) in zip(factors, noises, strict=True):
            true = table.interpolate_response(exc_hz * factor, inh_hz)
            count = np.maximum((true.root_count + true.root_count_std * count_noise) ** 2 - 3 / 8, 0)
            voltage_noise = true.correlation * count_noise + np.sqrt(1 - true.correlation**2) * other_noise
            voltage_mv = true.voltage_mv + true.voltage_std_mv * voltage_noise
            measurement = Measurement(exc_hz, inh_hz, count / settings.duration_s, voltage_mv, target_hz, target_mv)
            inh_hz, exc_hz = loop.send(measurement) if loop else next(loop := controller(measurement))
            costs.append(compute_squared_error(settings, true.rate_hz - target_hz, true.voltage_mv - target_mv))
        return float(np.mean(costs[1:]))

    return compute_cost


def tune_gains(name: str, settings: TrackingSettings, compute_cost: Callable[[Controller], float]) -> dict[str, float]:
    has_voltage_loop = settings.controls_excitation and name != "Vogels rule"
    initial = INITIAL_GAINS[name] | (INITIAL_VOLTAGE_GAINS if has_voltage_loop else {})

    def scale_gains(scales: np.ndarray) -> dict[str, float]:
        return {key: float(f"{value * scale:.3g}") for (key, value), scale in zip(initial.items(), scales, strict=True)}

    ones = np.ones(len(initial))
    result = minimize(
        lambda scales: compute_cost(partial(BASELINE_LOOPS[name], settings, **scale_gains(scales))),
        ones,
        method="Nelder-Mead",
        bounds=[(0, 0.95 / value) if key == "smoothing" else (None, None) for key, value in initial.items()],
        options={"initial_simplex": [ones, *(ones + 0.4 * np.eye(len(ones)))], "xatol": 0.05, "fatol": 2e-4},
    )
    print(f"{settings.preset}, {name}: cost {result.fun:.4f} after {result.nfev} evaluations", flush=True)
    return scale_gains(result.x)


def main() -> None:
    gains = {}
    for preset in "conductance", "conductance_two_inputs":
        settings = TrackingSettings.parse({"preset": preset})
        compute_cost = make_objective(settings)
        gains[preset] = {name: tune_gains(name, settings, compute_cost) for name in BASELINE_LOOPS}
    pprint(gains, sort_dicts=False, width=120)


if __name__ == "__main__":
    main()
