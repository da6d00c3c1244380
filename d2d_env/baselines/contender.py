"""Baselines as policies, and `Contender`, which adds what an evaluation must know of a policy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from d2d_env.baselines.network import is_static
from d2d_env.batched import BatchedD2DEnv
from d2d_env.env_core import EnvCore
from d2d_env.observations import get_observation_size
from d2d_env.policy import Policy, check_observation_shape, get_env_core
from d2d_env.radio.simulator import Radio
from d2d_env.scenario import Scenario


@dataclass(frozen=True)
class Rule:
    """A `Policy` made of one function, (obs, state, rule, rng) -> (actions, state). Its initial state is None.

    The function reads the scenario, and the simulator if it needs true gains, from `rule`.
    """

    function: Callable[[np.ndarray, Any, Rule, np.random.Generator], tuple[np.ndarray, Any]]
    mean_field: bool = False
    joint: bool = False
    observation: str | None = None
    """The built-in observation whose parts the function reads, if any."""
    scenario: Any = None
    env: Any = None
    observation_sizes: tuple[int, ...] = ()

    @property
    def core(self) -> EnvCore:
        """The core of the bound env."""
        if self.env is None:
            raise ValueError("this baseline reads the simulator, so a scenario is not enough; bind it with on(env)")
        return self.env.core

    def on(self, target: Any) -> Rule:
        """Return a copy that is bound to an env or a `Scenario`."""
        if not isinstance(target, Scenario):
            core = get_env_core(target, self.mean_field, self.joint)
            size = core.observer.size + (core.mean_action.width if core.mean_action else 0)
            return replace(self, scenario=core.scenario, env=target.unwrapped, observation_sizes=(size,))
        if self.observation is None:
            return replace(self, scenario=target, env=None, observation_sizes=())
        scenario = target.replace(observation=self.observation)
        layouts = (scenario, target) if target.observes_reports else (scenario,)  # `reports` begins with `local`.
        sizes = {get_observation_size(layout, has_mean) for layout in layouts for has_mean in (self.mean_field, True)}
        return replace(self, scenario=scenario, env=None, observation_sizes=tuple(sorted(sizes)))

    def get_initial_state(self, num_envs: int) -> None:
        """Return None: the initial state has no history."""

    def compute_actions(self, obs: np.ndarray, state: Any, rng: np.random.Generator) -> tuple[np.ndarray, Any]:
        """Return flat actions (B, J) and the next state."""
        if self.scenario is None:
            raise ValueError("this baseline is not bound; use baselines_for(scenario), on(scenario) or on(env)")
        if self.observation_sizes:
            check_observation_shape(obs, self.scenario, self.observation_sizes)
        return self.function(obs, state, self, rng)

    def get_channel_shares(self, obs: np.ndarray) -> np.ndarray | None:
        """Return the share of each pair's neighbours on each channel, (B, J, I), or None without `mean_field`."""
        if not self.mean_field:
            return None
        return obs[..., -sum(self.scenario.codec.factors) :][..., : self.scenario.num_channels]


class Contender(NamedTuple):
    """A policy or a baseline as `evaluate` takes it. It implements `d2d_env.policy.Policy`.

    Attributes:
        act: A stateless function (obs, env, rng) -> flat actions, shape (B, J). `obs` has shape (B, J, size).
        mean_field: Whether the observations must include the mean action. Default: False.
        joint: Whether that mean is one histogram over flat actions. Default: False.
        observation: A built-in observation that replaces the scenario's. Default: None.
        knows: The information that it decides from, for the results table. Default: "".
        central: Whether one controller decides for all pairs. It may then silence a pair even without
            `allow_silence`. Default: False.
        policy: A `Policy`, which may have state, to use in place of `act`. Default: None.
    """

    act: Any = None
    mean_field: bool = False
    joint: bool = False
    observation: str | None = None
    knows: str = ""
    central: bool = False
    policy: Policy | None = None

    def make_env(self, scenario: Scenario, num_envs: int) -> BatchedD2DEnv:
        """Return `num_envs` envs of `scenario`, with flat actions and the observation that this contender needs."""
        observation, silence = self.observation or scenario.observation, self.central or scenario.allow_silence
        settings = dict(scenario.replace(action_mode="flat", observation=observation, allow_silence=silence))
        return BatchedD2DEnv(num_envs, mean_field=self.mean_field, joint=self.joint, **settings)

    def on(self, target: Any) -> Contender:
        """Return a copy that is bound to `target`: a D2D env, or a `Scenario` if it reads only its observations."""
        return self._replace(policy=self._get_policy().on(target))

    def get_initial_state(self, num_envs: int) -> Any:
        """Return the state of `num_envs` envs before their first slot."""
        return self._get_policy().get_initial_state(num_envs)

    def compute_actions(self, obs: np.ndarray, state: Any, rng: np.random.Generator) -> tuple[np.ndarray, Any]:
        """Return flat actions (B, J) and the next state, for observations (B, J, size)."""
        return self._get_policy().compute_actions(obs, state, rng)

    def _get_policy(self) -> Policy:
        return self.policy or Rule(partial(_call_act, self.act), self.mean_field, self.joint)


def _call_act(act: Callable, obs: np.ndarray, state: None, rule: Rule, rng: Any) -> tuple[np.ndarray, None]:
    """`act` gets a batched env, or else the core, which also has `num_envs`, `num_pairs`, `scenario` and `radio`."""
    return act(obs, rule.env if isinstance(rule.env, BatchedD2DEnv) else rule.core, rng), None


def _call_solver(solve: Callable, obs: np.ndarray, state: Any, rule: Rule, rng: Any) -> tuple[np.ndarray, Any]:
    """The state is the index of the last episode solved, and its actions."""
    core = rule.core
    if state is None or state[0] != core.episode_index or not is_static(core.scenario):
        state = core.episode_index, solve(core.radio)
    return state[1].copy(), state


def make_central_contender(solve: Callable[[Radio], np.ndarray], knows: str) -> Contender:
    """Wrap `solve(radio)`, which gives flat actions from the gains alone. Static gains are solved once."""
    return Contender(observation="local", knows=knows, central=True, policy=Rule(partial(_call_solver, solve)))
