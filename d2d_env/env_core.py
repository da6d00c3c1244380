"""The core of the PettingZoo env and the batched env: flat actions in, rewards and observations out."""

import numpy as np

from d2d_env.actions import format_pair_name
from d2d_env.core.jit import tiny_kernel
from d2d_env.mean_action import ABSENT, MeanAction
from d2d_env.observations.observer import Observer
from d2d_env.radio.simulator import Radio, Seed
from d2d_env.rewards import build_reward
from d2d_env.scenario import Scenario


@tiny_kernel
def _decode_actions(
    actions: np.ndarray, num_levels: int, num_actions: int, channel: np.ndarray, level: np.ndarray
) -> bool:
    """Fill `channel` and `level` as `ActionCodec.decode` would, and return whether all actions are in range."""
    is_valid = True
    for b in range(len(actions)):
        for j in range(actions.shape[1]):
            is_valid &= 0 <= actions[b, j] < num_actions
            channel[b, j], level[b, j] = divmod(np.uint32(actions[b, j]), np.uint32(num_levels))  # Faster than 64 bits.
    return is_valid


class EnvCore:
    """B envs of one scenario.

    Attributes:
        episode_index: The number of episodes begun, less one. `radio.slot_number` counts the slots of the current one.
        observation: The latest observations, (B, J, size), or None before the first reset.
        mean_action: The mean action that the adapter appends to the observations, if any.
    """

    def __init__(self, scenario: Scenario, num_envs: int, mean_action: MeanAction | None = None) -> None:
        self.scenario, self.num_envs, self.num_pairs = scenario, num_envs, scenario.num_pairs
        self.radio, self.observer, self.mean_action = Radio(scenario, num_envs), Observer(scenario), mean_action
        self.max_cycles, self.episode_index = scenario.max_cycles, -1
        self.observation: np.ndarray | None = None
        self._codec, self._reward = scenario.codec, build_reward(scenario)
        self._shape, self._num_actions = (num_envs, self.num_pairs), scenario.num_actions
        self._channel, self._level = np.empty(self._shape, np.int64), np.empty(self._shape, np.int64)
        self._was_off_air: np.ndarray | None = None

    @property
    def is_running(self) -> bool:
        """Whether an episode has begun and has slots left."""
        return 0 <= self.radio.slot_number < self.max_cycles

    def reset(self, seed: Seed) -> None:
        """Begin an episode."""
        self.radio.reset(seed)
        self.episode_index += 1

    def begin_next_episode(self) -> None:
        """Begin the episode that follows this one in the seed's sequence."""
        self.radio.begin_next_episode()
        self.episode_index += 1

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Simulate one slot with flat int64 actions (B, J), and return the rewards. A refused step changes nothing."""
        radio, num_levels, num_actions = self.radio, self._codec.num_levels, self._num_actions
        if not 0 <= radio.slot_number < self.max_cycles:
            self.refuse_step()
        if actions.shape != self._shape:
            raise ValueError(f"actions must have shape (num_envs, num_pairs) = {self._shape}, not {actions.shape}")
        if not _decode_actions(actions, num_levels, num_actions, self._channel, self._level):
            env, pair = np.argwhere((actions < 0) | (actions >= num_actions))[0]
            name = format_pair_name(env, pair, self.num_envs)
            raise ValueError(f"action {actions[env, pair]} of {name} is outside 0..{num_actions - 1}")
        self._was_off_air = radio.off_air
        return self._reward(radio.step(self._channel, self._level), self.scenario)

    def mask_off_air_actions(self, actions: np.ndarray) -> np.ndarray:
        """Replace the last flat actions of off-air pairs with silence, or with `ABSENT` if silence is no action."""
        if self._was_off_air is None:
            return actions
        return np.where(self._was_off_air, self._codec.silent if self._codec.allow_silence else ABSENT, actions)

    def observe(self, mean: MeanAction | None = None, actions: np.ndarray | None = None) -> np.ndarray:
        """Return (B, J, size) observations, with the `mean` of the last flat `actions` (None after a reset)."""
        radio = self.radio
        self.observation = None  # Lets the allocator reuse the last array, which is still in the CPU cache.
        self.observation = obs = self.observer(radio, mean.width if mean else 0)
        if mean is not None:
            # Slot 1 as well, since a wrapper may not have seen the reset.
            if mean.needs_positions and (radio.slot_number <= 1 or self.scenario.mobility):
                mean.update_neighbors(radio.topology.pairs_m)
            last_actions = np.full(self._shape, ABSENT) if actions is None else self.mask_off_air_actions(actions)
            mean.write_means(last_actions, obs)
        return obs

    def refuse_step(self) -> None:
        """Raise the `RuntimeError` for a step outside an episode."""
        self.radio.require_reset("step()")
        raise RuntimeError(f"the episode ended after {self.radio.slot_number} slots; call reset() before step()")
