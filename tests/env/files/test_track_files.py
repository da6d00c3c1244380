"""Tracks from CSV and from SUMO, as people and programs save them."""

import copy
import pickle
import re
from datetime import datetime, timedelta
from xml.etree import ElementTree

import numpy as np
import pytest
from env_cases import TRACES, limit_examples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from d2d_env import Scenario
from d2d_env.core.settings import SettingsError
from d2d_env.files.recordings import MAX_FILE_BYTES
from d2d_env.files.tracks import Tracks

CLEAN = (TRACES / "walk.csv").read_text()
SUMO = (TRACES / "road.xml").read_text()
NO_ROLES = "time_s,id,x_m,y_m\n0,a,0,0\n1,a,9,0\n0,b,0,30\n1,b,0,35\n"


def shuffle_rows(text):
    header, *rows = text.splitlines()
    return "\n".join([header, *np.random.default_rng(0).permutation(rows)]) + "\n"


VARIANTS = {
    "repeated rows": lambda text: text + "0.5,rx,1,-35,-230\n",
    "missed measurements": lambda text: text + "0.25,tx,1,,\n0.75,tx,1,NaN,NaN\n",
    "ids as decimals": lambda text: text.replace("1,tx,1,", "1,tx,1.0,"),
    "unsorted": shuffle_rows,
    "another column": lambda text: text.replace("\n", ",fine\n").replace("y_m,fine", "y_m,note"),
    "empty rows and columns": lambda text: text.replace("\n", ",,\n,,,\n\n"),
    "headings with units": lambda text: text.replace("time_s", "Time (s)").replace("x_m", "X [m]"),
    "spaces": lambda text: text.replace(",", " ,  ").replace("\n", " \n "),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "title and comments": lambda text: "Walk 3, north campus\n\n" + text + "\n# 2,tx,0,1,2\n",
    "upper case": str.upper,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
}


def load_text(directory, text, name="walk.csv"):
    (directory / name).write_bytes(text.encode())
    return Tracks.load(directory / name)


@limit_examples(100)
@given(st.sets(st.sampled_from(list(VARIANTS))))
def test_formatting_variants_read_as_the_clean_file(tmp_path_factory, changes):
    text = CLEAN
    for name in VARIANTS:
        text = VARIANTS[name](text) if name in changes else text
    assert load_text(tmp_path_factory.getbasetemp(), text) == Tracks.load(TRACES / "walk.csv")


def test_time_origin_is_arbitrary_and_ignores_static_devices(tmp_path):
    unix_times = re.sub(r"(?m)^(\d)", r"170000000\1", CLEAN).replace("\n,bs", "\n0,bs")
    shifted, clean = load_text(tmp_path, unix_times), Tracks.load(TRACES / "walk.csv")
    assert_allclose(shifted.arrays["time_s"], clean.arrays["time_s"], atol=1e-6)
    assert shifted.positions == clean.positions


def format_drive(time_column="time_s", format_time=str, scale=1, separator=","):
    """Return a file in which three devices, 4 km apart, drive at 54 km/h for 3 s."""
    rows = [(format_time(t), n, (4000 * n + 15 * t) * scale, 30 * n * scale) for t in range(4) for n in range(3)]
    return "".join(separator.join(map(str, row)) + "\n" for row in [(time_column, "id", "x_m", "y_m"), *rows])


