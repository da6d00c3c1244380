"""Running evaluation episodes on held-out random streams."""

from collections.abc import Callable
from typing import Any

import numpy as np

from d2d_env.neuron.env import NeuronBalanceEnv, Step
from d2d_env.neuron.presets import Info, Observation
from d2d_env.neuron.task_settings import MAX_EPISODES

EVALUATION_STREAM = 0xE7A1  # Separates these episodes from any that an integer seed starts.

Policy = Callable[[Observation], Any]
StepFunction = Callable[[NeuronBalanceEnv, Observation, Info], Step]


def spawn_episode_seeds(num_episodes: int, seed: int) -> list[np.random.SeedSequence]:
    """Return one seed per episode."""
    if not 1 <= num_episodes <= MAX_EPISODES:
        raise ValueError(f"num_episodes must be from 1 to {MAX_EPISODES}, not {num_episodes}")
    if seed < 0:
        raise ValueError(f"seed must be at least 0, not {seed}")
    return np.random.SeedSequence(seed, spawn_key=(EVALUATION_STREAM,)).spawn(num_episodes)


def make_policy_step(policy: Policy) -> StepFunction:
    """Return a step function that gives `policy` the observation alone."""
    return lambda env, observation, info: env.step(policy(observation))


def run_episode(env: NeuronBalanceEnv, step: StepFunction, seed: np.random.SeedSequence) -> tuple[list[Info], float]:
    """Return the `info` of the reset and of every step, and the total reward."""
    env.np_random = np.random.default_rng(seed)
    observation, info = env.reset()
    infos, total_reward, done = [info], 0.0, False
    while not done:
        observation, reward, terminated, truncated, info = step(env, observation, info)
        infos.append(info)
        total_reward += reward
        done = terminated or truncated
    return infos, total_reward
