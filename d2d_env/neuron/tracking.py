"""The conductance presets: the neuron runs continuously while its excitation drifts and jumps."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.random import Generator

from d2d_env.neuron.membrane import Membrane
from d2d_env.neuron.poisson import Floats
from d2d_env.neuron.presets import Info, InputRates, Observation, Outcome, Preset
from d2d_env.neuron.response_table import check_targets_reachable
from d2d_env.neuron.simulator import measure_responses
from d2d_env.neuron.task_settings import MAX_DRIFT_FACTOR, TrackingSettings

# Errors of these sizes cost the same. Each is about twice the noise of a 1 s measurement at 20 Hz.
RATE_SCALE_HZ, VOLTAGE_SCALE_MV = 10.0, 0.4
LOG_RATE_SCALE = 0.1  # A change of 10% in either input changes the output about 2.4-fold.
OBSERVATION_BOUND = 5.0


class Measurement(NamedTuple):
    """What a controller knows of one step. A voltage that is not observed, or has no target, is NaN."""

    set_exc_rate_hz: Any
    """The excitatory rate before the hidden factor."""
    inh_rate_hz: Any
    rate_hz: Any
    voltage_mv: Any
    target_rate_hz: Any
    target_voltage_mv: Any


def compute_drift_step(settings: TrackingSettings) -> tuple[float, float]:
    """Return the log factor's decay over one step, and the standard deviation of its diffusion in that step."""
    decay = math.exp(-settings.duration_s / settings.drift_time_s)
    return decay, settings.drift_std * math.sqrt(1 - decay**2)


def draw_drift(settings: TrackingSettings, rng: Generator) -> Floats:
    """Draw the hidden factor of each of an episode's measurements, shape (max_steps + 1,)."""
    decay, diffusion_std = compute_drift_step(settings)
    jump_counts = rng.poisson(settings.jump_rate_hz * settings.duration_s, settings.max_steps)
    stds = [settings.stationary_std, *np.sqrt(diffusion_std**2 + jump_counts * settings.jump_std**2)]
    path, log_factor, bound = [], 0.0, math.log(MAX_DRIFT_FACTOR)
    for increment in rng.normal(0, stds):
        log_factor = min(max(decay * log_factor + increment, -bound), bound)
        path.append(log_factor)
    return np.exp(path)


def compute_squared_error(settings: TrackingSettings, rate_error_hz: Any, voltage_error_mv: Any) -> Any:
    """Return the dimensionless squared error that controllers minimise. The voltage counts with two inputs only."""
    voltage_term = (voltage_error_mv / VOLTAGE_SCALE_MV) ** 2 if settings.controls_excitation else 0.0
    return (rate_error_hz / RATE_SCALE_HZ) ** 2 + voltage_term


