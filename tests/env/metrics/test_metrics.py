"""The metrics and the score."""

from types import SimpleNamespace

import numpy as np
import plain_radio
import pytest
from env_cases import FULL_BUFFERS, GRID, SMALL, stack_by_agent
from numpy.testing import assert_allclose
from scipy import stats

from d2d_env import Scenario, d2d_v0
from d2d_env.baselines import BASELINES, Contender
from d2d_env.core.intervals import compute_half_interval
from d2d_env.metrics import METRICS, TEST_SEED, Ratio, compute_slot_terms, evaluate, record
from d2d_env.metrics.ratio import divide_or_nan


def test_slot_metrics_equal_hand_calculation():
    infos = {
        "success": np.array([[1, 0, 0, 0], [1, 1, 1, 0], [0, 0, 0, 0]], bool),
        "collision": np.array([[0, 1, 1, 1], [0, 0, 0, 0], [0, 0, 0, 0]], bool),
        "rate_bps": np.array([[5e6, 0, 0, 0], [1e6, 2e6, 3e6, 0], [0, 0, 0, 0]]),
        "cu_rate_bps": np.array([100e6, 200e6, 300e6]),
        "gain": np.array([0.4, -0.1, 0]),
    }
    rewards = np.array([[3, -5, -5, -5], [1, 2, 3, -2], [-2, -2, -2, -2]])
    active_pairs = np.array([[1, 1, 1, 1], [1, 1, 1, 0], [0, 0, 0, 0]], bool)
    expected = {
        "gain": [0.4, -0.1, 0],
        "reward": [-3, 2, np.nan],
        "access_rate": [0.25, 1, np.nan],
        "collision_rate": [0.75, 0, np.nan],
        "collision_probability": [1, 0, np.nan],
        "collisions": [3, 0, np.nan],
        "throughput_mbps": [105, 206, 300],
    }
    actual = divide_or_nan(*compute_slot_terms(rewards, infos, active_pairs))
    assert_allclose(actual, [expected[name] for name in METRICS])


def test_score_equals_total_gain_over_brute_force_gain():
    case = {"num_channels": 2, "num_pairs": 2, "num_power_levels": 3, "max_cycles": 4}
    gain = best = successes = 0
    for episode in range(6):
        env = d2d_v0.parallel_env(**case)
        env.reset(seed=TEST_SEED + episode)
        while env.agents:
            best += plain_radio.find_best_gain(env.scenario, env.gains())
            gain += plain_radio.simulate_slot(env.scenario, env.gains(), [0, 4]).gain
            successes += sum(info["success"] for info in env.step({"pair_0": 0, "pair_1": 4})[4].values())
    fixed = Contender(lambda obs, env, rng: np.tile([0, 4], (len(obs), 1)))
    results = evaluate({"fixed": fixed}, Scenario.parse(case), num_episodes=6)
    assert results["fixed"]["score"] == pytest.approx(gain / best)
    assert results["fixed"]["access_rate"] == pytest.approx(successes / 48)
    assert results["optimum"]["gain"] == pytest.approx(best / 24)
    assert (results["optimum"]["score"], results["optimum"]["collision_rate"]) == (1, 0)


def test_observations_match_pettingzoo_in_every_batch():
    case, observations = {"num_channels": 200, "num_pairs": 200, "max_cycles": 1}, []

    def store_observations(obs, env, rng):
        observations.append(obs)
        return np.zeros(obs.shape[:2], int)

    evaluate({"policy": Contender(store_observations)}, Scenario.parse(case), num_episodes=6, first_seed=40)
    assert len(observations) > 1
    env = d2d_v0.parallel_env(**case)
    assert_allclose(np.vstack(observations), [stack_by_agent(env.reset(seed=seed)[0]) for seed in range(40, 46)])


def test_interval_equals_students_t_interval():
    samples = np.array([1.0, 4.0, 2.0, 8.0])
    assert compute_half_interval(samples) == pytest.approx(stats.t.interval(0.95, 3, scale=stats.sem(samples))[1])


def test_score_interval_has_nominal_coverage():
    rng, covered = np.random.default_rng(0), []
    for _ in range(2000):
        best = rng.uniform(20, 100, 40)
        score = Ratio(best * rng.uniform(0.4, 1, 40), best)
        covered.append(abs(score.value - 0.7) < score.interval)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)


def test_undefined_score_and_interval_are_none():
    infeasible = Scenario.parse(SMALL | {"min_pair_sinr_db": 120, "max_sinr_db": 120})
    assert evaluate(BASELINES, infeasible, num_episodes=2)["random"]["score"] is None
    assert evaluate(BASELINES, Scenario.parse(SMALL), num_episodes=1)["random"]["score_interval"] is None


@pytest.mark.parametrize("count", [0, -1, 10**12])
def test_invalid_episode_count_is_rejected(count):
    with pytest.raises(ValueError, match="an evaluation needs 1 to"):
        evaluate(BASELINES, Scenario.parse({}), num_episodes=count)


@pytest.mark.parametrize(
    "name", [name for name, case in FULL_BUFFERS.items() if not Scenario.parse(case).pairs_interfere]
)
def test_optimum_bounds_baselines_and_evaluation_is_deterministic(name):
    results = evaluate(BASELINES, Scenario.parse(GRID[name]), num_episodes=5)
    assert all(result["gain"] <= results["optimum"]["gain"] + 1e-9 for result in results.values())
    assert results == evaluate(BASELINES, Scenario.parse(GRID[name]), num_episodes=5)


def test_scenario_defaults_to_that_of_loaded_policy():
    small, wider = Scenario.parse(SMALL), Scenario.parse(SMALL | {"num_pairs": 4})
    policy = SimpleNamespace(contender=lambda: BASELINES["random"], scenario=small)
    expected = evaluate({"policy": BASELINES["random"]}, small, 3)
    assert evaluate(policy, num_episodes=3) == evaluate({"policy": policy}, small, 3) == expected
    assert evaluate(policy, wider, 3) == evaluate(BASELINES["random"], wider, 3) != expected
    with pytest.raises(ValueError, match="scenario is required"):
        evaluate(BASELINES)


def test_known_records_are_reused():
    scenario, both = Scenario.parse(SMALL), {name: BASELINES[name] for name in ("random", "keep")}
    known = record({"keep": BASELINES["keep"]}, scenario, 3)
    again = record(both | {"keep": Contender(None)}, scenario, 3, known=known)
    assert {name: one.to_dict() for name, one in again.items()} == evaluate(both, scenario, 3)
