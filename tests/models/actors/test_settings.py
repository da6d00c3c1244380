"""How the actor's settings select an architecture, and which settings are refused."""

import re

import pytest
import torch

from d2d_env import BatchedD2DEnv, MeanActionWrapper, Scenario, d2d_v0
from d2d_env.core.settings import SettingsError
from rllib_models.actors.actor import Actor, Memory
from rllib_models.actors.settings import ActorSettings, drop_unused_actor_settings
from rllib_models.algorithms.models import build_actor

CELL = {"num_channels": 4, "num_pairs": 3}


class LinearNetwork(torch.nn.Linear):
    pass


ARCHITECTURES = {
    "EventNetwork": {},
    "PopulationNetwork": {"event_driven": False},
    "MLP": {"kind": "mlp"},
    "ComparatorMLP": {"kind": "mlp", "event_driven": True},
    "CustomNetwork": {"network": LinearNetwork},
}
HYPERPARAMETERS = [
    *({"hidden": widths} for widths in ([], [5], [32, 32])),
    *({"event": {key: value}} for key, value in {"comparators": 3, "leaky_share": 0.5}.items()),
    *({"spiking": {key: value}} for key, value in {"threshold": 0.4, "time_steps": 2}.items()),
    {"spike_penalty": 0.1},
    {"features": "decibels"},
]


def resolve_settings(values, in_order=True):
    return ActorSettings.parse(values).resolve(Scenario(), in_order)


def compute_loss(values, obs):
    torch.manual_seed(0)
    actor = Actor(Scenario(**CELL), ActorSettings.parse(values), obs.shape[-1], False)
    inputs = actor.step(obs, actor.step(obs, Memory()).memory).inputs
    return type(actor.network).__name__, (inputs.sum() + actor.compute_penalty(actor.distribution(inputs))).item()


@pytest.mark.parametrize("change", HYPERPARAMETERS, ids=str)
@pytest.mark.parametrize("network_class", ARCHITECTURES)
def test_hyperparameter_is_refused_by_name_or_changes_the_same_architecture(network_class, change):
    env = BatchedD2DEnv(8, **CELL)
    env.reset(0)
    obs, base = torch.from_numpy(env.step([[0, 40, 80]] * 8)[0]), ARCHITECTURES[network_class]
    try:
        actual_class, loss = compute_loss(base | change, obs)
    except SettingsError as error:
        if str(error).startswith(f"actor.{next(iter(change))}"):
            return
        raise
    assert actual_class == network_class
    assert loss != compute_loss(base, obs)[1]


@pytest.mark.parametrize("hidden", [[], [32, 32]])
def test_event_driven_actor_refuses_other_depths_with_remedy(hidden):
    with pytest.raises(SettingsError, match=rf"{re.escape(f'actor.hidden={hidden}')} .* actor.event_driven=false"):
        resolve_settings({"hidden": hidden})


@pytest.mark.parametrize(
    ("values", "key", "remedy"),
    [
        ({"spiking": {"threshold": 0.4}}, "spiking.threshold", "actor.event_driven=false"),
        ({"kind": "mlp", "spiking": {"time_steps": 2}}, "spiking.time_steps", "actor.kind=spiking"),
        ({"kind": "mlp", "spike_penalty": 1}, "spike_penalty", "actor.kind=spiking"),
        ({"kind": "mlp", "event_driven": True, "event": {"leaky_share": 0}}, "event.leaky_share", "actor.kind=spiking"),
        ({"event_driven": False, "event": {"comparators": 3}}, "event.comparators", "actor.event_driven=true"),
        ({"memory": False, "event": {"leaky_share": 0}}, "event.leaky_share", "actor.memory=true"),
        ({"form": "flat", "features": "decibels"}, "features", "actor.form=per_channel"),
        ({"network": "mine.py:Net", "hidden": [4]}, "hidden", "remove actor.network"),
        ({"network": "mine.py:Net", "kind": "mlp"}, "kind", "remove actor.network"),
        ({"network": "mine.py:Net", "event_driven": True}, "event_driven", "remove actor.network"),
        (
            {"event_driven": False, "spiking": {"coding": "probabilistic", "encoder_charge": 0}},
            "spiking.encoder_charge",
            "coding=regular",
        ),
        ({"shared": False, "spiking": {"time_steps": 1, "voltage_decay": 0}}, "spiking.voltage_decay", "time_steps"),
    ],
)
def test_unused_setting_is_refused_with_remedy_and_can_be_dropped(values, key, remedy):
    with pytest.raises(SettingsError, match=f"^actor.{key} has no effect on .*{remedy}"):
        resolve_settings(values)
    architecture = ActorSettings.parse(values).fill_defaults(Scenario()).architecture
    assert resolve_settings(drop_unused_actor_settings(values, Scenario())).architecture == architecture
    assert drop_unused_actor_settings(values, Scenario(), keep=[f"actor.{key}"]) == values


@pytest.mark.parametrize(
    ("values", "in_order", "expected"),
    [
        ({}, True, "event-driven spiking network (per channel, shared)"),
        ({}, False, "population-coded spiking network (per channel, shared)"),
        ({"form": "flat", "shared": False}, True, "population-coded spiking network (flat, per pair)"),
        ({"kind": "mlp"}, True, "MLP (per channel, shared)"),
        ({"kind": "mlp", "event_driven": True}, True, "comparator MLP (per channel, shared)"),
        ({"network": "mine.py:Net"}, True, "custom network mine.py:Net (per channel, shared)"),
    ],
)
def test_resolved_settings_describe_the_architecture_and_resolve_to_themselves(values, in_order, expected):
    settings = resolve_settings(values, in_order)
    assert settings.description == expected
    assert resolve_settings(settings.model_dump()) == settings


@pytest.mark.parametrize("has_wrapper", [False, True])
def test_model_config_mean_field_must_match_observation_space(has_wrapper):
    env = MeanActionWrapper(d2d_v0.parallel_env(**CELL)) if has_wrapper else d2d_v0.parallel_env(**CELL)
    spaces = env.observation_space("pair_0"), env.action_space("pair_0")
    for declared in {}, {"mean_field": has_wrapper}:
        assert build_actor({"env": CELL, **declared}, *spaces)[0].mean_field == has_wrapper
    with pytest.raises(SettingsError, match="mean_field"):
        build_actor({"env": CELL, "mean_field": not has_wrapper}, *spaces)


@pytest.mark.parametrize(("key", "value"), [("memory", True), ("shared", False)])
def test_model_config_refuses_settings_that_rllib_samplers_ignore(key, value):
    env = d2d_v0.parallel_env()
    with pytest.raises(SettingsError, match=f"actor.{key}=.* has no effect"):
        build_actor({"actor": {key: value}}, env.observation_space("pair_0"), env.action_space("pair_0"))


def test_rl_module_refuses_spike_penalty():
    from rllib_models.algorithms.rl_module import D2DModule

    env = d2d_v0.parallel_env()
    spaces = {"observation_space": env.observation_space("pair_0"), "action_space": env.action_space("pair_0")}
    with pytest.raises(SettingsError, match="spike_penalty has no effect"):
        D2DModule(**spaces, model_config={"actor": {"spike_penalty": 0.1}})


def test_error_names_the_replacement_of_each_renamed_feature():
    with pytest.raises(SettingsError, match=r"'worth' to 'utility', 'usual_regret' to 'long_term_regret'$"):
        ActorSettings.parse({"features": ["worth", "rate", "usual_regret"]})
    with pytest.raises(SettingsError, match="unknown feature 'utilty'; did you mean 'utility'"):
        ActorSettings.parse({"features": ["utilty"]})
