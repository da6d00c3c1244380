"""The PettingZoo env: its public names, PettingZoo's own tests, and what MARL libraries expect of it."""

import copy
import pickle
import re
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from env_cases import GRID, SMALL, draw_actions, over_grid, stack_by_agent, step_randomly
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.utils.env_checker import data_equivalence
from numpy.testing import assert_array_equal
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo import test as pettingzoo_test
from pettingzoo.utils.conversions import parallel_to_aec
from pettingzoo.utils.wrappers import OrderEnforcingWrapper

from d2d_env import MeanActionWrapper, Scenario, d2d_v0
from d2d_env.presets import PRESETS

CLONERS = {"deepcopy": copy.deepcopy, "pickle": lambda env: pickle.loads(pickle.dumps(env))}


def make_wrapped_env(**case):
    return MeanActionWrapper(d2d_v0.parallel_env(**case))


def make_wrapped_aec_env(**case):
    return parallel_to_aec(make_wrapped_env(**case))


def finish_episode(env, seed=0):
    rng, steps = np.random.default_rng(seed), []
    while env.agents:
        steps.append((*step_randomly(env, rng), env.state()))
    return steps


def test_grid_changes_every_setting():
    defaults, scenarios = Scenario.parse({}), [Scenario.parse(case) for case in GRID.values()]
    assert not [key for key, value in defaults if all(getattr(other, key) == value for other in scenarios)]


@pytest.mark.parametrize(
    "case", [*GRID.values(), *({"preset": name, "max_cycles": 3} for name in PRESETS)], ids=[*GRID, *PRESETS]
)
@pytest.mark.parametrize(
    ("parallel", "aec"), [(d2d_v0.parallel_env, d2d_v0.env), (make_wrapped_env, make_wrapped_aec_env)]
)
@pytest.mark.filterwarnings("error", "ignore:.*infinity. This is probably", "ignore:Action space for each agent prob")
def test_pettingzoo_api_seed_and_state_checks(parallel, aec, case):
    parallel, aec = partial(parallel, **case), partial(aec, **case)
    pettingzoo_test.parallel_api_test(parallel(), num_cycles=10)
    pettingzoo_test.api_test(aec(), num_cycles=10)
    pettingzoo_test.parallel_seed_test(parallel)
    pettingzoo_test.seed_test(aec)
    pettingzoo_test.state_test(aec(), parallel())


def test_spaces_gains_and_infos():
    env = MeanActionWrapper(d2d_v0.parallel_env(preset="default", num_pairs=10), num_neighbors=None)
    obs, first_infos = env.reset(seed=0)
    assert isinstance(env, ParallelEnv)
    assert isinstance(d2d_v0.env(), AECEnv)
    assert list(obs) == env.agents == [f"pair_{j}" for j in range(10)]
    assert isinstance(env.observation_space("pair_0"), Box)
    assert (obs["pair_0"].dtype, obs["pair_0"].shape) == (np.float32, (97 + 31 + 30,))
    gains = env.unwrapped.gains()
    shapes = gains.cu_to_bs.shape, gains.tx_to_rx.shape, gains.tx_to_bs.shape, gains.cu_to_rx.shape
    assert shapes == ((30,), (10,), (10,), (10, 30))
    assert env.action_space("pair_0") == Discrete(901)
    assert d2d_v0.parallel_env(action_mode="factored").action_space("pair_0") == MultiDiscrete([31, 30])

    infos = env.step(dict.fromkeys(env.agents, 900) | {"pair_1": 4 * 30 + 0, "pair_2": 4 * 30 + 29})[4]
    idle = {"success": False, "collision": False, "sinr_db": -30.0, "rate_bps": 0.0}
    assert data_equivalence(first_infos["pair_0"], idle)
    assert data_equivalence(infos["pair_0"], idle)
    assert data_equivalence(infos["pair_1"], idle | {"collision": True})


@pytest.mark.parametrize("make_env", [d2d_v0.env, d2d_v0.raw_env])
@pytest.mark.parametrize(
    "call",
    [
        lambda env: env.last(),
        lambda env: env.agents,
        lambda env: env.num_agents,
        lambda env: env.rewards,
        lambda env: env.observe("pair_0"),
        lambda env: env.step(0),
    ],
)
def test_calls_before_reset_raise_same_errors_as_order_enforcing_wrapper(make_env, call):
    with pytest.raises((AssertionError, AttributeError), match="reset") as expected:
        call(OrderEnforcingWrapper(make_env()))
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        call(make_env())


def test_importing_settings_loads_neither_numba_nor_pettingzoo():
    code = "import sys, d2d_env.core.settings; assert not {'numba', 'pettingzoo'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_paper_preset():
    env = make_wrapped_env(preset="paper")
    assert env.action_space("pair_0") == Discrete(900)
    obs, _ = env.reset(seed=0)
    assert obs["pair_0"].tolist() == [-1] * 30 + [0] * 60
    points, gains = env.unwrapped.agent_positions(), env.unwrapped.gains()
    obs, rewards, *_ = env.step({agent: 0 if j < 2 else 30 * j for j, agent in enumerate(env.agents)})
    assert rewards["pair_0"] == -0.2
    assert obs["pair_9"][60] == 1  # All five neighbours chose the lowest level.
    assert (obs["pair_9"][30:60] * 5).round(5).tolist().count(1) >= 3
    env.reset(seed=1)
    assert_array_equal(env.unwrapped.agent_positions(), points)
    assert (env.unwrapped.gains().cu_to_bs != gains.cu_to_bs).all()


