"""Recorded movement in the env: positions, speeds, presence, and the window that an episode plays."""

import numpy as np
import pytest
from env_cases import TRACES, limit_examples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from d2d_env import BatchedD2DEnv, Scenario, d2d_v0
from d2d_env.baselines import baselines_for
from d2d_env.files.tracks import Tracks
from d2d_env.metrics import evaluate

DETERMINISTIC = {"fading": False, "shadowing_db": 0}
CELL = [("", "bs", 0, 0), ("", "cu", 0, 40)]


def write_tracks(directory, rows):
    """Write rows of (time, role, id, point). An empty role omits that column."""
    lines = ["time_s,role,id,x_m,y_m", *(f"{t},{role},{n},{p.real},{p.imag}" for t, role, n, p in rows)]
    text = "\n".join(lines) if rows[0][1] else "\n".join(lines).replace(",role,", ",").replace(",,", ",")
    (directory / "tracks.csv").write_text(text)
    return directory / "tracks.csv"


def make_pair(number, times, get_point):
    return [(t, role, number, get_point(t) + offset) for t in times for role, offset in [("tx", 0), ("rx", 20j)]]


def start_env(directory, rows, num_envs=1, **settings):
    env = BatchedD2DEnv(num_envs, tracks=write_tracks(directory, rows), **settings)
    env.reset(0)
    return env


def step_env(env, action=0):
    return env.step(np.full((env.num_envs, env.num_pairs), action))


@limit_examples(15)
@given(st.integers(0, 999), st.sampled_from([0.01, 0.3, 7]))
def test_full_length_episode_interpolates_the_tracks_from_their_start(tmp_path_factory, seed, slot_s):
    rng, tracks = np.random.default_rng(seed), {}
    for role in "cu", "tx", "rx":
        times = slot_s * np.sort([0, 20, *rng.uniform(0, 20, rng.integers(40))])
        tracks[role] = (
            times,
            300 * rng.random() + np.cumsum(np.diff(times, prepend=0) * rng.normal(0, 9, len(times)) * (1 + 2j)),
        )
    rows = [(5 + t, role, 0, point) for role, track in tracks.items() for t, point in zip(*track, strict=True)]
    env = start_env(
        tmp_path_factory.getbasetemp(), [("", "bs", 0, 7j), *rows], 2, slot_s=slot_s, max_cycles=20, **DETERMINISTIC
    )
    for slot in range(20):
        cu, tx, rx = (np.interp(slot * slot_s, *track) - 7j for track in tracks.values())
        assert_allclose(env.radio.topology.nodes_m, [[0, cu, tx, rx]] * 2, atol=1e-6)
        loss_db = max(148 + 40 * np.log10(abs(tx - rx) / 1000), 38.47 + 20 * np.log10(max(abs(tx - rx), 3)))
        assert_allclose(10 * np.log10(env.gains().tx_to_rx), -loss_db, atol=0.01)
        step_env(env)


def test_start_times_are_uniform_over_a_long_recording(tmp_path):
    rows = CELL + make_pair(0, [0, 100], lambda t: t)  # x equals the time.
    env = start_env(tmp_path, rows, 3000, slot_s=1, max_cycles=10)
    starts = env.radio.topology.nodes_by_kind_m.tx[:, 0].real.round(9)
    assert np.unique(starts).tolist() == list(range(91))
    assert stats.chisquare(np.bincount(starts.astype(int))).pvalue > 1e-3
    fixed = start_env(tmp_path, rows, 9, slot_s=1, max_cycles=10, topology_seed=1)
    assert np.ptp(fixed.radio.topology.nodes_by_kind_m.tx.real) == 0
    with pytest.raises(ValueError, match=r"max_cycles is 102, but tracks\.csv holds only 101 slots of 1 s"):
        start_env(tmp_path, rows, slot_s=1, max_cycles=102)


def test_doppler_follows_each_devices_own_speed_as_it_changes(tmp_path):
    walks = [(0, "cu", 0, 90), (0.02, "cu", 0, 90.04), (0.04, "cu", 0, 90.04), ("", "cu", 1, 50j)]
    env = start_env(
        tmp_path, CELL[:1] + walks + make_pair(0, [0, 0.04], lambda t: 200 + t), 6000, max_cycles=5, shadowing_db=0
    )
    gains = [env.gains()]
    for _ in range(4):
        step_env(env)
        gains.append(env.gains())

    def compute_correlations(series):
        return [np.corrcoef(series[n], series[n + 1])[0, 1] for n in range(4)]

    one, two = (special.j0(2 * np.pi * speed * 2e9 / 3e8 * 0.01) ** 2 for speed in (1, 2))
    assert compute_correlations([g.cu_to_bs[:, 0] for g in gains]) == pytest.approx([two, two, 1, 1], abs=0.025)
    assert compute_correlations([g.cu_to_bs[:, 1] for g in gains]) == pytest.approx([1] * 4)
    assert compute_correlations([g.tx_to_rx[:, 0] for g in gains]) == pytest.approx([one**2] * 4, abs=0.025)