@pytest.mark.parametrize(
    "text",
    [
        format_drive("time_ms", lambda t: 1000 * t),
        format_drive("Time (ms)", lambda t: 1_700_000_000_000 + 1000 * t),
        format_drive("timestamp", lambda t: 1_700_000_000 + t),
        format_drive("timestamp", lambda t: (1_700_000_000 + t) * 10**6),
        format_drive("time_s", lambda t: f"2024-01-01T11:59:3{t}Z"),
        format_drive("time", lambda t: f"2024-01-01 1{t}:59:3{t}.5+0{t}:00"),
        format_drive("datetime", lambda t: datetime(2024, 2, 29, 23, 59, 58) + timedelta(seconds=t)),
        format_drive("time", lambda t: f"09:00:0{t}"),
        format_drive("date,time", lambda t: f"{datetime(2024, 2, 29, 23, 59, 58) + timedelta(seconds=t):%F,%T}"),
        format_drive(separator=" "),
        format_drive(format_time=lambda t: f"{t} s").replace("y_m\n", "y_m\n[s],,[m],[m]\n"),
        format_drive(separator=";").replace(";4000;", ";4.000,0 m;").replace(";8015;", ";8\xa0015;"),
        format_drive().replace(",4000,", ',"4,000.0",').replace(",8000,", ',"8,000",'),
        "time_s,id,x_m,y_m\n0,é,0,0\n3,e\u0301,45,0\n0,b,0,9\n3,\uff42,45,9\n0,c.,0,20\n3,c,45,20\n",
        "# " + format_drive("time (s)", separator="  \t ").replace("\n", " \n  "),
        format_drive().replace("\n", ",54\n").replace("y_m,54", "y_m,speed_kmh"),
    ],
    ids=lambda text: text[:45],
)
def test_time_formats_and_separators_give_the_same_tracks(tmp_path, text):
    tracks = load_text(tmp_path, text)
    assert (len(tracks.bounds[0]), tracks.span_s, tracks.typical_speed_kmh) == (3, 3, 54)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_drive(format_time=lambda t: (1_700_000_000 + t) * 10**3), "looks like milliseconds.*time_ms"),
        (format_drive(format_time=lambda t: (1_700_000_000 + t) * 10**6), "looks like microseconds.*time_us"),
        (format_drive("time_ms", lambda t: (1_700_000_000 + t) * 10**9), "looks like nanoseconds.*time_ns"),
        (format_drive(format_time=lambda t: 1000 * t), "looks like milliseconds"),
        (format_drive(format_time=lambda t: 20240101115930 + t), "looks like YYYYMMDDhhmmss"),
        (format_drive(format_time=lambda t: 45292 + t / 86400, scale=0.1), "look like hours or days"),
        (format_drive("time"), "time has no unit"),
        (format_drive("time", lambda t: f"2024-01-01T11:59:3{t}" + "Z" * (t == 2)), "row 8: .*without a UTC offset"),
        (format_drive("time", lambda t: f"01/02/2024 11:59:3{t}"), "row 2: time must be .*ISO 8601"),
        (format_drive().replace(",4000,", ",4 km,"), "row 3: x_m must be a number, not '4 km'"),
        (format_drive().replace("y_m\n", "y_m\ns,,km,km\n"), "row 2: .* must be a number"),
        (format_drive(separator=";").replace(";4000;", ";4,000;").replace(";30\n", ";1,030.5\n"), "decimal mark"),
        (format_drive(scale=1e-3), "look like kilometres"),
    ],
    ids=lambda value: value[:45],
)
def test_wrong_or_unknown_unit_is_rejected_by_name(tmp_path, text, message):
    with pytest.raises(SettingsError, match=message):
        load_text(tmp_path, text)


def test_slow_devices_load_in_a_small_area_or_with_an_explicit_unit(tmp_path):
    assert load_text(tmp_path, format_drive(format_time=lambda t: t / 10, scale=1e-3)).typical_speed_kmh == 0.5
    assert load_text(tmp_path, format_drive("time_ms", lambda t: t * 10**6)).span_s == 3000


def test_xml2csv_columns_for_persons_are_read(tmp_path):
    header = "timestep_time;vehicle_id;vehicle_x;vehicle_y;person_id;person_x;person_y\n"
    rows = (f"{t};a;{10 * t};0;;;\n{t};;;;rider;{10 * t};0\n{t};;;;a;{t};50\n" for t in range(2))
    tracks = load_text(tmp_path, header + "".join(rows))
    assert tracks.arrays["points_m"].tolist() == [50j, 1 + 50j, 0, 10]