class TrackingPreset(Preset):
    """Multiplicative actions, an observation of the latest measurements, and a reward from the last one."""

    def __init__(self, settings: TrackingSettings) -> None:
        self._settings = settings
        self.start_ranges = {
            "exc_rate_hz": settings.exc_rate_hz,
            "inh_rate_hz": settings.start_inh_rate_hz,
            "target_rate_hz": settings.target_rate_hz,
        }
        log_steps = [(size, 0.0) for size in settings.inh_log_steps]
        if settings.controls_excitation:
            self.start_ranges["target_voltage_mv"] = settings.target_voltage_mv
            log_steps += [(size, size) for size in settings.common_log_steps]
        check_targets_reachable(settings)
        self._factors = [
            (1.0, 1.0),
            *((math.exp(s * inh), math.exp(s * exc)) for inh, exc in log_steps for s in (1, -1)),
        ]
        self._membrane, self._drift = Membrane(settings), [1.0]
        self._history = [Measurement(1.0, 1.0, 0.0, 0.0, 1.0, 0.0)] * settings.history_length
        self.action_space = Discrete(len(self._factors))
        self.observation_space = Box(-OBSERVATION_BOUND, OBSERVATION_BOUND, self._encode_history().shape)

    def start_episode(self, values: dict[str, Any], rng: Generator) -> tuple[Outcome, Info]:
        settings = self._settings
        _check_within("exc_rate_hz", values["exc_rate_hz"], settings.exc_limits_hz)
        options = {name: value for name, value in values.items() if name.startswith("target")}
        if not all(_is_within(value, self.start_ranges[name]) for name, value in options.items()):
            check_targets_reachable(settings.parse(dict(settings) | options))
        targets = float(values["target_rate_hz"]), float(values.get("target_voltage_mv", math.nan))
        self._membrane, self._drift = Membrane(settings), draw_drift(settings, rng).tolist()[::-1]
        self._history = [Measurement(float(values["exc_rate_hz"]), math.nan, math.nan, math.nan, *targets)]
        _, info = self.measure_output(values["inh_rate_hz"], None, rng)
        self._history = self._history[:1] * settings.history_length  # The first measurement fills the history.
        return Outcome(self._encode_history(), 0.0, False), info

    def decode_action(self, action: int, rng: Generator) -> InputRates:
        settings, last, (inh_factor, exc_factor) = self._settings, self._history[0], self._factors[action]
        exc_rate_hz = min(max(last.set_exc_rate_hz * exc_factor, settings.exc_limits_hz[0]), settings.exc_limits_hz[1])
        # At a limit of the excitation a common step is shortened for both inputs, which keeps their ratio.
        inh_rate_hz = last.inh_rate_hz * inh_factor * exc_rate_hz / (last.set_exc_rate_hz * exc_factor)
        inh_rate_hz = min(max(inh_rate_hz, settings.min_inh_rate_hz), settings.max_inh_rate_hz)
        return inh_rate_hz, exc_rate_hz if settings.controls_excitation else None

    def measure_output(self, inh_rate_hz: float, exc_rate_hz: float | None, rng: Generator) -> tuple[Outcome, Info]:
        settings, last = self._settings, self._history[0]
        _check_within("inh_rate_hz", inh_rate_hz, settings.inh_limits_hz)
        if exc_rate_hz is not None:
            _check_within("exc_rate_hz", exc_rate_hz, settings.exc_limits_hz)
        set_exc_hz = last.set_exc_rate_hz if exc_rate_hz is None else float(exc_rate_hz)
        true_exc_hz = set_exc_hz * self._drift.pop()
        responses = measure_responses(self._membrane, true_exc_hz, inh_rate_hz, settings.duration_s, rng)
        rate_hz, voltage_mv = responses[:, 0].tolist()
        observed_mv = voltage_mv if settings.observe_voltage else math.nan
        measurement = Measurement(set_exc_hz, float(inh_rate_hz), rate_hz, observed_mv, *last[-2:])
        self._history = [measurement, *self._history[: settings.history_length - 1]]
        error = compute_squared_error(settings, rate_hz - last.target_rate_hz, voltage_mv - last.target_voltage_mv)
        # Quadratic within the measurement noise, and logarithmic beyond, so a saturated neuron does not dominate.
        outcome = Outcome(self._encode_history(), -math.log1p(error) / 2, False)
        known = {name: value for name, value in measurement._asdict().items() if not math.isnan(value)}
        return outcome, {"exc_rate_hz": true_exc_hz, **known}

    def _encode_history(self) -> Observation:
        settings, last = self._settings, self._history[0]
        exc_hz, inh_hz, rates_hz, voltages_mv = np.array(self._history).T[:4]
        log_ratios, root_target = np.log(inh_hz / exc_hz), math.sqrt(last.target_rate_hz)
        # The square root gives a spike count about the same variance at every rate. The scales keep typical values
        # within ±1, where arcsinh is nearly linear.
        parts = [
            (root_target / 2 - 2, log_ratios[0]),
            (np.sqrt(rates_hz) - root_target) / 2,
            (log_ratios[1:] - log_ratios[0]) / LOG_RATE_SCALE,
        ]
        centre_mv = (settings.reset_mv + settings.threshold_mv) / 2
        if settings.controls_excitation:
            log_exc = np.log(exc_hz / math.sqrt(settings.min_exc_rate_hz * settings.max_exc_rate_hz))
            parts += [voltages_mv - last.target_voltage_mv, (last.target_voltage_mv - centre_mv,), log_exc]
        elif settings.observe_voltage:
            parts.append((voltages_mv - centre_mv) / 2)
        return np.arcsinh(np.concatenate(parts)).clip(-OBSERVATION_BOUND, OBSERVATION_BOUND).astype(np.float32)


def _is_within(value: Any, limits: tuple[float, float]) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and limits[0] <= float(value) <= limits[1]


def _check_within(name: str, value: Any, limits: tuple[float, float]) -> None:
    if not _is_within(value, limits):
        raise ValueError(f"{name} must be from {limits[0]:g} to {limits[1]:g} with these settings, not {value!r}")
