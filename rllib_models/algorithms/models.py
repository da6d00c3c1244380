"""Builds the actor of both RLlib adapters from a model config."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space

from d2d_env.core.settings import Settings, SettingsError
from d2d_env.observations import extend_box
from d2d_env.observations.observer import Observer
from d2d_env.scenario import Scenario
from rllib_models.actors.actor import Actor
from rllib_models.actors.settings import ActorSettings, CriticSettings


class ModelSettings(Settings):
    """A model config. `env` holds the env's keywords, and `mean_field` says whether it has `MeanActionWrapper`."""

    env: Scenario = Scenario()
    mean_field: bool | None = None
    """None accepts the observation space of `env` both with and without the mean action."""
    actor: ActorSettings = ActorSettings()
    critic: CriticSettings = CriticSettings()


def build_actor(model_config: Mapping[str, Any], obs_space: Space, action_space: Space) -> tuple[Actor, CriticSettings]:
    """Build the actor for one pair's observations (D,) or a cell's (J, D). The spaces must match `model_config`."""
    settings = ModelSettings.parse(model_config)
    scenario, actor, shape = settings.env, settings.actor, obs_space.shape or (0,)
    spaces = {False: Observer(scenario).space}
    spaces[True] = extend_box(spaces[False], sum(scenario.codec.factors))
    mean_field = shape[-1:] == spaces[True].shape if settings.mean_field is None else settings.mean_field
    expected = spaces[mean_field]
    # The bounds differ between the parts of an observation, so they also reject another layout of the same size.
    if not (isinstance(obs_space, Box) and shape[-1:] == expected.shape and np.all(obs_space.low == expected.low)):
        raise SettingsError(
            f"observations of {shape[-1]} values are not those of the model config's env, which has "
            f"{spaces[False].shape[0]}, or {spaces[True].shape[0]} with mean_field; pass the env's keywords as 'env'"
        )
    if len(shape) == 1:  # RLlib's own samplers pass one pair's observation at a time, and no state.
        if action_space != Discrete(scenario.num_actions):
            raise SettingsError(f"the actor needs the flat actions of the model config's env, not {action_space}")
        if actor.memory:
            raise SettingsError("actor.memory=true has no effect under RLlib's own samplers; remove it")
        if actor.shared is False:
            raise SettingsError("actor.shared=false has no effect under RLlib's own samplers; use a policy per pair")
        actor = actor.model_copy(update={"shared": True, "memory": False})
    return Actor(scenario, actor, shape[-1], mean_field), settings.critic
