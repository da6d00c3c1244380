"""Placement, path loss, shadowing, fading and mobility have the stated distributions."""

import math

import numpy as np
import pytest
from env_cases import SMALL, draw_actions
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from d2d_env import BatchedD2DEnv

SIGNIFICANCE = 1e-3
ANY_CARRIER = {f"{link}_pathloss": {"model": "default", "extrapolate": True} for link in ("bs", "d2d")}


def make_reset_env(num_envs, seed=0, **changes):
    env = BatchedD2DEnv(num_envs, **SMALL | {"max_cycles": 10_000} | changes)
    env.reset(seed)
    return env


def step_slots(env, slots=1):
    for _ in range(slots):
        env.step(np.zeros((env.num_envs, env.num_pairs), int))


def get_devices(env):
    """Return the CUs, transmitters and receivers as complex points."""
    return env.radio.topology.nodes_by_kind_m[1:]


def compute_median_gains(env):
    """Return the default path loss as linear gains, by link kind."""
    cu, tx, rx = get_devices(env)

    def compute_gain(at_1_km_db, slope_db, span_m):
        distance_m = np.maximum(abs(span_m), 3)
        free_space = (0.299792458 / env.scenario.carrier_ghz / (4 * math.pi * distance_m)) ** 2
        return np.minimum(10 ** (-(at_1_km_db + slope_db * np.log10(distance_m / 1000)) / 10), free_space)

    gains = {
        "cu_to_bs": compute_gain(128.1, 37.6, cu),
        "tx_to_bs": compute_gain(128.1, 37.6, tx),
        "tx_to_rx": compute_gain(148, 40, tx - rx),
    }
    gains["cu_to_rx"] = compute_gain(148, 40, rx[:, :, None] - cu[:, None])
    if env.scenario.access == "sharing":
        gains["cross"] = compute_gain(148, 40, rx[:, :, None] - tx[:, None])
    return gains


def compute_excess_gain(env, name):
    """Return the factor that shadowing and fading apply to one link kind."""
    gains, median = getattr(env.gains(), name), compute_median_gains(env)[name]
    return gains / (median[..., None] if gains.ndim > median.ndim else median)


def stack_excess_gains(env):
    return np.hstack([compute_excess_gain(env, name).reshape(env.num_envs, -1) for name in compute_median_gains(env)])


def compute_correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


def compute_jakes_rho(speed_kmh, carrier_hz=2e9, slot_s=0.01):
    return special.j0(2 * math.pi * speed_kmh / 3.6 * carrier_hz / 2.998e8 * slot_s)


def assert_uncorrelated(columns):
    matrix = np.corrcoef(columns, rowvar=False)
    assert abs(matrix - np.eye(len(matrix))).max() < 5 / math.sqrt(len(columns))


def test_devices_are_uniform_by_area():
    cu, tx, rx = get_devices(make_reset_env(3000))
    for points, inner, outer in (cu, 35, 500), (tx, 35, 500), (rx - tx, 10, 50):
        area = (abs(points.ravel()) ** 2 - inner**2) / (outer**2 - inner**2)
        assert -1e-9 <= area.min() <= area.max() <= 1 + 1e-9
        assert stats.kstest(area, "uniform").pvalue > SIGNIFICANCE
        assert stats.kstest(np.angle(points.ravel()) / (2 * math.pi) + 0.5, "uniform").pvalue > SIGNIFICANCE
    points = np.hstack([cu, tx, rx - tx])
    assert_uncorrelated(np.hstack([abs(points), np.angle(points)]))


@pytest.mark.parametrize("selective", [False, True])
@pytest.mark.parametrize("mobility", [False, True])
def test_mean_gains_follow_the_distances(mobility, selective):
    options = {"access": "sharing", "frequency_selective": selective} | (
        {"mobility": True, "speed_kmh": 200} if mobility else {}
    )
    env = make_reset_env(300, fading=False, shadowing_db=0, cell_radius_m=60, **options)
    step_slots(env, 20)
    cu, _, rx = get_devices(env)
    assert abs(rx[:, :, None] - cu[:, None]).min() < 3  # So min_link_distance_m is exercised.
    assert_allclose(stack_excess_gains(env), 1, rtol=1e-4)


