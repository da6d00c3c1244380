"""The mean action, on the D2D cell and on other ParallelEnvs, against plain loops."""

import numpy as np
import plain_radio
import pytest
from env_cases import SMALL, draw_actions, limit_examples, over_full_buffers, over_grid, stack_by_agent, step_randomly
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Sequence
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pettingzoo import ParallelEnv
from pettingzoo.test import parallel_api_test
from pettingzoo.utils.wrappers import BaseParallelWrapper

from d2d_env import MeanActionWrapper, d2d_v0


class StubEnv(ParallelEnv):
    """Agents with integer names, dict observations, and a common entry. The last leaves after each step."""

    def __init__(self, space, count=3):
        self.metadata, self.render_mode = {"name": "stub"}, "ansi"
        self.possible_agents, self._space = list(range(count)), space
        self._observed = Dict(position=Box(0, 9, (1, 2), np.float64), turn=Discrete(2))

    def observation_space(self, agent):
        return self._observed

    def action_space(self, agent):
        return self._space

    def _observe(self):
        return {agent: {"position": np.array([[agent, 9.0]]), "turn": 1} for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents.copy()
        return self._observe() | {"common": options}, {agent: {} for agent in self.agents}

    def step(self, actions):
        obs, agents, self.agents = self._observe(), self.agents, self.agents[:-1]
        left = {agent: agent not in self.agents for agent in agents}
        return obs, dict.fromkeys(agents, 1.0), left, dict.fromkeys(agents, False), {agent: {} for agent in agents}


class PositionedStubEnv(StubEnv):
    """Agents on a line, with new positions after each step."""

    def agent_positions(self):
        return np.random.default_rng(len(self.agents)).integers(5, size=(len(self.possible_agents), 1))  # With ties.


@over_full_buffers
@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("count", [None, 2])
def test_d2d_mean_action_matches_plain_loops(count, joint, case):
    env, plain = MeanActionWrapper(d2d_v0.parallel_env(**case), count, joint), d2d_v0.parallel_env(**case)
    scenario, rng = plain.scenario, np.random.default_rng(0)
    sizes = (
        [scenario.num_actions] if joint else [scenario.num_channels + scenario.allow_silence, scenario.num_power_levels]
    )
    for seed in range(2):
        obs, plain_obs = env.reset(seed=seed)[0], plain.reset(seed=seed)[0]
        assert_array_equal(stack_by_agent(obs), np.pad(stack_by_agent(plain_obs), [(0, 0), (0, sum(sizes))]))
        for _ in range(min(scenario.max_cycles, 2)):
            flat, actions = draw_actions(scenario, rng)
            (obs, *rest), (plain_obs, *expected) = (
                one.step(dict(zip(obs, actions, strict=True))) for one in (env, plain)
            )
            digits = [[action] if joint else divmod(action, scenario.num_power_levels) for action in flat.tolist()]
            means = [
                plain_radio.compute_mean_action(digits, sizes, j, plain.agent_positions(), count)
                for j in range(len(obs))
            ]
            assert_allclose(stack_by_agent(obs), np.hstack([stack_by_agent(plain_obs), means]), atol=1e-6)
            assert rest == expected


@over_grid
def test_intermediate_wrapper_has_no_effect(case):
    def run_episode(between):
        env, rng = MeanActionWrapper(between(d2d_v0.parallel_env(**case))), np.random.default_rng(0)
        return [env.reset(seed=0)] + [step_randomly(env, rng) for _ in range(case["max_cycles"])]

    assert data_equivalence(run_episode(BaseParallelWrapper), run_episode(lambda env: env), exact=True)


def test_num_neighbors_defaults_to_env_setting():
    def count_observed_channels(**options):
        env = MeanActionWrapper(d2d_v0.parallel_env(preset="paper"), **options)
        env.reset(seed=0)
        return np.count_nonzero(env.step({agent: 30 * j for j, agent in enumerate(env.agents)})[0]["pair_0"][30:60])

    assert [
        count_observed_channels(),
        *(count_observed_channels(num_neighbors=count) for count in (None, 1, 9, 50)),
    ] == [5, 9, 1, 9, 9]


def test_neighbors_are_found_if_reset_precedes_wrapping():
    early, usual = d2d_v0.parallel_env(preset="paper"), MeanActionWrapper(d2d_v0.parallel_env(preset="paper"))
    early.reset(seed=0)
    usual.reset(seed=0)
    steps = [step_randomly(env, np.random.default_rng(0)) for env in (MeanActionWrapper(early), usual)]
    assert data_equivalence(*steps, exact=True)


@limit_examples(60)
@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(-2, 2)), min_size=1, max_size=3),
    st.integers(1, 7),
    st.none() | st.integers(1, 7),
    st.booleans(),
)
def test_generic_mean_action_matches_plain_loops(dimensions, num_agents, count, joint):
    nvec, start = zip(*dimensions, strict=True)
    space = Discrete(nvec[0], start=start[0], seed=0) if len(nvec) == 1 else MultiDiscrete(nvec, start=start, seed=0)
    env = MeanActionWrapper(PositionedStubEnv(space, num_agents), count, joint)
    env.reset()
    while live := env.agents:
        actions = {agent: space.sample() for agent in env.possible_agents}  # Those of agents who left must not count.
        obs = env.step(actions)[0]
        digits = [np.ravel(action) - start for action in actions.values()]
        digits = [[np.ravel_multi_index(one, nvec)] for one in digits] if joint else digits
        digits = [one if agent in live else None for agent, one in enumerate(digits)]
        assert list(obs) == live
        for j in live:
            mean = plain_radio.compute_mean_action(
                digits, [np.prod(nvec)] if joint else nvec, j, env.agent_positions(), count
            )
            assert_allclose(obs[j], [j, 9, 0, 1, *mean], atol=1e-6)
            assert env.observation_space(j).contains(obs[j])


