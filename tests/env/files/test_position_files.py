"""Positions from CSV and gym-d2d files, and saving a topology."""

import json
import re

import numpy as np
import pytest
from env_cases import GRID
from hypothesis import given, settings
from hypothesis import strategies as st

from d2d_env import BatchedD2DEnv, d2d_v0
from d2d_env.core.settings import SettingsError
from d2d_env.files.position_files import MAX_FILE_BYTES, MAX_ROWS, read_positions, write_positions
from d2d_env.files.positions import Positions
from d2d_env.scenario import remove_inapplicable

CLEAN = """\
role,id,x_m,y_m
bs,0,10,20
cu,1,310,420
cu,0,-90.5,20
tx,7,110,20.25
rx,2,-40,-230
rx,7,130,20.25
tx,2,-40,-200
"""
EXPECTED = Positions(
    bs=(10, 20), cu=[(-90.5, 20), (310, 420)], tx=[(-40, -200), (110, 20.25)], rx=[(-40, -230), (130, 20.25)]
)
WITH_NOTES = CLEAN.replace("\n", ",\n").replace("y_m,", "y_m,note")
ID_FIRST = "id,role,x_m,y_m\n0,bs,0,0\na,cu,30,40\na,tx,5,6\na,rx,7,8\n"
TWO_CELLS = """\
role,id,x_m,y_m,cell
bs,west,0,0,
bs,east,1000,0,
cu,0,900,0,
cu,1,100,0,
cu,2,700,0,west
cu,3,1100,0,
tx,0,590,0,west
rx,0,610,0,
tx,1,800,50,
rx,1,820,50,
"""
VARIANTS = {
    "empty rows": lambda text: text.replace("\n", "\n,,,\n\n"),
    "spaces": lambda text: text.replace(",", " ,  ").replace("\n", " \n "),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "title": lambda text: "Site survey, north campus\n\n" + text,
    "title in brackets": lambda text: "[Site A] survey\n" + text,
    "title in braces": lambda text: "{draft}\n" + text,
    "comments": lambda text: text + "\n# roles: bs, cu, tx\n#cu,5,1,2\n# tx,9,1,2\n",
    "upper case": str.upper,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
}


def read_text(directory, text, name="cell.csv"):
    (directory / name).write_bytes(text.encode())
    return read_positions(directory / name)


@pytest.mark.parametrize("form", [str, lambda path: path])
def test_file_sets_the_counts_and_the_gains(tmp_path, form):
    assert read_text(tmp_path, CLEAN) == EXPECTED
    env = d2d_v0.parallel_env(positions=form(tmp_path / "cell.csv"), shadowing_db=0, fading=False)
    env.reset(seed=0)
    assert env.agents == ["pair_0", "pair_1"]
    assert 10 * np.log10(env.gains().cu_to_bs) == pytest.approx(-128.1 - 37.6 * np.log10([0.1005, 0.5]), abs=1e-4)
    assert 10 * np.log10(env.gains().tx_to_rx) == pytest.approx(-148 - 40 * np.log10([0.03, 0.02]), abs=1e-4)
    with pytest.raises(SettingsError, match="num_pairs is 5, but the positions give 2"):
        BatchedD2DEnv(positions=tmp_path / "cell.csv", num_pairs=5)


@settings(max_examples=128, deadline=None, derandomize=True)
@given(st.sets(st.sampled_from(list(VARIANTS))))
def test_formatting_variants_read_as_the_clean_file(tmp_path_factory, changes):
    text = CLEAN
    for name in VARIANTS:
        text = VARIANTS[name](text) if name in changes else text
    assert read_text(tmp_path_factory.getbasetemp(), text) == EXPECTED


def test_named_ids_keep_the_order_of_the_file_and_other_columns_are_ignored(tmp_path):
    rows = ["Y (m),Note,X (m),ID,Role", "0,roof,0,,bs", "1,,2,z,cu", "3,,4,a,cu", "5,,6,van,tx", "7,,8,Van,rx"]
    assert read_text(tmp_path, "\n".join(rows)) == Positions(cu=[(2, 1), (4, 3)], tx=[(6, 5)], rx=[(8, 7)])


def test_comments_and_multiline_cells_drop_no_device(tmp_path):
    assert read_text(tmp_path, WITH_NOTES.replace("420,", '420,"by the gate,\n2 m up, on a 5"" pole"')) == EXPECTED
    assert read_text(tmp_path, ID_FIRST + "# roles: bs, cu, tx, rx\n# surveyed 3, 4, 2026\n") == read_text(
        tmp_path, ID_FIRST
    )


