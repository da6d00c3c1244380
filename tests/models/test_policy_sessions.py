"""`policy(obs)`, in any form of use, gives exactly the actions of a `compute_actions` loop, or is refused."""

import copy
from itertools import islice

import numpy as np
import pytest
import supersuit
from env_cases import limit_examples, stack_by_agent
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pettingzoo.utils import BaseParallelWrapper, parallel_to_aec
from untrained import make_untrained_policy

from d2d_env import BatchedD2DEnv, MeanActionWrapper, d2d_v0
from rllib_models import load_policy

NUM_SLOTS = 8
CELL = {"num_channels": 6, "num_pairs": 4, "num_power_levels": 8, "max_cycles": NUM_SLOTS}
PHYSICS = {  # All give observations of one size, and the first two give equal ones after a reset.
    "default": {},
    "low cap": {"max_sinr_db": 12},
    "narrowband": {"bandwidth_hz": 180e3, "max_power_dbm": 20, "max_sinr_db": 50},
    "other layout": {"num_channels": 7, "num_power_levels": 4},
}
SCENARIOS = PHYSICS | {
    "static": {"fading": False},  # Consecutive observations can be equal.
    "traffic": {"traffic": {"packet_bits": 300_000, "deadline_s": 0.03}},
    "delayed": {"csi_delay_slots": 3},
    "sharing": {"access": "sharing", "fading": "independent", "observation": "reports"},
}
WHOLE_CALLS = {
    "dict": lambda policy, obs: policy(obs),
    "reversed": lambda policy, obs: policy(dict(reversed(obs.items()))),
    "copy": lambda policy, obs: policy(copy.deepcopy(obs)),
    "list": lambda policy, obs: dict(zip(obs, policy(stack_by_agent(obs).tolist()), strict=True)),
}
CALLS = WHOLE_CALLS | {
    "pair by pair": lambda policy, obs: {agent: policy({agent: obs[agent].copy()})[agent] for agent in reversed(obs)},
    "repeated": lambda policy, obs: policy({"pair_1": obs["pair_1"]}) | policy(obs) | policy(obs),
}
GENERAL = load_policy("builtin:general")


def make_policy(greedy=False):
    """An unbound policy, as `load_policy` returns it."""
    policy = type(GENERAL)(GENERAL.scenario.replace(**CELL), GENERAL.actor.settings, True, GENERAL.actor.state_dict())
    policy.greedy = greedy
    return policy


def make_env(name):
    return MeanActionWrapper(d2d_v0.parallel_env(**CELL | SCENARIOS[name]))


def run_plain_loop(policy, name, seeds, num_slots=NUM_SLOTS):
    """The expected actions: a list for each slot of each episode."""
    env, rng, expected = BatchedD2DEnv(1, mean_field=True, **CELL | SCENARIOS[name]), np.random.default_rng(0), []
    policy = policy.on(env)
    for seed in seeds:
        obs, state = env.reset([seed])[0], policy.get_initial_state(1)
        for _ in range(num_slots):
            actions, state = policy.compute_actions(obs, state, rng)
            expected.append(actions[0].tolist())
            obs = env.step(actions)[0]
    return expected


def iterate_actions(policy, env, call, seeds, num_slots=NUM_SLOTS):
    """Yield each slot's actions before the step, so that interleaved envs can be in the same slot."""
    for seed in seeds:
        obs = env.reset(seed=seed)[0]
        for _ in range(num_slots):
            actions = call(policy, obs)
            yield [int(actions[agent]) for agent in env.agents]
            obs = env.step(actions)[0]


def iterate_aec_actions(policy, env, call, seeds):
    for seed in seeds:
        env.reset(seed=seed)
        for _ in range(NUM_SLOTS):
            actions = []
            for agent in env.possible_agents:
                actions.append(int(call(policy, agent, env.last()[0])))
                env.step(actions[-1])
            yield actions


def iterate_vector_actions(policy, env, seeds):
    for seed in seeds:
        obs = env.reset(seed=seed)[0]
        for _ in range(NUM_SLOTS):
            actions = policy(obs)
            yield actions.tolist()
            obs = env.step(actions)[0]


def iterate_form(policy, env, form, seeds):
    if form == "aec":
        return iterate_aec_actions(policy, parallel_to_aec(env), lambda p, agent, obs: p({agent: obs})[agent], seeds)
    if form in ("vector", "vector copy"):
        env = supersuit.pettingzoo_env_to_vec_env_v1(env)
        return iterate_vector_actions(policy, env if form == "vector" else supersuit.concat_vec_envs_v1(env, 1), seeds)
    return iterate_actions(policy, env, CALLS[form], seeds)


