"""The D2D cell for PettingZoo: `parallel_env(...)`, and `env(...)` for the AEC form."""

import os
import struct
from collections.abc import Mapping
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np
from gymnasium import logger
from gymnasium.spaces import Space
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import parallel_to_aec_wrapper
from pettingzoo.utils.env_logger import EnvLogger

from d2d_env.actions import flat_actions, make_action_space
from d2d_env.core.settings import SettingsError
from d2d_env.env_core import EnvCore
from d2d_env.files.position_files import write_positions
from d2d_env.mean_action import MeanAction
from d2d_env.observations.state import compute_global_state, make_state_space
from d2d_env.radio.gains import Gains
from d2d_env.radio.slot import RATE, SUCCESS
from d2d_env.scenario import Scenario

Infos = dict[str, dict[str, Any]]

_EPISODE_ATTRIBUTES = "agents", "num_agents", "agent_selection", "rewards", "terminations", "truncations", "infos"


def _get_single_action(actions: Mapping[str, Any]) -> tuple:
    return (actions["pair_0"],)


class D2DParallelEnv(ParallelEnv):
    """One network as a PettingZoo `ParallelEnv`, with one agent per pair: "pair_0", "pair_1", and so on.

    Args:
        render_mode: None, "human" or "rgb_array". Default: None.
        **settings: Fields of `Scenario`.
    """

    metadata: ClassVar[dict[str, Any]] = {
        "name": "d2d_v0",
        "render_modes": ["human", "rgb_array"],
        "render_fps": 5,
        "is_parallelizable": True,
    }

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise SettingsError(f"render_mode must be None or one of {self.metadata['render_modes']}: {render_mode!r}")
        self.render_mode = render_mode
        self.scenario = scenario = Scenario.parse(settings)
        self.core = EnvCore(scenario, 1)
        self.radio = self.core.radio
        self.possible_agents = [f"pair_{j}" for j in range(scenario.num_pairs)]
        self.agents: list[str] = []
        self.observation_spaces = dict.fromkeys(self.possible_agents, self.core.observer.space)
        self.action_spaces = {agent: make_action_space(scenario) for agent in self.possible_agents}
        self.state_space = make_state_space(scenario)
        self._get_ordered_actions = itemgetter(*self.possible_agents) if scenario.num_pairs > 1 else _get_single_action
        self._actions, self._format = np.empty((1, scenario.num_pairs), np.int64), f"{scenario.num_pairs}q"
        self._is_flat, self._bandwidth_hz = scenario.action_mode == "flat", scenario.bandwidth_hz
        self._all_false = dict.fromkeys(self.possible_agents, False)

        # For MeanActionWrapper.
        self.action_factors = scenario.codec.factors
        self.num_flat_actions = scenario.num_actions
        self.num_neighbors = scenario.num_neighbors

    def observation_space(self, agent: str) -> Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict[str, np.ndarray], Infos]:
        """Begin an episode. Without a `seed`, it is the next of the last seed's sequence. `options` is ignored."""
        return self.reset_with_mean(seed, None)

    def reset_with_mean(self, seed: int | None, mean: MeanAction | None) -> tuple[dict[str, np.ndarray], Infos]:
        """Reset, and append `mean` to the observations. `MeanActionWrapper` calls this."""
        self.core.reset(seed)
        self.agents = self.possible_agents.copy()
        if self.render_mode == "human":
            self.render()
        return dict(zip(self.agents, self.core.observe(mean)[0], strict=True)), self._build_infos()

    def step(
        self, actions: Mapping[str, Any], mean: MeanAction | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """Simulate one slot. `MeanActionWrapper` passes `mean`, which is appended to the observations."""
        agents = self.possible_agents
        if not self.agents:
            self.core.refuse_step()
        flat = self._flatten_actions(actions)
        rewards = dict(zip(agents, self.core.step(flat).tolist()[0]))  # noqa: B905
        truncations = self._all_false.copy()
        if self.radio.slot_number == self.core.max_cycles:
            self.agents, truncations = [], dict.fromkeys(agents, True)
        if self.render_mode == "human":
            self.render()
        obs = dict(zip(agents, self.core.observe(mean, flat)[0]))  # noqa: B905
        return obs, rewards, self._all_false.copy(), truncations, self._build_infos()

    def state(self) -> np.ndarray:
        """Return the global state, for centralised critics."""
        return compute_global_state(self.radio)[0]

    def render(self) -> np.ndarray | None:
        """Draw the last slot: as uint8 (height, width, 3), or in a window that `reset` and `step` update."""
        if self.render_mode is None:
            logger.warn("render() draws nothing, because the env was made without a render_mode")
            return None
        from d2d_env.rendering import frames

        frame = np.array(frames.draw_frame(self.radio))
        if self.render_mode == "rgb_array":
            return frame
        frames.show_frame(frame, self._window_name, 1 / self.metadata["render_fps"])
        return None

    def close(self) -> None:
        if self.render_mode == "human":
            from d2d_env.rendering import frames

            frames.close_window(self._window_name)

    @property
    def _window_name(self) -> str:
        return f"d2d_v0 at {id(self):#x}"

    def save_topology(self, path: str | os.PathLike[str]) -> None:
        """Write the positions and the shadowing's seed to a new CSV file, which `positions=path` loads."""
        self.radio.require_reset("save_topology()")
        write_positions(self.radio.topology.get_positions(0), path)

    def gains(self) -> Gains:
        """Return the linear gains that the next step will use."""
        return Gains._make(None if part is None else part[0] for part in self.radio.gains())

    def gain_matrix(self, channel: int) -> np.ndarray:
        """Return those gains on `channel`, as [receiver, transmitter]: the pairs, then the channel's CUs."""
        return self.radio.gain_matrix(channel)[0]

    def agent_positions(self) -> np.ndarray:
        """Return the position of each transmitter, or downlink receiver, in metres from the first BS: (J, 2)."""
        self.radio.require_reset("agent_positions()")
        return self.radio.topology.pairs_m[0]

    def check_action(self, agent: str, action: Any) -> None:
        """Raise a `ValueError` unless `action` is in the agent's space."""
        if self._is_flat and type(action) in (int, np.int64) and 0 <= action < self.num_flat_actions:
            return  # The common case, at a fraction of the cost of `space.contains`.
        space, array = self.action_spaces[agent], np.asarray(action)
        if array.dtype.kind not in "iu" or not space.contains(array.astype(np.int64)):
            raise ValueError(f"action {action!r} of {agent} is not in {space}")

    def _flatten_actions(self, actions: Mapping[str, Any]) -> np.ndarray:
        agents = self.possible_agents
        try:
            if self._is_flat:  # A fraction of the cost of a new array, and as strict.
                struct.pack_into(self._format, self._actions, 0, *self._get_ordered_actions(actions))
            else:
                self._actions[:] = flat_actions(self.scenario, [self._get_ordered_actions(actions)])
            if len(actions) == len(agents):
                return self._actions
        except LookupError, TypeError, ValueError, struct.error:
            pass
        # Find the invalid action, off the hot path.
        if not isinstance(actions, Mapping):
            raise TypeError(f"actions must be a dict from agent to action, not {type(actions).__name__}")
        if unknown := [agent for agent in actions if agent not in self.action_spaces]:
            raise ValueError(f"got an action for {unknown[0]!r}, but the agents are pair_0..{agents[-1]}")
        for agent in agents:
            if agent not in actions:
                raise ValueError(f"the action of {agent} is missing")
            self.check_action(agent, actions[agent])
        return flat_actions(self.scenario, [[np.asarray(actions[agent], np.int64) for agent in agents]])

    def _build_infos(self) -> Infos:
        bandwidth_hz, infos = self._bandwidth_hz, {}
        columns = self.radio.last.pairs[SUCCESS : RATE + 1, 0].tolist()
        for agent, success, collision, sinr, rate in zip(self.possible_agents, *columns):  # noqa: B905
            infos[agent] = {
                "success": success == 1.0,
                "collision": collision == 1.0,
                "sinr_db": sinr,
                "rate_bps": rate * bandwidth_hz,
            }
        if traffic := self.radio.last.traffic:
            for name, bits in traffic.get_infos().items():
                for info, value in zip(infos.values(), bits[0].tolist(), strict=True):
                    info[name] = value
        return infos


class D2DAECEnv(parallel_to_aec_wrapper):
    """The AEC form: the pairs act in turn, and the slot is simulated after the last one.

    It raises PettingZoo's order errors itself, because `OrderEnforcingWrapper` would slow every attribute access.
    """

    def __getattr__(self, name: str) -> Any:
        if name in _EPISODE_ATTRIBUTES:
            raise AttributeError(f"{name} cannot be accessed before reset")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def observe(self, agent: str) -> np.ndarray:
        if self.env.core.observation is None:
            EnvLogger.error_observe_before_reset()
        return self._observations[agent].copy()

    def step(self, action: Any) -> None:
        if self.env.core.observation is None:
            EnvLogger.error_step_before_reset()
        if not self.agents:
            self.env.core.refuse_step()
        if not self.truncations[self.agent_selection]:
            self.env.check_action(self.agent_selection, action)
        super().step(action.copy() if isinstance(action, np.ndarray) else action)


parallel_env = D2DParallelEnv


def env(**settings: Any) -> AECEnv:
    """Return the AEC form of `parallel_env(**settings)`. An invalid action is refused at its own turn."""
    return D2DAECEnv(parallel_env(**settings))


raw_env = env  # PettingZoo's name for the AEC env without wrappers, of which `env` adds none.
