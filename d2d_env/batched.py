"""Many networks stepped at once, as arrays: the fast path for training and evaluation."""

from typing import Any, Self

import numpy as np
from gymnasium.vector import AutoresetMode

from d2d_env.actions import flat_actions, make_action_space
from d2d_env.env_core import EnvCore
from d2d_env.mean_action import MeanAction
from d2d_env.observations import extend_box
from d2d_env.observations.state import compute_global_state
from d2d_env.radio.gains import Gains
from d2d_env.radio.simulator import Seed
from d2d_env.radio.slot import Slot
from d2d_env.scenario import Scenario


class BatchedD2DEnv:
    """B networks of J pairs. Arrays have the leading shape (B, J), and the spaces are one pair's.

    Args:
        num_envs: B. Default: 1.
        mean_field: Whether to append the mean action, as `MeanActionWrapper` does. Default: False.
        joint: Whether that mean is one histogram over flat actions. Default: False.
        **settings: Fields of `Scenario`.

    Attributes:
        autoreset: If true, the default, an episode's last step returns the next episode's first observations, and the
            final ones in `infos["final_obs"]`. If false, the envs stop there.
    """

    autoreset = True

    def __init__(self, num_envs: int = 1, *, mean_field: bool = False, joint: bool = False, **settings: Any) -> None:
        self.scenario = scenario = Scenario.parse(settings)
        self.num_envs, self.num_pairs = scenario.check_num_envs(num_envs), scenario.num_pairs
        sizes = (scenario.num_actions,) if joint else scenario.codec.factors
        self._mean = MeanAction(sizes, scenario.num_neighbors, self.num_pairs, self.num_envs) if mean_field else None
        self.core = EnvCore(scenario, self.num_envs, self._mean)  # Every size has been checked by now.
        self.radio = self.core.radio
        self.mean_action_size = self._mean.width if self._mean else 0
        space = self.core.observer.space  # A new Box formats its bounds as text, which takes milliseconds.
        self.observation_space = extend_box(space, self.mean_action_size) if mean_field else space
        self.action_space = make_action_space(scenario)

    @property
    def metadata(self) -> dict[str, Any]:
        """Gymnasium's metadata, with the `autoreset_mode`."""
        return {"autoreset_mode": AutoresetMode.SAME_STEP if self.autoreset else AutoresetMode.DISABLED}

    @property
    def unwrapped(self) -> Self:
        """This env."""
        return self

    def reset(self, seed: Seed = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        """Begin an episode in every env, and return observations (B, J, size) and infos.

        Args:
            seed: One seed for B unrelated networks, or B seeds for the networks that `parallel_env` gives for them.
                Default: None, which continues the last seed's sequence.
            options: Must be None or empty: the envs have no options, and reset together.
        """
        if options:
            raise ValueError(f"reset() takes no options, and resets all envs together; got {list(options)}")
        self.core.reset(seed)
        return self.core.observe(self._mean), self._build_infos(self.radio.last)

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Simulate one slot.

        Args:
            actions: Integers, shape (B, J), or (B, J, 2) with `action_mode="factored"`.

        Returns:
            Observations (B, J, size); rewards, terminations (never true) and truncations, each (B, J); and infos.
        """
        core, flat = self.core, flat_actions(self.scenario, actions)
        rewards, obs, infos = core.step(flat), core.observe(self._mean, flat), self._build_infos(self.radio.last)
        is_truncated = self.radio.slot_number == core.max_cycles
        if is_truncated and self.autoreset:
            core.begin_next_episode()
            infos["final_obs"], obs = obs, core.observe(self._mean)
        return obs, rewards, np.zeros(flat.shape, bool), np.full(flat.shape, is_truncated), infos

    def close(self) -> None:
        """Do nothing: the env holds no external resources."""

    def gains(self) -> Gains:
        """Return the linear gains that the next step will use, with a leading axis of B."""
        return self.radio.gains()

    def gain_matrix(self, channel: int) -> np.ndarray:
        """Return those gains on `channel`, as [env, receiver, transmitter]: the pairs, then the channel's CUs."""
        return self.radio.gain_matrix(channel)

    def state(self) -> np.ndarray:
        """Return the global states, shape (B, state size)."""
        return compute_global_state(self.radio)

    def _build_infos(self, slot: Slot) -> dict[str, Any]:
        return {
            "success": slot.success,
            "collision": slot.collision,
            "sinr_db": slot.sinr_db.copy(),
            "rate_bps": slot.rate * self.scenario.bandwidth_hz,
            "gain": slot.gain.copy(),
            "cu_rate_bps": slot.cu_rate * self.scenario.bandwidth_hz,
            **({name: bits.copy() for name, bits in slot.traffic.get_infos().items()} if slot.traffic else {}),
        }
