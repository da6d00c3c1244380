"""The reference under co-channel sharing."""

import itertools

import numpy as np
import plain_radio
import pytest
from env_cases import SMALL, block_high_power, limit_examples
from env_cases import build_network_strategy as any_networks
from hypothesis import given, settings
from hypothesis import strategies as st

from d2d_env import BatchedD2DEnv, Scenario
from d2d_env.baselines.local_search import _control_power, run_local_search
from d2d_env.baselines.network import compute_received_powers
from d2d_env.baselines.optimum import find_best_assignment
from d2d_env.baselines.schedule import add_pair, build_schedule_parameters, create_empty_schedule
from d2d_env.metrics import evaluate, select_reference
from d2d_env.scenario import remove_inapplicable

DENSE = {"num_pairs": 100, "num_channels": 20}


def create_shared_env(num_envs, seed=0, **scenario):
    env = BatchedD2DEnv(num_envs, **scenario | {"access": "sharing"})
    env.reset(seed)
    return env


def compute_gains(env, cell, actions):
    """The gain of each row of flat actions (N, J), from the model's definition and none of the package's kernels."""
    s = env.scenario
    cu_to_bs, tx_to_rx, tx_to_bs, cu_to_rx, cross = (part[cell] for part in env.gains())
    noise_mw = 10 ** (s.noise_dbm_per_hz / 10) * s.bandwidth_hz
    cu_mw, cap = 10 ** (s.cu_power_dbm / 10), 10 ** (s.max_sinr_db / 10)
    channel, index = np.divmod(actions, s.num_power_levels)
    total = np.zeros(len(actions))
    for i in range(s.num_channels):
        own, to_bs, between = (g[..., i] if s.frequency_selective else g for g in (tx_to_rx, tx_to_bs, cross))
        mw = (channel == i) * (index + 1) / s.num_power_levels * 10 ** (s.max_power_dbm / 10)
        others_mw = mw @ (between * (1 - np.eye(s.num_pairs))).T
        pair = np.minimum(mw * own / (others_mw + cu_mw * cu_to_rx[:, i] + noise_mw), cap)
        cu = np.minimum(cu_mw * cu_to_bs[i] / (mw @ to_bs + noise_mw), cap)
        success = (pair >= 10 ** (s.min_pair_sinr_db / 10)) & (cu >= 10 ** (s.min_cu_sinr_db / 10))[:, None]
        total += (success * np.log2(1 + pair)).sum(axis=1) + np.log2(1 + cu)
        total -= np.log2(1 + min(cu_mw * cu_to_bs[i] / noise_mw, cap))
    return total


def find_best_gains(env, choices):
    joint_actions = np.array(list(itertools.product(range(choices), repeat=env.num_pairs)))
    return np.array([compute_gains(env, cell, joint_actions).max() for cell in range(env.num_envs)])


@pytest.mark.parametrize(
    "cell",
    [
        {"num_pairs": 4, "num_channels": 2, "num_power_levels": 5},
        {"num_pairs": 4, "num_channels": 3, "num_power_levels": 3, "frequency_selective": True},
        {"num_pairs": 6, "num_channels": 2, "num_power_levels": 2, "cell_radius_m": 200},
        {"num_pairs": 3, "num_channels": 1, "num_power_levels": 30, "cell_radius_m": 200},
    ],
)
def test_gain_is_within_one_percent_of_brute_force(cell):
    env = create_shared_env(60, seed=7, **cell)
    best, result = find_best_gains(env, env.scenario.num_actions), run_local_search(env.radio).gain
    assert np.all(result <= best + 1e-6)
    assert result.sum() > 0.99 * best.sum()
    assert np.isclose(result, best).mean() > 0.85
    assert find_best_assignment(env.radio).gain.sum() < 0.95 * best.sum()  # So the start alone would not pass.


