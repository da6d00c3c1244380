"""A CU whose track has ended is off air: in the slot, the references, the baselines and the observations."""

import numpy as np
import plain_radio
import pytest
from absent_cus import CASE, create_env_with_absent_cu, write_tracks
from numpy.testing import assert_allclose, assert_array_equal

from d2d_env import BatchedD2DEnv
from d2d_env.baselines import baselines_for
from d2d_env.baselines.local_search import run_local_search
from d2d_env.baselines.optimum import find_best_assignment, solve_optimum
from d2d_env.observations import local_layout


def test_cu_causes_interference_and_has_a_rate_only_until_its_track_ends(tmp_path):
    env = BatchedD2DEnv(1, tracks=write_tracks(tmp_path), **CASE)
    env.reset(0)
    rate_at_cap, slots = np.log2(1 + 1000), []
    for _ in range(3):
        env.step([[0, 8]])  # Pair 0 uses CU 0's channel, and pair 1 is silent.
        slots.append(env.radio.last)
    assert [slot.cu_present[0].tolist() for slot in slots] == [[True, True], [True, True], [False, True]]
    assert slots[1].sinr_db[0, 0] < 0 < slots[1].cu_rate[0] - rate_at_cap
    assert [slots[2].rate[0, 0], slots[2].gain[0], slots[2].cu_rate[0]] == pytest.approx([rate_at_cap] * 3, abs=1e-12)


@pytest.mark.parametrize("access", ["collision", "sharing"])
def test_slot_and_observation_match_plain_loops(access, tmp_path):
    env, _ = create_env_with_absent_cu(tmp_path, 81, access=access)
    s, gains, actions = env.scenario, plain_radio.select_env(env.gains(), 0), np.array(list(np.ndindex(9, 9)))
    obs, rewards, _, _, infos = env.step(actions)
    for b, pair_actions in enumerate(actions):
        expected = plain_radio.simulate_slot(s, gains, pair_actions, absent_cus=[0])
        assert_allclose(rewards[b], expected.marginal, atol=1e-8)
        assert_allclose([infos["gain"][b], env.radio.last.cu_rate[b]], [expected.gain, expected.cu_rate], atol=1e-8)
        assert_allclose(
            obs[b, 0], plain_radio.compute_local_observation(s, gains, 0, expected, pair_actions[0]), atol=1e-5
        )
    assert_array_equal(obs[:, :, local_layout(s)["cu_inr"].start], -2)


@pytest.mark.parametrize(
    ("solve", "settings"),
    [(solve_optimum, {}), (solve_optimum, {"power_levels": "db"}), (run_local_search, {"access": "sharing"})],
    ids=["breakpoints", "all levels", "local search"],
)
def test_reference_matches_brute_force(solve, settings, tmp_path):
    env, _ = create_env_with_absent_cu(tmp_path, **settings)
    expected = plain_radio.find_best_gain(env.scenario, plain_radio.select_env(env.gains(), 0), absent_cus=[0])
    allocation = solve(env.radio)
    assert [allocation.gain[0], env.step(allocation.actions)[4]["gain"][0]] == pytest.approx([expected] * 2)
    assert 0 in env.radio.last.channel


def test_delayed_assignment_uses_previous_presence(tmp_path):
    env = BatchedD2DEnv(1, tracks=write_tracks(tmp_path), **CASE)
    env.reset(0)
    for _ in range(4):
        expected = find_best_assignment(env.radio)
        env.step(expected.actions)
        assert find_best_assignment(env.radio, delayed=True).gain == expected.gain


@pytest.mark.parametrize(
    ("name", "access"),
    [
        *((name, "collision") for name in ("selfish", "keep", "keep-observed", "sensing")),
        *((name, "sharing") for name in ("keep", "keep-observed", "priced-best-response", "greedy", "fp", "itlinq")),
    ],
)
def test_baseline_transmits_on_channel_of_absent_cu(name, access, tmp_path):
    """CU 1 cannot tolerate any pair at this minimum SINR, so only channel 0 is usable."""
    settings = {"access": access, "min_cu_sinr_db": 90, "max_sinr_db": 90, "max_cycles": 20}
    contender = baselines_for(create_env_with_absent_cu(tmp_path, **settings)[0].scenario)[name]
    env, obs = create_env_with_absent_cu(tmp_path, 20, observation=contender.observation or "local", **settings)
    policy, state, rng, success_count = contender.on(env), None, np.random.default_rng(0), 0
    for _ in range(10):
        actions, state = policy.compute_actions(obs, state, rng)
        actions[:, 1] = env.scenario.codec.silent if access == "collision" else actions[:, 1]
        obs, _, _, _, infos = env.step(actions)
        success_count += infos["success"].any(axis=1).sum()
    assert success_count > 0.7 * 20 * 10
