"""Baselines under the policy protocol: `on`, `get_initial_state` and `compute_actions`."""

import pickle

import numpy as np
import pytest
from env_cases import GRID, SMALL, stack_by_agent
from numpy.testing import assert_array_equal

from d2d_env import BatchedD2DEnv, MeanActionWrapper, Scenario, d2d_v0
from d2d_env.baselines import BASELINES, Contender, baselines_for
from d2d_env.baselines.contender import make_central_contender

CASES = ["small", "paper", "sharing", "seven cells", "multicell", "traffic", "highway, measured badly"]


def iterate_slots(policy, env, num_slots):
    """Yield (obs, state, seed of the rng, actions) before each step."""
    obs, state = env.reset(0)[0], policy.get_initial_state(env.num_envs)
    for slot in range(num_slots):
        actions, next_state = policy.compute_actions(obs, state, np.random.default_rng(slot))
        yield obs, state, slot, actions
        obs, state = env.step(actions)[0], next_state


@pytest.mark.parametrize("case", CASES)
def test_observation_only_baselines_replay_in_reverse_order_without_env(case):
    scenario = Scenario.parse(GRID[case])
    baselines = baselines_for(scenario)
    names = [name for name in baselines if name.startswith(("random", "keep-observed", "sensing", "priced"))]
    assert len(names) >= 3
    for name in names:
        env = baselines[name].make_env(scenario, 3)
        for obs, state, seed, expected in reversed(list(iterate_slots(baselines[name].on(env), env, 14))):
            snapshot = pickle.dumps((obs, state))
            assert_array_equal(baselines[name].compute_actions(obs, state, np.random.default_rng(seed))[0], expected)
            assert pickle.dumps((obs, state)) == snapshot, name


@pytest.mark.parametrize("name", ["keep-mean-action", "sensing-mean-action", "selfish"])
def test_baseline_on_pettingzoo_env_equals_batched_env(name):
    env, batch = (
        MeanActionWrapper(d2d_v0.parallel_env(**GRID["traffic"])),
        BatchedD2DEnv(mean_field=True, **GRID["traffic"]),
    )
    baseline = baselines_for(env.scenario)[name]
    policy, obs, state = baseline.on(env), env.reset(seed=0)[0], baseline.get_initial_state(1)
    for _, _, seed, expected in iterate_slots(baseline.on(batch), batch, 6):
        actions, state = policy.compute_actions(stack_by_agent(obs)[None], state, np.random.default_rng(seed))
        assert_array_equal(actions, expected)
        obs = env.step(dict(zip(obs, actions[0], strict=True)))[0]


@pytest.mark.parametrize("name", ["keep-observed", "keep-observed-mean-action"])
def test_parts_that_a_baseline_does_not_know_are_ignored(name):
    scenario = Scenario.parse(GRID["sharing"] | {"observation": "reports"})
    baseline = baselines_for(scenario)[name]
    envs = baseline.make_env(scenario, 2), BatchedD2DEnv(2, mean_field=True, **dict(scenario))
    assert_array_equal(*([slot[-1] for slot in iterate_slots(baseline, env, 6)] for env in envs))


def test_missing_binding_or_observation_is_refused_with_remedy():
    env, rng = BatchedD2DEnv(**SMALL), np.random.default_rng(0)
    obs, baselines = env.reset(0)[0], baselines_for(env.scenario)
    for baseline, message in [
        (BASELINES["random"], r"not bound; use baselines_for\(scenario\)"),
        (baselines["keep"], r"bind it with on\(env\)"),
        (baselines["assignment-delayed"], r"bind it with on\(env\)"),
        (baselines["sensing-mean-action"], r"must have shape.*make_env"),
    ]:
        with pytest.raises(ValueError, match=message):
            baseline.compute_actions(obs, None, rng)
    with pytest.raises(ValueError, match="needs the mean action"):
        baselines["keep-mean-action"].on(env)
    paper = BatchedD2DEnv(preset="paper")
    with pytest.raises(ValueError, match="'own_snr', which observation='paper' lacks"):
        baselines["keep-observed"].on(paper).compute_actions(paper.reset(0)[0], None, rng)


def test_user_function_receives_bound_env():
    contender = Contender(lambda obs, env, rng: np.full((env.num_envs, env.num_pairs), env.scenario.num_channels))
    for env in BatchedD2DEnv(**SMALL), d2d_v0.parallel_env(**SMALL):
        assert contender.on(env).compute_actions(np.zeros((1, 3, 19)), None, None)[0].tolist() == [[4, 4, 4]]


@pytest.mark.parametrize(("fading", "expected"), [(False, [0, 0, 0]), (True, [*range(6), *range(6), 0, 1])])
def test_central_contender_solves_static_gains_once_per_episode(fading, expected):
    env, solved_slots = BatchedD2DEnv(fading=fading, **SMALL), []

    def solve(radio):
        solved_slots.append(radio.slot_number)
        return np.zeros((1, 3), np.int64)

    list(iterate_slots(make_central_contender(solve, "everything").on(env), env, 14))
    assert solved_slots == expected
