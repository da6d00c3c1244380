"""Named scenarios. Each changes some defaults of `Scenario`; docs/networks.md gives their sources."""

import math
from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    # Ye et al., as closely as they describe it.
    "paper": {
        "topology_seed": 0,
        "observation": "paper",
        "allow_silence": False,
        "reward": "paper",
        "num_neighbors": 5,
    },
    # Cui, Shen and Yu (2019): links on one channel, each on or off.
    "adhoc": {
        "num_base_stations": 0,
        "num_pairs": 50,
        "num_channels": 1,
        "num_power_levels": 1,
        "access": "sharing",
        "layout": "square",
        "min_pair_distance_m": 2,
        "max_pair_distance_m": 65,
        "min_link_distance_m": 1,
        "carrier_ghz": 2.4,
        "d2d_pathloss": "itu-p1411-two-slope",
        "direct_gain_db": 2.5,
        "shadowing_db": 0,
        "fading": False,
        "max_power_dbm": 40,
        "bandwidth_hz": 5e6,
        "noise_dbm_per_hz": -169,
        "snr_gap_db": 6,
        "min_pair_sinr_db": None,
        "max_sinr_db": None,
        "observation": "reports",
        "num_neighbors": 5,
    },
    # Nasir and Guo: downlinks in hexagonal cells.
    "multicell": {
        "num_base_stations": 5,
        "num_pairs": 20,
        "num_channels": 4,
        "num_power_levels": 10,
        "downlink": True,
        "access": "sharing",
        "cell_radius_m": 800 / math.sqrt(3),  # Sites are 800 m apart.
        "shadowing_db": 10,
        "frequency_selective": True,
        "slot_s": 0.02,
        "speed_kmh": 5.4,  # A Doppler shift of 10 Hz.
        "max_power_dbm": 38,
        "noise_dbm_per_hz": -184,  # Their −114 dBm in 10 MHz.
        "min_pair_sinr_db": None,
        "observation": "reports",
        "num_neighbors": 5,
    },
    # V2X-MARL-Bench (2026): vehicles that must each deliver one payload, on the CUs' channels.
    "highway": {
        "num_pairs": 16,
        "num_channels": 4,
        "access": "sharing",
        "layout": "highway",
        "vehicles_per_km": 18,  # Only the CUs and 16 pairs. A denser road has short links, which any rule serves.
        "mobility": True,
        "speed_kmh": 70,
        "speed_spread": 0,
        "slot_s": 0.001,
        "bs_pathloss": {"model": "default", "bs_height_m": 25},
        "d2d_pathloss": "v2x-marl-bench",
        "d2d_shadowing_db": 3,
        "bs_antenna_gain_db": 8,
        "cu_antenna_gain_db": 3,
        "pair_antenna_gain_db": 3,
        "fading": "independent",
        "frequency_selective": True,
        "power_levels": (5, 10, 23),
        "num_power_levels": 3,
        "max_power_dbm": 23,
        "cu_power_dbm": 23,
        "bandwidth_hz": 1e6,
        "bs_noise_figure_db": 5,
        "pair_noise_figure_db": 9,
        "min_cu_sinr_db": None,
        "min_pair_sinr_db": None,
        "max_sinr_db": None,
        "traffic": {"model": "payload", "packet_bits": 6 * 1060 * 8, "deadline_s": 0.05},
        "max_cycles": 50,
        "observation": "reports",
    },
}
