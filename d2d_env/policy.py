"""The protocol that trained policies and baselines share: state is passed in and returned."""

from typing import Any, Protocol

import numpy as np

from d2d_env.core.settings import SettingsError
from d2d_env.env_core import EnvCore
from d2d_env.scenario import Scenario


class Policy(Protocol):
    """A trained policy or a baseline. B is the number of envs, and J the number of pairs in each."""

    def on(self, target: Any) -> Policy:
        """Return a copy that is bound to `target`: a D2D env (parallel, AEC, wrapped or batched) or a `Scenario`."""

    def get_initial_state(self, num_envs: int) -> Any:
        """Return the state of `num_envs` envs before their first slot. Its contents are private to the policy."""

    def compute_actions(self, obs: np.ndarray, state: Any, rng: np.random.Generator) -> tuple[np.ndarray, Any]:
        """Decide one slot. The call modifies neither the policy, `obs` nor `state`.

        Args:
            obs: Observations, shape (B, J, size).
            state: The result of `get_initial_state`, or of the previous slot's call. It remains valid across a reset.
            rng: The source of all random numbers.

        Returns:
            Flat int64 actions, shape (B, J), and the next state.
        """


def get_env_core(env: Any, mean_field: bool, joint: bool = False) -> EnvCore:
    """Return the core of a D2D env. The env must take flat actions and, with `mean_field`, append the mean action."""
    core = getattr(getattr(env, "unwrapped", None), "core", None)
    if not isinstance(core, EnvCore):
        raise TypeError(
            f"on() takes a D2D env or a Scenario, not {type(env).__name__}; "
            "for a vector env, pass the scenario and call compute_actions()"
        )
    if core.scenario.action_mode != "flat":
        raise SettingsError("a policy gives flat actions, so its env needs action_mode='flat'")
    if mean_field and (core.mean_action is None or core.mean_action.is_joint != joint):
        raise ValueError(
            f"this policy needs the mean action with joint={joint}; "
            "use MeanActionWrapper(env), BatchedD2DEnv(mean_field=True) or make_env()"
        )
    return core


def check_observation_shape(obs: np.ndarray, scenario: Scenario, sizes: tuple[int, ...]) -> None:
    """Raise a `ValueError` unless `obs` has the shape (B, J, size) with one of `sizes`."""
    if obs.ndim != 3 or obs.shape[1] != scenario.num_pairs or obs.shape[2] not in sizes:
        raise ValueError(
            f"obs must have shape (num_envs, {scenario.num_pairs}, {' or '.join(map(str, sizes))}), not {obs.shape}; "
            "for another scenario use on(env), and make_env() gives a matching env"
        )