def format_site(form, positions, scale=1, origin=(0, 0)):
    """Return a CSV or gym-d2d file's text, with every coordinate scaled and then shifted."""
    devices = [("bs", 0, "mbs", positions.bs[0]), *(("cu", i, f"cue{i}", p) for i, p in enumerate(positions.cu))]
    for odd, role in enumerate(["tx", "rx"]):
        devices += [(role, j, f"due{2 * j + odd}", p) for j, p in enumerate(getattr(positions, role))]
    devices = [(*names, (np.multiply(point, scale) + origin).tolist()) for *names, point in devices]
    if form == "json":
        return json.dumps({name: {"position": point} for _, _, name, point in devices})
    return "role,id,x_m,y_m\n" + "".join(f"{role},{n},{x},{y}\n" for role, n, _, (x, y) in devices)


TOWN = Positions(cu=[(4000, -2500)], tx=[(-3000, 900), (150, 6000)], rx=[(-3040, 930), (150, 6120)])
ROOM = Positions(bs=(2, 2), cu=[(0.5, 3)], tx=[(1, 1), (3, 0.5)], rx=[(1.4, 1.3), (3.5, 1.2)])
HALL = Positions(bs=(30, 15), cu=[(2, 4)], tx=[(10, 10), (50, 20), (5, 5)], rx=[(11, 10), (48, 22), (5.1, 5)])
WEARABLES = Positions(cu=[(300, 0)], tx=[(0, 200)], rx=[(0.1, 200)])


@pytest.mark.parametrize("form", ["csv", "json"])
@pytest.mark.parametrize(
    ("site", "scale", "origin", "unit"),
    [
        (EXPECTED, 1e-3, (0, 0), "kilometres"),
        (EXPECTED, 1e-3, (391, 5820), "kilometres"),
        (TOWN, 1e-3, (0, 0), "kilometres"),
        (EXPECTED, 9e-6, (-0.1, 51.5), "degrees"),
        (TOWN, 9e-6, (-33.9, 151.2), "degrees"),
        (EXPECTED, 1e3, (0, 0), "millimetres"),
    ],
)
def test_wrong_unit_is_rejected_by_name(tmp_path, form, site, scale, origin, unit):
    with pytest.raises(SettingsError, match=f"look like {unit}"):
        read_text(tmp_path, format_site(form, site, scale, origin), f"site.{form}")


