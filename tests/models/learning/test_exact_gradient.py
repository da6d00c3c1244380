"""Action values against the real env, the expected gain against every joint action, and advantages against a loop."""

import itertools

import numpy as np
import pytest
import torch
from absent_cus import CASE, write_tracks
from env_cases import build_network_strategy, build_radio_strategy, limit_examples
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from untrained import make_untrained_policy

from d2d_env import BatchedD2DEnv, Scenario
from d2d_env.actions import ActionCodec
from d2d_env.rewards import compute_reward_per_bit
from rllib_models.actors.critics import CentralCritic, ValueCritic
from rllib_models.actors.distribution import ChannelLevel, LevelAxis
from rllib_models.actors.settings import CriticSettings
from rllib_models.learning.action_values import bin_power_levels, write_action_values
from rllib_models.learning.advantages import compute_discounts, compute_future_gae
from rllib_models.learning.expected_reward import compute_expected_reward, compute_opportunity_cost
from rllib_models.learning.learners import PPOLearner
from rllib_models.learning.objective_weights import ObjectiveWeights
from rllib_models.learning.rollouts import Sampler, get_sequence_length
from rllib_models.learning.settings import PPOSettings

TRAFFIC = {"traffic": {"packet_bits": 300_000, "packets_per_s": 150, "deadline_s": 0.05}}


def check_action_values(case, seed=0, fairness=0):
    """Every env of the batch is the same network, and tries another action of one pair."""
    s = Scenario.parse(case | {"allow_silence": True})
    levels, rng = bin_power_levels(s).levels, np.random.default_rng(seed)
    candidates = [*(i * s.num_power_levels + level for level in levels for i in range(s.num_channels)), s.codec.silent]
    count = s.num_pairs * len(candidates)
    env, success_counts = BatchedD2DEnv(count, **dict(s)), 0
    env.reset([seed] * count)
    weights = ObjectiveWeights(env, PPOSettings(fairness=fairness))
    for _ in range(3):
        success = env.step(np.tile(rng.integers(s.num_actions, size=s.num_pairs), (count, 1)))[4]["success"]
        weights.record_successes(success)
        success_counts = success_counts + success
    sampled = np.tile(rng.integers(s.num_actions, size=s.num_pairs), (count, 1))
    values = np.empty((len(levels), count, s.num_pairs, s.num_channels), np.float32)
    write_action_values(env.radio, sampled, levels, weights.compute_weights(env.radio), 0.5, values)

    actions = (sampled if s.pairs_interfere else np.full_like(sampled, s.codec.silent)).reshape(
        s.num_pairs, len(candidates), -1
    )
    for j in range(s.num_pairs):
        actions[j, :, j] = candidates
    if s.traffic:
        bit_values, backlogged = (
            compute_reward_per_bit(env.radio.queues.bits, env.radio.queues.age, s),
            env.radio.queues.bits[0] > 0,
        )
    infos = env.step(actions.reshape(count, -1))[4]
    totals = infos["gain"] + fairness * (infos["success"] * (success_counts == 0)).sum(axis=1)
    if s.traffic:
        totals += (bit_values * infos["delivered_bits"] - env.radio.last.rate).sum(axis=1)
    totals, pairs = totals.reshape(s.num_pairs, -1), backlogged if s.traffic else slice(None)
    true = (totals[:, :-1] - totals[:, -1:]).reshape(s.num_pairs, len(levels), -1).swapaxes(0, 1)
    np.testing.assert_allclose(values[:, 0, pairs], 0.5 * true[:, pairs], atol=1e-3)
    return true[:, pairs]


@limit_examples(30)
@given(build_radio_strategy(levels=12) | build_network_strategy(levels=12), st.integers(0, 99))
def test_action_values_match_env_gain(case, seed):
    check_action_values(case, seed)