INTERMITTENT = CELL + make_pair(0, range(10), lambda t: 400 + t) + make_pair(1, [2, 3, 7, 8], lambda t: -400 + t)


@pytest.mark.parametrize(("max_gap_s", "present_slots"), [(None, range(2, 9)), (1, [2, 3, 7, 8])])
def test_pair_transmits_only_while_both_ends_are_present(tmp_path, max_gap_s, present_slots):
    rows = [*INTERMITTENT, (9, "rx", 1, -380)]
    env = d2d_v0.parallel_env(
        tracks=write_tracks(tmp_path, rows), slot_s=1, max_cycles=10, max_gap_s=max_gap_s, **DETERMINISTIC
    )
    env.reset(seed=0)
    for slot in range(10):
        assert (env.gains().tx_to_rx > 1e-20).tolist() == [True, slot in present_slots]
        _, rewards, _, _, infos = env.step(dict.fromkeys(env.agents, 0))  # Both choose the one channel.
        assert [info["collision"] for info in infos.values()] == [slot in present_slots] * 2
        assert [info["success"] for info in infos.values()] == [slot not in present_slots, False]
        assert (rewards["pair_1"] == 0) == (slot not in present_slots)


@pytest.mark.parametrize("access", ["collision", "sharing"])
def test_absent_pair_gets_no_packets_and_adds_nothing_to_the_reference(tmp_path, access):
    settings = {"slot_s": 1, "max_cycles": 10, "access": access, **DETERMINISTIC}
    env = start_env(tmp_path, INTERMITTENT, traffic={"model": "periodic", "packets_per_s": 1}, **settings)
    assert sum(step_env(env)[4]["arrived_bits"][0] for _ in range(10)).tolist() == [10 * 12_000, 7 * 12_000]

    def evaluate_reference(rows):
        scenario = Scenario.parse({"tracks": write_tracks(tmp_path, rows), **settings})
        return list(evaluate(baselines_for(scenario), scenario, 1).values())[-1]["gain"]

    alone = CELL + make_pair(0, range(10), lambda t: 400 + t)
    assert evaluate_reference(alone + make_pair(1, [0.2, 0.7], lambda t: -900 + t)) == pytest.approx(
        evaluate_reference(alone)
    )


def test_downlinks_and_several_cells_take_their_network_from_the_first_rows(tmp_path):
    rows = [("", "bs", "east", 800), ("", "bs", "west", 0)]
    rows += [(0, "rx", 0, 100), (4, "rx", 0, 700), (0, "rx", 1, 700), (2, "rx", 1, 700)]
    env = start_env(tmp_path, rows, preset="multicell", slot_s=1, max_cycles=5, **DETERMINISTIC)
    assert env.radio.pair_cells.tolist() == [1, 0]
    rates = np.array([step_env(env, 9)[4]["rate_bps"][0] for _ in range(5)])
    assert (np.diff(rates[:3, 0]) < 0).all()
    assert (rates[:, 1] > 0).tolist() == [True] * 3 + [False] * 2


@pytest.mark.parametrize("roles", [["", "", ""], ["cu", "tx", "rx"]])
def test_episodes_skip_an_overnight_gap_unless_max_gap_s_covers_it(tmp_path, roles):
    times = [0, 10, 20, 50_000, 50_010, 50_020]
    rows = [
        (t, role, 0 if role else n, 10 * (t % 49_970) + 30j * n) for n, role in enumerate(roles) for t in times
    ] + CELL[: bool(roles[0])]
    counts = {"num_pairs": 1, "num_channels": 1}
    env = start_env(tmp_path, rows, 200, **counts)
    playback = env.radio.topology.playback
    assert env.scenario.speed_kmh == 36
    assert playback.present.all()
    assert_allclose(playback.speeds_kmh[:, 1:], 36)
    assert np.ptp(env.radio.topology.nodes_m[:, 1].real) > 400  # Episodes come from both drives.
    bridged = start_env(tmp_path, rows, 200, **counts, max_gap_s=1e9).radio.topology.playback
    assert bridged.present.all()
    assert np.median(bridged.speeds_kmh[:, 1:]) == pytest.approx(3.6 * 100 / 49_980)