@pytest.mark.parametrize("space", [Discrete(3), MultiDiscrete([[2, 3], [4, 2]])])
def test_generic_env_keeps_its_api(space):
    env = MeanActionWrapper(StubEnv(space))
    assert env.reset(options="passed on")[0]["common"] == "passed on"
    assert (env.metadata, env.render_mode) == ({"name": "stub"}, "ansi")
    parallel_api_test(env)


def test_mixed_action_types_are_accepted():
    env = MeanActionWrapper(StubEnv(Discrete(3)))
    env.reset()
    assert env.step({0: 0, 1: np.uint64(1), 2: np.array([2])})[0][0][4:].tolist() == [0, 0.5, 0.5]


@pytest.mark.parametrize("action", [3, -1, 1.5, "1", [1, 1], 2**70])
def test_invalid_action_is_refused_before_step(action):
    env = MeanActionWrapper(StubEnv(Discrete(3)))
    env.reset()
    with pytest.raises(ValueError, match=r"of 1 is not in Discrete\(3\)"):
        env.step({0: 0, 1: action, 2: 2})
    assert env.agents == [0, 1, 2]


def test_unsupported_envs_are_refused():
    with pytest.raises(TypeError, match="needs a ParallelEnv, not D2DAECEnv"):
        MeanActionWrapper(d2d_v0.env())
    with pytest.raises(TypeError, match="needs Discrete or MultiDiscrete actions, not Box"):
        MeanActionWrapper(StubEnv(Box(0, 1)))
    with pytest.raises(ValueError, match=r"need env.unwrapped.agent_positions\(\)"):
        MeanActionWrapper(StubEnv(Discrete(2)), num_neighbors=1)
    mixed = StubEnv(None)
    mixed.action_space = lambda agent: Discrete(2 + agent)
    with pytest.raises(ValueError, match="the same action space for every agent"):
        MeanActionWrapper(mixed)
    ragged = StubEnv(Discrete(2))
    ragged.observation_space = lambda agent: Sequence(Discrete(2))
    with pytest.raises(TypeError, match="needs observations that flatten to one array, not Sequence"):
        MeanActionWrapper(ragged)
    for count in 0, -1, 1.5, True, "all":
        with pytest.raises(ValueError, match="num_neighbors must be a positive integer or None"):
            MeanActionWrapper(d2d_v0.parallel_env(**SMALL), count)
