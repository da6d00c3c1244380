"""Baselines and the reference for the conductance presets. They may set any rates within the limits.

A controller is a generator function. It receives the first `Measurement`, yields the inhibitory and excitatory rates,
and is sent the next measurement. With one input the excitatory rate that it yields is ignored.
"""

import math
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr, pdtr

from d2d_env.neuron.poisson import Floats
from d2d_env.neuron.response_table import ResponseTable, transform_count
from d2d_env.neuron.task_settings import MAX_DRIFT_FACTOR, TrackingSettings
from d2d_env.neuron.tracking import Measurement, compute_drift_step, compute_squared_error

ControlLoop = Generator[tuple[Any, Any], Measurement]
Controller = Callable[[Measurement], ControlLoop]

VOGELS_TRACE_S = 0.02
NUM_FILTER_STATES = 175  # 0.8% apart, which is below one step's diffusion at the defaults.
INH_RESOLUTION, EXC_RESOLUTION = 0.01, 0.15  # Of the logarithms of the reference's rates.
MAX_CANDIDATES = 1500  # With two inputs, the rates that can come nearest to an episode's targets.
# The measurement model is Student's t, with a floor under the count's deviation: a silent table point is not certain.
DEGREES_OF_FREEDOM, MIN_ROOT_COUNT_STD, MAX_CORRELATION = 20, 0.25, 0.9

# From `python benchmarks/neuron_tune.py`, by preset.
TUNED_GAINS: dict[str, dict[str, dict[str, float]]] = {
    "conductance": {
        "PI": {"integral": 0.00383, "proportional": 0.000954, "smoothing": 0.219},
        "Vogels rule": {"learning_rate": 0.104},
        "square-root PI": {"integral": 0.033, "proportional": 0.0276, "smoothing": 0.431},
    },
    "conductance_two_inputs": {
        "PI": {"integral": 0.00225, "proportional": 0.00143, "smoothing": 0.52}
        | {"voltage_gain": 0.417, "coupling": 0.892},
        "Vogels rule": {"learning_rate": 0.132},
        "square-root PI": {"integral": 0.0176, "proportional": 0.0249, "smoothing": 0.644}
        | {"voltage_gain": 0.386, "coupling": 0.904},
    },
}


def run_pi_controller(
    settings: TrackingSettings,
    measurement: Measurement,
    integral: float,
    proportional: float,
    smoothing: float,
    voltage_gain: float = 0.0,
    coupling: float = 1.0,
    exponent: float = 1.0,
) -> ControlLoop:
    """A PI loop on the exponentially filtered rate, as in the optoclamp, that sets ln(inhibitory rate).

    The error is rate^exponent − target^exponent; an exponent of ½ makes the loop gain nearly independent of the target.
    With two inputs, an integral loop on the voltage changes ln(excitatory rate), and `coupling` times that change goes
    to the inhibition. The velocity form has no integrator windup at the limits.
    """
    filtered_hz, previous_error = measurement.rate_hz, 0.0
    while True:
        filtered_hz = smoothing * filtered_hz + (1 - smoothing) * measurement.rate_hz
        error = filtered_hz**exponent - measurement.target_rate_hz**exponent
        log_step = integral * error + proportional * (error - previous_error)
        exc_rate_hz, previous_error = measurement.set_exc_rate_hz, error
        if settings.controls_excitation:
            exc_factor = np.exp(voltage_gain * (measurement.target_voltage_mv - measurement.voltage_mv))
            exc_rate_hz = np.clip(exc_rate_hz * exc_factor, *settings.exc_limits_hz)
            log_step = log_step + coupling * np.log(exc_rate_hz / measurement.set_exc_rate_hz)
        measurement = yield np.clip(measurement.inh_rate_hz * np.exp(log_step), *settings.inh_limits_hz), exc_rate_hz


def run_vogels_rule(settings: TrackingSettings, measurement: Measurement, learning_rate: float) -> ControlLoop:
    """The inhibitory plasticity of Vogels et al. (2011), averaged over the sources and applied after each measurement.

    Its mean weight change is η·2τ·(presynaptic rate)·(output count − target count). The presynaptic rate is the initial
    inhibitory rate, and the weight acts through the inhibitory rate that gives the same mean conductance.
    """
    gain = learning_rate * 2 * VOGELS_TRACE_S * measurement.inh_rate_hz * settings.duration_s
    while True:
        inh_rate_hz = measurement.inh_rate_hz + gain * (measurement.rate_hz - measurement.target_rate_hz)
        measurement = yield np.clip(inh_rate_hz, *settings.inh_limits_hz), measurement.set_exc_rate_hz


BASELINE_LOOPS: dict[str, Callable[..., ControlLoop]] = {
    "PI": run_pi_controller,
    "Vogels rule": run_vogels_rule,
    "square-root PI": partial(run_pi_controller, exponent=0.5),
}