@pytest.mark.parametrize("form", ["csv", "json"])
@pytest.mark.parametrize("site", [ROOM, HALL, WEARABLES, TOWN])
def test_sites_in_metres_load_at_any_scale(tmp_path, form, site):
    assert read_text(tmp_path, format_site(form, site), f"site.{form}") == site


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("rx,7,130,20.25\n", ""), "row 5: tx with id 7 has no receiver"),
        (CLEAN.replace("tx,2,-40,-200\n", ""), "row 6: rx with id 2 has no transmitter"),
        (CLEAN + "cu,01,0,0", "row 9: cu with id 1 is repeated from row 3"),
        (CLEAN + "bs,0,0,0", "row 9: bs with id 0 is repeated from row 2"),
        (CLEAN + "bs,1,5000,0", "every bs needs one cu for each channel, but bs 1 has 0 and bs 0 has 2"),
        (TWO_CELLS.replace("590,0,west", "590,0,south"), "row 8: the cell must be the id of a bs, not 'south'"),
        (TWO_CELLS.replace("610,0,", "610,0,east"), "row 9: rx with id 0 is in cell east, but its tx is in cell west"),
        ("Title\n\n" + CLEAN.replace("310", "north"), "row 5: x_m must be a number.*'north'"),
        (CLEAN.replace("420", "nan"), "row 3: y_m must be a number"),
        (CLEAN.replace("420", "1e999"), "row 3: y_m must be a number"),
        (CLEAN.replace(",420", ""), "row 3: y_m must be a number"),
        (CLEAN.replace("cu,1", "ue,1"), "row 3: the role must be bs, cu, tx or rx"),
        (CLEAN.replace("-90.5", "-90,5"), "row 4 has more values than the header"),
        (CLEAN.replace("310", '"1,310"'), "row 3: '1,310' has another decimal mark"),
        ("role;id;x_m;y_m\nbs;0;0;0\ncu;0;1.200;0", "row 3: '1.200' could be a fraction or thousands"),
        (CLEAN.replace("y_m", "z_m"), "missing: y_m"),
        (CLEAN.replace("bs,0,10,20\n", ""), "there is no bs"),
        (CLEAN.replace("bs,0,10,20", "bs,0,500000,20"), "every device is over 100,000 m from every bs"),
        ("role id x_m y_m z_m\nbs 0 0 30", "row 2 has fewer values than the header"),
        (CLEAN.replace("310", "5e6"), "more than 1,000,000 m from the bs"),
        (WITH_NOTES.replace("420,", '420,"gate'), "row 3: a quote is not closed"),
        (
            WITH_NOTES.replace("420,", '420,"gate').replace("-90.5,20,", '-90.5,20,mast 5"'),
            "row 3: a quote is not closed",
        ),
        (CLEAN.replace("cu,0", '# so, "they say\ncu,0'), "row 4: a quote is not closed"),
        pytest.param(
            WITH_NOTES + 'cu,2,0,9,"gate\n' + "cu,3,0,9,\n" * 20_000, "row 9: .*quote", id="quote in a long file"
        ),
        (ID_FIRST + "#7,cu,50,60", "row 6: '#7' could begin a comment or a device"),
        ("note," + ID_FIRST.replace("\n", "\n,") + "\n# 1 mast,b,cu,50,60", "row 7: '# 1 mast' could begin a comment"),
        (CLEAN.replace("cu,1", "#REF!,1"), "row 3: the role must be"),
        ("7,cu,50,60\n" + ID_FIRST, "row 1 holds a device, but is above the header in row 2"),
        ("", "no row names the columns"),
        ('{"mbs": {"position": [0, 0]},', "line 1 is not valid JSON"),
        ('{"mbs": {"position": [0, 0]}, "MBS": {}}', "'MBS' is repeated"),
        ('{"cue00": {"position": [0, "x"]}}', "cue00: the position must be two numbers"),
        ('{"due02": {"position": [0, 0]}}', "due02: tx with id 2 has no receiver"),
    ],
)
def test_errors_name_the_file_and_the_row(tmp_path, text, message):
    with pytest.raises(SettingsError, match=rf"cell\.csv.*{message}"):
        read_text(tmp_path, text)


@pytest.mark.parametrize(
    "column",
    [
        *("max_power_dbm", "cu_power_dbm", "min_pair_sinr_db", "min_cu_sinr_db", "pair_antenna_gain_db", "speed_kmh"),
        *("bs_noise_figure_db", "packets_per_s", "traffic.packet_bits", "Tx power (dBm)", "antenna_height_m"),
    ],
)
def test_column_that_names_a_setting_is_rejected(tmp_path, column):
    name = ".".join(re.findall("[a-z]+", column.lower()))
    with pytest.raises(SettingsError, match=f"the column {name} is a setting"):
        read_text(tmp_path, WITH_NOTES.replace("note", column))


@pytest.mark.parametrize("column", ["rx_power_dbm", "sinr_db", "z_m"])
def test_column_of_measurements_is_ignored(tmp_path, column):
    assert read_text(tmp_path, WITH_NOTES.replace("note", column)) == EXPECTED


def test_unreadable_and_oversized_files_are_rejected(tmp_path):
    with pytest.raises(SettingsError, match=r"absent\.csv.*No such file"):
        d2d_v0.parallel_env(positions=tmp_path / "absent.csv")
    (tmp_path / "wide.csv").write_text(CLEAN, encoding="utf-16")
    with pytest.raises(SettingsError, match="not UTF-8"):
        read_positions(tmp_path / "wide.csv")
    with pytest.raises(SettingsError, match="larger than the limit"):
        read_text(tmp_path, " " * (MAX_FILE_BYTES + 1))
    with pytest.raises(SettingsError, match="limit of 100,000 rows"):
        read_text(tmp_path, CLEAN + "\n" * MAX_ROWS)


def test_gym_d2d_even_device_transmits_to_the_next_odd_one(tmp_path):
    points = {"due03": (130, 20.25), "cue01": (310, 420), "due00": (-40, -200), "mbs": (10, 20)}
    points |= {"due02": (110, 20.25), "cue00": (-90.5, 20), "due01": (-40, -230)}
    devices = {name: {"position": point, "config": {"num_PRB": 1}} for name, point in points.items()}
    assert read_text(tmp_path, json.dumps(devices), "devices.json") == EXPECTED


