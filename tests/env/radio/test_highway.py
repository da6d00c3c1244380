"""The highway layout: vehicle positions, pairing, movement and path loss."""

import numpy as np
import pytest
from env_cases import limit_examples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from d2d_env import BatchedD2DEnv
from d2d_env.radio.layout import assign_roles

ROAD = {"layout": "highway", "num_channels": 4, "num_pairs": 4}


def make_reset_env(num_envs, **changes):
    env = BatchedD2DEnv(num_envs, **ROAD | changes)
    env.reset(0)
    return env


@limit_examples(30)
@given(st.integers(0, 4), st.integers(1, 5), st.integers(0, 9), st.integers(0, 999))
def test_each_transmitter_pairs_with_nearest_free_device(cus, pairs, num_unassigned, seed):
    points = np.random.default_rng(seed).normal(size=(cus + 2 * pairs + num_unassigned, 2)) @ [1, 1j]
    free, tx, rx = list(range(cus, len(points))), [], []
    for _ in range(pairs):
        tx.append(free.pop(0))
        rx.append(min(free, key=lambda other: abs(points[other] - points[tx[-1]])))
        free.remove(rx[-1])
    assert assign_roles(points, cus, pairs).tolist() == [*range(cus), *tx, *rx]


def test_vehicles_are_uniform_over_six_lanes_that_begin_35_m_from_the_bs():
    bs, cu, tx, rx = make_reset_env(1000).radio.topology.nodes_by_kind_m
    assert not bs.any()
    lanes, counts = np.unique(np.hstack([cu, tx]).imag, return_counts=True)
    assert lanes.tolist() == np.unique(rx.imag).tolist() == [37, 41, 45, 49, 53, 57]
    assert stats.chisquare(counts).pvalue > 1e-3
    assert stats.kstest(np.hstack([cu, tx]).real.ravel(), "uniform", (-1000, 2000)).pvalue > 1e-3


def test_density_sets_pair_distances():
    _, _, tx, rx = make_reset_env(
        1000, vehicles_per_km=10, road_length_m=50_000, num_lanes=1
    ).radio.topology.nodes_by_kind_m
    # Along a line with a vehicle every 100 m on average, the nearest is exponential with a mean of 50 m.
    assert abs((rx - tx).real).mean() == pytest.approx(50, rel=0.06)


def test_vehicles_keep_their_lanes_and_speeds_and_drive_on_the_right():
    env = make_reset_env(50, mobility=True, speed_kmh=72, speed_spread=0.25, slot_s=0.5)
    track = [env.radio.topology.nodes_m]
    for _ in range(5):
        env.step(np.zeros((50, 4), int))
        track.append(env.radio.topology.nodes_m)
    steps = np.diff(track, axis=0)
    assert_allclose(steps, np.broadcast_to(steps[0].real, steps.shape), atol=1e-9)
    assert not steps[:, :, 0].any()
    forward_m = steps[0, :, 1:].real * np.where(track[0][:, 1:].imag < 47, 1, -1)
    assert stats.kstest(forward_m.ravel(), "uniform", (7.5, 5)).pvalue > 1e-3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vehicles_per_km": 5}, "give 10 vehicles, but the CUs and the pairs need 12"),
        ({"num_base_stations": 2, "access": "sharing"}, "at most one base station"),
    ],
)
def test_invalid_highway_is_rejected(changes, message):
    with pytest.raises(ValueError, match=message):
        make_reset_env(1, **changes)


@pytest.mark.parametrize(("distance_m", "expected_db"), [(1, 43.9), (30, 66.6), (100, 82.3)])
def test_preset_has_the_benchmarks_loss_between_vehicles(distance_m, expected_db):
    positions = {"cu": [(0, 40)], "tx": [(200, 40)], "rx": [(200 + distance_m, 40)]}
    env = BatchedD2DEnv(preset="highway", positions=positions, fading=False, d2d_shadowing_db=0)
    env.reset(0)
    assert 2 * 3 - 10 * np.log10(env.gains().tx_to_rx.item()) == pytest.approx(expected_db, abs=0.05)  # 3 dBi antennas.