@pytest.mark.parametrize(
    "case",
    [
        TRAFFIC,
        TRAFFIC | {"access": "sharing"},
        {"preset": "highway", "num_power_levels": 3},
        {"preset": "multicell"},
        {"num_base_stations": 3, "access": "sharing", "csi_error_db": 3, "csi_delay_slots": 1},
    ],
    ids=["traffic", "traffic with sharing", "highway", "downlink", "cells, measured badly"],
)
def test_action_values_match_env_gain_with_traffic_and_other_networks(case):
    case = {"num_pairs": 10, "num_channels": 2, "num_power_levels": 4} | case
    assert max(check_action_values(case, seed).max() for seed in range(5)) > 1


@pytest.mark.parametrize("access", ["collision", "sharing"])
def test_action_values_ignore_absent_cu(access, tmp_path):
    values = check_action_values(CASE | {"tracks": write_tracks(tmp_path), "access": access})
    assert values[:, 0, 0].max() > 9


@pytest.mark.parametrize("access", ["collision", "sharing"])
def test_fairness_bonus_applies_to_unserved_pair(access):
    case = {"num_pairs": 5, "num_channels": 3, "num_power_levels": 4, "access": access}
    bonuses = [check_action_values(case, seed, fairness=2) - check_action_values(case, seed) for seed in range(5)]
    assert np.max(bonuses) == pytest.approx(2)


@pytest.mark.parametrize(
    "case", [{"num_power_levels": count} for count in (1, 2, 9, 30, 900)] + [{"power_levels": "db"}]
)
def test_each_level_bin_contains_its_evaluated_level(case):
    levels, starts = bin_power_levels(s := Scenario.parse(case))
    assert starts[0] == 0
    assert ((starts <= levels) & (levels < np.append(starts[1:], s.num_power_levels))).all()


@pytest.mark.parametrize("cost", [None, 0, 1.5])
@pytest.mark.parametrize("silence", [True, False])
def test_expected_reward_and_gradient_match_enumeration(cost, silence):
    torch.manual_seed(0)
    pairs, channels, levels, starts = 4, 2, 3, torch.tensor([0, 2])
    inputs = torch.randn(pairs, 2 * channels + silence + 1, dtype=torch.float64, requires_grad=True)
    policy = ChannelLevel(inputs, ActionCodec(channels, levels, silence), LevelAxis([1, 2, 3]))
    values, active = torch.randn(2, pairs, channels, dtype=torch.float64), torch.tensor([1.0, 1, 0, 1])
    probs, joint = policy.compute_flat_log_probs().exp(), list(itertools.product(range(6 + silence), repeat=pairs))
    rewards = np.zeros((len(joint), pairs))
    for n, actions in enumerate(joint):
        on = {j: divmod(action, levels) for j, action in enumerate(actions) if active[j] and action < 6}
        for j, (channel, level) in on.items():
            collides = cost is not None and sum(other == channel for other, _ in on.values()) > 1
            rewards[n, j] = -cost if collides else values[int(level >= 2), j, channel]
    true = probs[torch.arange(pairs), torch.tensor(joint)].prod(dim=1) @ torch.from_numpy(rewards)
    actual = compute_expected_reward(policy, values, starts, active, cost).reward
    torch.testing.assert_close(actual, true)
    torch.testing.assert_close(*(torch.autograd.grad(one.sum(), inputs, retain_graph=True) for one in (actual, true)))


def test_opportunity_cost_matches_manual_calculation():
    """Pair 0 holds channel 0, pair 1 holds channel 1, and pair 2 is silent."""
    logits = 40 * torch.eye(3)
    policy = ChannelLevel(torch.cat([logits, torch.zeros(3, 3)], dim=1), ActionCodec(2, 1, True), LevelAxis([1]))
    values, active = torch.tensor([[[5.0, 9], [4, 1], [2, -3]]]), torch.ones(3)
    result = compute_expected_reward(policy, values, torch.tensor([0]), active, 0)
    torch.testing.assert_close(
        compute_opportunity_cost(result, values, active), torch.tensor([[3.0, 0], [2, 4], [3, 4]]), atol=1e-3, rtol=0
    )


