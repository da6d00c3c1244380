"""Path-loss models against values computed term by term from their formulas, or published by others."""

import json
import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test

from d2d_env import BatchedD2DEnv, Scenario, d2d_v0
from d2d_env.core.settings import SettingsError
from d2d_env.radio.pathloss_models import MODELS
from d2d_env.radio.propagation import build_pathloss, check_pathloss

DIAGONAL = math.sqrt(2)
POSITIONS = {"cu": [(300, 400)], "tx": [(200, 0)], "rx": [(200, 40)]}

# model, its settings, link, GHz, metres, dB
FROM_FORMULA = [
    ("default", {}, "bs", 2, 100, 128.1 - 37.6),
    ("default", {}, "d2d", 2, 10, 148 - 80),
    # Free space at 1 m and 2.4 GHz loses 40.05 dB, and at 1 km and 1 GHz 92.45 dB.
    ("log-distance", {"exponent": 3}, "d2d", 2.4, 100, 40.05 + 60),
    ("log-distance", {"exponent": 2, "reference_m": 10}, "bs", 1, 1000, 92.45),
    ("log-distance", {"reference_m": 10, "reference_loss_db": 70}, "bs", 2, 1000, 70 + 70),
    # 46.3 + 33.9·log f − 13.82·log h_b − a(h_m) + (44.9 − 6.55·log h_b)·log d + C
    ("cost231-hata", {}, "bs", 1.8, 1000, 46.3 + 110.354 - 20.414 - 0.043),
    ("cost231-hata", {}, "bs", 1.8, 5000, 46.3 + 110.354 - 20.414 - 0.043 + 24.621),
    (
        "cost231-hata",
        {"bs_height_m": 50, "device_height_m": 3, "metropolitan": True},
        *("bs", 2, 2000, 46.3 + 111.905 - 23.480 - 4.444 + 10.166 + 3),
    ),
    # The breakpoint is 300 m to the BS at 5 GHz, and 6.7 m between devices at 2 GHz.
    ("winner2-b1", {}, "bs", 5, 290, 55.896 + 41),
    ("winner2-b1", {}, "bs", 5, 310, 99.654 + 9.45 - 16.508 + 5.208),
    ("winner2-b1", {}, "d2d", 2, 5, 15.867 + 41 - 7.959),
    ("winner2-b1", {}, "d2d", 2, 100, 80 + 9.45 + 10.416 - 1.074),
    # V2X-MARL-Bench: 66.6 dB at 30 m, and 82.3 dB at 100 m, beyond the breakpoint of 60 m.
    ("v2x-marl-bench", {}, "d2d", 2, 30, 33.531 + 41 - 7.959),
    ("v2x-marl-bench", {}, "d2d", 2, 100, 80 + 9.45 - 6.093 - 1.074),
    # LOS(d1) + 20 − 12.5·n + 10·n·log d2 + 3·log(f/5), with n = 2.56 for legs of 100 m and 1.84 for 1 km.
    ("winner2-b1", {"los": False}, "bs", 2.5, 100 * DIAGONAL, 80.379 + 20 - 32 + 51.2 - 0.903),
    ("winner2-b1", {"los": False}, "bs", 5, 1000 * DIAGONAL, 118.149 + 20 - 23 + 55.2),
    # 32.45 + 20·log f + 20·log d up to 44.2 m; 9.5 + 45·log f + 40·log d + L_urban from 64.2 m.
    ("itu-p1411", {}, "d2d", 1, 10, 32.45 + 60 - 40),
    ("itu-p1411", {}, "d2d", 1, 100, 9.5 + 135 - 40 + 6.8),
    ("itu-p1411", {"environment": "dense-urban"}, "d2d", 1, 1000, 9.5 + 135 + 2.3),
    # 10·α·log d + β + 10·γ·log f
    ("itu-p1411-canyon", {}, "d2d", 10, 100, 42.4 + 29.2 + 21.1),
    ("itu-p1411-canyon", {"los": False}, "d2d", 10, 100, 80 + 10.2 + 23.6),
    # 77.18 dB at the breakpoint of 72.05 m. A mast twice as high doubles that distance, and adds 6.02 dB there.
    ("itu-p1411-two-slope", {}, "d2d", 2.4, 7.205, 77.18 - 20),
    ("itu-p1411-two-slope", {}, "d2d", 2.4, 720.5, 77.18 + 40),
    ("itu-p1411-two-slope", {"bs_height_m": 3}, "bs", 2.4, 1441, 77.18 + 6.02 + 40),
]