POINTS = st.lists(st.tuples(*[st.floats(-1e5, 1e5)] * 2), min_size=3, max_size=9)
SEEDS = st.integers(0, 10**9 - 1)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(POINTS, st.sampled_from([1, 1e-6]), SEEDS)
def test_saved_positions_round_trip_at_any_scale(tmp_path_factory, points, scale, seed):
    points = [(x * scale, y * scale) for x, y in points]
    positions = Positions(bs=points[0], cu=points, tx=points[1:], rx=points[:-1], shadowing_seed=seed)
    path = tmp_path_factory.mktemp("saved") / "cell.csv"
    write_positions(positions, path)
    assert read_positions(path) == positions


@pytest.mark.parametrize("access", ["collision", "sharing"])
def test_saved_topology_gives_the_same_gains_under_any_seed(tmp_path, access):
    first = d2d_v0.parallel_env(num_pairs=4, num_channels=3, fading=False, access=access)
    first.reset(seed=1)
    first.save_topology(tmp_path / "cell.csv")
    second = d2d_v0.parallel_env(positions=tmp_path / "cell.csv", fading=False, access=access)
    second.reset(seed=2)
    assert np.array_equal(first.radio.links, second.radio.links)


def test_positions_without_a_seed_are_written_without_one(tmp_path):
    write_positions(EXPECTED, tmp_path / "cell.csv")
    assert read_positions(tmp_path / "cell.csv") == EXPECTED


def test_save_topology_does_not_overwrite(tmp_path):
    env, path = d2d_v0.parallel_env(), tmp_path / "cell.csv"
    with pytest.raises(RuntimeError, match=r"call reset\(\) before save_topology"):
        env.save_topology(path)
    env.reset()
    path.write_text(CLEAN)
    with pytest.raises(FileExistsError):
        env.save_topology(path)
    assert path.read_text() == CLEAN


def test_device_is_in_its_named_cell_or_else_the_nearest(tmp_path):
    positions = read_text(tmp_path, TWO_CELLS)
    assert positions.bs == ((0, 0), (1000, 0))
    assert [x for x, _ in positions.cu] == [100, 700, 900, 1100]
    assert positions.pair_cells == (0, 1)
    scenario = d2d_v0.parallel_env(positions=positions, access="sharing").scenario
    assert (scenario.num_base_stations, scenario.num_channels, scenario.num_pairs) == (2, 2, 2)


def test_adhoc_and_downlink_files_set_the_preset_counts(tmp_path):
    links = read_text(tmp_path, "role,id,x_m,y_m\ntx,a,0,0\nrx,a,30,0\ntx,b,0,200\nrx,b,0,260")
    assert d2d_v0.parallel_env(preset="adhoc", positions=links).possible_agents == ["pair_0", "pair_1"]
    users = read_text(tmp_path, "role,id,x_m,y_m\nbs,0,0,0\nbs,1,800,0\nrx,0,700,0\nrx,1,200,0\nrx,2,900,0")
    env = d2d_v0.parallel_env(preset="multicell", positions=users, fading=False, shadowing_db=0)
    env.reset(seed=0)
    assert 10 * np.log10(env.gains().tx_to_rx[:, 0]) == pytest.approx(-128.1 - 37.6 * np.log10([0.1, 0.2, 0.1]))
    with pytest.raises(SettingsError, match="look like kilometres"):
        read_text(tmp_path, "role,id,x_m,y_m\nbs,0,0,0\nbs,1,2,0\nrx,0,0.7,0\nrx,1,2.4,0")


@pytest.mark.parametrize("name", ["seven cells", "adhoc", "multicell", "no base station", "38.901"])
def test_any_saved_network_gives_the_same_gains(tmp_path, name):
    case = GRID[name] | {"fading": False}
    first = d2d_v0.parallel_env(**case)
    first.reset(seed=1)
    first.save_topology(tmp_path / "network.csv")
    second = d2d_v0.parallel_env(**remove_inapplicable(case | {"positions": tmp_path / "network.csv"}))
    second.reset(seed=2)
    assert second.gain_matrix(0) == pytest.approx(first.gain_matrix(0), rel=1e-5, abs=0)
    assert np.array_equal(second.radio.pair_cells, first.radio.pair_cells)
