"""The batched env, against the PettingZoo env and wrapper."""

import copy
import pickle

import numpy as np
import pytest
from env_cases import GRID, SMALL, draw_actions, over_grid, stack_by_agent
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from numpy.testing import assert_array_equal

from d2d_env import BatchedD2DEnv, MeanActionWrapper, d2d_v0


def run_random_steps(env, slots, handle=lambda value: value):
    rng = np.random.default_rng(0)
    return [handle(env.step(draw_actions(env.scenario, rng, env.num_envs)[1])) for _ in range(slots)]


def test_shapes_and_info_keys():
    batch = BatchedD2DEnv(num_envs=256, num_pairs=10)
    obs, first_infos = batch.reset(seed=0)
    assert (obs.shape, obs.dtype) == ((256, 10, 97), np.float32)
    assert len(np.unique(obs[:, 0], axis=0)) == 256
    obs, rewards, terminations, truncations, infos = batch.step(np.zeros((256, 10), int))
    assert_array_equal(rewards, np.full((256, 10), -5.0), strict=True)
    assert_array_equal(terminations | truncations, np.zeros((256, 10), bool), strict=True)
    per_pair = dict.fromkeys(["success", "collision", "sinr_db", "rate_bps"], (256, 10))
    for item in first_infos, infos:
        assert {key: value.shape for key, value in item.items()} == per_pair | {"gain": (256,), "cu_rate_bps": (256,)}


def test_reset_close_and_metadata_follow_gymnasium():
    env = BatchedD2DEnv(2, **SMALL)
    assert_array_equal(env.reset(seed=3, options=None)[0], env.reset(seed=3)[0])
    with pytest.raises(ValueError, match="reset_mask"):
        env.reset(options={"reset_mask": np.array([True, False])})
    assert env.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
    env.autoreset = False
    assert env.metadata["autoreset_mode"] is AutoresetMode.DISABLED
    env.close()


@over_grid
@pytest.mark.parametrize("mean", ["none", "marginals", "joint"])
def test_each_env_equals_pettingzoo_env_with_same_seed(mean, case):
    seeds, rng, joint = [11, 0, 2**70], np.random.default_rng(0), mean == "joint"
    batch = BatchedD2DEnv(3, mean_field=mean != "none", joint=joint, **case)
    envs = [d2d_v0.parallel_env(**case) for _ in seeds]
    envs = envs if mean == "none" else [MeanActionWrapper(env, joint=joint) for env in envs]
    assert batch.observation_space == envs[0].observation_space("pair_0")
    assert batch.action_space == envs[0].action_space("pair_0")
    first = [stack_by_agent(env.reset(seed=seed)[0]) for env, seed in zip(envs, seeds, strict=True)]
    assert_array_equal(batch.reset(seeds)[0], first)
    for _ in range(case["max_cycles"] + 2):
        assert_array_equal(batch.state(), [env.state() for env in envs])
        _, actions = draw_actions(batch.scenario, rng, 3)
        obs, *outcomes, infos = batch.step(actions)
        for b, env in enumerate(envs):
            env_obs, *env_outcomes, env_infos = env.step(dict(zip(env.agents, actions[b], strict=True)))
            assert [list(item.values()) for item in env_outcomes] == [item[b].tolist() for item in outcomes]
            assert all(infos[key][b, j] == v for j, info in enumerate(env_infos.values()) for key, v in info.items())
            assert ("final_obs" in infos) == (not env.agents)
            if not env.agents:
                assert_array_equal(infos["final_obs"][b], stack_by_agent(env_obs))
                env_obs = env.reset()[0]
            assert_array_equal(obs[b], stack_by_agent(env_obs))


def test_env_is_independent_of_batch_size():
    small, large = (BatchedD2DEnv(size, mobility=True).reset(3)[0] for size in (2, 37))
    assert_array_equal(small, large[:2])


def test_consecutive_seeds_give_distinct_episodes():
    env, observations = BatchedD2DEnv(20, **SMALL | {"max_cycles": 1}), []
    for seed in range(10):
        observations += [env.reset(seed)[0]] + [step[0] for step in run_random_steps(env, 4)]
    assert len(np.unique(np.vstack(observations), axis=0)) == 20 * 10 * 5


def make_read_only(actions):
    actions = actions.copy()
    actions.flags.writeable = False
    return actions


@pytest.mark.parametrize("mode", ["flat", "factored"])
@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, np.asfortranarray, make_read_only, lambda a: a.astype(np.uint8), lambda a: a.astype(">i8")],
)
def test_any_integer_array_is_accepted(convert, mode):
    levels = 2 if mode == "flat" else 30  # A factored action fits in uint8, but its flat form does not.
    env = BatchedD2DEnv(2, mean_field=True, action_mode=mode, num_channels=100, num_power_levels=levels)
    _, actions = draw_actions(env.scenario, np.random.default_rng(0), 2)
    original, steps = actions.copy(), []
    for item in original, convert(actions):
        env.reset(0)
        steps.append(env.step(item))
    assert data_equivalence(*steps, exact=True)
    assert_array_equal(original, actions)


@over_grid
def test_returned_values_can_be_retained_or_mutated(case):
    def copy_then_overwrite(value):
        kept = copy.deepcopy(value)
        for array in *value[:-1], *value[-1].values():
            array[...] = 1
        return kept

    def run_episodes(handle):
        env = BatchedD2DEnv(2, mean_field=True, **case)
        return [handle(env.reset(0)), *run_random_steps(env, 8, handle), env.state(), env.radio.last.gain]

    assert data_equivalence(run_episodes(copy_then_overwrite), run_episodes(lambda value: value), exact=True)


@pytest.mark.parametrize("name", ["paper", "mobility", "all at once", "named functions"])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_clone_continues_identically_across_episodes(clone, name):
    env = BatchedD2DEnv(50, mean_field=True, **GRID[name])
    env.reset(0)
    run_random_steps(env, 2)
    assert data_equivalence(run_random_steps(clone(env), 9), run_random_steps(env, 9), exact=True)