# From the reference table of OFCOM's implementation (github.com/eeveetza/p1411).
SUBURBAN = {"environment": "suburban"}
PUBLISHED = [
    ("itu-p1411", {**SUBURBAN, "location_percent": 5}, "d2d", 0.3, 100, 52.618),
    ("itu-p1411", {**SUBURBAN, "location_percent": 95}, "d2d", 0.9, 10, 65.428),
    ("itu-p1411", SUBURBAN, "d2d", 1.8, 50, 81.433),
    ("itu-p1411", {**SUBURBAN, "location_percent": 75, "transition_m": 30}, "d2d", 2.6, 50, 108.340),
    ("itu-p1411", {**SUBURBAN, "location_percent": 10}, "d2d", 2.6, 500, 142.162),
    ("itu-p1411-rooftop", {}, "bs", 28, 800, 123.445),
    ("itu-p1411-rooftop", {"los": False}, "bs", 2.2, 260, 107.623),
    # From Sionna.
    ("tr38901-uma", {"los": True}, "bs", 2, 100, 78.28),
    ("tr38901-uma", {"los": False}, "bs", 2, 100, 98.18),
    ("tr38901-umi", {"los": True}, "bs", 2, 100, 80.45),
    ("tr38901-umi", {"los": False}, "bs", 2, 100, 99.47),
]


def get_floor_db(model_name, distance_m, carrier_ghz):
    """Return the free-space loss, or 0 dB for the one model that keeps its benchmark's values below it."""
    friis_db = 20 * np.log10(4 * np.pi * distance_m * carrier_ghz * 1e9 / 299_792_458)
    return np.maximum(friis_db, 0) * (model_name != "v2x-marl-bench")


@pytest.mark.parametrize(("name", "values", "link", "carrier_ghz", "distance_m", "loss_db"), FROM_FORMULA + PUBLISHED)
def test_known_values(name, values, link, carrier_ghz, distance_m, loss_db):
    distance_m = np.array([distance_m])
    assert MODELS[name].function(distance_m, link, carrier_ghz, **values) == pytest.approx([loss_db], abs=0.005)
    model = build_pathloss({"model": name, **values}, link, carrier_ghz)
    assert model(distance_m) == pytest.approx(
        np.maximum(loss_db, get_floor_db(name, distance_m, carrier_ghz)), abs=0.005
    )


def test_every_model_has_known_values():
    assert {case[0] for case in FROM_FORMULA + PUBLISHED} == set(MODELS)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(FROM_FORMULA + PUBLISHED), st.floats(3, 5000), st.floats(1.2, 10))
def test_loss_grows_with_distance(case, near_m, factor):
    name, values, link, carrier_ghz, *_ = case
    near_db, far_db = build_pathloss({"model": name, **values}, link, carrier_ghz)(np.array([near_m, near_m * factor]))
    assert 0 < near_db < far_db


DISTANCES_M = np.geomspace(1e-3, 1e5, 400).reshape(2, -1)
CARRIERS_GHZ = [0.01, 0.3, 2, 28, 300]


@pytest.mark.parametrize("link", ["bs", "d2d"])
def test_free_space_floor_raises_only_losses_below_it(link):
    for name, values, *_ in [*FROM_FORMULA, *PUBLISHED, ("log-distance", {"exponent": 1.6})]:
        for carrier_ghz in CARRIERS_GHZ:
            floor_db = get_floor_db(name, DISTANCES_M, carrier_ghz)
            formula_db = MODELS[name].function(DISTANCES_M, link, carrier_ghz, **values)
            loss_db = build_pathloss({"model": name, **values}, link, carrier_ghz)(DISTANCES_M)
            above = formula_db > floor_db + 1e-9
            assert np.array_equal(loss_db[above], formula_db[above]), name
            assert np.allclose(loss_db[~above], floor_db[~above], rtol=0, atol=1e-8), name


@pytest.mark.parametrize("name", sorted({case[0] for case in FROM_FORMULA + PUBLISHED if "los" in case[1]}))
def test_nlos_is_never_below_los(name):
    for link in "bs", "d2d":
        for carrier_ghz in CARRIERS_GHZ:
            los, nlos = (build_pathloss({"model": name, "los": los}, link, carrier_ghz) for los in (True, False))
            assert (nlos(DISTANCES_M) >= los(DISTANCES_M)).all()


def test_loss_does_not_fall_across_the_los_transition():
    setting = {"model": "itu-p1411", **SUBURBAN, "location_percent": 99, "transition_m": 1}
    loss_db = build_pathloss(setting, "d2d", 0.3)(np.array([5.0, 11.0]))  # The corner is at 9.9 m.
    assert loss_db[1] - loss_db[0] == pytest.approx(20 * math.log10(11 / 5))


