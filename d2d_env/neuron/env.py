"""The Gymnasium env."""

from typing import Any

import gymnasium
import numpy as np

from d2d_env.neuron.presets import Info, Observation, PaperPreset, PooledPreset, Preset
from d2d_env.neuron.task_settings import TrackingSettings, select_settings_class
from d2d_env.neuron.tracking import TrackingPreset

Step = tuple[Observation, float, bool, bool, Info]


class NeuronBalanceEnv(gymnasium.Env[Observation, Any]):
    """Set a neuron's input rates so that it fires at a target rate. The reset and every step make one measurement.

    `info` holds the inputs `exc_rate_hz` and `inh_rate_hz` and the measured `rate_hz`. The conductance presets add the
    fields of `Measurement`. It is for evaluation: `exc_rate_hz` is hidden from the agent.

    Args:
        render_mode: Must be None.
        **settings: `preset` is "default", "paper", "conductance" or "conductance_two_inputs". The other keywords are
            fields of `BalanceSettings` for the first two, and of `TrackingSettings` for the last two.
    """

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        if render_mode is not None:
            raise ValueError(f"render_mode must be None, not {render_mode!r}; plot voltage_trace() instead")
        self.settings = select_settings_class(settings).parse_keywords(settings)
        self._preset: Preset
        if isinstance(self.settings, TrackingSettings):
            self._preset = TrackingPreset(self.settings)
        else:
            self._preset = (PaperPreset if self.settings.preset == "paper" else PooledPreset)(self.settings)
        self.action_space = self._preset.action_space
        self.observation_space = self._preset.observation_space
        self._remaining_steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, Info]:
        """Start an episode.

        Args:
            seed: Seeds this episode and the following ones. Default None, which continues the random stream.
            options: Fixes values that are otherwise drawn: `exc_rate_hz` and the initial `inh_rate_hz`, and in the
                conductance presets `target_rate_hz` and, with two inputs, `target_voltage_mv`.
        """
        super().reset(seed=seed)
        values = {name: self.np_random.uniform(*bounds) for name, bounds in self._preset.start_ranges.items()}
        for name in options or {}:
            if name not in values:
                raise ValueError(f"unknown reset option {name!r}; choose from {', '.join(values)}")
        self._remaining_steps = 0
        outcome, info = self._preset.start_episode(values | (options or {}), self.np_random)
        self._remaining_steps = self.settings.max_steps
        return outcome.observation, info

    def step(self, action: Any) -> Step:
        """Apply the action, an integer in `action_space`, and make a measurement."""
        self._check_running()
        index, num_actions = np.asarray(action), int(self._preset.action_space.n)
        if index.shape or index.dtype.kind not in "iu" or not 0 <= index < num_actions:
            raise ValueError(f"the action must be an integer from 0 to {num_actions - 1}, not {action!r}")
        return self.apply_rates(*self._preset.decode_action(int(index), self.np_random))

    def apply_rates(self, inh_rate_hz: float, exc_rate_hz: float | None = None) -> Step:
        """Take a step with any rates within the limits, for controllers that do not use the discrete actions.

        Args:
            inh_rate_hz: The rate of each inhibitory source, in Hz.
            exc_rate_hz: With two inputs, the excitatory rate before the hidden factor, in Hz. Default None: unchanged.
        """
        self._check_running()
        if exc_rate_hz is not None and self.settings.preset != "conductance_two_inputs":
            raise ValueError(f"exc_rate_hz needs preset='conductance_two_inputs', not {self.settings.preset!r}")
        (observation, reward, terminated), info = self._preset.measure_output(inh_rate_hz, exc_rate_hz, self.np_random)
        self._remaining_steps = 0 if terminated else self._remaining_steps - 1
        return observation, reward, terminated, not (terminated or self._remaining_steps), info

    def _check_running(self) -> None:
        if not self._remaining_steps:
            raise gymnasium.error.ResetNeeded("no episode is running: call reset() first")
