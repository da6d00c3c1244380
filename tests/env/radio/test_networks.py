"""The layouts of several cells and of ad hoc links, their gains from plain geometry, and Jakes fading."""

import math

import numpy as np
import pytest
from env_cases import GRID, SMALL
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from d2d_env import BatchedD2DEnv, Scenario, d2d_v0
from d2d_env.scenario import remove_inapplicable

SIGNIFICANCE = 1e-3
NO_RANDOM_GAINS = {"fading": False, "shadowing_db": 0}


def make_reset_env(num_envs, **settings):
    env = BatchedD2DEnv(num_envs, **settings)
    env.reset(0)
    return env


def step_slots(env, slots=1):
    for _ in range(slots):
        env.step(np.zeros((env.num_envs, env.num_pairs), int))


def find_nearest_site(points, sites):
    return abs(points[..., None] - sites).argmin(axis=-1)


def test_sites_fill_a_hexagonal_grid_ring_by_ring():
    sites = make_reset_env(1, preset="multicell", num_base_stations=19).radio.topology.nodes_by_kind_m.bs[0]
    distances_m = abs(sites[:, None] - sites)
    assert distances_m[distances_m > 0].min() == pytest.approx(800)
    assert np.isclose(distances_m, 800).sum(axis=1)[:7].tolist() == [6] * 7
    assert abs(sites[:7]) == pytest.approx([0] + [800] * 6)
    assert sorted(abs(sites[7:])) == pytest.approx([800 * math.sqrt(3)] * 6 + [1600] * 6)