def test_episode_is_truncated_after_100_slots():
    env = d2d_v0.parallel_env()
    env.reset(seed=0)
    steps = finish_episode(env)
    assert [set(step[3].values()) for step in steps] == [{False}] * 99 + [{True}]
    assert not any(any(step[2].values()) for step in steps)


def test_seed_determines_sequence_of_distinct_episodes():
    def reset_three_times(seed):
        env = d2d_v0.parallel_env(**SMALL)
        return np.array([stack_by_agent(env.reset(seed=one)[0]) for one in (seed, None, None)])

    assert_array_equal(reset_three_times(0), reset_three_times(np.int64(0)))
    assert len(np.unique(np.vstack([reset_three_times(seed) for seed in (0, 1, 2**80, None, None)]), axis=0)) == 15


@over_grid
def test_aec_env_equals_parallel_env(case):
    parallel, aec, rng = d2d_v0.parallel_env(**case), d2d_v0.env(**case), np.random.default_rng(0)
    obs, infos = parallel.reset(seed=5)
    aec.reset(seed=5)
    rewards = dict.fromkeys(obs, 0)
    while parallel.agents:
        actions = dict(zip(parallel.agents, draw_actions(parallel.scenario, rng)[1], strict=True))
        for agent, action in actions.items():
            assert aec.agent_selection == agent
            assert data_equivalence(aec.last(), (obs[agent], rewards[agent], False, False, infos[agent]), exact=True)
            aec.step(action)
        obs, rewards, _, _, infos = parallel.step(actions)
    for agent in aec.agent_iter():
        assert aec.last()[1:4] == (rewards.pop(agent), False, True)
        aec.step(None)
    assert not rewards


@pytest.mark.parametrize("convert", [np.int32, np.uint8, np.uint64, np.array])
def test_any_integer_type_is_accepted(convert):
    def step(actions):
        env = make_wrapped_env(**SMALL)
        env.reset(seed=0)
        return env.step(actions)

    expected = step({"pair_0": 1, "pair_1": 7, "pair_2": 20})
    assert data_equivalence(step({"pair_2": convert(20), "pair_1": convert(7), "pair_0": 1}), expected, exact=True)


def overwrite_values(value):
    """Overwrite everything that can be reached from a returned value."""
    if isinstance(value, np.ndarray):
        value[...] = 3
    elif isinstance(value, dict | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            overwrite_values(part)
        if isinstance(value, dict):
            value.clear()


@over_grid
@pytest.mark.parametrize("make", [d2d_v0.parallel_env, make_wrapped_env])
def test_returned_values_can_be_retained_or_mutated(make, case):
    def run_episode(handle):
        env, rng = make(**case), np.random.default_rng(0)
        base = env.unwrapped
        seen = [handle(env.reset(seed=0))]
        while env.agents:
            seen += [
                handle((env.state(), tuple(base.gains()), base.agent_positions())),
                handle(step_randomly(env, rng)),
            ]
        return seen

    def copy_then_overwrite(value):
        kept = copy.deepcopy(value)
        overwrite_values(value)
        return kept

    assert data_equivalence(run_episode(copy_then_overwrite), run_episode(lambda value: value), exact=True)


def test_agents_share_no_memory():
    env = d2d_v0.parallel_env(preset="paper")
    obs, infos = env.reset(seed=0)
    assert not np.shares_memory(obs["pair_0"], obs["pair_1"])
    assert infos["pair_0"] is not infos["pair_1"]
    assert env.action_space("pair_0") is not env.action_space("pair_1")  # Each has its own random stream.


@over_grid
@pytest.mark.parametrize("clone", CLONERS.values(), ids=list(CLONERS))
def test_mid_episode_clone_continues_identically(clone, case):
    env = make_wrapped_env(**case | {"max_cycles": 5})
    env.reset(seed=0)
    step_randomly(env, np.random.default_rng(1))
    cloned = clone(env)
    steps = finish_episode(env)
    assert len(steps) == 4
    assert data_equivalence(finish_episode(cloned), steps, exact=True)


@pytest.mark.parametrize("clone", CLONERS.values(), ids=list(CLONERS))
def test_aec_clone_keeps_pending_actions(clone):
    env = d2d_v0.env(**SMALL)
    env.reset(seed=0)
    env.step(0)
    for one in clone(env), env:
        one.step(1)
        one.step(20)
        assert [info["collision"] for info in one.infos.values()] == [True, True, False]


@pytest.mark.parametrize("clone", CLONERS.values(), ids=list(CLONERS))
def test_unseeded_clones_get_distinct_episodes(clone):
    env, untouched = d2d_v0.parallel_env(**SMALL), d2d_v0.parallel_env(**SMALL)
    env.reset(seed=0)
    untouched.reset(seed=0)
    first = [stack_by_agent(one.reset()[0]) for one in (clone(env), clone(env), env)]
    assert len(np.unique(first, axis=0)) == 3
    assert_array_equal(first[2], stack_by_agent(untouched.reset()[0]))
    assert_array_equal(stack_by_agent(clone(env).reset(seed=4)[0]), stack_by_agent(env.reset(seed=4)[0]))
