"""A trained policy under the protocol: `on`, `get_initial_state` and `compute_actions`."""

import copy
import pickle

import numpy as np
import pytest
import supersuit
import torch
from gymnasium.spaces import Discrete
from gymnasium.utils.env_checker import data_equivalence
from numpy.testing import assert_array_equal
from untrained import make_untrained_policy

from d2d_env import BatchedD2DEnv, MeanActionWrapper, d2d_v0
from d2d_env.core.settings import SettingsError
from rllib_models import load_policy
from rllib_models.actors.actor import Memory
from rllib_models.algorithms.models import build_actor
from rllib_models.policy import D2DPolicy

CELL = {"num_channels": 6, "num_pairs": 4, "num_power_levels": 8, "max_cycles": 12}


def make_greedy_policy(**actor_settings):
    policy = make_untrained_policy(CELL, **actor_settings)
    policy.greedy = True
    policy.actor.silent_logit.data -= 20  # Random weights may always choose silence.
    return policy


@pytest.mark.parametrize("actor_settings", [{}, {"shared": False}], ids=["shared", "per pair"])
def test_compute_actions_equals_torch_actor_across_autoresets(actor_settings):
    policy, env, memory = make_greedy_policy(**actor_settings), BatchedD2DEnv(3, mean_field=True, **CELL), Memory()
    obs, state = env.reset(0)[0], policy.get_initial_state(3)
    for slot in range(30):
        step = policy.actor.step(torch.from_numpy(obs), memory if slot % 12 else Memory())
        actions, state = policy.compute_actions(obs, state, None)
        assert_array_equal(actions, policy.actor.distribution(step.inputs).mode())
        obs, memory = env.step(actions)[0], step.memory


@pytest.mark.parametrize("actor_settings", [{}, {"kind": "mlp"}], ids=["spiking", "mlp"])
def test_compute_actions_is_pure(actor_settings):
    policy, env = make_untrained_policy(CELL, **actor_settings), BatchedD2DEnv(3, mean_field=True, **CELL)
    obs, state, calls = env.reset(0)[0], policy.get_initial_state(3), []
    for slot in range(6):
        inputs = copy.deepcopy((obs, state))
        result = policy.compute_actions(obs, state, np.random.default_rng(slot))
        assert data_equivalence((obs, state), inputs, exact=True)
        calls.append((slot, inputs, copy.deepcopy(result)))
        obs, state = env.step(result[0])[0], result[1]
    for slot, inputs, expected in reversed(calls):
        assert data_equivalence(policy.compute_actions(*inputs, np.random.default_rng(slot)), expected, exact=True)


def test_sampled_channels_follow_actor_distribution():
    policy = make_untrained_policy(CELL)
    obs = BatchedD2DEnv(1, mean_field=True, **CELL).reset(0)[0]
    expected = policy.actor.distribution(policy.actor(torch.from_numpy(obs))).channel_probs.detach().numpy()[0, 0]
    batch, state = np.repeat(obs, 8000, axis=0), policy.get_initial_state(8000)
    actions, _ = policy.compute_actions(batch, state, np.random.default_rng(0))
    assert np.bincount(actions[:, 0] // 8, minlength=7) / 8000 == pytest.approx(expected, abs=0.015)


def test_copies_from_other_physics_are_refused_until_bound_and_then_earn_full_return():
    physics = {"bandwidth_hz": 180e3, "max_power_dbm": 20, "max_sinr_db": 50}

    def compute_return(policy, env):
        obs, total = env.reset(seed=0)[0], 0
        while env.agents:
            obs, rewards, *_ = env.step(policy(copy.deepcopy(obs)))
            total += sum(rewards.values())
        return total

    policy, env = load_policy("builtin:general"), MeanActionWrapper(d2d_v0.parallel_env(**physics))
    with pytest.raises(ValueError, match=r"policy\.on\(env\)"):
        compute_return(policy, env)
    expected = compute_return(policy, policy.make_env(**physics))
    assert compute_return(policy.on(env), env) == compute_return(policy.on(env.scenario), env) == expected
    assert compute_return(policy.on(policy.scenario), env) < 0.9 * expected  # So the physics matter.


def test_compute_actions_refuses_mismatched_inputs():
    policy, obs = make_greedy_policy(), BatchedD2DEnv(2, mean_field=True, **CELL).reset(0)[0]
    for invalid, num_envs, message in [
        (obs[0], 2, r"shape \(num_envs, 4, 40\)"),
        (obs[..., :25], 2, r"shape \(num_envs, 4, 40\)"),
        (obs[:, :2], 1, r"shape \(num_envs, 4, 40\)"),
        (obs, 1, r"get_initial_state\(2\)"),
        (obs * np.nan, 2, "not finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            policy.compute_actions(invalid, policy.get_initial_state(num_envs), None)


def test_on_refuses_incompatible_envs():
    policy, two_by_two = make_greedy_policy(), {"num_channels": 2, "num_power_levels": 2}  # Both means have 5 values.
    for env in d2d_v0.parallel_env(), MeanActionWrapper(d2d_v0.parallel_env(**two_by_two), joint=True):
        with pytest.raises(ValueError, match="needs the mean action"):
            policy.on(env)
    with pytest.raises(SettingsError, match="action_mode='flat'"):
        policy.on(BatchedD2DEnv(mean_field=True, action_mode="factored"))
    with pytest.raises(TypeError, match="pass the scenario and call compute_actions"):
        policy.on(supersuit.pettingzoo_env_to_vec_env_v1(policy.make_env()))
    for trained, preset in (make_untrained_policy(features="decibels"), "adhoc"), (policy, "paper"):
        with pytest.raises(SettingsError, match="observation='local'"):
            trained.on(BatchedD2DEnv(mean_field=True, preset=preset))


def test_model_config_with_other_layout_of_same_size_is_refused():
    env = MeanActionWrapper(d2d_v0.parallel_env(num_channels=2, num_power_levels=40))
    assert env.action_space("pair_0") == Discrete(81)
    with pytest.raises(SettingsError, match="not those of the model config's env"):
        build_actor({"env": {"num_channels": 10, "num_power_levels": 8}}, env.observation_space("pair_0"), Discrete(81))


def negate_in_place(actor):
    for parameter in actor.network.parameters():
        parameter.data.neg_()


def replace_data(actor):
    for parameter in actor.network.parameters():
        parameter.data = -parameter.data


def replace_parameter(actor):
    actor.silent_logit = torch.nn.Parameter(actor.silent_logit + 500)


@pytest.mark.parametrize("edit", [negate_in_place, replace_data, replace_parameter])
@pytest.mark.parametrize(
    "clone", [lambda policy: policy, copy.deepcopy, lambda policy: pickle.loads(pickle.dumps(policy))]
)
def test_weight_edits_apply_to_next_call(edit, clone):
    policy = make_greedy_policy()
    obs = policy.make_env(num_channels=9).reset(seed=0)[0]
    before = policy(obs)
    policy = clone(policy)
    assert policy(obs) == before
    edit(policy.actor)
    reloaded = D2DPolicy(policy.scenario, policy.actor.settings, True, policy.actor.state_dict())
    reloaded.greedy = True
    assert policy(obs) == reloaded(reloaded.make_env(num_channels=9).reset(seed=0)[0]) != before
