"""A changed setting either changes the episodes or is rejected by name."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from env_cases import POSITIONS, TRACES, compute_rate_reward, draw_actions, sample_rician_fading, sample_street_layout
from gymnasium.utils.env_checker import data_equivalence

from d2d_env import BatchedD2DEnv, Scenario
from d2d_env.core.settings import SettingsError
from d2d_env.presets import PRESETS
from d2d_env.scenario import remove_inapplicable
from d2d_env.settings.traffic import Traffic

SITE = {"cu": [(90, 0), (0, -200)], "tx": [(300, 9), (-250, 40), (9, 99), (50, 300)]}
SITE["rx"] = [(x + 20, y) for x, y in SITE["tx"]]
GAINS = {"gains": TRACES / "gains.npz", "num_channels": 4, "num_pairs": 3, "frequency_selective": True}
TRACKS = {"tracks": TRACES / "road.xml", "num_channels": 1, "num_pairs": 2}

BASES = {name: {"preset": name} for name in PRESETS} | {
    "traffic": {"traffic": {"packets_per_s": 400, "packet_bits": 300_000}},
    "mobility": {"mobility": True, "fading": False, "speed_kmh": 100, "power_levels": "db"},
    "no base station": {"num_base_stations": 0, "d2d_shadowing_db": 3},
    "positions": {"positions": SITE | {"shadowing_seed": 1}},
    "moving positions": {"positions": SITE, "mobility": True, "shadowing_db": 0},
    "tracks": TRACKS,
    "gains": GAINS | {"access": "sharing", "max_cycles": 6},
}

# Each value is far enough from every base to show within a few slots, if the setting applies.
CHANGED_VALUES = {
    "preset": ["paper", "adhoc"],
    "num_channels": [3],
    "num_pairs": [7],
    "num_base_stations": [0, 3],
    "downlink": [True, False],
    "access": ["collision", "sharing"],
    "frequency_selective": [True, False],
    "layout": ["cells", "highway"],
    "cell_radius_m": [200],
    "square_side_m": [200],
    "road_length_m": [4000],
    "num_lanes": [1],
    "vehicles_per_km": [50],
    "min_bs_distance_m": [100],
    "min_pair_distance_m": [30],
    "max_pair_distance_m": [100],
    "positions": [SITE],
    "tracks": [TRACES / "walk.csv"],
    "bs_position": [(200, 60)],
    "topology_seed": [5],
    "slot_s": [0.005, 0.03],
    "speed_kmh": [20],
    "mobility": [True, False],
    "speed_spread": [0.9],
    "max_gap_s": [1e-3],
    "carrier_ghz": [2.7],
    "bs_pathloss": ["log-distance"],
    "d2d_pathloss": ["log-distance"],
    "min_link_distance_m": [30, 100],
    "shadowing_db": [4],
    "d2d_shadowing_db": [5],
    "shadowing_distance_m": [1],
    "bs_antenna_gain_db": [-20],
    "cu_antenna_gain_db": [-20],
    "pair_antenna_gain_db": [-20],
    "direct_gain_db": [-20],
    "gains": [None],
    "fading": [True, False, "jakes", "independent"],
    "traffic": [None, "periodic"],
    "traffic.model": ["periodic", "payload"],
    "traffic.packets_per_s": [200],
    "traffic.packet_bits": [1000],
    "traffic.deadline_s": [0.04],
    "traffic.buffer_packets": [1],
    "max_cycles": [2],
    "num_power_levels": [2],
    "power_levels": ["linear", "db", (0, 20)],
    "power_range_db": [10],
    "max_power_dbm": [10],
    "cu_power_dbm": [10],
    "bandwidth_hz": [180e3],
    "noise_dbm_per_hz": [-150],
    "bs_noise_figure_db": [20],
    "pair_noise_figure_db": [20],
    "min_cu_sinr_db": [29],
    "min_pair_sinr_db": [29],
    "max_sinr_db": [5],
    "snr_gap_db": [3],
    "csi_error_db": [3],
    "csi_delay_slots": [1],
    "observation": ["local", "paper", "reports"],
    "num_reports": [2],
    "reward": ["marginal", "paper", "queue"],
    "collision_penalty": [1],
    "failure_penalty": [1],
    "delivery_reward": [1],
    "delay_penalty": [1],
    "action_mode": ["factored"],
    "allow_silence": [True, False],
    "num_neighbors": [1],
}

# Tracks hold each device's own speed. `speed_kmh` then changes only the features of a policy.
READ_BY_THE_ACTOR_ONLY = {("tracks", "speed_kmh")}


def record_episode(settings):
    """Return the spaces, and the observations, rewards and infos of four slots of seeded random actions."""
    env, rng = BatchedD2DEnv(8, mean_field=True, **settings), np.random.default_rng(0)
    steps = [env.reset(0), *(env.step(draw_actions(env.scenario, rng, 8)[1]) for _ in range(4))]
    return repr(env.action_space), steps


@cache
def record_base_episode(base_name):
    return record_episode(BASES[base_name])


@pytest.mark.parametrize("name", [*Scenario.model_fields, *(f"traffic.{key}" for key in Traffic.model_fields)])
def test_a_changed_setting_is_accepted_exactly_if_it_changes_the_episodes(name, monkeypatch):
    accepted_count = 0
    for base_name, base in BASES.items():
        for value in CHANGED_VALUES[name]:
            settings, is_accepted = base | {name: value}, True
            with monkeypatch.context() as patch:
                patch.setattr(Scenario, "find_inapplicable", lambda self: {})
                try:
                    if Scenario.parse(settings) == Scenario.parse(base):
                        continue
                    has_effect = not data_equivalence(record_episode(settings), record_base_episode(base_name), True)
                except SettingsError:
                    continue  # The value contradicts this base.
            try:
                Scenario.parse(settings)
            except SettingsError as error:
                is_accepted = not any(line.startswith(f"{name}=") for line in str(error).splitlines())
            assert is_accepted == (has_effect or (base_name, name) in READ_BY_THE_ACTOR_ONLY), (base_name, value)
            accepted_count += is_accepted
    assert accepted_count


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "highway", "traffic.packets_per_s": 5}, "traffic.packets_per_s=5.0 has no effect: .*'payload'"),
        ({"preset": "adhoc", "speed_kmh": 30}, "speed_kmh=30.0 has no effect: mobility is false, and fading=False"),
        ({"preset": "adhoc", "cell_radius_m": 20}, "cell_radius_m=20.0 has no effect: layout is 'square'"),
        ({"preset": "multicell", "d2d_pathloss": "itu-p1411"}, "d2d_pathloss='itu-p1411' has no effect: downlink"),
        (BASES["gains"] | {"shadowing_db": 3}, "shadowing_db=3.0 has no effect: gains replaces"),
        (BASES["gains"] | {"mobility": True}, "mobility=True has no effect: gains replaces"),
        ({"power_range_db": 20}, "power_range_db=20.0 has no effect: power_levels is 'linear'"),
        ({"d2d_pathloss": {"model": "winner2-b1", "bs_height_m": 5}}, "d2d_pathloss.bs_height_m=5.0 has no effect"),
        (
            {"positions": POSITIONS, "layout": sample_street_layout},
            "layout=.* has no effect: positions replaces the layout",
        ),
        ({"num_lanes": 1, "num_reports": 2}, "num_lanes=1 has no effect: .*\nnum_reports=2 has no effect"),
    ],
)
def test_a_setting_without_effect_is_rejected_with_the_reason_and_can_be_removed(settings, message):
    with pytest.raises(SettingsError, match=message):
        Scenario.parse(settings)
    with pytest.raises(SettingsError, match=message):
        Scenario().replace(**settings)
    remaining = remove_inapplicable(settings)
    removed_keys = {*flatten_keys(settings)} - {*flatten_keys(remaining)}
    assert removed_keys == {line.partition("=")[0] for line in message.splitlines()}
    Scenario.parse(remaining)


def flatten_keys(settings):
    for key, value in settings.items():
        yield from (f"{key}.{inner}" for inner in value) if isinstance(value, dict) else [key]


@pytest.mark.parametrize("base", [*BASES.values(), TRACKS | {"fading": False}])
def test_all_settings_survive_a_round_trip(base):
    scenario = Scenario.parse(base)
    assert Scenario.parse(dict(scenario)) == Scenario.parse(scenario.model_dump(mode="json")) == scenario
    assert scenario.replace() == scenario


def test_replace_resets_inherited_values_that_become_inapplicable():
    traffic = {"packets_per_s": 5, "packet_bits": 8}
    scenario = Scenario.parse({"access": "sharing", "observation": "reports", "num_reports": 2, "traffic": traffic})
    assert scenario.replace(observation="local").num_reports == 5
    assert scenario.replace(traffic="payload").traffic == Traffic(model="payload", packet_bits=8)
    assert scenario.replace(num_pairs=4).num_reports == 2
    with pytest.raises(SettingsError, match="num_reports=2 has no effect"):
        scenario.replace(observation="local", num_reports=2)
    with pytest.raises(SettingsError, match=r"traffic\.packets_per_s=5\.0 has no effect"):
        scenario.replace(traffic={"model": "payload", "packets_per_s": 5})


@pytest.mark.parametrize(
    "plugin", [{"reward": compute_rate_reward}, {"fading": sample_rician_fading}, {"traffic": "bursts.py:sample"}]
)
def test_a_user_function_may_read_any_setting(plugin):
    assert Scenario.parse(plugin | {"square_side_m": 100}).square_side_m == 100


@pytest.mark.parametrize("preset", PRESETS)
def test_a_deadline_beyond_the_episode_needs_max_cycles(preset):
    base = Scenario.parse({"preset": preset})
    num_slots = 2 * base.max_cycles
    change = {"traffic": {"model": "payload", "packet_bits": 10**12, "deadline_s": num_slots * base.slot_s}}
    for build in lambda: Scenario.parse({"preset": preset} | change), lambda: base.replace(**change):
        with pytest.raises(SettingsError, match=f"traffic.deadline_s is {num_slots} slots.*set max_cycles"):
            build()
    env = BatchedD2DEnv(**dict(base.replace(**change, max_cycles=num_slots)))
    env.reset(0)
    drops = [env.step(np.zeros((1, env.num_pairs), int))[4]["dropped_bits"].any() for _ in range(num_slots)]
    assert np.flatnonzero(drops).tolist() == [num_slots - 1]


def test_validation_imports_no_heavy_library():
    code = "import sys, d2d_env.scenario as s; s.Scenario.parse({'preset': 'highway'}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numba", "scipy", "pettingzoo"} & {*modules}
