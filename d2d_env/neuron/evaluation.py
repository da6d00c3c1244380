"""Evaluation of the presets with constant excitation, by the true error: that of a long, independent simulation."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from d2d_env.core.intervals import compute_half_interval
from d2d_env.neuron.baselines import Baseline
from d2d_env.neuron.env import NeuronBalanceEnv
from d2d_env.neuron.episodes import Policy, StepFunction, make_policy_step, run_episode, spawn_episode_seeds
from d2d_env.neuron.simulator import measure_rate_hz
from d2d_env.neuron.task_settings import TRUE_DURATION_S, BalanceSettings


@dataclass(frozen=True)
class Episode:
    """One finished episode. The first measurement is the reset's."""

    exc_rate_hz: float
    inh_rates_hz: tuple[float, ...]
    rates_hz: tuple[float, ...]
    total_reward: float
    true_rate_hz: float

    @property
    def num_steps(self) -> int:
        return len(self.rates_hz) - 1


def evaluate_policy(
    policy: Policy,
    settings: BalanceSettings,
    num_episodes: int = 100,
    seed: int = 0,
    true_duration_s: float = TRUE_DURATION_S,
) -> list[Episode]:
    """Run a function from observation to action. A seed gives every controller the same initial and hidden rates."""
    return _evaluate_steps(settings, lambda: make_policy_step(policy), num_episodes, seed, true_duration_s)


def evaluate_baseline(
    baseline: Baseline,
    settings: BalanceSettings,
    num_episodes: int = 100,
    seed: int = 0,
    true_duration_s: float = TRUE_DURATION_S,
) -> list[Episode]:
    """Run a baseline under the preset's step limit and termination rule."""
    return _evaluate_steps(settings, lambda: _make_baseline_step(baseline), num_episodes, seed, true_duration_s)


def summarize_episodes(settings: BalanceSettings, episodes: Sequence[Episode]) -> dict[str, float | None]:
    """Average over episodes. Errors and success rates are fractions, and `*_ci` is the half-width of a 95% interval.

    An episode succeeds if its last measurement is within the tolerance. A value that needs more episodes is None.
    """
    observed = np.array([settings.compute_error(episode.rates_hz[-1]) for episode in episodes])
    true = np.array([settings.compute_error(episode.true_rate_hz) for episode in episodes])
    success = observed < settings.tolerance
    samples = {
        "true_error": true,
        "observed_error": observed,
        "steps": np.array([episode.num_steps for episode in episodes]),
        "success_true_error": true[success],
        "success_observed_error": observed[success],
    }
    summary: dict[str, float | None] = {
        "num_episodes": len(episodes),
        "success_rate": float(success.mean()),
        "true_success_rate": float(np.mean(true < settings.tolerance)),
    }
    for name, values in samples.items():
        summary[name] = float(values.mean()) if len(values) else None
        summary[f"{name}_ci"] = float(compute_half_interval(values)) if len(values) > 1 else None
    return summary


def group_by_start(
    settings: BalanceSettings, episodes: Sequence[Episode], num_bins: int = 4
) -> dict[str, list[Episode]]:
    """Group episodes by their initial inhibitory rate, in equal bins of its range. Empty bins are omitted."""
    edges = np.linspace(*settings.start_inh_rate_hz, num_bins + 1)
    bins = np.digitize([episode.inh_rates_hz[0] for episode in episodes], edges[1:-1])
    return {
        f"{edges[index]:.2f}–{edges[index + 1]:.2f} Hz": [episodes[i] for i in np.flatnonzero(bins == index).tolist()]
        for index in np.unique(bins)
    }


def _make_baseline_step(baseline: Baseline) -> StepFunction:
    search = None

    def take_step(env: Any, observation: Any, info: Any) -> Any:
        nonlocal search
        if search is None:
            search = baseline(env.settings, info["inh_rate_hz"], info["rate_hz"])
            return env.apply_rates(next(search))
        return env.apply_rates(search.send(info["rate_hz"]))

    return take_step


def _evaluate_steps(
    settings: BalanceSettings, make_step: Callable[[], StepFunction], num_episodes: int, seed: int, duration_s: float
) -> list[Episode]:
    """Run the episodes in this thread, since a policy may be stateful, and the long simulations on all cores."""
    settings.count_time_steps(duration_s)

    def complete_episode(infos: list[dict], total_reward: float, truth_seed: np.random.SeedSequence) -> Episode:
        exc_rate_hz, inh_rate_hz = infos[-1]["exc_rate_hz"], infos[-1]["inh_rate_hz"]
        return Episode(
            exc_rate_hz=exc_rate_hz,
            inh_rates_hz=tuple(info["inh_rate_hz"] for info in infos),
            rates_hz=tuple(info["rate_hz"] for info in infos),
            total_reward=total_reward,
            true_rate_hz=measure_rate_hz(settings, exc_rate_hz, inh_rate_hz, duration_s, truth_seed),
        )

    env, pool = NeuronBalanceEnv(**settings.dump_keywords()), ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)
    try:
        futures = []
        for seeds in spawn_episode_seeds(num_episodes, seed):
            episode_seed, truth_seed = seeds.spawn(2)
            futures.append(pool.submit(complete_episode, *run_episode(env, make_step(), episode_seed), truth_seed))
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