def test_power_control_closes_most_of_the_optimality_gap():
    env = create_shared_env(60, num_pairs=3, num_channels=1, max_power_dbm=20, min_cu_sinr_db=-30, min_pair_sinr_db=-30)
    start, before, after = np.full(3, 14), [], []
    for cell in range(env.num_envs):
        schedule = create_empty_schedule(compute_received_powers(env.radio), cell, build_schedule_parameters(env.radio))
        for j in range(3):
            add_pair(schedule, j, 0, 15)
        _control_power(schedule, 0)
        gains = compute_gains(env, cell, np.array([start, schedule.level - 1]))
        before, after = [*before, gains[0]], [*after, gains[1]]
    gap = find_best_gains(env, env.scenario.num_power_levels).sum() - sum(before)
    assert sum(after) - sum(before) > 0.8 * gap > 0


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    num_pairs=st.integers(1, 25),
    num_channels=st.integers(1, 6),
    num_power_levels=st.sampled_from([1, 2, 30, 1000]),
    max_power_dbm=st.floats(-10, 50),
    min_pair_sinr_db=st.floats(-10, 15),
    min_cu_sinr_db=st.floats(-10, 15),
    max_sinr_db=st.sampled_from([15, 30, 120]),
    frequency_selective=st.booleans(),
)
def test_reported_gain_is_exact_and_transmitting_pairs_succeed(seed, **cell):
    env = create_shared_env(2, seed, **remove_inapplicable(cell | {"access": "sharing"}))
    result = run_local_search(env.radio)
    assert np.all(result.gain >= find_best_assignment(env.radio).gain)
    assert result.gain == pytest.approx([compute_gains(env, b, result.actions[[b]])[0] for b in range(2)], abs=1e-6)
    infos = env.step(result.actions)[4]
    assert np.array_equal(infos["success"], result.actions != env.scenario.codec.silent)


def test_result_is_near_a_local_optimum_in_dense_cell():
    env = create_shared_env(1, **DENSE)
    result = run_local_search(env.radio)
    choices = [i * 30 + index for i in range(20) for index in (0, 3, 29)] + [600]
    rows = np.tile(result.actions, (100, len(choices), 1))
    rows[np.arange(100), :, np.arange(100)] = choices
    assert compute_gains(env, 0, rows.reshape(-1, 100)).max() < 1.005 * result.gain[0]
    assert result.gain[0] > 3 * find_best_assignment(env.radio).gain[0]


def test_result_does_not_depend_on_batch():
    env = create_shared_env(3, **DENSE)
    assert np.array_equal(run_local_search(env.radio, slice(2, 3)).actions[0], run_local_search(env.radio).actions[2])


def test_reference_can_silence_pairs_without_allow_silence():
    result = [
        run_local_search(create_shared_env(4, num_channels=2, allow_silence=allow).radio) for allow in (True, False)
    ]
    assert (result[1].actions == 60).any()
    assert np.array_equal(result[0].gain, result[1].gain)


def test_reference_is_named_optimum_only_where_exact():
    assert select_reference(Scenario.parse({})).name == "optimum"
    assert select_reference(Scenario.parse({"access": "sharing"})).name == "local-search"
    env = BatchedD2DEnv(1)
    env.reset(0)
    with pytest.raises(ValueError, match="needs co-channel sharing"):
        run_local_search(env.radio)


@pytest.mark.parametrize(
    "case",
    [
        {"preset": "adhoc", "num_pairs": 8, "min_pair_distance_m": 30},
        {"preset": "multicell", "num_base_stations": 2, "num_pairs": 4, "num_channels": 2, "num_power_levels": 2},
        {"num_base_stations": 2, "num_pairs": 4, "num_channels": 1, "num_power_levels": 3, "cell_radius_m": 150},
        {"num_pairs": 4, "num_channels": 1, "power_levels": [0, 10, 23], "snr_gap_db": 3, "pair_noise_figure_db": 9},
    ],
)
def test_gain_is_within_one_percent_of_brute_force_in_each_network_type(case):
    env = create_shared_env(10, **case)
    best = np.array(
        [plain_radio.find_best_gain(env.scenario, plain_radio.select_env(env.gains(), b)) for b in range(10)]
    )
    result = run_local_search(env.radio).gain
    assert np.all(result <= best + 1e-6)
    assert result.sum() > 0.99 * best.sum() > find_best_assignment(env.radio).gain.sum()


@limit_examples(40)
@given(any_networks(pairs=12), st.integers(0, 1000))
def test_reported_gain_is_exact_in_random_networks(case, seed):
    env = BatchedD2DEnv(1, **case)
    env.reset(seed)
    result = run_local_search(env.radio)
    slot = plain_radio.simulate_slot(env.scenario, plain_radio.select_env(env.gains(), 0), result.actions[0])
    assert result.gain[0] == pytest.approx(slot.gain, abs=1e-6)
    assert slot.success == (result.actions[0] != env.scenario.codec.silent).tolist()


def test_static_network_is_solved_once_per_episode(monkeypatch):
    slots = []
    monkeypatch.setattr(
        "d2d_env.metrics.run_local_search",
        lambda radio, envs: slots.append(radio.slot_number) or run_local_search(radio, envs),
    )
    results = evaluate({}, Scenario.parse(SMALL | {"access": "sharing", "fading": False}), 2)
    assert results["local-search"]["gain"] > 0
    assert slots == [0]


def test_reference_ignores_custom_access_rule():
    own, free = (evaluate({}, Scenario.parse(SMALL | {"access": rule}), 3) for rule in (block_high_power, "sharing"))
    assert own == free
