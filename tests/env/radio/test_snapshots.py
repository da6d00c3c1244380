"""Gains from a file."""

import zipfile

import numpy as np
import pytest
from env_cases import GRID
from numpy.testing import assert_allclose

from d2d_env import BatchedD2DEnv, Scenario
from d2d_env.core.settings import SettingsError
from d2d_env.files import recordings
from d2d_env.files.measured_gains import NO_PATH, MeasuredGains
from d2d_env.scenario import remove_inapplicable

LINKS = {"num_base_stations": 0, "num_pairs": 2, "num_channels": 1, "access": "sharing", "fading": False}
MATRIX = np.array([[1e-7, 1e-11], [1e-12, 1e-8]])


def start_env(directory, arrays, num_envs=1, **settings):
    np.savez(directory / "gains.npz", **arrays)
    env = BatchedD2DEnv(num_envs, gains=directory / "gains.npz", **settings)
    env.reset(0)
    return env


def step_env(env):
    return env.step(np.zeros((env.num_envs, env.num_pairs), int))


def get_matrices(env):
    return np.stack([env.gain_matrix(channel) for channel in range(env.scenario.num_channels)], axis=1)


@pytest.mark.parametrize("name", ["small", "selective", "seven cells", "adhoc", "multicell", "link budget"])
def test_exported_matrices_reproduce_the_slot(tmp_path, name):
    case = {key: value for key, value in GRID[name].items() if key != "mobility"}
    drawn = BatchedD2DEnv(**case)
    drawn.reset(3)
    np.savez(tmp_path / "gains.npz", gains=get_matrices(drawn))
    loaded = BatchedD2DEnv(**remove_inapplicable(case | {"gains": tmp_path / "gains.npz", "fading": False}))
    loaded.reset(0)
    assert_allclose(get_matrices(loaded), get_matrices(drawn), rtol=1e-6)
    assert_allclose(step_env(loaded)[4]["sinr_db"], step_env(drawn)[4]["sinr_db"], atol=1e-4)


def test_rows_are_receivers_in_linear_and_decibel_files(tmp_path):
    for arrays in {"gains": MATRIX}, {"gains_db": [[-70, -110], [-120, -80]], "note": [{}]}:
        env = start_env(tmp_path, arrays, **LINKS, num_power_levels=1, noise_dbm_per_hz=-250, max_sinr_db=None)
        assert_allclose(step_env(env)[4]["sinr_db"], [[40, 40]], atol=1e-3)
        assert_allclose(env.gain_matrix(0)[0], MATRIX, rtol=1e-5)
    assert np.isfinite(step_env(start_env(tmp_path, {"gains": MATRIX * [0, 1]}, **LINKS))[0]).all()


def test_each_episode_draws_a_snapshot_and_applies_fading(tmp_path):
    snapshots = MATRIX * np.array([1, 2, 3])[:, None, None, None]
    env = start_env(tmp_path, {"gains": snapshots}, 900, **LINKS)
    drawn = (env.gain_matrix(0)[:, 0, 0] / 1e-7).round().astype(int)
    assert np.bincount(drawn).tolist() == pytest.approx([0, 300, 300, 300], abs=50)
    power = start_env(tmp_path, {"gains": MATRIX}, 3000, **LINKS | {"fading": True}).gain_matrix(0) / MATRIX
    assert (power.mean(), power.std()) == pytest.approx((1, 1), abs=0.04)


def test_time_series_holds_each_snapshot_until_the_next(tmp_path):
    arrays = {"gains": MATRIX * np.array([3, 1, 4, 2])[:, None, None, None], "time_s": [7.03, 7, 7.05, 7.015]}
    env, observed = start_env(tmp_path, arrays, **LINKS, max_cycles=6), []
    for _ in range(6):
        observed.append(env.gain_matrix(0)[0, 0, 0] / 1e-7)
        step_env(env)
    assert observed == pytest.approx([1, 1, 2, 3, 3, 4])
    short = start_env(tmp_path, arrays, 50, **LINKS, max_cycles=1)
    assert np.unique((short.gain_matrix(0)[:, 0, 0] / 1e-7).round()).tolist() == [1, 2, 3]


