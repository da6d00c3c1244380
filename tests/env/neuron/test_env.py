import copy
import gc
import math
import pickle
import tracemalloc
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

from d2d_env.neuron import NeuronBalanceEnv, firing_rate_hz
from d2d_env.neuron.baselines import BASELINES
from d2d_env.neuron.evaluation import Episode, evaluate_baseline, evaluate_policy, group_by_start, summarize_episodes
from d2d_env.neuron.fit import fit_balance
from d2d_env.neuron.presets import PaperPreset
from d2d_env.neuron.task_settings import BalanceSettings

ENV_ID = "d2d_env:NeuronBalance-v0"
DEFAULT = BalanceSettings.parse({})
PAPER = BalanceSettings.parse({"preset": "paper"})
balance_presets = pytest.mark.parametrize("preset", ["default", "paper"])
all_presets = pytest.mark.parametrize("preset", ["default", "paper", "conductance", "conductance_two_inputs"])
few_examples = settings(derandomize=True, deadline=None, max_examples=40)


@all_presets
def test_gymnasium_checker_passes_without_warnings(preset):
    env = gymnasium.make(ENV_ID, preset=preset).unwrapped
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check_env(env)
    assert [str(warning.message) for warning in caught] == []


@all_presets
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_vector_env_matches_single_env_across_episodes(preset, mode):
    envs = gymnasium.make_vec(ENV_ID, 2, mode, preset=preset, max_steps=2)
    single = NeuronBalanceEnv(preset=preset, max_steps=2)
    try:
        actual = [envs.reset(seed=10)[0]] + [envs.step(np.array([0, 3]))[0] for _ in range(4)]
    finally:
        envs.close()
    expected = [single.reset(seed=11)[0], single.step(3)[0], single.step(3)[0], single.reset()[0], single.step(3)[0]]
    np.testing.assert_array_equal(np.array(actual)[:, 1], expected)


@all_presets
def test_copies_continue_the_episode(preset):
    env = NeuronBalanceEnv(preset=preset)
    env.reset(seed=1, options={"inh_rate_hz": 4.0 if "conductance" in preset else 16.0})
    env.step(2)
    copies = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
    expected = env.step(3)
    for other in copies:
        np.testing.assert_equal(other.step(3), expected)


def test_paper_preset_actions_and_observation():
    env = NeuronBalanceEnv(preset="paper")
    _, before = env.reset(seed=0, options={"inh_rate_hz": 16.0})
    assert before["exc_rate_hz"] == 4
    changes = {action: [] for action in range(4)}
    for action in list(range(4)) * 20:
        observation, *_, info = env.step(action)
        changes[action].append(info["inh_rate_hz"] - before["inh_rate_hz"])
        before, rate = info, info["rate_hz"]
        np.testing.assert_allclose(observation, [rate, 4 - rate, (4 - rate) / 4], rtol=1e-6)
    assert changes[0] == pytest.approx([0.01] * 20)
    assert changes[1] == pytest.approx([-0.01] * 20)
    assert 0.02 <= min(changes[2]) < 0.03 < 0.04 < max(changes[2]) <= 0.05
    assert -0.05 <= min(changes[3]) < -0.04 < -0.03 < max(changes[3]) <= -0.02


@pytest.mark.parametrize(
    ("rates_hz", "reward", "terminated"),
    [
        ([1.0, 2.0], 10, False),
        ([3.0, 6.0], -10, False),
        ([3.96 - 0.4, 4.04 + 0.4], 0, False),
        ([0.0, 0.0], -100, False),
        ([0.04, 0.0], -110, False),
        ([150.0, 101.0], -90, False),
        ([3.0, 4.04], 2010, True),
        ([3.0, 3.96], 2010, True),
        ([3.0, 4.08], 10, False),
        ([3.0, 3.92], 10, False),
        ([1.0] * 99 + [2.0], 10, False),
        ([1.0] * 100 + [2.0], -490, False),
        ([1.0] * 100 + [4.0], 2010, True),
    ],
)
def test_paper_preset_reward_table(rates_hz, reward, terminated):
    assert PaperPreset(PAPER).compute_outcome([17.0] * len(rates_hz), rates_hz)[1:] == (reward, terminated)


