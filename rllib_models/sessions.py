"""The state behind `policy(obs)`: one session for each env that a policy is bound to.

A session never searches for the origin of an observation. It reads observations only to refuse a call that is not
the current slot of its env. `rng` is None for a greedy policy.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pettingzoo import AECEnv

from d2d_env.env_core import EnvCore
from d2d_env.observations import observation_layout
from d2d_env.policy import check_observation_shape
from rllib_models.actors.quick import NumpyInference

_REMEDY = "use one policy.on(env) for each env, or policy.compute_actions(obs, state, rng)"


class EnvSession:
    """Follows an env's episode and slot counters, and decides for all pairs once per slot.

    So a repeated call, or calls pair by pair in any order, give the actions of a single call.
    """

    def __init__(self, inference: NumpyInference, core: EnvCore, aec_env: AECEnv | None = None) -> None:
        self.core, self._inference, self._aec_env = core, inference, aec_env
        self._pair_indices = {f"pair_{j}": j for j in range(core.num_pairs)}
        self._initial_state = inference.get_initial_state(core.num_envs * core.num_pairs)
        self._state = self._next_state = self._initial_state
        self._episode_index = self._slot_number = -1
        self.clear_draws()

    def clear_draws(self) -> None:
        """Discard the current slot's random numbers and actions."""
        self._draws: np.ndarray | None = None
        self._actions: dict[bool, np.ndarray] = {}  # By whether they are greedy.

    def is_current(self, obs: Any) -> bool:
        """Return whether `obs` equals the env's latest observations, or the part of them that it is for."""
        if (expected := self.core.observation) is None:
            return False
        if isinstance(obs, Mapping):
            if self.core.num_envs > 1 or not obs.keys() <= self._pair_indices.keys():
                return False
            expected = expected[0].take([self._pair_indices[agent] for agent in obs], axis=0)
            return b"".join([np.asarray(row, np.float32).tobytes() for row in obs.values()]) == expected.tobytes()
        obs = np.asarray(obs, np.float32)
        if self._aec_env and obs.ndim == 1:
            expected = expected[0, self._pair_indices[self._aec_env.agent_selection]]
        return obs.shape[-1:] == expected.shape[-1:] and obs.tobytes() == expected.tobytes()

    def get_actions(self, obs: Any, rng: np.random.Generator | None) -> Any:
        """Return the current slot's actions, in the form of `obs`."""
        is_one_row = not isinstance(obs, Mapping) and np.ndim(obs) == 1
        if not self.is_current(obs):
            if is_one_row and not self._aec_env:
                raise ValueError("one observation names no pair; use policy({agent: obs}), or policy.on(aec_env)")
            raise ValueError(f"obs is not the current observation of the env that this policy is bound to; {_REMEDY}")
        if isinstance(obs, Mapping):
            actions = self._decide_slot(rng, use_cache=len(obs) < self.core.num_pairs)[0].tolist()
            return {agent: actions[self._pair_indices[agent]] for agent in obs}
        if is_one_row and self._aec_env:
            return self._decide_slot(rng, use_cache=True)[0, self._pair_indices[self._aec_env.agent_selection]]
        return self._decide_slot(rng, use_cache=False).reshape(np.shape(obs)[:-1]).copy()

    def _decide_slot(self, rng: np.random.Generator | None, use_cache: bool) -> np.ndarray:
        """Return all pairs' actions, (B, J). With `use_cache`, calls pair by pair run the actor once per slot."""
        core, obs = self.core, self.core.observation
        assert obs is not None
        if (core.episode_index, core.radio.slot_number) != (self._episode_index, self._slot_number):
            self._state = self._next_state if core.episode_index == self._episode_index else self._initial_state
            self._episode_index, self._slot_number = core.episode_index, core.radio.slot_number
            self.clear_draws()
        is_greedy = rng is None
        if not (use_cache and is_greedy in self._actions):
            check_observation_shape(obs, core.scenario, (self._inference.actor.obs_size,))
            if rng is not None and self._draws is None:
                self._draws = rng.random(obs.shape[:2], np.float32)
            self._actions[is_greedy], self._next_state = self._inference(
                obs, self._state, None if is_greedy else self._draws
            )
        return self._actions[is_greedy]


class ScenarioSession:
    """Has no counters to read, so each call is the next slot of all pairs, in one env or one vector env."""

    def __init__(self, inference: NumpyInference) -> None:
        self._inference, self._scenario = inference, inference.actor.scenario
        self._agents = [f"pair_{j}" for j in range(self._scenario.num_pairs)]
        self._state = inference.get_initial_state(0)
        self._last_obs: np.ndarray = np.empty(0)
        self._last_actions: np.ndarray = np.empty(0)
        self._last_channel = observation_layout(self._scenario)["last_channel"] if inference.has_memory else None

    def get_actions(self, obs: Any, rng: np.random.Generator | None) -> Any:
        """Return the next slot's actions, in the form of `obs`."""
        if isinstance(obs, Mapping):
            if obs.keys() != set(self._agents):
                raise ValueError(f"after on(scenario), obs must hold all {len(self._agents)} pairs; {_REMEDY}")
            actions = self.get_actions([obs[agent] for agent in self._agents], rng)
            return dict(zip(self._agents, actions.tolist(), strict=True))
        values, num_pairs = np.array(obs, np.float32, order="C", ndmin=1), len(self._agents)
        shape = values.shape[:-1]
        if np.prod(shape) % num_pairs:
            raise ValueError(f"after on(scenario), obs must hold all {num_pairs} pairs, not {values.shape}; {_REMEDY}")
        values = values.reshape(-1, num_pairs, values.shape[-1])
        check_observation_shape(values, self._scenario, (self._inference.actor.obs_size,))
        if self._last_obs.size and not self._is_next_slot(values):
            raise ValueError(f"after on(scenario), obs must result from the actions of the previous call; {_REMEDY}")
        if values.shape != self._last_obs.shape:
            self._state = self._inference.get_initial_state(len(values) * num_pairs)
        draws = None if rng is None else rng.random(values.shape[:2], np.float32)
        self._last_actions, self._state = self._inference(values, self._state, draws)
        self._last_obs = values
        return self._last_actions.reshape(shape).copy()

    def _is_next_slot(self, obs: np.ndarray) -> bool:
        """Whether `obs` begins an episode, or is new and reports the last call's channels or silence."""
        if self._last_channel is None or not (one_hot := obs[..., self._last_channel]).any():
            return True
        scenario = self._scenario
        gains_change = scenario.fading and scenario.speed_kmh > 0 and not scenario.csi_delay_slots
        if obs.shape != self._last_obs.shape or (gains_change and obs.tobytes() == self._last_obs.tobytes()):
            return False
        has_transmitted, expected = one_hot[..., :-1].any(axis=-1), scenario.codec.decode(self._last_actions)[0]
        return not (has_transmitted & (one_hot.argmax(axis=-1) != expected)).any()
