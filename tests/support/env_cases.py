"""The scenarios that the D2D tests run over, and users' functions for them."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

from d2d_env.scenario import remove_inapplicable


def compute_rate_reward(slot, scenario):
    return slot.rate - slot.power


def observe_direct_link(radio):
    own = radio.gains().tx_to_rx.reshape(radio.num_envs, radio.scenario.num_pairs, -1)[..., 0]
    return np.stack([np.log10(own), radio.last.success], axis=-1)


def compute_square_law_db(distance_m):
    return 40 + 20 * np.log10(distance_m)


def block_high_power(channel, power, radio):
    return power > 0.7


def sample_street_layout(scenario, draws):
    tx = 400 * draws.uniform(scenario.num_pairs)
    return {"bs": [50j], "cu": 100 * np.arange(scenario.num_channels) - 20j, "tx": tx, "rx": tx + 15j}


def sample_rician_fading(fading):
    draws = fading.draws()
    scattered = draws.normal(fading.shape[1]) + 1j * draws.normal(fading.shape[1])
    return abs(np.sqrt(0.8) + np.sqrt(0.1) * scattered) ** 2


TRACES = Path(__file__).with_name("traces")  # SUMO 1.29 wrote the XML files, for seven cars on a road of 400 m.
SMALL = {"num_channels": 4, "num_pairs": 3, "num_power_levels": 5, "max_cycles": 6}
POSITIONS = {"bs": (5, 5), "cu": [(90, 0), (0, -200)], "tx": [(300, 9), (-250, 40)], "rx": [(320, 9), (-250, 70)]}

_CHANGES = {
    "small": {},
    "paper": {"preset": "paper", "num_pairs": 8},
    "one pair": {"num_pairs": 1},
    "one channel": {"num_channels": 1},
    "one of everything": {"num_channels": 1, "num_pairs": 1, "num_power_levels": 1, "max_cycles": 1},
    "more pairs than channels": {"num_pairs": 9},
    "900 levels": {"num_power_levels": 900},
    "factored": {"action_mode": "factored"},
    "factored without silence": {"action_mode": "factored", "allow_silence": False},
    "still": {"fading": False, "shadowing_db": 0, "topology_seed": 3},
    "sharing": {"access": "sharing", "num_pairs": 9},
    "selective": {"frequency_selective": True},
    "mobility": {"mobility": True, "speed_kmh": 300, "slot_s": 2, "num_pairs": 6, "num_neighbors": 2},
    "standing": {"mobility": True, "speed_kmh": 0, "speed_spread": 0, "shadowing_distance_m": 1},
    "all at once": {"access": "sharing", "frequency_selective": True, "mobility": True, "action_mode": "factored"},
    "other radio": {
        "bandwidth_hz": 180e3,
        "noise_dbm_per_hz": -167,
        "cu_power_dbm": 20,
        "max_power_dbm": 15,
        "min_cu_sinr_db": 6,
        "min_pair_sinr_db": -2,
        "max_sinr_db": 45,
        "collision_penalty": 1.5,
    },
    "other geometry": {
        "cell_radius_m": 80,
        "min_bs_distance_m": 0,
        "min_pair_distance_m": 0,
        "max_pair_distance_m": 5,
        "min_link_distance_m": 1,
        "reward": "paper",
        "failure_penalty": 3,
    },
    "positions": {"positions": POSITIONS, "num_channels": 2, "num_pairs": 2},
    "log-distance": {"bs_pathloss": "log-distance", "d2d_pathloss": {"model": "log-distance", "exponent": 4}},
    "hata and p1411": {"bs_pathloss": "cost231-hata", "d2d_pathloss": "itu-p1411", "carrier_ghz": 1.8},
    "winner": {"bs_pathloss": "winner2-b1", "d2d_pathloss": {"model": "winner2-b1", "los": False}},
    "own functions": {
        "reward": compute_rate_reward,
        "observation": observe_direct_link,
        "d2d_pathloss": compute_square_law_db,
    },
    "own parts": {
        "access": block_high_power,
        "layout": sample_street_layout,
        "fading": sample_rician_fading,
        "mobility": True,
        "observation": "reports",
    },
    "no base station": {"num_base_stations": 0},
    "seven cells": {"num_base_stations": 7, "access": "sharing", "num_pairs": 14, "mobility": True},
    "three cells, as in the paper": {"preset": "paper", "num_base_stations": 3, "access": "sharing"},
    "adhoc": {"preset": "adhoc", "num_channels": 1, "num_power_levels": 1, "num_pairs": 9, "square_side_m": 200},
    "multicell": {"preset": "multicell", "num_pairs": 10, "num_reports": 2},
    "lanes": {"layout": "highway", "mobility": True, "speed_kmh": 70, "fading": "independent", "d2d_shadowing_db": 3},
    "tracks": {"tracks": TRACES / "walk.csv", "num_channels": 2, "slot_s": 0.15, "max_gap_s": 1},
    "sumo": {"tracks": TRACES / "road.xml", "num_channels": 1, "num_pairs": 2, "bs_position": (200, 60)},
    "gains": {"gains": TRACES / "gains.npz", "frequency_selective": True, "access": "sharing"},
    "jakes": {"fading": "jakes", "mobility": True, "speed_kmh": 300, "slot_s": 2},
    "link budget": {
        "power_levels": "db",
        "power_range_db": 20,
        "bs_antenna_gain_db": 8,
        "cu_antenna_gain_db": 1,
        "pair_antenna_gain_db": 3,
        "bs_noise_figure_db": 5,
        "pair_noise_figure_db": 9,
        "snr_gap_db": 3,
    },
    "listed levels": {"power_levels": [5, 10, 23], "num_power_levels": 3, "min_cu_sinr_db": None, "max_sinr_db": None},
    "38.901": {"bs_pathloss": "tr38901-uma", "d2d_pathloss": "tr38901-umi"},
    "short road": {"layout": "highway", "road_length_m": 500, "num_lanes": 1, "vehicles_per_km": 60},
    "traffic": {"traffic": {"packet_bits": 300_000, "deadline_s": 0.03}, "delivery_reward": 4, "delay_penalty": 1},
    "highway, measured badly": {"preset": "highway", "num_power_levels": 3, "csi_error_db": 3, "csi_delay_slots": 2},
    "named functions": {"reward": "env_cases:compute_rate_reward", "observation": f"{__file__}:observe_direct_link"},
}
GRID = {"default": {"max_cycles": 6}} | {name: SMALL | changes for name, changes in _CHANGES.items()}

over_grid = pytest.mark.parametrize("case", GRID.values(), ids=list(GRID))

FULL_BUFFERS = {name: case for name, case in GRID.items() if "traffic" not in case and case.get("preset") != "highway"}
over_full_buffers = pytest.mark.parametrize("case", FULL_BUFFERS.values(), ids=list(FULL_BUFFERS))


def limit_examples(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def build_radio_strategy(channels=5, pairs=6, levels=6, **more):
    """Return a strategy for scenarios of up to these sizes, with any powers and SINR limits."""
    return _build_budget_strategy(channels, pairs, levels, **more).map(remove_inapplicable)


def _build_budget_strategy(channels, pairs, levels, **more):
    return st.fixed_dictionaries(
        {
            "num_channels": st.integers(1, channels),
            "num_pairs": st.integers(1, pairs),
            "num_power_levels": st.integers(1, levels),
            "cu_power_dbm": st.floats(10, 40),
            "max_power_dbm": st.floats(0, 40),
            "min_cu_sinr_db": st.floats(-10, 9.5),
            "min_pair_sinr_db": st.floats(-10, 9.5),
            "max_sinr_db": st.floats(10, 60),
            "cell_radius_m": st.floats(50, 800),
            "frequency_selective": st.booleans(),
            **more,
        }
    )


def build_network_strategy(channels=3, pairs=7, levels=4):
    """Return a strategy for scenarios with sharing, with any number of base stations and any link budget."""
    budget = _build_budget_strategy(
        channels,
        pairs,
        levels,
        access=st.just("sharing"),
        power_levels=st.sampled_from(["linear", "db"]),
        snr_gap_db=st.sampled_from([0, 6]),
        bs_noise_figure_db=st.sampled_from([0, 5]),
        pair_noise_figure_db=st.sampled_from([0, 9]),
    )
    kinds = [{"num_base_stations": sites} for sites in (0, 1, 2, 7)]
    kinds += [{"num_base_stations": sites, "downlink": True} for sites in (1, 3)]
    limits = [{}, {"max_sinr_db": None}, {"min_cu_sinr_db": None, "min_pair_sinr_db": None}]
    return st.builds(
        lambda a, b, c: remove_inapplicable(a | b | c), budget, st.sampled_from(kinds), st.sampled_from(limits)
    )


def draw_actions(scenario, rng, *batch):
    """Return random actions (*batch, J) twice: flat, and in the scenario's action mode."""
    flat = rng.integers(scenario.num_actions, size=(*batch, scenario.num_pairs))
    if scenario.action_mode == "flat":
        return flat, flat
    channel, level = np.divmod(flat, scenario.num_power_levels)
    unused_level = rng.integers(scenario.num_power_levels, size=flat.shape)  # A silent pair's level must not matter.
    return flat, np.stack([channel, np.where(channel == scenario.num_channels, unused_level, level)], axis=-1)


def step_randomly(env, rng):
    """Step a PettingZoo env, wrapped or not, with random actions."""
    _, actions = draw_actions(env.unwrapped.scenario, rng)
    return env.step(dict(zip(env.possible_agents, actions, strict=True)))


def stack_by_agent(by_agent):
    return np.array(list(by_agent.values()))