def test_users_are_uniform_in_their_own_hexagon():
    grid = make_reset_env(1, preset="multicell", num_base_stations=19).radio.topology.nodes_by_kind_m.bs[0]
    nodes = make_reset_env(1000, preset="multicell").radio.topology.nodes_by_kind_m
    assert (find_nearest_site(nodes.rx, grid) == np.arange(20) // 4).all()
    offsets = (nodes.rx - nodes.tx).ravel()
    square = 500 * np.random.default_rng(0).uniform(-1, 1, (40_000, 2)) @ [1, 1j]
    reference = square[(find_nearest_site(square, grid) == 0) & (abs(square) >= 35)]
    assert abs(offsets).min() >= 35
    for part in abs, np.real, np.imag:
        assert stats.ks_2samp(part(offsets), part(reference)).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("fixed", [False, True])
def test_every_device_starts_and_stays_in_its_own_cell(fixed):
    settings = SMALL | {"num_base_stations": 7, "num_pairs": 14, "access": "sharing", "max_cycles": 50}
    settings |= {"positions": make_reset_env(1, **settings).radio.topology.get_positions(0)} if fixed else {}
    env = make_reset_env(5, **settings, mobility=True, speed_kmh=200, slot_s=1)
    first = env.radio.topology.nodes_by_kind_m
    for _ in range(40):
        nodes = env.radio.topology.nodes_by_kind_m
        assert (find_nearest_site(nodes.cu, nodes.bs[0]) == np.arange(28) // 4).all()
        assert (find_nearest_site(nodes.tx, nodes.bs[0]) == np.arange(14) // 2).all()
        step_slots(env)
    assert_array_equal(nodes.bs, first.bs)
    assert np.median(abs(nodes.tx - first.tx)) > 200


def test_only_downlink_users_move():
    env = make_reset_env(3, preset="multicell", mobility=True, speed_kmh=36, speed_spread=0)
    before = env.radio.topology.nodes_by_kind_m
    step_slots(env)
    assert_array_equal(env.radio.topology.nodes_by_kind_m.tx, before.tx)
    assert_allclose(abs(env.radio.topology.nodes_by_kind_m.rx - before.rx), 0.2)


def test_ad_hoc_links_are_uniform_by_length_and_inside_the_square():
    nodes = make_reset_env(400, preset="adhoc").radio.topology.nodes_by_kind_m
    for part in nodes.tx.real, nodes.tx.imag:
        assert stats.kstest(part.ravel(), "uniform", (-250, 500)).pvalue > SIGNIFICANCE
    assert max(abs(nodes.rx.real).max(), abs(nodes.rx.imag).max()) <= 250
    interior = np.maximum(abs(nodes.tx.real), abs(nodes.tx.imag)) < 185
    assert stats.kstest(abs(nodes.rx - nodes.tx)[interior], "uniform", (2, 63)).pvalue > SIGNIFICANCE


def compute_loss_db(at_1_km_db, slope_db, a, b):
    return at_1_km_db + slope_db * math.log10(max(abs(a - b), 3) / 1000)


@pytest.mark.parametrize("sites", [0, 1, 7])
@pytest.mark.parametrize("selective", [False, True])
def test_gain_matrix_follows_positions_and_antenna_gains(sites, selective):
    antennas = {"bs_antenna_gain_db": 8, "cu_antenna_gain_db": 1, "pair_antenna_gain_db": 3, "direct_gain_db": 2.5}
    settings = (
        SMALL | NO_RANDOM_GAINS | antennas | {"num_pairs": 8, "access": "sharing", "frequency_selective": selective}
    )
    env = d2d_v0.parallel_env(**remove_inapplicable(settings | {"num_base_stations": sites}))
    env.reset(seed=0)
    bs, cu, tx, rx = (kind[0] for kind in env.radio.topology.nodes_by_kind_m)
    for channel in 0, 3:
        senders = [(point, 3) for point in tx] + [(point, 1) for point in cu[channel::4]]
        expected_db = [[gain + 3 - compute_loss_db(148, 40, point, to) for point, gain in senders] for to in rx]
        expected_db += [[gain + 8 - compute_loss_db(128.1, 37.6, point, to) for point, gain in senders] for to in bs]
        expected_db = np.add(expected_db, np.diag([2.5] * 8 + [0] * sites))
        assert_allclose(10 * np.log10(env.gain_matrix(channel)), expected_db, atol=1e-4)


def test_gain_matrix_matches_gains_of_its_channel():
    env = make_reset_env(2, **GRID["all at once"])
    gains, matrix = env.gains(), env.gain_matrix(2)
    assert_array_equal(matrix[:, :3, :3], gains.cross[..., 2])
    assert_array_equal(matrix[:, 3], np.column_stack([gains.tx_to_bs[..., 2], gains.cu_to_bs[:, 2]]))
    assert_array_equal(matrix[:, :3, 3], gains.cu_to_rx[..., 2])
    colliding = make_reset_env(1, **SMALL)
    assert_array_equal(colliding.gain_matrix(0)[0, :3, :3], np.diag(colliding.gains().tx_to_rx[0]))
    for channel in -1, 4, 1.0:
        with pytest.raises(ValueError, match="channel must be an integer from 0 to 3"):
            env.gain_matrix(channel)


def test_adhoc_preset_has_published_loss_and_actions():
    positions = {"bs": [], "tx": [(0, 0), (0, 300)], "rx": [(40, 0), (0, 240)]}
    env = d2d_v0.parallel_env(preset="adhoc", positions=positions)
    env.reset(seed=0)
    distances_m = np.array([[40, math.hypot(40, 300)], [240, 60]])
    expected_db = 2.5 * np.eye(2) - 77.18 - np.where(distances_m > 72.05, 40, 20) * np.log10(distances_m / 72.05)
    assert_allclose(10 * np.log10(env.gain_matrix(0)), expected_db, atol=0.03)  # The 77.18 is just under free space.
    infos = env.step({"pair_0": 0, "pair_1": 1})[4]
    snr_db = 40 + expected_db[0, 0] + 169 - 10 * math.log10(5e6)
    assert [info["rate_bps"] for info in infos.values()] == pytest.approx(
        [5e6 * math.log2(10 ** (snr_db / 10 - 0.6)), 0], rel=1e-3
    )


def test_downlinks_of_one_site_share_gains_and_channels_share_only_shadowing():
    env = make_reset_env(400, preset="multicell")
    nodes, cross = env.radio.topology.nodes_by_kind_m, env.gains().cross
    assert (cross.reshape(400, 20, 5, 4, 4) == cross[:, :, ::4, None]).all()
    median_db = -128.1 - 37.6 * np.log10(abs(nodes.rx[:, :, None] - nodes.bs[:, None]) / 1000)
    excess_db = (10 * np.log10(cross[:, :, ::4]) - median_db[..., None]).reshape(-1, 4)
    assert_allclose(np.cov(excess_db.T), 10**2 + 5.57**2 * np.eye(4), atol=3)  # Rayleigh fading has 5.57 dB.
    assert env.radio._fading.correlation() == pytest.approx(special.j0(2 * math.pi * 10 * 0.02), abs=1e-3)


def record_fading_powers(env, slots):
    """Return |h|², shape (slots, links), for an env whose mean gains are all 1e-9."""
    rows = []
    for _ in range(slots):
        rows.append(1e9 * env.gains().cu_to_rx.ravel())
        step_slots(env)
    return np.array(rows)


CONSTANT_LOSS = {"shadowing_db": 0, "d2d_pathloss": lambda distance_m: 90 + 0 * distance_m, "fading": "jakes"}


@pytest.mark.parametrize(("speed_kmh", "slot_s"), [(3, 0.01), (5.4, 0.02), (60, 0.01), (0.3, 0.01)])
def test_jakes_fading_is_rayleigh_and_correlates_as_j0_squared(speed_kmh, slot_s):
    power = record_fading_powers(make_reset_env(100, speed_kmh=speed_kmh, slot_s=slot_s, **CONSTANT_LOSS), 90)
    expected = special.j0(2 * math.pi * speed_kmh / 3.6 / 0.1499 * slot_s * np.arange(1, 21)) ** 2
    for start in 0, 65:  # From the first slot, and long after it.
        assert stats.kstest(power[start], "expon").pvalue > SIGNIFICANCE
        assert_allclose(np.corrcoef(power[start : start + 21])[0, 1:], expected, atol=0.025)


def test_each_moving_end_contributes_one_j0_factor():
    power = record_fading_powers(make_reset_env(100, mobility=True, speed_spread=0, speed_kmh=2, **CONSTANT_LOSS), 21)
    expected = special.j0(2 * math.pi * 2 / 3.6 / 0.1499 * 0.01 * np.arange(1, 21)) ** 4
    assert_allclose(np.corrcoef(power)[0, 1:], expected, atol=0.025)


def test_jakes_fading_keeps_its_power_while_speeds_change():
    fast = {"mobility": True, "speed_spread": 0.9, "speed_kmh": 50, "slot_s": 1, "cell_radius_m": 60}
    low_carrier = {"carrier_ghz": 0.002, "bs_pathloss": "log-distance"}  # So that slots still correlate.
    power = record_fading_powers(
        make_reset_env(300, **SMALL | {"max_cycles": 40}, **fast, **low_carrier, **CONSTANT_LOSS), 30
    )
    assert stats.kstest(power[-1], "expon").pvalue > SIGNIFICANCE


def test_los_is_sampled_per_link_and_fixed_for_the_episode():
    site = {"cu": [(100, 0), (0, 100)], "tx": [(300, 0)], "rx": [(320, 0)]}
    env = make_reset_env(4000, positions=site, bs_pathloss="tr38901-umi", mobility=True, speed_kmh=0, **NO_RANDOM_GAINS)
    los = env.gains().cu_to_bs > 1e-9
    assert los.mean(axis=0) == pytest.approx([0.231] * 2, abs=0.02)
    assert los.all(axis=1).mean() == pytest.approx(0.231**2, abs=0.015)
    step_slots(env)
    assert_array_equal(env.gains().cu_to_bs > 1e-9, los)


def test_replace_applies_defaults_of_new_preset_or_power_levels():
    adhoc = Scenario.parse({"preset": "adhoc", "max_cycles": 7})
    assert adhoc.replace(preset="multicell") == Scenario.parse({"preset": "multicell", "max_cycles": 7})
    listed = adhoc.replace(power_levels=[5, 10, 23])
    assert (listed.num_power_levels, listed.max_power_dbm) == (3, 23)
