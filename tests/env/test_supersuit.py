"""The env under SuperSuit's wrappers and vector envs."""

import numpy as np
import pytest
import supersuit
from env_cases import GRID, SMALL, draw_actions, stack_by_agent, step_randomly
from numpy.testing import assert_allclose, assert_array_equal
from pettingzoo.test import parallel_api_test

from d2d_env import BatchedD2DEnv, MeanActionWrapper, d2d_v0


def make_wrapped_env(**case):
    return MeanActionWrapper(d2d_v0.parallel_env(**case))


def make_vector_env(env, copies, **options):
    return supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(env), copies, **options)


def keep_unchanged(obs):
    return obs


def normalize_observation(obs):
    space = make_wrapped_env(**SMALL).observation_space("pair_0")
    return (obs - space.low) / (space.high - space.low)


@pytest.mark.parametrize(
    ("wrap", "transform"),
    [
        (supersuit.flatten_v0, keep_unchanged),
        (supersuit.pad_observations_v0, keep_unchanged),
        (supersuit.pad_action_space_v0, keep_unchanged),
        (supersuit.clip_reward_v0, keep_unchanged),
        (lambda env: supersuit.dtype_v0(env, np.float64), keep_unchanged),
        (lambda env: supersuit.frame_stack_v1(env, 2), keep_unchanged),
        (supersuit.normalize_obs_v0, normalize_observation),
        (supersuit.agent_indicator_v0, lambda obs: np.hstack([obs, 4 * np.eye(3)])),  # It marks with the upper bound.
    ],
)
def test_wrappers_preserve_episode_and_state(wrap, transform):
    parallel_api_test(wrap(make_wrapped_env(**SMALL)), num_cycles=10)
    env, plain = wrap(make_wrapped_env(render_mode="rgb_array", **SMALL)), make_wrapped_env(**SMALL)
    for one in env, plain:
        one.reset(seed=0)
    for slot in range(3):
        obs, reference = (stack_by_agent(step_randomly(one, np.random.default_rng(slot))[0]) for one in (env, plain))
        assert_allclose(obs[:, -transform(reference).shape[1] :], transform(reference), atol=1e-6)
    assert_array_equal(env.state(), plain.state())
    assert env.state_space == plain.state_space
    assert env.render_mode == "rgb_array"


@pytest.mark.parametrize("name", ["small", "paper", "one pair", "all at once", "named functions"])
def test_vector_env_equals_batched_env_across_episodes(name):
    env, batch = make_vector_env(make_wrapped_env(**GRID[name]), 3), BatchedD2DEnv(3, mean_field=True, **GRID[name])
    assert_array_equal(env.reset(seed=7)[0], np.vstack(batch.reset([7, 8, 9])[0]))
    rng = np.random.default_rng(0)
    for slot in range(1, 14):
        _, actions = draw_actions(batch.scenario, rng, 3)
        obs, rewards, _, truncations, infos = env.step(np.concatenate(actions))
        reference = batch.step(actions)
        assert_array_equal(obs, np.vstack(reference[0]))
        assert_allclose(rewards, reference[1].ravel(), rtol=1e-6)
        assert (truncations == (slot % 6 == 0)).all()
        if slot % 6 == 0:
            assert_array_equal([info["terminal_observation"] for info in infos], np.vstack(reference[4]["final_obs"]))


@pytest.mark.parametrize("num_cpus", [0, 2])
def test_unseeded_copies_get_distinct_episodes(num_cpus):
    env = make_wrapped_env(**SMALL)
    env.reset(seed=0)
    copies = make_vector_env(env, 4, num_cpus=num_cpus)
    try:
        copies.reset()
        obs = copies.step(np.zeros(12, int))[0]
        assert len(np.unique(obs, axis=0)) == 12
    finally:
        copies.close()