def test_changed_file_is_reloaded(tmp_path):
    first = load_text(tmp_path, CLEAN)
    assert load_text(tmp_path, CLEAN) is first
    assert load_text(tmp_path, CLEAN.replace("312", "313")) != first


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "0.5,rx,1,-36,-230", "row 20: the same device has another position at the same time in row 13"),
        (CLEAN.replace("0.035,", ","), "row 8: time_s is empty"),
        (CLEAN.replace("0.035,", "12:00:03,"), "row 8: time_s must be a number.*'12:00:03'"),
        (CLEAN.replace("0.035,", "1.7e12,"), "row 8: this is over 1,000,000,000 s after"),
        (CLEAN.replace("110.5,", ","), "row 8: one of x_m and y_m is empty"),
        (CLEAN.replace("110.5,", "#N/A,"), "row 8: x_m must be a number"),
        (CLEAN.replace("110.5,", "110,5,"), "row 8 has more values than the header"),
        (CLEAN.replace("110.5,", "1105,"), "row 8: the device moves 995 m in 0.035 s from row 6"),
        (CLEAN.replace("110.5,", "3e6,"), "row 8: this is over 1,000,000 m from row 2"),
        (CLEAN.replace("0.035,tx", "0.035,car"), "row 8: the role must be bs, cu, tx or rx"),
        (CLEAN.replace("0.035,tx,0", "0.035,tx,"), "row 8: the id is empty"),
        (CLEAN.replace("0.035,tx,0", "0.035,tx,7"), "row 8: tx with id 7 has no receiver"),
        (CLEAN.replace("0.035,tx", '0.035,"tx'), "row 8: a quote is not closed"),
        (CLEAN.replace("y_m", "y_m,max_power_dbm"), "the column max_power_dbm is a setting"),
        (CLEAN.replace("time_s", "t"), "missing: time_s"),
        ("0,c,5,5\n" + NO_ROLES, "row 1 holds a device, but is above the header"),
        (re.sub(r"(?m),(-?[\d.]+),(-?\d+)$", r",\1e-3,\2e-3", CLEAN), "look like kilometres"),
        (NO_ROLES.replace("0,3", "0,0.3").replace("9", "0.9"), "look like degrees or kilometres"),
        (NO_ROLES.replace("x_m,y_m", "lat,lon").replace("0,30", "0,3e-4"), "row 5: latitude 0, longitude 35 .*swapped"),
        (NO_ROLES.replace("\n1,", "\n0,c"), "no device is recorded at two times"),
        pytest.param(NO_ROLES + "," * 200_000, "line 6 is longer than the limit", id="long line"),
        pytest.param(SUMO, "looks like XML", id="xml"),
        ("time_s,id,x_m,y_m\n", "the file holds no device"),
    ],
)
def test_errors_name_the_file_and_the_row(tmp_path, text, message):
    with pytest.raises(SettingsError, match=rf"tracks in .*walk\.csv.*{message}"):
        load_text(tmp_path, text)


@pytest.mark.parametrize("name", ["road.xml", "road_geo.xml"])
def test_sumo_trace_gives_vehicle_positions_and_speeds(name):
    cars = {}
    for step in ElementTree.parse(TRACES / "road.xml").getroot():
        for car in step:
            cars.setdefault(car.get("id"), []).append([step.get("time"), *map(car.get, ["x", "y", "speed"])])
    time_s, x, y, speed = np.array([row for car in sorted(cars) for row in cars[car]], float).T
    tracks = Tracks.load(TRACES / name)
    points_m = tracks.arrays["points_m"]
    assert (tracks.positions, len(tracks.bounds[0])) == (None, 7)
    assert_allclose(tracks.arrays["time_s"], time_s)
    assert_allclose(abs(points_m - points_m[0]), np.hypot(x - x[0], y - y[0]), atol=0.25)  # Six decimals of a degree.
    assert tracks.typical_speed_kmh == pytest.approx(3.6 * speed.mean(), rel=0.02)


