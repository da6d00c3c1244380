"""Rollouts against a replay of their actions, and the learners' components."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from untrained import POPULATION, make_untrained_policy

from d2d_env.batched import BatchedD2DEnv
from d2d_env.metrics import METRICS
from rllib_models.learning.advantages import Moments
from rllib_models.learning.replay import ArrayReplay, reshard_replay_buffers
from rllib_models.learning.rollouts import Sampler
from rllib_models.learning.settings import PPOSettings

CELL = {"num_channels": 5, "num_pairs": 3, "num_power_levels": 4, "max_cycles": 6}


class RecordingEnv(BatchedD2DEnv):
    def reset(self, seed=None):
        self.seeds = [*getattr(self, "seeds", []), seed]
        return super().reset(seed)


def build_sampler(policy, slots, seed=(0, 0), **settings):
    env = RecordingEnv(4, mean_field=policy.mean_field, **dict(policy.scenario))
    return Sampler(env, seed, PPOSettings(num_envs=4, rollout_slots=slots, **settings))


def test_rollout_matches_a_replay_of_its_actions():
    policy = make_untrained_policy(CELL)
    sampler, env = build_sampler(policy, 10, reward_scale=0.2), build_sampler(policy, 10).env
    rollout, statistics = sampler.collect_rollout(policy.actor, 0)
    seeds, all_rewards = iter(sampler.env.seeds), []
    for t, actions in enumerate(rollout.actions.numpy()):
        if t % 6 == 0:
            obs = env.reset(next(seeds))[0]
        assert np.array_equal(rollout.obs[t], obs)
        obs, rewards, _, _, infos = env.step(actions)
        all_rewards.append(rewards)
        assert np.array_equal(rollout.next_obs[t], infos.get("final_obs", obs))
        assert np.array_equal(rollout.infos["gain"][t], infos["gain"])
    assert rollout.rewards.numpy() == pytest.approx(0.2 * np.array(all_rewards), abs=1e-6)
    assert sorted(rollout.last_obs) == [5, 9]
    total, count = statistics.metric_terms[:, METRICS.index("reward")]
    assert total / count == pytest.approx(np.mean(all_rewards))


def test_exact_gradient_does_not_change_the_statistics():
    policy = make_untrained_policy(CELL)
    plain, exact = (
        build_sampler(policy, 60, **settings).collect_rollout(policy.actor, 0)[1]
        for settings in ({}, {"exact": True, "fairness": 2})
    )
    np.testing.assert_equal(tuple(exact), tuple(plain))
    assert exact.score_terms[1] > 0


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("coding", ["regular", "probabilistic"])
def test_the_ratio_is_one_before_the_first_update(coding, shared):
    policy = make_untrained_policy(CELL, shared=shared, spiking={"coding": coding}, **POPULATION)
    rollout, actor = build_sampler(policy, 40).collect_rollout(policy.actor, 0)[0], policy.actor
    rows = torch.randperm(160, generator=torch.Generator().manual_seed(0))[:111]
    obs, actions, inputs = (values.flatten(0, 1)[rows] for values in (rollout.obs, rollout.actions, rollout.inputs))
    logp = actor.distribution(inputs).logp(actions)
    torch.testing.assert_close(actor.distribution(actor(obs)).logp(actions), logp, atol=1e-5, rtol=0)


def test_episode_seeds_are_unique_across_runners_and_resumes():
    policy, seeds = make_untrained_policy(CELL), []
    for seed, steps_done in ((0, 0), 0), ((0, 1), 0), ((1, 0), 0), ((0, 0), 52):
        sampler = build_sampler(policy, 13, seed)
        sampler.collect_rollout(policy.actor, steps_done)
        seeds += sampler.env.seeds
    assert len(set(seeds)) == len(seeds) == 12


@settings(max_examples=20, deadline=None, derandomize=True)
@given(parts=st.integers(1, 9), size=st.integers(2, 50), spread=st.floats(0, 10))
def test_pooled_moments_standardise_as_the_union_would(parts, size, spread):
    values = torch.randn(parts, size, generator=torch.Generator().manual_seed(size))
    values += spread * torch.arange(parts)[:, None]
    actual = Moments.pool_parts([Moments.from_values(part) for part in values]).standardise_values(values)
    torch.testing.assert_close(actual, (values - values.mean()) / values.std(correction=0), atol=1e-4, rtol=0)


def test_the_replay_buffer_keeps_the_latest_rows():
    replay = ArrayReplay(5, seed=0)
    for rows in [0, 1, 2], [3, 4, 5, 6]:
        replay.add({"x": np.array(rows)})
    assert set(replay.sample(200)["x"].tolist()) == {2, 3, 4, 5, 6}


@settings(max_examples=30, deadline=None, derandomize=True)
@given(lengths=st.lists(st.integers(0, 12), min_size=1, max_size=5), count=st.integers(1, 6))
def test_resharding_keeps_every_row_once_and_in_order(lengths, count):
    buffers = [ArrayReplay(20, seed=0) for _ in lengths]
    for number, (buffer, length) in enumerate(zip(buffers, lengths, strict=True)):
        if length:
            buffer.add({"obs": 100 * number + np.arange(length), "age": np.arange(length)[::-1].copy()})
    restored = [ArrayReplay(100, seed=0) for _ in range(count)]
    for buffer, state in zip(
        restored, reshard_replay_buffers([buffer.get_state() for buffer in buffers], count), strict=True
    ):
        buffer.set_state(state)
    columns = [buffer.get_state()["columns"] for buffer in restored if len(buffer)]
    expected = [100 * number + row for number, length in enumerate(lengths) for row in range(length)]
    assert sorted(row for each in columns for row in each["obs"]) == expected
    assert all((np.diff(each["age"]) <= 0).all() for each in columns)
    assert count == len(lengths) or np.ptp([len(buffer) for buffer in restored]) <= 1