def test_gains_without_positions_disable_num_neighbors(tmp_path):
    adhoc = start_env(tmp_path, {"gains": MATRIX}, preset="adhoc", num_pairs=2).scenario
    assert adhoc.num_neighbors is None
    positions = {"bs": [], "tx": [(0, 0), (90, 0)], "rx": [(0, 9), (90, 9)]}
    assert Scenario.parse({"preset": "adhoc", "gains": adhoc.gains, "positions": positions}).num_neighbors == 5


def test_time_array_may_be_in_milliseconds(tmp_path):
    assert start_env(tmp_path, {"gains": [[MATRIX]] * 2, "time_ms": [0, 2000]}, **LINKS).scenario.gains.span_s == 2


def test_user_by_site_matrix_assigns_each_user_to_its_strongest_bs(tmp_path):
    gains_db = np.array([[-80, -110], [-85, -105], [-90, -100], [-115, -82]])
    counts = {"num_base_stations": 2, "num_pairs": 4, "num_channels": 1}
    env = start_env(tmp_path, {"gains_db": gains_db}, preset="multicell", fading=False, **counts)
    assert env.radio.pair_cells.tolist() == [0, 0, 0, 1]
    assert_allclose(10 * np.log10(env.gain_matrix(0)[0]), gains_db[:, [0, 0, 0, 1]], atol=1e-4)


@pytest.mark.parametrize("size", [3, 6])
def test_axis_order_is_detected_under_fading_where_all_counts_are_equal(tmp_path, size):
    settings = {"preset": "adhoc", "num_pairs": size, "num_channels": size, "frequency_selective": True}
    env = BatchedD2DEnv(20, **settings, fading=True)
    env.reset(0)
    for matrices in get_matrices(env):
        np.savez(tmp_path / "valid.npz", gains=matrices)
        np.savez(tmp_path / "matlab.npz", gains=np.moveaxis(matrices, 0, -1))
        assert_allclose(MeasuredGains.load(tmp_path / "valid.npz").matrices[0], matrices, rtol=1e-6)
        with pytest.raises(SettingsError, match="MATLAB"):
            MeasuredGains.load(tmp_path / "matlab.npz")


@pytest.mark.parametrize("diagonal", [NO_PATH, 1])
def test_stored_copy_is_exempt_from_plausibility_checks(tmp_path, diagonal):
    stored = MeasuredGains({"gains": np.float32([[[[diagonal, 1e-9], [1e-9, diagonal]]]])}, tmp_path)
    (tmp_path / stored.name).write_bytes(stored.to_npz())
    assert Scenario.parse({"gains": tmp_path / stored.name, **LINKS}).gains == stored


def test_stored_copy_is_exempt_from_the_check_of_time_units(tmp_path):
    arrays = {"gains": np.full((2, 1, 2, 2), 1e-9, np.float32), "time_s": np.array([0, 3e11])}
    stored = MeasuredGains(arrays, tmp_path)
    for name in stored.name, "user.npz":
        (tmp_path / name).write_bytes(stored.to_npz())
    assert Scenario.parse({"gains": tmp_path / stored.name, **LINKS}).gains == stored
    with pytest.raises(SettingsError, match="time_s looks like milliseconds"):
        MeasuredGains.load(tmp_path / "user.npz")


class UnpickleProbe:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