@pytest.mark.parametrize(
    ("preset", "exc_hz", "inh_hz"), [("default", (3.75, 4.25), (14, 19.5)), ("paper", (4, 4), (17.5, 19.5))]
)
def test_reset_draws_from_preset_ranges(preset, exc_hz, inh_hz):
    env = NeuronBalanceEnv(preset=preset, duration_s=1)
    infos = [env.reset(seed=seed)[1] for seed in range(300)]
    for name, (low, high) in ("exc_rate_hz", exc_hz), ("inh_rate_hz", inh_hz):
        values = [info[name] for info in infos]
        assert (min(values), max(values)) == pytest.approx((low, high), abs=0.03 * (high - low))


def test_default_preset_truncates_after_100_steps():
    env = NeuronBalanceEnv()
    env.reset(seed=0, options={"exc_rate_hz": 4, "inh_rate_hz": 16.76})
    steps = [env.step(0) for _ in range(100)]
    assert any(step[4]["rate_hz"] == 4 for step in steps)
    assert [step[2:4] for step in steps] == [(False, False)] * 99 + [(False, True)]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


@balance_presets
def test_observation_does_not_leak_excitatory_rate(preset):
    """Both neurons are silent, though one is much nearer its balance."""
    runs = []
    for exc_rate_hz in 3.75, 4.05:
        env = NeuronBalanceEnv(preset=preset)
        observation, _ = env.reset(seed=0, options={"exc_rate_hz": exc_rate_hz, "inh_rate_hz": 19.5})
        runs.append([observation, *(env.step(action)[:2] for action in (0, 1, 2, 3))])
    np.testing.assert_equal(*runs)


@few_examples
@given(
    st.sampled_from(["default", "paper"]),
    st.sampled_from([0.0, 0.004, 16.7, 49.99]),
    st.lists(st.integers(0, 43), min_size=1, max_size=30),
)
def test_rates_and_observations_stay_in_bounds(preset, start_hz, actions):
    env = NeuronBalanceEnv(preset=preset, duration_s=1, start_inh_rate_hz=start_hz)
    env.reset(seed=0)
    for action in actions:
        observation, reward, terminated, _, info = env.step(action % env.action_space.n)
        assert 0 <= info["inh_rate_hz"] <= 50
        assert observation in env.observation_space
        assert math.isfinite(reward)
        if terminated:
            env.reset()


@settings(few_examples, max_examples=100)
@given(st.lists(st.tuples(st.floats(14, 19.5), st.integers(0, 20) | st.integers(0, 6000)), min_size=1, max_size=20))
def test_fit_minimises_its_loss(measurements):
    inh_hz, counts = np.array(sorted(m[0] for m in measurements)), np.array(sorted(m[1] for m in measurements))[::-1]
    squashed = np.tanh(np.log((counts + 0.75) / 100))

    def compute_loss(parameters):
        z = parameters[0] - parameters[1] * 3.5 * (inh_hz - inh_hz[-1])
        return np.sum(np.logaddexp(z, -z) - squashed * z) + 0.015 / 0.09 * (parameters[1] - 1) ** 2 / 2

    options = {"xatol": 1e-7, "fatol": 1e-13, "initial_simplex": [[-5, 1], [5, 1], [0, 2]]}
    level, slope = optimize.minimize(compute_loss, [0, 1], method="Nelder-Mead", options=options).x
    expected_hz = np.clip(inh_hz[-1] + level / (3.5 * max(slope, 0.05)), 0, 50)
    assert fit_balance(DEFAULT, list(inh_hz), list(counts / 25))[0] == pytest.approx(expected_hz, abs=1e-3)