def test_shadowing_is_log_normal_independent_and_fixed_for_an_episode():
    env = make_reset_env(3000, fading=False)
    shadowing_db = 10 * np.log10(stack_excess_gains(env))
    assert stats.kstest(shadowing_db.ravel(), stats.norm(0, 8).cdf).pvalue > SIGNIFICANCE
    assert_uncorrelated(np.hstack([shadowing_db, abs(get_devices(env)[0])]))
    step_slots(env, 3)
    assert_array_equal(10 * np.log10(stack_excess_gains(env)), shadowing_db)


def test_d2d_shadowing_and_bs_height_apply_to_their_own_paths():
    env = make_reset_env(3000, fading=False, d2d_shadowing_db=3)
    deviations_db = {name: (10 * np.log10(compute_excess_gain(env, name))).std() for name in compute_median_gains(env)}
    assert deviations_db == pytest.approx({"cu_to_bs": 8, "tx_to_bs": 8, "tx_to_rx": 3, "cu_to_rx": 3}, rel=0.03)
    env = make_reset_env(9, fading=False, shadowing_db=0, bs_pathloss={"model": "default", "bs_height_m": 25})
    assert_allclose(
        compute_excess_gain(env, "cu_to_bs"), (1 + (23.5 / abs(get_devices(env)[0])) ** 2) ** -1.88, rtol=1e-4
    )


@pytest.mark.parametrize(("fading", "slots"), [(True, 0), (True, 1), (True, 200), ("independent", 1)])
def test_fading_is_rayleigh_from_the_first_slot_on(fading, slots):
    env = make_reset_env(3000, shadowing_db=0, fading=fading)
    step_slots(env, slots)
    power = stack_excess_gains(env)
    assert stats.kstest(power.ravel(), "expon").pvalue > SIGNIFICANCE
    assert (power < 0.01).mean() == pytest.approx(0.00995, rel=0.15)  # Deep fades determine outages.
    assert_uncorrelated(power)
    assert abs(compute_correlation(power[1:], power[:-1])) < 0.02  # Between envs.


@pytest.mark.parametrize(
    ("changes", "rho"),
    [
        ({}, 0.97),
        ({"speed_kmh": 10}, compute_jakes_rho(10)),
        ({"speed_kmh": 33}, compute_jakes_rho(33)),  # Negative.
        ({"carrier_ghz": 6, "slot_s": 0.005, **ANY_CARRIER}, compute_jakes_rho(3, 6e9, 0.005)),
        ({"speed_kmh": 0}, 1),
        ({"fading": "independent"}, 0),
    ],
)
def test_fading_autocorrelation_follows_jakes_rho(changes, rho):
    env = make_reset_env(3000, shadowing_db=0, **changes)
    first = stack_excess_gains(env)
    for lag in range(1, 11):
        step_slots(env)
        assert compute_correlation(first, stack_excess_gains(env)) == pytest.approx(
            rho ** (2 * lag), abs=0.015
        )  # Powers give ρ².


def test_reset_resamples_fading_and_topology_seed_fixes_mean_gains():
    env = make_reset_env(3000, topology_seed=4, shadowing_db=0, max_cycles=1)
    first, points = stack_excess_gains(env), np.hstack(get_devices(env))
    step_slots(env)
    assert abs(compute_correlation(first, stack_excess_gains(env))) < 0.02
    assert (np.hstack(get_devices(env)) == points[0]).all()

    def sample_gains(seed, topology_seed):
        return make_reset_env(2, seed, topology_seed=topology_seed, fading=False).gains().cu_to_rx

    assert_array_equal(sample_gains(0, 4)[0], sample_gains(1, 4)[1])
    assert (sample_gains(0, 4) != sample_gains(0, 5)).all()


def test_selective_fading_is_independent_between_channels_but_shadowing_is_not():
    options = {"frequency_selective": True, "access": "sharing"}
    fading, shadowed = make_reset_env(3000, shadowing_db=0, **options), make_reset_env(10, fading=False, **options)
    assert fading.gains().cross.shape == (3000, 3, 3, 4)
    for name in "tx_to_rx", "tx_to_bs", "cross":
        power = compute_excess_gain(fading, name).reshape(3000, -1)
        assert stats.kstest(power.ravel(), "expon").pvalue > SIGNIFICANCE
        assert_uncorrelated(power)
        assert (np.ptp(compute_excess_gain(shadowed, name), axis=-1) == 0).all()