@pytest.mark.parametrize(
    ("arrays", "settings", "message"),
    [
        ({"gains": 10 * np.log10(MATRIX)}, {}, r"gains\[0, 0\] is -70; .* name the array gains_db"),
        ({"gains": -10 * np.log10(MATRIX)}, {}, r"gains\[0, 0\] is 70; .* gains_db=-loss"),
        ({"gains_db": MATRIX}, {}, r"gains_db\[0, 0\] is 1e-07; .* power ratios as gains"),
        ({"gains": MATRIX * [1, np.nan]}, {}, r"gains\[0, 1\] is nan"),
        ({"gains": [[2, 0.5], [0.25, 3]]}, {}, r"is 2; a gain is at most 1, or 0 dB; if .* by the noise power"),
        ({"gains_db": [[20, -3], [-6, 25]]}, {}, r"is 20; a gain is at most 1, or 0 dB; if .* by the noise power"),
        ({"gains": MATRIX * (1 - np.eye(2))}, {}, "the diagonal is zero"),
        ({"gains": 1e-9 * (1 - np.diag([1, 1, 0]))}, {"num_base_stations": 1}, "the diagonal is zero"),
        ({"gains_db": [[0, -110], [-120, 0]]}, {}, "the diagonal of gains_db is 0 dB"),
        ({"gains_db": [[-70, 0], [-120, -80]]}, {}, "holds 0 dB.* give -inf"),
        ({"gains": np.dstack([MATRIX, MATRIX / 2])}, {"num_channels": 2, "frequency_selective": True}, "MATLAB"),
        ({"gains": np.dstack([MATRIX] * 3)}, {"num_channels": 3}, "is 2 × 3, but must be square"),
        ({"gains": [[MATRIX]] * 3, "time": [0, 1, 2]}, {}, "the array 'time' is not read"),
        ({"gains": [[MATRIX]] * 3, "seconds": [[0], [1], [2]]}, {}, "the array 'seconds' is not read"),
        ({"gains": [[MATRIX]] * 3, "dt": 0.01}, {}, "the array 'dt' is not read"),
        ({"gains": [[MATRIX]] * 2, "time_s": [1.7e12, 1.7e12 + 1000]}, {}, "time_s looks like milliseconds"),
        ({"gains": MATRIX * 1j}, {}, r"save abs\(h\)\*\*2"),
        ({"gains": MATRIX[0]}, {}, r"its shape is \(2,\)"),
        ({"gains": np.array([UnpickleProbe()])}, {}, "Object arrays cannot be loaded"),
        ({"h": MATRIX}, {}, r"one of the arrays gains .* gains_db, not \['h'\]"),
        ({"gains": MATRIX, "gains_db": -MATRIX}, {}, "one of the arrays"),
        ({"gains": [MATRIX] * 2, "time_s": [0, 1]}, {}, "a number for each of the 1 snapshots"),
        ({"gains": [[MATRIX]] * 2, "time_s": [1, 1]}, {}, "time_s holds 1 more than once"),
        ({"gains": MATRIX}, {"num_pairs": 3}, "a matrix has 2 rows, but num_pairs is 3 and a channel has 0 CUs"),
        ({"gains": [MATRIX] * 9}, {}, "there are 9 channels, but num_channels is 1"),
        ({"gains": [MATRIX, MATRIX / 2]}, {"num_channels": 2}, r"\[1, 0, 0\] differ; set frequency_selective"),
        ({"gains": MATRIX}, {"num_base_stations": 1, "downlink": True}, "the links of one BS share"),
    ],
)
def test_invalid_gains_are_rejected_with_the_cause(tmp_path, arrays, settings, message):
    with pytest.raises(SettingsError, match=rf"gains in .*gains\.npz.*{message}"):
        start_env(tmp_path, arrays, **LINKS | settings)


def test_corrupt_and_oversized_files_are_rejected(tmp_path, monkeypatch):
    path = tmp_path / "gains.npz"
    with zipfile.ZipFile(path, "w") as archive, archive.open("gains.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)})
    for content in path.read_bytes(), b"1,2\n3,4":
        path.write_bytes(content)
        with pytest.raises(SettingsError, match=r"not a complete \.npz file"):
            Scenario.parse({"gains": path})
    np.savez_compressed(path, gains=np.zeros((100, 100)))
    monkeypatch.setattr(recordings, "MAX_FILE_BYTES", 10_000)
    with pytest.raises(SettingsError, match="larger than the limit"):
        Scenario.parse({"gains": path})
