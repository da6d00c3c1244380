"""A trained D2D actor, as `load_policy` returns it."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pettingzoo import AECEnv, ParallelEnv

from d2d_env import MeanActionWrapper, d2d_v0
from d2d_env.baselines import Contender
from d2d_env.core.settings import SettingsError
from d2d_env.observations import get_observation_size
from d2d_env.policy import check_observation_shape, get_env_core
from d2d_env.scenario import Scenario
from rllib_models.actors.actor import Actor
from rllib_models.actors.quick import InferenceState, NumpyInference
from rllib_models.actors.settings import ActorSettings
from rllib_models.sessions import EnvSession, ScenarioSession

_FLAT_LAYOUT = ("num_channels", "num_power_levels", "allow_silence", "frequency_selective")
"""The settings that, with the observation, fix the indices of a flat network's inputs and outputs."""

_MAX_SESSIONS = 32
"""The number of envs from `make_env` that a policy keeps alive. It refuses the observations of older ones."""


class D2DPolicy:
    """A trained actor as a `d2d_env.policy.Policy`, which can also be called with one env's observations.

    It samples the channel, which breaks ties between pairs, and takes that channel's median level.

    Attributes:
        scenario: The scenario that it is bound to: that of training, unless `on` gave another.
        mean_field: Whether its observations include the mean action.
        greedy: Set it to take the most probable channel. Default: False.
    """

    def __init__(
        self, scenario: Scenario, settings: ActorSettings, mean_field: bool, weights: Mapping[str, Any]
    ) -> None:
        self.scenario, self.mean_field, self.greedy = scenario.replace(action_mode="flat"), mean_field, False
        weights = {name: torch.as_tensor(values) for name, values in weights.items()}
        with torch.random.fork_rng(devices=[]):  # Initial weights must not consume the caller's random numbers.
            actor = Actor(self.scenario, settings, get_observation_size(scenario, mean_field), mean_field)
        expected = {name: values.shape for name, values in actor.state_dict().items()}
        if expected != {name: values.shape for name, values in weights.items()}:
            raise SettingsError("the weights do not fit the actor that the config describes")
        actor.load_state_dict(weights)
        self._inference, self._rng = NumpyInference(actor), np.random.default_rng(0)
        self._env_sessions: list[EnvSession] = []
        self._scenario_session: ScenarioSession | None = None

    @property
    def actor(self) -> Actor:
        """The torch module. An edit of its weights applies from the next slot."""
        return self._inference.actor

    def on(self, target: Any) -> D2DPolicy:
        """Return a policy that shares these weights and is bound to `target`. It inherits `greedy`, and has seed 0.

        Args:
            target: A D2D env (parallel, AEC, wrapped or batched), or a `Scenario`. With a scenario, each call of the
                policy must be the next slot of one env.
        """
        core = None if isinstance(target, Scenario) else get_env_core(target, self.mean_field)
        policy = copy.copy(self)
        policy.scenario = core.scenario if core else target.replace(action_mode="flat")
        policy._inference, policy._rng = self._build_inference(policy.scenario), np.random.default_rng(0)
        aec_env = target if isinstance(target, AECEnv) else None
        policy._env_sessions = [EnvSession(policy._inference, core, aec_env)] if core else []
        policy._scenario_session = None if core else ScenarioSession(policy._inference)
        return policy

    def get_initial_state(self, num_envs: int) -> InferenceState:
        """Return the state of `num_envs` envs before their first slot."""
        return self._inference.get_initial_state(num_envs * self.scenario.num_pairs)

    def compute_actions(
        self, obs: np.ndarray, state: InferenceState, rng: np.random.Generator
    ) -> tuple[np.ndarray, InferenceState]:
        """Decide one slot in B envs of `scenario`. The call modifies neither the policy, `obs` nor `state`.

        Args:
            obs: Observations, shape (B, J, size).
            state: The result of `get_initial_state(B)`, or of the previous slot's call.
            rng: The source of the random numbers. It is not used if `greedy` is set.

        Returns:
            Flat int64 actions, shape (B, J), and the next state.
        """
        obs = np.ascontiguousarray(obs, np.float32)
        check_observation_shape(obs, self.scenario, (self.actor.obs_size,))
        return self._inference(obs, state, None if self.greedy else rng.random(obs.shape[:2], np.float32))

    def make_env(self, render_mode: str | None = None, **overrides: Any) -> ParallelEnv:
        """Return a PettingZoo env with flat actions and the policy's observation, and bind `policy(obs)` to it.

        Args:
            render_mode: None, "human" or "rgb_array". Default: None.
            **overrides: Fields of `Scenario` that replace those of `scenario`.
        """
        env: ParallelEnv = d2d_v0.parallel_env(render_mode, **dict(self.scenario.replace(**overrides)))
        env = MeanActionWrapper(env) if self.mean_field else env
        core = get_env_core(env, self.mean_field)
        session = EnvSession(self._build_inference(core.scenario), core)
        self._env_sessions = [*self._env_sessions, session][-_MAX_SESSIONS:]
        return env

    def seed(self, seed: int) -> None:
        """Restart the random numbers of `policy(obs)` from `seed`."""
        self._rng = np.random.default_rng(seed)
        for session in self._env_sessions:
            session.clear_draws()

    def contender(self) -> Contender:
        """Return the policy for `d2d_env.metrics.evaluate`, on any scenario that its weights fit."""
        is_built_in = self.scenario.observation in ("local", "paper", "reports")
        knows = ["own measurements" if is_built_in else "its own observation"]
        knows += ["the mean action"] * self.mean_field + ["neighbours' reports"] * self.scenario.observes_reports
        return Contender(mean_field=self.mean_field, knows=", ".join(knows), policy=self)

    def __call__(self, obs: Any) -> Any:
        """Return flat actions for the current slot of the env from `make_env` or `on`. The policy keeps the state.

        Args:
            obs: PettingZoo's dict, for any of the pairs; or an array (..., J, size) for all of them; or, after
                `on(aec_env)`, the selected agent's observation. The actions come in the same form.

        Raises:
            ValueError: If the call is not tied to exactly one env.
        """
        if isinstance(obs, Mapping) and not obs:
            return {}
        rng = None if self.greedy else self._rng
        if self._env_sessions:
            return self._select_session(obs).get_actions(obs, rng)
        if self._scenario_session:
            return self._scenario_session.get_actions(obs, rng)
        raise ValueError("policy(obs) is not bound to an env; use policy.make_env(), or policy = policy.on(env)")

    def _select_session(self, obs: Any) -> EnvSession:
        """Select the newest env that is in an episode, or else the newest."""
        running = [session for session in self._env_sessions if session.core.is_running]
        *older, newest = running or self._env_sessions[-1:]
        for session in older:
            if session.is_current(obs) and newest.is_current(obs):  # The same seed: the call may be for either env.
                if session.core.scenario != newest.core.scenario:
                    raise ValueError("several envs from make_env() are in an episode; use one policy.on(env) for each")
                session.get_actions(obs, None)  # Their actions are equal, and both states must advance.
        return newest

    def _build_inference(self, scenario: Scenario) -> NumpyInference:
        self._check_scenario(scenario)
        return NumpyInference(self.actor.on(scenario))

    def _check_scenario(self, scenario: Scenario) -> None:
        """Raise a `SettingsError` if the weights do not fit `scenario`."""
        settings, trained = self.actor.settings, self.scenario
        fixed_keys = [] if settings.shared else ["num_pairs"]
        if not (isinstance(settings.features, tuple) and scenario.observation in ("local", "reports")):
            fixed_keys += ["observation"]
        if settings.form == "flat":
            fixed_keys += [*_FLAT_LAYOUT, *["num_reports"] * trained.observes_reports]
            if (scenario.cus_per_channel > 0) != (trained.cus_per_channel > 0):
                fixed_keys += ["num_base_stations", "downlink"]
            if (scenario.traffic is None) != (trained.traffic is None):
                fixed_keys += ["traffic"]
        for key in fixed_keys:
            if getattr(scenario, key) != getattr(trained, key):
                raise SettingsError(f"this actor works only with {key}={getattr(trained, key)!r}, as in training")