def test_cross_diagonal_equals_direct_gains():
    gains = make_reset_env(5, access="sharing").gains()
    assert_array_equal(np.diagonal(gains.cross, axis1=1, axis2=2), gains.tx_to_rx)


def test_gains_do_not_depend_on_the_actions():
    idle, busy, rng = make_reset_env(2, mobility=True), make_reset_env(2, mobility=True), np.random.default_rng(0)
    for _ in range(5):
        step_slots(idle)
        busy.step(draw_actions(busy.scenario, rng, 2)[0])
    assert_array_equal(stack_excess_gains(idle), stack_excess_gains(busy))


def test_random_waypoint_moves_in_straight_legs_inside_the_cell():
    env = make_reset_env(20, mobility=True, speed_kmh=72, speed_spread=0.25, slot_s=1)
    offsets, track = get_devices(env)[2] - get_devices(env)[1], []
    for _ in range(300):
        track.append(np.hstack(get_devices(env)[:2]))
        step_slots(env)
    assert_allclose(get_devices(env)[2] - get_devices(env)[1], offsets, atol=1e-6)
    assert abs(np.array(track)).max() <= 500
    steps = np.diff(track, axis=0)
    straight = abs(np.diff(steps, axis=0)) < 1e-6
    assert abs(steps).max() <= 25
    assert 15 <= abs(steps[1:][straight]).min() < 15.1
    assert stats.kstest(abs(steps[0]).ravel(), "uniform", (15, 10)).pvalue > SIGNIFICANCE
    # A leg is 453 m on average (128·R / 45π), so about 23 slots, and ends with a short step and then a turn.
    assert (~straight).mean() == pytest.approx(2 / 23.6, rel=0.1)
    assert (~straight[150:]).any(axis=0).all()  # No device has stopped.


@pytest.mark.parametrize(("name", "moving_ends"), [("cu_to_bs", 1), ("tx_to_bs", 1), ("tx_to_rx", 2), ("cu_to_rx", 2)])
def test_shadowing_decorrelates_over_distance(name, moving_ends):
    walk = {"speed_kmh": 36, "speed_spread": 0, "slot_s": 0.5, "shadowing_distance_m": 40}  # 5 m in each slot
    env = make_reset_env(3000, mobility=True, fading=False, **walk)
    first_db = 10 * np.log10(compute_excess_gain(env, name))
    for distance_m in range(5, 45, 5):
        step_slots(env)
        now_db = 10 * np.log10(compute_excess_gain(env, name))
        assert compute_correlation(first_db, now_db) == pytest.approx(
            math.exp(-moving_ends * distance_m / 40), abs=0.03
        )
        assert now_db.std() == pytest.approx(8, rel=0.03)


def test_doppler_follows_each_devices_own_speed():
    env = make_reset_env(6000, mobility=True, shadowing_db=0, speed_kmh=8, speed_spread=0.9)
    before, points = {name: compute_excess_gain(env, name) for name in compute_median_gains(env)}, get_devices(env)
    step_slots(env)
    cu_rho, tx_rho, _ = (compute_jakes_rho(abs(b - a) * 360) for a, b in zip(points, get_devices(env), strict=True))
    expected = {"cu_to_bs": cu_rho, "tx_to_rx": tx_rho**2, "cu_to_rx": tx_rho[:, :, None] * cu_rho[:, None]}
    for name, rho in expected.items():
        for group in rho < np.median(rho), rho >= np.median(rho):
            actual = compute_correlation(before[name][group], compute_excess_gain(env, name)[group])
            assert actual == pytest.approx((rho[group] ** 2).mean(), abs=0.04)


def test_doppler_changes_with_the_leg():
    env = make_reset_env(
        200, mobility=True, speed_kmh=8, speed_spread=0.9, slot_s=1, carrier_ghz=0.02, cell_radius_m=40, **ANY_CARRIER
    )
    first = env.radio._fading.correlation()[:, :4]
    step_slots(env, 100)
    rho, before = env.radio._fading.correlation()[:, :4], get_devices(env)[0]
    step_slots(env)
    on_one_leg = rho == env.radio._fading.correlation()[:, :4]
    assert (rho != first).mean() > 0.8
    assert_allclose(
        rho[on_one_leg], compute_jakes_rho(abs(get_devices(env)[0] - before) * 3.6, 2e7, 1)[on_one_leg], atol=1e-4
    )