class ModelFilter:
    """The reference: a grid-based Bayes filter of the hidden factor that knows the drift and the neuron's response.

    It has the agent's measurements, and selects the rates with the least expected squared error in the next step.
    """

    def __init__(self, settings: TrackingSettings, table: ResponseTable) -> None:
        self._settings, self._table = settings, table
        log_factors = np.linspace(-1, 1, NUM_FILTER_STATES) * math.log(MAX_DRIFT_FACTOR)
        self._factors = np.exp(log_factors)
        self._prior = _discretise_normal(log_factors, np.zeros(1), settings.stationary_std)[0]
        decay, diffusion_std = compute_drift_step(settings)
        mean_jumps = settings.jump_rate_hz * settings.duration_s
        jump_counts = np.arange(round(mean_jumps + 5 * math.sqrt(mean_jumps)) + 4)
        stds = np.sqrt(diffusion_std**2 + jump_counts * settings.jump_std**2)
        self._transition = sum(
            probability * _discretise_normal(log_factors, decay * log_factors, std)
            for probability, std in zip(np.diff(pdtr(jump_counts, mean_jumps), prepend=0), stds, strict=True)
        )
        self._candidates: dict[tuple[float, float], tuple[Floats, ...]] = {}

    def __call__(self, measurement: Measurement) -> ControlLoop:
        settings = self._settings
        exc_limits_hz = settings.exc_limits_hz if settings.controls_excitation else (measurement.set_exc_rate_hz,) * 2
        if exc_limits_hz not in self._candidates:
            self._candidates = {exc_limits_hz: self._tabulate_candidates(exc_limits_hz)}
        inputs_hz, rates_hz, voltages_mv = self._candidates[exc_limits_hz]
        errors = rates_hz - measurement.target_rate_hz, voltages_mv - measurement.target_voltage_mv
        costs = compute_squared_error(settings, *errors)
        shortlist = costs.min(axis=1).argsort()[:MAX_CANDIDATES]
        inputs_hz, costs, probabilities = inputs_hz[shortlist], costs[shortlist], self._prior
        while True:
            probabilities = probabilities * self._compute_likelihood(measurement)
            probabilities = probabilities / probabilities.sum() @ self._transition
            measurement = yield tuple(inputs_hz[(costs @ probabilities).argmin()])

    def _tabulate_candidates(self, exc_limits_hz: tuple[float, float]) -> tuple[Floats, ...]:
        """Return N pairs (inhibitory, excitatory rate), and their rates and voltages at each state, (N, states)."""
        axes = [
            np.geomspace(low, high, math.ceil(math.log(high / low) / resolution) + 1).clip(low, high)
            for (low, high), resolution in (
                (self._settings.inh_limits_hz, INH_RESOLUTION),
                (exc_limits_hz, EXC_RESOLUTION),
            )
        ]
        inputs_hz = np.stack(np.meshgrid(*axes), axis=-1)
        rows = [self._table.interpolate_response(row[:, 1:] * self._factors, row[:, :1])[:2] for row in inputs_hz]
        return inputs_hz.reshape(-1, 2), *np.concatenate(rows, axis=1, dtype=np.float32)

    def _compute_likelihood(self, measurement: Measurement) -> Floats:
        model = self._table.interpolate_response(measurement.set_exc_rate_hz * self._factors, measurement.inh_rate_hz)
        scale = np.maximum(model.root_count_std, MIN_ROOT_COUNT_STD)
        residual = (transform_count(measurement.rate_hz * self._settings.duration_s) - model.root_count) / scale
        distance, dimensions = residual**2, 1
        if self._settings.observe_voltage:
            correlation = model.correlation.clip(-MAX_CORRELATION, MAX_CORRELATION)
            voltage_scale = model.voltage_std_mv * np.sqrt(1 - correlation**2)
            expected_mv = model.voltage_mv + correlation * model.voltage_std_mv * residual
            distance += ((measurement.voltage_mv - expected_mv) / voltage_scale) ** 2
            scale, dimensions = scale * voltage_scale, 2
        return (1 + distance / DEGREES_OF_FREEDOM) ** (-(DEGREES_OF_FREEDOM + dimensions) / 2) / scale


def create_controller(name: str, settings: TrackingSettings, table: ResponseTable) -> Controller:
    """Return a controller in `TRACKING_BASELINES`, with the gains that were tuned for the preset's defaults."""
    if name in BASELINE_LOOPS:
        return partial(BASELINE_LOOPS[name], settings, **TUNED_GAINS[settings.preset][name])
    return ModelFilter(settings, table)


def _discretise_normal(states: Floats, means: Floats, std: float) -> Floats:
    """Return the probability of each state's bin for each mean, (len(means), len(states)). The end bins are open."""
    cumulative = ndtr(((states[1:] + states[:-1]) / 2 - means[:, None]) / max(std, 1e-12))
    return np.diff(cumulative, prepend=0, append=1)
