"""The interface of a preset, and the two presets with constant excitation."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.random import Generator
from numpy.typing import NDArray

from d2d_env.neuron.fit import compute_log_ratio, fit_balance
from d2d_env.neuron.settings import check_nonnegative
from d2d_env.neuron.simulator import measure_rate_hz
from d2d_env.neuron.task_settings import BalanceSettings

Observation = NDArray[np.float32]
Info = dict[str, Any]
InputRates = tuple[float, float | None]
"""The inhibitory rate, and the excitatory rate or None if the agent does not set it."""


class Outcome(NamedTuple):
    observation: Observation
    reward: float
    terminated: bool


class Preset(ABC):
    """The actions, observations, rewards and episode state of an env."""

    action_space: Discrete
    observation_space: Box
    start_ranges: dict[str, tuple[float, float]]
    """The range of each value that a reset draws, by the name of its reset option."""

    @abstractmethod
    def start_episode(self, values: dict[str, Any], rng: Generator) -> tuple[Outcome, Info]:
        """Validate `values`, which has the keys of `start_ranges`, and make the first measurement."""

    @abstractmethod
    def decode_action(self, action: int, rng: Generator) -> InputRates:
        """Return the rates that `action` selects."""

    @abstractmethod
    def measure_output(self, inh_rate_hz: float, exc_rate_hz: float | None, rng: Generator) -> tuple[Outcome, Info]:
        """Validate the rates, and simulate one measurement."""


class BalancePreset(Preset):
    """Each measurement starts from rest, under an excitatory rate that is constant within an episode."""

    def __init__(self, settings: BalanceSettings) -> None:
        self._settings = settings
        self.start_ranges = {"exc_rate_hz": settings.exc_rate_hz, "inh_rate_hz": settings.start_inh_rate_hz}
        self._exc_rate_hz = 0.0
        self._inh_rates_hz: list[float] = []
        self._rates_hz: list[float] = []

    @abstractmethod
    def get_change_hz(self, action: int, rng: Generator) -> float:
        """Return what `action` adds to the inhibitory rate."""

    @abstractmethod
    def compute_outcome(self, inh_rates_hz: list[float], rates_hz: list[float]) -> Outcome:
        """Return the outcome of the last of an episode's measurements, the first of which is the reset's."""

    def start_episode(self, values: dict[str, Any], rng: Generator) -> tuple[Outcome, Info]:
        check_nonnegative("exc_rate_hz", values["exc_rate_hz"])
        self._exc_rate_hz, self._inh_rates_hz, self._rates_hz = float(values["exc_rate_hz"]), [], []
        return self.measure_output(values["inh_rate_hz"], None, rng)

    def decode_action(self, action: int, rng: Generator) -> InputRates:
        return self._settings.clip_inh_hz(self._inh_rates_hz[-1] + self.get_change_hz(action, rng)), None

    def measure_output(self, inh_rate_hz: float, exc_rate_hz: float | None, rng: Generator) -> tuple[Outcome, Info]:
        settings = self._settings
        check_nonnegative("inh_rate_hz", inh_rate_hz)
        if inh_rate_hz > settings.max_inh_rate_hz:
            raise ValueError(f"inh_rate_hz ({inh_rate_hz}) exceeds max_inh_rate_hz ({settings.max_inh_rate_hz})")
        rate_hz = measure_rate_hz(settings, self._exc_rate_hz, inh_rate_hz, settings.duration_s, rng)
        self._inh_rates_hz.append(float(inh_rate_hz))
        self._rates_hz.append(rate_hz)
        info = {"exc_rate_hz": self._exc_rate_hz, "inh_rate_hz": float(inh_rate_hz), "rate_hz": rate_hz}
        return self.compute_outcome(self._inh_rates_hz, self._rates_hz), info


class PaperPreset(BalancePreset):
    """Tan et al. (2021), section 2.2.1."""

    def __init__(self, settings: BalanceSettings) -> None:
        super().__init__(settings)
        self.action_space = Discrete(4)
        # The first spike needs no refractory period before it.
        bounds = self._encode_rate(0.0), self._encode_rate(settings.max_rate_hz + 2 / settings.duration_s)
        self.observation_space = Box(np.minimum(*bounds), np.maximum(*bounds))

    def get_change_hz(self, action: int, rng: Generator) -> float:
        """Table 2.3."""
        size_hz = 0.01 if action < 2 else rng.uniform(0.02, 0.05)
        return -size_hz if action % 2 else size_hz

    def compute_outcome(self, inh_rates_hz: list[float], rates_hz: list[float]) -> Outcome:
        """Table 2.4."""
        settings, rate_hz = self._settings, rates_hz[-1]
        error = settings.compute_error(rate_hz)
        balanced = error < settings.tolerance
        reward = 10.0 * np.sign(settings.compute_error(rates_hz[-2]) - error) if len(rates_hz) > 1 else 0.0
        if rate_hz == 0 or rate_hz > 100:
            reward -= 100
        if balanced:
            reward += 2000
        elif len(rates_hz) > settings.max_steps:
            reward -= 500
        return Outcome(self._encode_rate(rate_hz), float(reward), balanced)

    def _encode_rate(self, rate_hz: float) -> Observation:
        target_hz = self._settings.target_rate_hz
        return np.array([rate_hz, target_hz - rate_hz, (target_hz - rate_hz) / target_hz], np.float32)


class PooledPreset(BalancePreset):
    """The default preset: steps of several sizes, an observation that pools every measurement, and no termination."""

    def __init__(self, settings: BalanceSettings) -> None:
        super().__init__(settings)
        self._sizes_hz = np.array(settings.step_sizes_hz)
        self._changes_hz = [0.0, *(sign * size_hz for size_hz in settings.step_sizes_hz for sign in (1, -1))]
        self.action_space = Discrete(len(self._changes_hz))
        self.observation_space = Box(-1.0, 1.0, (len(self._sizes_hz) + 2,))

    def get_change_hz(self, action: int, rng: Generator) -> float:
        return self._changes_hz[action]

    def compute_outcome(self, inh_rates_hz: list[float], rates_hz: list[float]) -> Outcome:
        settings = self._settings
        balance_hz, evidence = fit_balance(settings, inh_rates_hz, rates_hz)
        offset_hz = balance_hz - inh_rates_hz[-1]
        observation = [
            *np.tanh(offset_hz / (2 * self._sizes_hz)),
            math.log1p(evidence) / math.log(settings.max_steps + 3),
            np.tanh(compute_log_ratio(settings, rates_hz[-1])),
        ]
        # Logarithmic, so that halving the offset earns the same reward at every scale.
        reward = -math.log10(1 + abs(offset_hz) / min(settings.step_sizes_hz))
        return Outcome(np.array(observation, np.float32), reward, False)