@limit_examples(120)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(list(PHYSICS)),
            st.sampled_from(["make_env", "on(env)", "on(scenario)", "unbound"]),
            st.sampled_from([*CALLS, "aec", "vector", "vector copy"]),
            st.lists(st.integers(0, 1), min_size=2, max_size=2),
        ),
        min_size=1,
        max_size=4,
    ),
    st.randoms(use_true_random=False),
)
def test_interleaved_envs_get_plain_loop_actions_or_refusal(cases, random):
    policy, runs = make_policy(greedy=True), []
    for name, binding, form, seeds in cases:
        env = policy.make_env(**PHYSICS[name]) if binding == "make_env" else make_env(name)
        bound = {"on(env)": policy.on(env), "on(scenario)": policy.on(env.scenario)}.get(binding, policy)
        if binding == "unbound":  # Other seeds: an observation equal to the bound env's is indistinguishable from it.
            seeds = [seed + 2 for seed in seeds]
        is_supported = {
            "make_env": len(cases) == 1 and form != "vector copy",
            "on(env)": form != "vector copy",
            "on(scenario)": form in (*WHOLE_CALLS, "vector", "vector copy"),
            "unbound": False,
        }[binding]
        runs.append((iterate_form(bound, env, form, seeds), iter(run_plain_loop(policy, name, seeds)), is_supported))
    while runs:
        actual, expected, is_supported = run = random.choice(runs)
        try:
            actions = next(actual, None)
        except ValueError as refusal:
            assert not is_supported and "policy.on(" in str(refusal)  # noqa: PT017, PT018
            actions = None
        else:
            assert actions == next(expected, None)
        if actions is None:
            runs.remove(run)


def test_expected_actions_depend_on_physics_and_state():
    policy, env = make_policy(greedy=True), make_env("default")
    expected = run_plain_loop(policy, "default", [0])
    for other in "low cap", "narrowband":
        misread = policy.on(make_env(other).scenario)
        assert list(iterate_actions(misread, env, CALLS["dict"], [0])) != expected
    assert list(iterate_actions(policy, env, lambda policy, obs: policy.on(env)(obs), [0])) != expected


@pytest.mark.parametrize("name", ["default", "static", "traffic", "delayed", "sharing"])
@pytest.mark.parametrize("num_slots", [NUM_SLOTS, 3], ids=["whole episodes", "early resets"])
def test_sampled_actions_equal_plain_loop_without_reset_call(name, num_slots):
    seeds = [0, 1, 1]
    expected = run_plain_loop(make_policy(), name, seeds, num_slots)
    for form, call in CALLS.items():
        policy = make_policy()
        assert list(iterate_actions(policy, policy.make_env(**SCENARIOS[name]), call, seeds, num_slots)) == expected, (
            form
        )
    for form, call in WHOLE_CALLS.items():
        env = make_env(name)
        assert list(iterate_actions(policy.on(env.scenario), env, call, seeds, num_slots)) == expected, form


@pytest.mark.parametrize("actor_settings", [{"shared": False}, {"kind": "mlp"}, {"features": "decibels"}], ids=str)
def test_other_actors_play_pair_by_pair(actor_settings):
    policy = make_untrained_policy(CELL, **actor_settings)
    actual = list(iterate_actions(policy, policy.make_env(), CALLS["pair by pair"], [0, 1]))
    assert actual == run_plain_loop(policy, "default", [0, 1])


@pytest.mark.parametrize("num_slots", [NUM_SLOTS, 3], ids=["finished", "abandoned"])
def test_make_env_can_be_called_again(num_slots):
    policy = make_policy(greedy=True)
    for seed, name in enumerate([*PHYSICS, "default"]):
        env = policy.make_env(**PHYSICS[name])
        actual = list(islice(iterate_actions(policy, env, CALLS["dict"], [seed]), num_slots + (num_slots == NUM_SLOTS)))
        assert actual == run_plain_loop(policy, name, [seed], num_slots)


def test_envs_made_in_advance_play_one_after_another():
    policy = make_policy(greedy=True)
    envs = {name: policy.make_env(**changes) for name, changes in PHYSICS.items()}
    for name in *PHYSICS, "default":
        assert list(iterate_actions(policy, envs[name], CALLS["dict"], [0])) == run_plain_loop(policy, name, [0])