def test_memory_is_independent_of_step_count():
    env = NeuronBalanceEnv(duration_s=0.5)

    def measure_allocated_bytes(num_episodes):
        for _ in range(num_episodes):
            env.reset()
            for _ in range(100):
                env.step(0)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    measure_allocated_bytes(1)
    tracemalloc.start()
    first, later = measure_allocated_bytes(1), measure_allocated_bytes(15)
    tracemalloc.stop()
    assert later - first < 8_000  # One float kept per step would add 48,000.


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        *(({"target_rate_hz": bad}, "target_rate_hz") for bad in (0, -4, math.nan, math.inf, 0.01, 500)),
        *(({"exc_rate_hz": bad}, "exc_rate_hz") for bad in (-1, math.nan, math.inf, (5, 4), 1e12, True)),
        *(({"start_inh_rate_hz": bad}, "start_inh_rate_hz") for bad in (-1, math.nan, (10, 60))),
        ({"preset": "papr"}, "did you mean 'paper'"),
        ({"preset": "paper", "step_sizes_hz": [1.0]}, "step_sizes_hz=.* has no effect"),
        ({"drift_std": 0.2}, "drift_std has no effect with preset='default'"),
        ({"max_steps": 0}, "max_steps"),
        ({"duration_s": 1e12}, "duration_s"),
        ({"step_sizes_hz": []}, "step_sizes_hz"),
        ({"render_mode": "human"}, "render_mode"),
    ],
)
def test_invalid_settings_are_refused_by_name(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        NeuronBalanceEnv(**keywords)


@all_presets
def test_invalid_calls_are_refused_by_name(preset):
    env = NeuronBalanceEnv(preset=preset)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    for options in {"inh_rate_hz": -1}, {"inh_rate_hz": 251}, {"exc_rate_hz": math.nan}, {"inh": 1}:
        with pytest.raises(ValueError, match=next(iter(options))):
            env.reset(options=options)
    env.reset(seed=0)
    for action in -1, env.action_space.n, 1.0, math.nan, True, None, "1", [0], 2**70:
        with pytest.raises(ValueError, match="action must be an integer from 0"):
            env.step(action)
    with pytest.raises(ValueError, match="inh_rate_hz"):
        env.apply_rates(-0.1)
    with pytest.raises(ValueError, match="exc_rate_hz"):
        env.apply_rates(4.0, exc_rate_hz=1.0)


@pytest.mark.parametrize(
    ("name", "limit"), [("bisection", 0.05), ("stochastic approximation", 0.04), ("follow the fit", 0.04)]
)
@pytest.mark.parametrize("target_hz", [4, 10])
def test_baselines_converge_to_balancing_rate(name, limit, target_hz):
    task = BalanceSettings.parse({"target_rate_hz": target_hz})
    episodes = evaluate_baseline(BASELINES[name], task, 4, true_duration_s=2000)
    assert np.mean([abs(episode.true_rate_hz / target_hz - 1) for episode in episodes]) < limit
    assert [episode.num_steps for episode in episodes] == [100] * 4


def test_fixed_rate_balances_only_paper_preset():
    def compute_true_error(task):
        return summarize_episodes(task, evaluate_baseline(BASELINES["straight to 16.76 Hz"], task, 6, 0, 2000))[
            "true_error"
        ]

    assert compute_true_error(PAPER) < 0.03
    assert compute_true_error(DEFAULT) > 0.5


def test_paper_termination_rule_biases_observed_error():
    task = BalanceSettings.parse({"preset": "paper", "start_inh_rate_hz": 17.8})
    episodes = evaluate_policy(lambda observation: 3 if observation[0] < 4 else 2, task, 20, true_duration_s=1000)
    summary = summarize_episodes(task, episodes)
    assert summary["success_observed_error"] <= 0.01 < 0.04 < summary["success_true_error"]
    last = episodes[-1]
    assert last.true_rate_hz == pytest.approx(firing_rate_hz(4, last.inh_rates_hz[-1], 2000, 1), rel=0.08)


def test_controllers_are_evaluated_on_same_episodes():
    task = BalanceSettings.parse({"max_steps": 2})
    policy, other_seed = (evaluate_policy(lambda _: 1, task, 3, seed, 1) for seed in (0, 1))
    baseline = evaluate_baseline(BASELINES["bisection"], task, 3, 0, 1)
    starts = [[(e.exc_rate_hz, e.inh_rates_hz[0]) for e in episodes] for episodes in (policy, baseline, other_seed)]
    assert starts[0] == starts[1]
    assert len({*starts[0], *starts[2]}) == 6


def test_summary_matches_manual_calculation():
    episodes = [
        Episode(4, (14.0, 16.0), (99.0, 4.04), 0, 4.4),
        Episode(4, (14.1, 16.0, 16.0), (99.0, 9.0, 4.0), 0, 3.2),
        Episode(4, (19.5, 16.0), (0.0, 5.0), 0, 4.0),
    ]
    summary = summarize_episodes(DEFAULT, episodes)
    expected = {
        "success_rate": 2 / 3,
        "true_success_rate": 1 / 3,
        "true_error": 0.1,
        "true_error_ci": stats.t.interval(0.95, 2, 0, stats.sem([0.1, 0.2, 0]))[1],
        "observed_error": 0.26 / 3,
        "success_observed_error": 0.005,
        "success_true_error": 0.15,
        "steps": 4 / 3,
    }
    assert {name: summary[name] for name in expected} == pytest.approx(expected)
    assert list(group_by_start(DEFAULT, episodes, 2).items()) == [
        ("14.00–16.75 Hz", episodes[:2]),
        ("16.75–19.50 Hz", episodes[2:]),
    ]
