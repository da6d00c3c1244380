"""The mean-action observation wrapper for any PettingZoo `ParallelEnv` with discrete actions."""

import math
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper

from d2d_env.d2d_v0 import D2DParallelEnv
from d2d_env.mean_action import ABSENT, MeanAction
from d2d_env.observations import extend_box


def _flatten_space(space: spaces.Space) -> spaces.Box:
    flat = spaces.flatten_space(space) if space.is_np_flattenable else None
    if not isinstance(flat, spaces.Box):
        raise TypeError(f"MeanActionWrapper needs observations that flatten to one array, not {space}")
    return flat


class MeanActionWrapper(BaseParallelWrapper):
    """Appends the mean of the neighbours' last actions to each flattened observation. It is zero after a reset.

    Args:
        env: A `ParallelEnv` whose agents share one `Discrete` or `MultiDiscrete` action space. The unwrapped env may
            factor a `Discrete` action with the attributes `action_factors` and `num_flat_actions`.
        num_neighbors: The number of nearest agents to average over, or None for all other agents. A number requires
            `env.unwrapped.agent_positions()`: one row of coordinates for each of `possible_agents`. Default: "env",
            the unwrapped env's `num_neighbors` if it has one.
        joint: Whether to use one histogram over flat actions (equation 18), not one per dimension. Default: False.
    """

    def __init__(
        self, env: ParallelEnv, num_neighbors: int | Literal["env"] | None = "env", joint: bool = False
    ) -> None:
        if not isinstance(env, ParallelEnv):
            raise TypeError(f"MeanActionWrapper needs a ParallelEnv, not {type(env).__name__}")
        super().__init__(env)
        agents, base = env.possible_agents, env.unwrapped
        space = env.action_space(agents[0])
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            raise TypeError(f"MeanActionWrapper needs Discrete or MultiDiscrete actions, not {space}")
        if any(env.action_space(agent) != space for agent in agents):
            raise ValueError("MeanActionWrapper needs the same action space for every agent")
        self._nvec = (int(space.n),) if isinstance(space, spaces.Discrete) else tuple(space.nvec.ravel().tolist())
        self._start = np.ravel(space.start)
        factors, self._num_actions = self._nvec, math.prod(self._nvec)
        self._has_base_actions = hasattr(base, "action_factors") and base.action_space(agents[0]) == space
        if self._has_base_actions:
            factors, self._num_actions = base.action_factors, base.num_flat_actions
        if num_neighbors == "env":
            num_neighbors = getattr(base, "num_neighbors", None)
        self._mean = MeanAction((self._num_actions,) if joint else factors, num_neighbors, len(agents))
        if self._mean.needs_positions and not hasattr(base, "agent_positions"):
            raise ValueError("the nearest neighbours need env.unwrapped.agent_positions(); or pass num_neighbors=None")

        self._core = base.core if isinstance(base, D2DParallelEnv) else None
        if self._core:
            self._core.mean_action = self._mean
        self._agents = list(agents)
        self._inner_spaces = {agent: env.observation_space(agent) for agent in agents}
        distinct = {id(inner): inner for inner in self._inner_spaces.values()}
        extended = {key: extend_box(_flatten_space(inner), self._mean.width) for key, inner in distinct.items()}
        self.observation_spaces = {agent: extended[id(inner)] for agent, inner in self._inner_spaces.items()}
        self.metadata = env.metadata

    def observation_space(self, agent: Any) -> spaces.Space:
        return self.observation_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if type(self.env) is D2DParallelEnv:
            return self.env.reset_with_mean(seed, self._mean)
        obs, infos = self.env.reset(seed=seed, options=options)
        return self._append_means(obs, self._flatten_actions({})), infos

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        if type(self.env) is D2DParallelEnv:  # Its observations need not be split and stacked again.
            return self.env.step(actions, self._mean)
        flat = self._flatten_actions(actions)  # First, so that a refused step changes nothing.
        obs, rewards, terminations, truncations, infos = self.env.step(actions)
        if self._has_base_actions and self._core:
            flat = self._core.mask_off_air_actions(flat)
        return self._append_means(obs, flat), rewards, terminations, truncations, infos

    def _flatten_actions(self, actions: dict) -> np.ndarray:
        flat = np.full((1, len(self._agents)), ABSENT)
        live = set(self.env.agents) if actions else set()
        if acted := [j for j, agent in enumerate(self._agents) if agent in live and actions.get(agent) is not None]:
            chosen = [actions[self._agents[j]] for j in acted]
            try:
                flat[0, acted] = self._ravel_actions(chosen)
            except TypeError, ValueError:  # One action is invalid, or they differ in type.
                for j, action in zip(acted, chosen, strict=True):
                    flat[0, j] = self._ravel_action(self._agents[j], action)
        return flat

    def _ravel_actions(self, actions: list) -> np.ndarray:
        digits = np.array(actions).astype(np.int64, casting="same_kind").reshape(len(actions), len(self._nvec))
        return np.minimum(np.ravel_multi_index(tuple((digits - self._start).T), self._nvec), self._num_actions - 1)

    def _ravel_action(self, agent: Any, action: Any) -> int:
        try:
            return self._ravel_actions([action])[0]
        except TypeError, ValueError:
            raise ValueError(f"action {action!r} of {agent} is not in {self.action_space(agent)}") from None

    def _append_means(self, obs: dict, flat: np.ndarray) -> dict:
        agents = self._agents
        if self._mean.needs_positions:
            self._mean.update_neighbors(np.reshape(self.env.unwrapped.agent_positions(), (1, len(agents), -1)))
        means = np.empty((1, len(agents), self._mean.width), np.float32)
        self._mean.write_means(flat, means)
        extended = dict(obs)  # Keys other than agents, such as "common", pass through.
        for agent, mean in zip(agents, means[0], strict=True):
            if agent in obs:
                values: Any = spaces.flatten(self._inner_spaces[agent], obs[agent])
                extended[agent] = np.concatenate([values, mean], dtype=np.float32)
        if self._core and all(agent in obs for agent in agents):
            self._core.observation = np.array([[extended[agent] for agent in agents]])
        return extended