def test_user_pathloss_has_no_floor_and_no_los_draw():
    model = pickle.loads(pickle.dumps(build_pathloss(np.sqrt, "d2d", 2)))
    assert model(np.array([100.0]), pytest.fail) == [10]


@pytest.mark.parametrize(("name", "probability"), [("tr38901-uma", 0.348), ("tr38901-umi", 0.231)])
def test_los_is_sampled_per_link(name, probability):
    distance_m, draws = np.array([100, 100, 18]), np.array([probability - 0.001, probability + 0.001, 1])
    los_db, nlos_db = (
        build_pathloss({"model": name, "los": v}, "bs", 2)(distance_m, pytest.fail) for v in (True, False)
    )
    model = pickle.loads(pickle.dumps(build_pathloss(name, "bs", 2)))
    assert model(distance_m, lambda: draws).tolist() == [los_db[0], nlos_db[1], los_db[2]]
    with pytest.raises(ValueError, match="pass `draw`, or set `los`"):
        model(distance_m)


@pytest.mark.parametrize(
    ("setting", "lowest_ghz", "highest_ghz"),
    [
        ({"model": "default"}, 1.4, 2.8),
        ({"model": "itu-p1411-rooftop"}, 2.2, 73),
        ({"model": "itu-p1411-rooftop", "los": False}, 2.2, 66.5),
    ],
)
def test_carrier_out_of_range_requires_extrapolate(setting, lowest_ghz, highest_ghz):
    for inside_ghz, outside_ghz in (lowest_ghz, lowest_ghz - 0.01), (highest_ghz, highest_ghz + 0.01):
        check_pathloss(setting, "bs", inside_ghz)
        check_pathloss(setting | {"extrapolate": True}, "bs", outside_ghz)
        with pytest.raises(ValueError, match=f"holds for {lowest_ghz} to {highest_ghz} GHz.*'extrapolate': True"):
            check_pathloss(setting, "bs", outside_ghz)


def test_each_kind_of_link_gets_its_own_model():
    env = d2d_v0.parallel_env(
        positions=POSITIONS,
        shadowing_db=0,
        fading=False,
        bs_pathloss={"model": "log-distance", "exponent": 2, "reference_loss_db": 40},
        d2d_pathloss=lambda distance_m: 60 + distance_m / 10,
    )
    env.reset(seed=0)
    gains = env.gains()
    assert [gains.cu_to_bs[0], gains.tx_to_bs[0]] == pytest.approx([1e-4 / 500**2, 1e-4 / 200**2], rel=1e-5, abs=0)
    losses_db = -10 * np.log10([gains.tx_to_rx[0], gains.cu_to_rx[0, 0]])
    assert losses_db == pytest.approx([64, 60 + math.hypot(100, 360) / 10], abs=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_runs_in_both_envs_and_round_trips_through_json(name):
    setting = {"model": name, "extrapolate": True}
    env = d2d_v0.parallel_env(bs_pathloss=setting, d2d_pathloss=setting, max_cycles=3)
    parallel_api_test(env, num_cycles=5)
    batch = BatchedD2DEnv(2, **json.loads(env.scenario.model_dump_json()))
    assert np.array_equal(batch.reset([4, 5])[0][1, 0], env.reset(seed=5)[0]["pair_0"])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"bs_pathloss": "cost231"}, "did you mean 'cost231-hata'"),
        ({"bs_pathloss": {"exponent": 3}}, "a mapping with the key 'model'"),
        ({"d2d_pathloss": {"model": "log-distance", "exponet": 3}}, "did you mean 'exponent'"),
        ({"d2d_pathloss": {"model": "log-distance", "exponent": -1}}, "exponent.*greater than 0"),
        ({"bs_pathloss": "cost231-hata", "carrier_ghz": 3.5}, "holds for 1.5 to 2 GHz, but carrier_ghz is 3.5"),
    ],
)
def test_invalid_pathloss_setting_is_rejected_by_name(values, message):
    with pytest.raises(SettingsError, match=message):
        Scenario.parse(values)


@pytest.mark.parametrize("function", [lambda d: 80.0, lambda d: -d, lambda d: d * np.nan])
def test_invalid_pathloss_result_is_rejected_by_name(function):
    with pytest.raises(ValueError, match="d2d_pathloss must return one finite, non-negative loss"):
        d2d_v0.parallel_env(d2d_pathloss=function).reset()
