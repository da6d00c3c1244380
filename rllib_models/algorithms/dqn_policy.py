"""A trained Q-network as a policy, in NumPy alone."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.spaces import flatdim
from numpy.typing import ArrayLike

from rllib_models.algorithms.dqn_settings import QNetworkSettings


def get_layer_keys(index: int) -> tuple[str, str]:
    """Return the keys of a layer's weight and bias in a run's weights."""
    return f"{index}.weight", f"{index}.bias"


class GreedyPolicy:
    """Selects the action with the highest Q-value. It has no state. `make_env` builds the env from overrides."""

    def __init__(
        self, weights: Mapping[str, np.ndarray], network: QNetworkSettings, make_env: Callable[..., gymnasium.Env]
    ) -> None:
        self._make_env = make_env
        self._num_inputs, self._num_actions = _get_space_sizes(make_env())
        expected: dict[str, tuple[int, ...]] = {}
        for index, (inputs, outputs) in enumerate(pairwise([self._num_inputs, *network.hidden, self._num_actions])):
            expected.update(zip(get_layer_keys(index), [(outputs, inputs), (outputs,)], strict=True))
        found = {name: value.shape for name, value in weights.items()}
        if found != expected:
            raise ValueError(f"the weights do not fit the network and env settings: expected {expected}, found {found}")
        self._layers = [[weights[name] for name in get_layer_keys(index)] for index in range(len(network.hidden) + 1)]

    def __call__(self, observation: ArrayLike) -> Any:
        """Return an int for an observation of shape (size,), or an array (B,) for a batch of shape (B, size)."""
        values = np.asarray(observation, np.float32)
        if values.shape[-1:] != (self._num_inputs,):
            raise ValueError(f"an observation must hold {self._num_inputs} numbers, not have shape {values.shape}")
        if not np.isfinite(values).all():
            raise ValueError("an observation must be finite")
        for index, (weight, bias) in enumerate(self._layers):
            values = (np.maximum(values, 0) if index else values) @ weight.T + bias
        actions = values.argmax(-1)
        return actions if actions.ndim else int(actions)

    def make_env(self, **overrides: Any) -> gymnasium.Env:
        """Build the training env. Keywords override its settings, but may not change its spaces."""
        env = self._make_env(**overrides)
        self.on(env)
        return env

    def on(self, env: gymnasium.Env) -> Self:
        """Return this policy, after checking that the spaces of `env`, which may be a vector env, fit it."""
        num_inputs, num_actions = _get_space_sizes(env)
        if (num_inputs, num_actions) != (self._num_inputs, self._num_actions):
            raise ValueError(
                f"the env has {num_inputs} observations and {num_actions} actions, "
                f"but the policy was trained with {self._num_inputs} and {self._num_actions}"
            )
        return self

    def get_initial_state(self, num_envs: int) -> None:
        """Return the state of `num_envs` envs, which is None."""

    def compute_actions(self, obs: ArrayLike, state: None, rng: np.random.Generator) -> tuple[Any, None]:
        """Return the actions, shape (B,), for `obs` of shape (B, size), and the state. `rng` is unused."""
        return self(obs), state


def _get_space_sizes(env: gymnasium.Env) -> tuple[int, int]:
    if isinstance(env, gymnasium.vector.VectorEnv):
        return flatdim(env.single_observation_space), flatdim(env.single_action_space)
    return flatdim(env.observation_space), flatdim(env.action_space)
