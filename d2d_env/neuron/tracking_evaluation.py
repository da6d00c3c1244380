"""Evaluation of the conductance presets, by the error of the stationary response to each step's inputs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from d2d_env.core.intervals import compute_half_interval
from d2d_env.neuron.controllers import Controller, create_controller
from d2d_env.neuron.env import NeuronBalanceEnv, Step
from d2d_env.neuron.episodes import Policy, StepFunction, make_policy_step, run_episode, spawn_episode_seeds
from d2d_env.neuron.poisson import Floats
from d2d_env.neuron.presets import Info, Observation
from d2d_env.neuron.response_table import ResponseTable
from d2d_env.neuron.task_settings import TABLE_DURATION_S, TrackingSettings
from d2d_env.neuron.tracking import Measurement

SETTLING_STEPS = 10  # The settled error omits these, which the random initial inhibition dominates.

Trajectories = dict[str, Floats]
"""The keys of `info`, `true_rate_hz` and `true_voltage_mv`, each (episodes, max_steps + 1). Column 0 is the reset."""


class TrackingEvaluator:
    """Runs controllers on the same episodes: the same targets, initial rates and drift.

    Args:
        settings: The env's settings.
        num_episodes: Default 200.
        seed: Selects the episodes, from streams that no integer seed of the env gives. Default 0.
        true_duration_s: The simulated seconds at each point of the table of true responses. Default 100.
    """

    def __init__(
        self,
        settings: TrackingSettings,
        num_episodes: int = 200,
        seed: int = 0,
        true_duration_s: float = TABLE_DURATION_S,
    ) -> None:
        self._settings, self._seeds = settings, spawn_episode_seeds(num_episodes, seed)
        self._env = NeuronBalanceEnv(**settings.dump_keywords())
        self.table = ResponseTable(settings, true_duration_s)

    def run_policy(self, policy: Policy) -> Trajectories:
        """Run a function from observation to action."""
        return self._run_episodes(lambda: make_policy_step(policy))

    def run_controller(self, controller: Controller | str) -> Trajectories:
        """Run a generator function as in `controllers`, or the baseline of that name."""
        loop = create_controller(controller, self._settings, self.table) if isinstance(controller, str) else controller
        return self._run_episodes(lambda: self._make_controller_step(loop))

    def _make_controller_step(self, controller: Controller) -> StepFunction:
        loop = None

        def take_step(env: NeuronBalanceEnv, observation: Observation, info: Info) -> Step:
            nonlocal loop
            measurement = Measurement(*(info.get(name, math.nan) for name in Measurement._fields))
            inh_rate_hz, exc_rate_hz = loop.send(measurement) if loop else next(loop := controller(measurement))
            return env.apply_rates(inh_rate_hz, exc_rate_hz if self._settings.controls_excitation else None)

        return take_step

    def _run_episodes(self, make_step: Callable[[], StepFunction]) -> Trajectories:
        episodes = [run_episode(self._env, make_step(), seed)[0] for seed in self._seeds]
        columns = {name: np.array([[info[name] for info in infos] for infos in episodes]) for name in episodes[0][0]}
        true = self.table.interpolate_response(columns["exc_rate_hz"], columns["inh_rate_hz"])
        return columns | {"true_rate_hz": true.rate_hz, "true_voltage_mv": true.voltage_mv}


def compute_mean_squared_errors(trajectories: Trajectories) -> dict[str, Floats]:
    """Return each episode's mean squared true errors, shape (episodes,). The reset's measurement does not count."""
    rate_errors = (trajectories["true_rate_hz"] - trajectories["target_rate_hz"])[:, 1:]
    errors = {"rate_error_hz": rate_errors}
    if rate_errors.shape[1] > SETTLING_STEPS:
        errors["settled_rate_error_hz"] = rate_errors[:, SETTLING_STEPS:]
    if "target_voltage_mv" in trajectories:
        errors["voltage_error_mv"] = (trajectories["true_voltage_mv"] - trajectories["target_voltage_mv"])[:, 1:]
    return {name: np.mean(values**2, axis=1) for name, values in errors.items()}


def estimate_rms(mean_squares: Floats, baseline: Floats | None = None) -> tuple[float, float | None]:
    """Return the RMS over all episodes, or its ratio to the RMS of `baseline` on the same episodes.

    The second value is the half-width of a 95% interval by the delta method, or None for one episode.
    """
    square, influence = mean_squares.mean(), mean_squares / mean_squares.mean()
    if baseline is not None:
        square, influence = square / baseline.mean(), influence - baseline / baseline.mean()
    rms = math.sqrt(square)
    return rms, float(rms * compute_half_interval(influence) / 2) if len(mean_squares) > 1 else None


def summarize_trajectories(trajectories: Trajectories) -> dict[str, Any]:
    """Return the RMS true errors, each with `*_ci`, the half-width of its 95% interval."""
    summary: dict[str, Any] = {"num_episodes": len(trajectories["rate_hz"])}
    for name, mean_squares in compute_mean_squared_errors(trajectories).items():
        summary[name], summary[f"{name}_ci"] = estimate_rms(mean_squares)
    return summary
