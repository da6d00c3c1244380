"""Callables that each play one episode of the D2D cell, reset included, with random actions drawn beforehand."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from d2d_env import BatchedD2DEnv, Scenario


def draw_random_actions(scenario: Scenario, *batch: int) -> np.ndarray:
    """(slots, *batch, J) flat actions."""
    shape = (scenario.max_cycles, *batch, scenario.num_pairs)
    return np.random.default_rng(0).integers(scenario.num_actions, size=shape)


def make_parallel_episode(env: ParallelEnv) -> Callable[[], None]:
    """Through PettingZoo's parallel API."""
    slots = [dict(zip(env.possible_agents, row, strict=True)) for row in draw_random_actions(env.scenario).tolist()]
    env.reset(seed=0)

    def run_episode() -> None:
        env.reset()
        for actions in slots:
            env.step(actions)

    return run_episode


def make_array_episode(env: Any, slots: np.ndarray) -> Callable[[], None]:
    """For an env that takes one array of actions in each slot and resets itself."""
    env.reset(seed=0)

    def run_episode() -> None:
        for actions in slots:
            env.step(actions)

    return run_episode


def make_batched_episode(num_envs: int, **settings: Any) -> Callable[[], None]:
    """Through `BatchedD2DEnv`."""
    env = BatchedD2DEnv(num_envs, **settings)
    return make_array_episode(env, draw_random_actions(env.scenario, num_envs))
