"""Sensing with semi-persistent reservations."""

from unittest.mock import patch

import numpy as np
import pytest
from env_cases import limit_examples
from hypothesis import given
from hypothesis import strategies as st

from d2d_env import BatchedD2DEnv
from d2d_env.baselines.contender import Rule
from d2d_env.baselines.sensing import TUNED, compute_sensing_actions, select_candidates
from d2d_env.observations import observation_layout

ALWAYS_ON = {"allow_silence": False, "num_power_levels": 1}  # So an action is the reserved channel.


def override_tuning(**changes):
    return patch.dict(TUNED, {kind: tuning._replace(**changes) for kind, tuning in TUNED.items()})


def iterate_slots(env, seed=0):
    """Yield each slot's (obs, actions)."""
    policy, state = Rule(compute_sensing_actions, mean_field=env.mean_action_size > 0).on(env), None
    obs, rng = env.reset(seed)[0], np.random.default_rng(seed)
    while True:
        actions, state = policy.compute_actions(obs, state, rng)
        yield obs, actions
        obs = env.step(actions)[0]


def collect_actions(slots_iterator, slots):
    return np.array([next(slots_iterator)[1] for _ in range(slots)])


@limit_examples(60)
@given(sensed=st.lists(st.integers(-20, 90), min_size=1, max_size=40), threshold=st.integers(-10, 40))
def test_candidates_match_standard_threshold_loop(sensed, threshold):
    found = select_candidates(np.array([sensed], float), threshold)[0]
    while 5 * sum(level <= threshold for level in sensed) < len(sensed):
        threshold += 3
    assert found.tolist() == [level <= threshold for level in sensed]


@pytest.mark.parametrize("keep_probability", [0, 0.6])
def test_reservation_lasts_5_to_15_slots_then_renews_with_keep_probability(keep_probability):
    env = BatchedD2DEnv(100, num_base_stations=0, num_channels=100, **ALWAYS_ON)
    with override_tuning(keep_probability=keep_probability):
        channels = collect_actions(iterate_slots(env), 100).reshape(100, -1)
    first_hold = np.cumprod(channels == channels[0], axis=0).sum(axis=0)
    assert first_hold.min() == 5
    assert first_hold.mean() == pytest.approx(10 / (1 - keep_probability) / 0.99, rel=0.07)
    if not keep_probability:  # One pair in 100 draws its own channel again.
        assert np.bincount(first_hold)[5:16] / 1000 == pytest.approx(np.full(11, 1 / 11), abs=0.03)


@pytest.mark.parametrize(
    ("settings", "part"), [({}, "cu_inr"), ({"access": "sharing", "observation": "reports"}, "interference")]
)
def test_reselection_takes_low_interference_channel(settings, part):
    env = BatchedD2DEnv(10, num_channels=10, cell_radius_m=100, **ALWAYS_ON, **settings)
    columns, slots_iterator, moves = observation_layout(env.scenario)[part], iterate_slots(env), 0
    with override_tuning(threshold_db=0, keep_probability=0, target_cu_sinr_db=-100):
        before = next(slots_iterator)[1]
        for _ in range(30):
            obs, channel = next(slots_iterator)
            sensed_db = 10 * np.log10(1 + 1000.0 ** obs[..., columns])
            excess = np.take_along_axis(sensed_db, channel[..., None], 2)[..., 0] - np.sort(sensed_db)[..., 1]
            assert np.all(excess[channel != before] < 3)
            moves, before = moves + (channel != before).sum(), channel
    assert moves > 50


def test_reselection_avoids_channels_with_low_cu_sinr():
    slots_iterator = iterate_slots(env := BatchedD2DEnv(10, num_pairs=1, fading=False, max_power_dbm=-30, **ALWAYS_ON))
    with override_tuning(threshold_db=100, keep_probability=0, target_cu_sinr_db=15):
        channel = collect_actions(slots_iterator, 17)[-1]  # Chosen since the first broadcast.
    cu_sinr_db = env.radio.last.cu_sinr_db
    assert np.take_along_axis(cu_sinr_db, channel, 1).min() > 14.9
    assert (cu_sinr_db < 14.9).mean() > 0.25


def test_mean_action_excludes_reserved_channels():
    channels = collect_actions(iterate_slots(BatchedD2DEnv(10, mean_field=True, **ALWAYS_ON)), 50)
    moves = np.argwhere(channels[1:] != channels[:-1])
    assert len(moves) > 50
    assert not any(channels[slot + 1, env, pair] in channels[slot, env] for slot, env, pair in moves)


def test_reservations_expire_at_autoreset():
    env = BatchedD2DEnv(20, max_cycles=3, num_base_stations=0, **ALWAYS_ON)
    channels = collect_actions(iterate_slots(env), 5)
    assert (channels[:3] == channels[0]).all()
    assert (channels[3] == channels[2]).mean() < 0.1