def test_missing_step_or_jump_splits_a_sumo_track_and_only_pedestrians_add_one(tmp_path):
    row = re.findall(r'<vehicle id="a.0".*', SUMO)[5]
    assert len(load_text(tmp_path, SUMO.replace(row, ""), "road.xml").bounds[0]) == 8
    assert len(load_text(tmp_path, SUMO.replace(row, row.replace('x="', 'x="9')), "road.xml").bounds[0]) == 9
    passenger = row.replace("<vehicle", "<person")
    pedestrian = passenger.replace('id="a.0" x="', 'id="p" x="-')
    assert len(load_text(tmp_path, SUMO.replace(row, passenger + row + pedestrian), "road.xml").bounds[0]) == 8
    assert len(load_text(tmp_path, SUMO.replace(row, row.replace('x="1', 'x="2')), "road.xml").bounds[0]) == 9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY x "1">]>\n<fcd-export><timestep time="&x;"/></fcd-export>', "line 1: XML entities"),
        ('\n<!DOCTYPE a SYSTEM "walk.csv"><fcd-export/>', "line 2: XML entities"),
        ('<fcd-export>\n<timestep time="&x;"/></fcd-export>', "line 2 is not valid XML"),
        (SUMO[:5000], r"line \d+ is not valid XML, or the file is truncated"),
        ("<net>\n</net>", "line 1: expected <fcd-export>"),
        ('<fcd-export>\n<timestep time="noon"/></fcd-export>', "line 2: time must be a number"),
        ('<fcd-export><timestep time="0">\n<vehicle id="a" x="1"/>', "line 2: y must be a number"),
        ('<fcd-export>\n<vehicle id="a" x="1" y="1"/>', "line 2: .* inside a <timestep>"),
        ('<fcd-export><timestep time="0"/></fcd-export>', "the file holds no device"),
        (re.sub("geo value|speed=", "other=", (TRACES / "road_geo.xml").read_text()), "look like degrees"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_in_xml_name_the_line(tmp_path, text, message):
    with pytest.raises(SettingsError, match=rf"road\.xml.*{message}"):
        load_text(tmp_path, text, "road.xml")


def test_unreadable_and_oversized_files_are_rejected(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)  # A sparse file.
    (tmp_path / "wide.csv").write_text(CLEAN, encoding="utf-16")
    (tmp_path / "road.xml.gz").write_bytes(b"\x1f\x8b")
    causes = {
        "huge.csv": "larger than the limit",
        "wide.csv": "not UTF-8",
        "road.xml.gz": "ended before",
        ".": "not a file",
    }
    for name, cause in (causes | {"absent.csv": "No such file"}).items():
        with pytest.raises(SettingsError, match=cause):
            Scenario.parse({"tracks": tmp_path / name})


@pytest.mark.parametrize("name", ["walk.csv", "road_geo.xml"])
def test_scenario_shares_its_tracks_and_round_trips_through_json_pickle_and_npz(tmp_path, name):
    scenario = Scenario.parse({"tracks": TRACES / name})
    assert copy.deepcopy(scenario).tracks is scenario.replace(max_cycles=5).tracks is scenario.tracks
    assert scenario.model_dump(mode="json")["tracks"] == str(TRACES / name)
    assert Scenario.parse(scenario.model_dump(mode="json")) == pickle.loads(pickle.dumps(scenario)) == scenario
    (tmp_path / "kept.npz").write_bytes(scenario.tracks.to_npz())
    assert Scenario.parse({"tracks": tmp_path / "kept.npz"}) == scenario


@pytest.mark.parametrize("damage", [{"nodes": np.arange(9) + 1}, {"time_s": np.zeros(3)}, {"counts": np.zeros(4)}])
def test_damaged_copy_is_rejected(tmp_path, damage):
    np.savez(tmp_path / "kept.npz", **Tracks.load(TRACES / "walk.csv").arrays | damage)
    with pytest.raises(SettingsError, match="damaged"):
        Tracks.load(tmp_path / "kept.npz")