def test_default_gap_limit_follows_each_devices_sampling_interval(tmp_path):
    fast_times = [t / 10 for t in range(300) if not 100 < t < 200]
    rows = CELL + make_pair(0, fast_times, lambda t: 400 + t) + make_pair(1, range(0, 31, 5), lambda t: -400 + t)
    env = start_env(tmp_path, rows, slot_s=1, max_cycles=30)
    for slot in range(29):
        assert env.radio.topology.playback.present[0, -2:].tolist() == [not 10 < slot < 20, True]
        step_env(env)


def make_group(count, times, y):
    return [(t, "", f"{y}-{n}", t + 10 * n**2 + 1j * y) for n in range(count) for t in times]


def test_without_roles_present_devices_are_sampled_and_paired_with_their_nearest(tmp_path):
    rows = make_group(2, [0, 100], 0) + make_group(5, [30, 60], 8) + make_group(1, [90, 100], 16)
    env = start_env(tmp_path, rows, 500, num_channels=1, num_pairs=2, slot_s=1, max_cycles=10, bs_position=(0, 0))
    starts, first_cus = set(), set()
    for _, cu, tx, other_tx, rx, other_rx in env.radio.topology.nodes_m.round(6):
        (start,) = [
            t
            for t in range(101)
            if {cu, tx, other_tx, rx, other_rx} <= {p + t for *_, p in make_group(2, [0], 0) + make_group(5, [0], 8)}
        ]
        free = {p + start for *_, p in make_group(2, [0], 0) + make_group(5, [0], 8)} - {cu, tx}
        assert abs(rx - tx) == min(abs(point - tx) for point in free)
        assert abs(other_rx - other_tx) == min(abs(point - other_tx) for point in free - {rx, other_tx})
        assert start <= 50 or cu.imag == 0  # The CU remains until the episode ends.
        starts.add(start)
        first_cus.add(cu - start)
    assert starts == set(range(30, 61))
    assert len(first_cus) == 7


def test_without_roles_full_length_episode_includes_devices_that_enter_later():
    env = BatchedD2DEnv(3, tracks=TRACES / "road.xml", num_channels=1, num_pairs=3, slot_s=1, max_cycles=27)
    env.reset(0)
    on_air = [(~env.radio.off_air).sum(axis=1) for _ in range(12) if step_env(env)]
    assert (on_air[0] <= 1).all()
    assert (on_air[-1] == 3).all()


def test_without_roles_bs_is_at_bs_position_or_the_centre(tmp_path):
    rows = make_group(3, [0, 10], 6)
    network = {"num_channels": 1, "num_pairs": 1, "slot_s": 1, "max_cycles": 10}
    for site, xs, y in (None, [-25, -15, 15], 0), ((10, -4), [-10, 0, 30], 10):
        nodes_m = start_env(tmp_path, rows, **network, bs_position=site).radio.topology.nodes_m[0]
        assert_array_equal([nodes_m[0], *np.sort(nodes_m[1:])], [0, *(x + 1j * y for x in xs)])
    env = BatchedD2DEnv(tracks=TRACES / "road_geo.xml", **network, bs_position=(13.403, 52.53))
    env.reset(0)
    assert_allclose(env.radio.topology.nodes_m[0, 1:].imag, -1085, atol=35)  # The road is 0.00975° to the south.


def test_stored_copy_accepts_a_distant_bs_position(tmp_path):
    tracks = Tracks.load(TRACES / "road.xml")
    (tmp_path / tracks.name).write_bytes(tracks.to_npz())
    env = BatchedD2DEnv(tracks=tmp_path / tracks.name, num_pairs=1, num_channels=1, bs_position=(500_000, 0))
    env.reset(0)
    assert_allclose(env.radio.topology.nodes_m[0, 1:].real, -500_000, rtol=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tracks": TRACES / "road.xml"}, "at most 7 devices are present at once, but .* make 50"),
        ({"tracks": TRACES / "road.xml", "preset": "multicell"}, "the tracks need a column role"),
        (
            {"tracks": TRACES / "road.xml", "num_pairs": 1, "num_channels": 1, "bs_position": (500_000, 5_800_000)},
            r"bs_position=\(500000.0, 5800000.0\) is 5,821 km from the tracks",
        ),
        ({"num_pairs": 5}, "num_pairs is 5, but the tracks give 3"),
        ({"mobility": False}, "mobility is False, but the tracks give True"),
        ({"bs_position": (0, 0)}, "only for tracks that name no roles"),
        ({"positions": "site.csv"}, "give tracks or positions, not both"),
        ({"tracks": {"x": 1}}, "tracks must be the path of a file"),
    ],
)
def test_settings_that_conflict_with_the_tracks_are_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        BatchedD2DEnv(**{"tracks": TRACES / "walk.csv"} | settings)