@limit_examples(20)
@given(st.lists(st.booleans(), min_size=1, max_size=9), st.floats(0, 1), st.floats(0, 1))
def test_future_gae_matches_plain_loop(flags, gamma, gae_lambda):
    rewards, values = torch.randn(2, len(flags), 2, 3, generator=torch.Generator().manual_seed(0))
    true, returns, continuation_mask = torch.empty_like(values), torch.zeros_like(values), torch.tensor(flags).float()
    for t in reversed(range(len(flags))):
        true[t] = -values[t]
        if t + 1 < len(flags) and flags[t + 1]:
            true[t] += gamma * (rewards[t + 1] + values[t + 1] + gae_lambda * true[t + 1])
            returns[t] = gamma * (rewards[t + 1] + returns[t + 1])
    torch.testing.assert_close(compute_future_gae(rewards, values, continuation_mask, gamma, gae_lambda), true)
    torch.testing.assert_close(torch.tensordot(compute_discounts(continuation_mask, gamma), rewards, dims=1), returns)


GRU = "examples/networks.py:GRU"


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(
    "actor", [{}, {"memory": False}, {"kind": "mlp"}, {"shared": False}, {"network": GRU}], ids=str
)
def test_importance_ratio_is_one_before_first_update(actor, exact, monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
    policy = make_untrained_policy({"num_channels": 5, "num_pairs": 3, "max_cycles": 7}, **actor)
    settings = PPOSettings(num_envs=4, rollout_slots=20, minibatch_slots=30, unroll_slots=6, gamma=0.8, exact=exact)
    sampler = Sampler(BatchedD2DEnv(4, mean_field=True, **dict(policy.scenario)), (0,), settings)
    critic = CentralCritic(CriticSettings()) if exact else ValueCritic(policy.actor, CriticSettings())
    model = nn.ModuleDict({"actor": policy.actor, "critic": critic})
    learner = PPOLearner(model, torch.optim.Adam(model.parameters()), settings, 0)
    assert get_sequence_length(policy.actor, settings) == (5 if actor in ({}, {"network": GRU}) else 1)
    for rollout_index in range(2):  # The second rollout begins inside an episode.
        learner.prepare_batch(sampler.collect_rollout(policy.actor, 80 * rollout_index)[0], rollout_index)
        batches = [learner.get_minibatch(update) for update in range(learner.num_updates)]
        assert sorted(len(rows["actions"]) for rows in batches) == [20, 30, 30]
        for rows in batches:
            inputs = policy.actor.compute_logits(rows["features"], rows.get("state"), rows.get("continuation_mask"))
            result = policy.actor.distribution(inputs.reshape(*rows["actions"].shape, -1))
            logp = (result.compute_channel_logp if exact else result.logp)(rows["actions"])
            torch.testing.assert_close(logp, rows["logp"], atol=1e-4, rtol=0)


def test_training_actions_match_loaded_policy():
    policy = make_untrained_policy({"num_channels": 5, "num_pairs": 3, "max_cycles": 7})
    policy.actor.silent_logit.data -= 20
    env = BatchedD2DEnv(4, mean_field=True, **dict(policy.scenario))
    sampler, policy.greedy = Sampler(env, (0,), PPOSettings(num_envs=4, rollout_slots=10)), True
    bound = policy.on(env)
    state = bound.get_initial_state(4)
    for rollout in sampler.collect_rollout(policy.actor, 0)[0], sampler.collect_rollout(policy.actor, 40)[0]:
        for obs, inputs in zip(rollout.obs, rollout.inputs, strict=True):
            actions, state = bound.compute_actions(obs.numpy(), state, None)
            assert np.array_equal(actions, policy.actor.distribution(inputs).mode())


def test_integer_zero_discount_gives_floats():
    """It is the default with traffic, and ranges may then draw an episode without."""
    assert not (compute_discounts(torch.ones(3), 0) @ torch.ones(3)).any()
