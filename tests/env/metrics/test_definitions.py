"""The metrics of whole episodes, and the values of each link."""

import math

import numpy as np
import plain_radio
import pytest
from env_cases import GRID, SMALL
from numpy.testing import assert_allclose

from d2d_env import Scenario
from d2d_env.baselines import BASELINES, Contender
from d2d_env.metrics import evaluate, record


def compute_step_loss_db(distance_m):
    return np.where(distance_m < 50, 100.0, 300.0)


def compute_constant_loss_db(distance_m):
    return np.full(np.shape(distance_m), 100.0)


# The noise is 1e-10 W, and each link that counts loses 100 dB: a link's SNR is its power in watts.
UNIT_SNR_CELL = {
    "positions": {
        "bs": (0, 0),
        "cu": [(100, 0), (200, 0)],
        "tx": [(0, 100), (0, 200), (0, 300)],
        "rx": [(0, 110), (0, 210), (0, 310)],
    },
    "bs_pathloss": compute_constant_loss_db,
    "d2d_pathloss": compute_step_loss_db,
    "fading": False,
    "shadowing_db": 0,
    "bandwidth_hz": 1e6,
    "noise_dbm_per_hz": -130,
    "cu_power_dbm": 30 + 10 * math.log10(12),
    "power_levels": [30 + 10 * math.log10(watts) for watts in (3, 11)],
    "max_cycles": 20,
}
SILENT = 4


def choose_scripted_actions(obs, env, rng):
    """Pair 0 has channel 0 at 3 W throughout. Channel 1 sees three uses of 3 W, two of 11 W, and a collision."""
    others = {0: (SILENT, 2), 1: (2, SILENT), 2: (2, SILENT), 3: (3, SILENT), 19: (3, SILENT), 4: (3, 3)}
    return np.tile([0, *others.get(env.radio.slot_number, (SILENT, SILENT))], (env.num_envs, 1))


def test_episode_metrics_equal_hand_calculation():
    # At 3 W a pair has an SINR of 3 and 2 bit/s/Hz, and its CU 12 / (3 + 1) = 3 and 2 bit/s/Hz too.
    # At 11 W the CU has 12 / 12 = 1 and 1 bit/s/Hz, which is under its 3 dB, so the pair fails. Alone it has log2(13).
    result = record({"policy": Contender(choose_scripted_actions)}, Scenario.parse(UNIT_SNR_CELL), 2)["policy"]
    assert_allclose(result.links["pair_rate"], [[2, 0.2, 0.1]] * 2, rtol=1e-5)
    assert_allclose(result.links["pair_access_rate"], [[1, 0.1, 0.05]] * 2)
    assert_allclose(result.links["pair_power_w"], [[3, (3 + 3 + 11 + 11) / 20, 3 / 20]] * 2)
    assert_allclose(result.links["cu_outage"], [[0, 0.1]] * 2)
    expected = {
        "d2d_rate": 2.3,
        "cu_rate": 2 + (3 * 2 + 2 * 1 + 15 * math.log2(13)) / 20,
        "cu_rate_loss": 1 - (20 * 2 + 3 * 2 + 2 * 1 + 15 * math.log2(13)) / (40 * math.log2(13)),
        "cu_outage": 2 / 40,
        "cu_outage_without_d2d": 0,
        "jain_index": 2.3**2 / (3 * (4 + 0.04 + 0.01)),
        "starved_share": 1 / 3,  # A tenth of the slots is enough.
        "bits_per_joule": 2.3e6 / 4.55,
    }
    assert {name: result.to_dict()[name] for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["paper", "sharing", "other radio"])
def test_metrics_match_plain_loops_with_fading(name):
    scenario, slots, silent_sinr_db = Scenario.parse(GRID[name] | {"min_cu_sinr_db": 15}), [], []

    def choose_random_actions(obs, env, rng):
        actions = rng.integers(scenario.num_actions, size=obs.shape[:2])
        gains, silent = plain_radio.select_env(env.gains(), 0), scenario.num_channels * scenario.num_power_levels
        slots.append(plain_radio.simulate_slot(scenario, gains, actions[0]))
        silent_sinr_db.extend(plain_radio.simulate_slot(scenario, gains, [silent] * scenario.num_pairs).cu_sinr_db)
        return actions

    result = record(Contender(choose_random_actions), scenario, 1)["policy"]
    actual, cu_db = result.to_dict(), np.array([slot.cu_sinr_db for slot in slots])
    watts = sum(power for slot in slots for channel in slot.on_air for power in channel.values())
    assert_allclose(result.links["pair_rate"][0], np.mean([slot.rate for slot in slots], axis=0), rtol=1e-5)
    assert_allclose(result.links["cu_sinr_db"][0], cu_db.mean(axis=0), atol=1e-4)
    assert actual["cu_outage"] == pytest.approx((cu_db < 15).mean())
    assert 0 < actual["cu_outage_without_d2d"] == pytest.approx(np.mean(np.array(silent_sinr_db) < 15))
    bits = sum(sum(slot.rate) for slot in slots) * scenario.bandwidth_hz
    assert actual["bits_per_joule"] == pytest.approx(bits / watts)
    assert (actual["d2d_rate"] + actual["cu_rate"]) * scenario.bandwidth_hz / 1e6 == pytest.approx(
        actual["throughput_mbps"]
    )


def test_undefined_metrics_are_none():
    silent = Contender(lambda obs, env, rng: np.full(obs.shape[:2], env.scenario.num_actions - 1))
    actual = evaluate(silent, Scenario.parse(SMALL | {"min_cu_sinr_db": None}), 2)["policy"]
    assert [actual[key] for key in ("jain_index", "bits_per_joule", "cu_outage", "cu_outage_without_d2d")] == [None] * 4
    assert (actual["d2d_rate"], actual["starved_share"]) == (0, 1)
    adhoc = record(BASELINES["random"], Scenario.parse({"preset": "adhoc", "num_pairs": 3, "max_cycles": 2}), 2)[
        "policy"
    ]
    assert (adhoc.to_dict()["cu_rate"], adhoc.to_dict()["cu_outage"]) == (0, None)
    assert adhoc.to_dict()["cu_rate_loss"] is None
    assert not any(name.startswith("cu_") for name in adhoc.links)


@pytest.mark.parametrize(
    ("limits", "outage"),
    [({"min_cu_sinr_db": 3, "max_sinr_db": 3}, 0), ({"min_cu_sinr_db": -30, "cu_power_dbm": -30}, 1)],
)
def test_outage_at_sinr_cap_and_floor(limits, outage):
    assert evaluate({}, Scenario.parse(UNIT_SNR_CELL | limits), 1)["optimum"]["cu_outage_without_d2d"] == outage
