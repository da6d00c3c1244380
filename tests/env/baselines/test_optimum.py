"""The exact optimum, against brute force."""

import numpy as np
import plain_radio
import pytest
from env_cases import SMALL, build_network_strategy, build_radio_strategy, limit_examples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from d2d_env import BatchedD2DEnv
from d2d_env.baselines.optimum import find_best_solo_actions, solve_optimum


def create_env(num_envs, seed=0, **case):
    env = BatchedD2DEnv(num_envs, **case)
    env.reset(seed)
    return env


BUDGETS = {
    "num_base_stations": st.sampled_from([0, 1, 1]),
    "power_levels": st.sampled_from(["linear", "db"]),
    "snr_gap_db": st.sampled_from([0, 6]),
    "bs_noise_figure_db": st.sampled_from([0, 5]),
    "pair_noise_figure_db": st.sampled_from([0, 9]),
    "min_cu_sinr_db": st.none() | st.floats(-10, 9.5),
    "min_pair_sinr_db": st.none() | st.floats(-10, 9.5),
    "max_sinr_db": st.none() | st.floats(10, 60),
}


@limit_examples(60)
@given(build_radio_strategy(channels=3, pairs=3, levels=3, **BUDGETS), st.integers(0, 1000))
def test_optimum_matches_brute_force(case, seed):
    env = create_env(2, seed, **case)
    expected = [plain_radio.find_best_gain(env.scenario, plain_radio.select_env(env.gains(), b)) for b in range(2)]
    best = solve_optimum(env.radio)
    assert_allclose(best.gain, expected, atol=1e-9)
    assert_allclose(env.step(best.actions)[4]["gain"], expected, atol=1e-9)


@limit_examples(100)
@given(
    build_radio_strategy(channels=4, pairs=3, num_power_levels=st.sampled_from([1, 2, 30, 300]), **BUDGETS)
    | build_network_strategy(levels=8),
    st.integers(0, 1000),
)
def test_best_level_matches_exhaustive_search(case, seed):
    env = create_env(1, seed, **case)
    s, g = env.scenario, plain_radio.select_env(env.gains(), 0)
    gains, actions = find_best_solo_actions(env.radio)
    powers_w = [plain_radio.get_level_w(s, n) for n in range(s.num_power_levels)]
    for j, i in np.ndindex(s.num_pairs, s.num_channels):
        alone = plain_radio.compute_channel_objective(s, g, i, {})
        by_level = [plain_radio.compute_channel_objective(s, g, i, {j: power_w}) - alone for power_w in powers_w]
        chosen = dict(enumerate(by_level, i * s.num_power_levels)) | {s.codec.silent: 0}
        assert gains[0, j, i] == pytest.approx(max(0, *by_level), abs=1e-9)
        assert chosen[actions[0, j, i]] == pytest.approx(gains[0, j, i], abs=1e-9)


@pytest.mark.parametrize(("min_db", "cap_db"), [(3, 30), (12, 18)])
def test_best_level_matches_exhaustive_search_at_rare_breakpoints(min_db, cap_db):
    env = create_env(200, min_pair_sinr_db=min_db, max_sinr_db=cap_db)
    g, noise_mw, cap = env.gains(), 10**-10.4, 10 ** (cap_db / 10)
    cu_signal, best = 10**2.5 * g.cu_to_bs[:, None], 0
    for power_mw in np.arange(1, 31) * 1000 / 30:
        pair = np.minimum(power_mw * g.tx_to_rx[..., None] / (10**2.5 * g.cu_to_rx + noise_mw), cap)
        cu = np.minimum(cu_signal / (power_mw * g.tx_to_bs[..., None] + noise_mw), cap)
        gain = np.log2((1 + pair) * (1 + cu) / (1 + np.minimum(cu_signal / noise_mw, cap)))
        best = np.maximum(best, gain * (pair >= 10 ** (min_db / 10)) * (cu >= 10**0.3))
    assert_allclose(find_best_solo_actions(env.radio)[0], best, atol=1e-9)


@pytest.mark.parametrize("case", [{}, {"num_pairs": 45}, {"num_power_levels": 900}, {"frequency_selective": True}])
def test_no_change_of_one_or_two_actions_exceeds_optimum(case):
    env, rng = create_env(200, **case), np.random.default_rng(0)
    envs, s = np.arange(200), env.scenario
    for slot in range(30):
        best = solve_optimum(env.radio)
        actions, (j, k) = best.actions.copy(), rng.integers(s.num_pairs, size=(2, 200))
        if slot % 3 == 0:
            actions[envs, j] = rng.integers(s.num_actions, size=200)
        elif slot % 3 == 1:
            actions[envs, j] = (actions[envs, j] + rng.choice([-1, 1], 200)) % s.num_actions
        else:
            actions[envs, j], actions[envs, k] = actions[envs, k], actions[envs, j]
        gain = env.step(actions)[4]["gain"]
        assert (gain <= best.gain + 1e-9).all()
        assert (gain < best.gain).mean() > 0.5


def test_every_transmitting_pair_succeeds():
    env = create_env(100, num_pairs=40)
    best = solve_optimum(env.radio)
    assert_array_equal(env.step(best.actions)[4]["success"], best.actions != env.scenario.codec.silent)


def test_pairs_are_silent_if_no_level_is_feasible():
    for case in {"min_pair_sinr_db": 120, "max_sinr_db": 120}, {"d2d_pathloss": lambda distance_m: distance_m + 900}:
        best = solve_optimum(create_env(3, **SMALL | case).radio)
        assert_array_equal(best.gain, 0)
        assert_array_equal(best.actions, 20)


def test_batch_slice_gives_slice_of_result():
    radio = create_env(6, **SMALL).radio
    assert_array_equal(solve_optimum(radio, slice(1, None, 2)).gain, solve_optimum(radio).gain[1::2])


def test_optimum_rejects_sharing():
    with pytest.raises(ValueError, match="only under the collision rule"):
        solve_optimum(create_env(1, access="sharing").radio)