def test_equal_observations_from_two_running_envs_are_refused():
    policy = make_policy()
    first, second = (policy.make_env(**PHYSICS[name]).reset(seed=0)[0] for name in ("default", "low cap"))
    assert_array_equal(stack_by_agent(first), stack_by_agent(second))
    with pytest.raises(ValueError, match=r"several envs.*policy\.on\(env\)"):
        policy(first)


def test_env_resumes_with_its_state_after_identical_env_finishes():
    policy = make_policy(greedy=True)
    first, second = (iterate_actions(policy, policy.make_env(), CALLS["dict"], [0]) for _ in range(2))
    second_actions, first_actions = [next(second)], [next(first)]
    second_actions += second
    first_actions += first
    assert first_actions == second_actions == run_plain_loop(policy, "default", [0])


def test_stale_and_foreign_observations_are_refused():
    policy, foreign = make_policy(), make_env("narrowband").reset(seed=0)[0]
    with pytest.raises(ValueError, match=r"not bound to an env; use policy\.make_env"):
        policy(foreign)
    env = policy.make_env()
    with pytest.raises(ValueError, match="not the current observation"):
        policy(foreign)
    stale = env.reset(seed=0)[0]
    obs = env.step(policy(stale))[0]
    for invalid in (
        foreign,
        stale,
        stack_by_agent(obs)[::-1],
        {"pair_9": obs["pair_0"]},
        obs | {"pair_0": obs["pair_0"][1:]},
    ):
        with pytest.raises(ValueError, match=r"not the current observation.*compute_actions"):
            policy(invalid)
    with pytest.raises(ValueError, match=r"policy\(\{agent: obs\}\)"):
        policy(obs["pair_0"])


def test_scenario_binding_refuses_repeated_interleaved_and_partial_calls():
    first, second = make_env("default"), make_env("default")
    policy = make_policy().on(first.scenario)
    other = second.step(policy(second.reset(seed=1)[0]))[0]
    obs = first.step(policy(first.reset(seed=0)[0]))[0]
    for invalid in other, {"pair_0": obs["pair_0"]}, obs["pair_0"]:
        with pytest.raises(ValueError, match=r"after on\(scenario\).*policy\.on\(env\)"):
            policy(invalid)
    for _ in range(NUM_SLOTS - 1):
        actions = policy(obs)
        with pytest.raises(ValueError, match="must result from the actions of the previous call"):
            policy(obs)
        obs = first.step(actions)[0]


def test_bound_aec_env_takes_selected_agents_observation():
    env = parallel_to_aec(make_env("default"))
    actual = iterate_aec_actions(make_policy().on(env), env, lambda policy, agent, obs: policy(obs), [0, 1])
    assert list(actual) == run_plain_loop(make_policy(), "default", [0, 1])


def test_wrapper_between_env_and_mean_action_is_supported():
    env = MeanActionWrapper(BaseParallelWrapper(d2d_v0.parallel_env(**CELL)))
    actual = iterate_actions(make_policy().on(env), env, CALLS["pair by pair"], [0, 1])
    assert list(actual) == run_plain_loop(make_policy(), "default", [0, 1])


def test_batched_env_and_vector_copies_equal_plain_loop_across_autoresets():
    policy, batch, rng = make_policy(), BatchedD2DEnv(3, mean_field=True, **CELL), np.random.default_rng(7)
    vector = supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(make_env("default")), 3)
    on_batch, on_scenario = policy.on(batch), policy.on(batch.scenario)
    on_batch.seed(7)
    on_scenario.seed(7)
    obs, vector_obs, state = batch.reset([5, 6, 7])[0], vector.reset(seed=5)[0], policy.get_initial_state(3)
    for _ in range(3 * NUM_SLOTS):
        expected, state = policy.compute_actions(obs, state, rng)
        assert_array_equal(on_batch(obs), expected)
        assert_array_equal(on_scenario(vector_obs), expected.ravel())
        obs, vector_obs = batch.step(expected)[0], vector.step(expected.ravel())[0]


def test_seed_and_greedy_apply_within_a_slot():
    policy = make_policy()
    obs = policy.make_env().reset(seed=0)[0]

    def sample_with_seed(seed):
        policy.seed(seed)
        return policy(obs)

    assert sample_with_seed(1) == sample_with_seed(1) != sample_with_seed(2)
    policy.greedy = True
    assert list(CALLS["pair by pair"](policy, obs).values())[::-1] == run_plain_loop(policy, "default", [0], 1)[0]
