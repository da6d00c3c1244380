"""Traces that SUMO itself writes during the test, in each of its output formats."""

import gzip
import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import sumo
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from d2d_env import BatchedD2DEnv
from d2d_env.core.settings import SettingsError
from d2d_env.files import recordings
from d2d_env.files.tracks import Tracks

NODES = """<nodes>
<node id="a" x="13.400" y="52.52"/><node id="b" x="13.403" y="52.52"/>
<node id="c" x="13.406" y="52.5202"/><node id="d" x="13.409" y="52.52"/>
</nodes>"""
EDGE = '<edge id="{0}{1}" from="{0}" to="{1}" speed="14" sidewalkWidth="2"/>'
# "blocker" stops at the end of the first edge, so SUMO teleports the two vehicles behind it. Two persons ride "bus".
# The pedestrian "0" has the id of a vehicle, as with randomTrips.py.
ROUTES = """<routes>
<route id="road" edges="ab bc cd"/>
<person id="0" depart="2"><walk edges="ab bc"/></person>
<vehicle id="blocker" route="road" depart="3" departPos="150"><stop edge="ab" endPos="195" duration="60"/></vehicle>
<vehicle id="bus" route="road" depart="4" departPos="20"/>
<person id="rider" depart="triggered"><ride from="ab" to="cd" lines="bus"/></person>
<person id="rider2" depart="triggered"><ride from="ab" to="cd" lines="bus"/></person>
<vehicle id="0" route="road" depart="9"/>
</routes>"""
CONFIG = """<configuration>
<net-file value="road.net.xml"/><route-files value="road.rou.xml"/><end value="60"/><time-to-teleport value="5"/>
<xml-validation.routes value="never"/><no-step-log value="true"/>
</configuration>"""


def run_tool(directory, name, *arguments):
    """Run a SUMO binary without schema validation, which would fetch the schemas. Returns its warnings."""
    command = [Path(sumo.SUMO_HOME, "bin", name), "--xml-validation=never", "--xml-validation.net=never", *arguments]
    environment = os.environ | {"SUMO_HOME": sumo.SUMO_HOME}
    return subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True, text=True).stderr


def run_sumo(directory, output_name, *options):
    return run_tool(directory, "sumo", "-c", "road.sumocfg", f"--fcd-output={output_name}", *options)


def simulate_tracks(directory, output_name, *options):
    run_sumo(directory, output_name, *options)
    return Tracks.load(directory / output_name)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("sumo")
    (path / "road.nod.xml").write_text(NODES)
    (path / "road.edg.xml").write_text(f"<edges>{''.join(EDGE.format(*ends) for ends in ('ab', 'bc', 'cd'))}</edges>")
    (path / "road.rou.xml").write_text(ROUTES)
    (path / "road.sumocfg").write_text(CONFIG)
    run_tool(path, "netconvert", "-n", "road.nod.xml", "-e", "road.edg.xml", "--proj.utm", "-o", "road.net.xml")
    return path


@pytest.fixture(scope="module")
def reference(directory):
    return simulate_tracks(directory, "reference.xml")


@pytest.mark.parametrize("step_s", [1, 0.1])
def test_tracks_omit_passengers_and_split_at_the_teleports_that_sumo_logs(directory, step_s):
    log = run_sumo(directory, "default.xml", f"--step-length={step_s}")
    teleports = set(re.findall(r"Vehicle '(\w+)' ends teleporting .* time=(\d+\.\d+)", log))
    segments, passenger_ids = defaultdict(lambda: [[]]), set()
    for step in ElementTree.parse(directory / "default.xml").getroot():
        for device in step:
            name = device.tag, device.get("id")
            if name[1].startswith("rider"):
                passenger_ids.add(name[1])
                continue
            if device.tag == "vehicle" and (name[1], step.get("time")) in teleports:
                segments[name].append([])
            segments[name][-1].append(complex(float(device.get("x")), float(device.get("y"))))
    assert (len(teleports), len(passenger_ids)) == (2, 2)
    expected = [segment for name in sorted(segments) for segment in segments[name]]
    tracks = Tracks.load(directory / "default.xml")
    assert np.bincount(tracks.arrays["track"]).tolist() == list(map(len, expected))
    assert_array_equal(tracks.arrays["points_m"], np.concatenate(expected))


def test_no_pair_has_zero_length_and_no_device_exceeds_its_top_speed(reference):
    env = BatchedD2DEnv(200, tracks=reference, num_channels=1, num_pairs=1, slot_s=1, max_cycles=1)
    env.reset(0)
    topology = env.radio.topology
    assert abs(topology.nodes_m[:, 2] - topology.nodes_m[:, 3]).min() > 0
    assert 40 < topology.motion.speeds_kmh.max() < 60  # The speed limit is 50.4 km/h, and drivers' factors vary.


@pytest.mark.parametrize(
    "arguments",
    [
        "trace.xml -H",
        "trace.xml --write-metadata",
        "trace.xml --fcd-output.attributes=x,y,speed,vehicle",
        "trace.xml --fcd-output.skip-empty",
        "trace.xml.gz",
        "trace.csv",
        "trace.csv.gz -H",
        "trace.csv --fcd-output.skip-empty",
        "trace.csv --output.column-header=plain",
        "trace.csv --output.column-header=auto --output.column-separator=,",
        "trace.csv --fcd-output.acceleration --fcd-output.max-leader-distance=50",
    ],
)
def test_output_format_does_not_change_the_tracks(directory, reference, arguments):
    assert simulate_tracks(directory, *arguments.split()) == reference


@pytest.mark.parametrize("arguments", ["geo.xml", "geo.xml --write-metadata", "geo.xml.gz -H", "geo.csv"])
def test_geo_coordinates_give_the_same_distances(directory, reference, arguments):
    tracks = simulate_tracks(directory, *arguments.split(), "--fcd-output.geo")
    for name in "track", "time_s":
        assert_array_equal(tracks.arrays[name], reference.arrays[name])
    actual_m, expected_m = (pdist(one.arrays["points_m"][:, None].view(float)) for one in (tracks, reference))
    assert_allclose(actual_m, expected_m, atol=0.3)  # SUMO rounds to 1e-6 degrees, and UTM's scale is 0.9997.


@pytest.mark.parametrize("options", [[], ["--write-metadata"]])
def test_geo_option_is_read_from_a_trace_without_speeds(directory, options):
    tracks = simulate_tracks(directory, "geo.xml", "--fcd-output.geo", "--fcd-output.attributes=x,y", *options)
    assert tracks.arrays["origin_deg"] == pytest.approx([13.4 + 52.52j], abs=1e-3)


def test_clock_times_continue_past_midnight(directory, reference):
    routes = re.sub(r'depart="(\d)"', lambda match: f'depart="{86_380 + int(match[1])}"', ROUTES)
    (directory / "late.rou.xml").write_text(routes)
    tracks = simulate_tracks(directory, "late.xml", "-H", "--route-files=late.rou.xml", "--begin=86380", "--end=86440")
    assert 'time="1:00:00:10"' in (directory / "late.xml").read_text()
    assert tracks.span_s == reference.span_s == 57


def test_long_recording_period_splits_no_track(directory):
    tracks = simulate_tracks(directory, "sparse.xml", "--device.fcd.period=10", "--time-to-teleport=-1")
    assert len(tracks.bounds[0]) == 4


def test_truncated_and_oversized_traces_are_rejected(directory, monkeypatch):
    run_sumo(directory, "whole.csv")
    data = (directory / "whole.csv").read_bytes()
    (directory / "truncated.csv").write_bytes(data[: data.rindex(b";DEFAULT")])
    with pytest.raises(SettingsError, match=r"line \d+: .*truncated"):
        Tracks.load(directory / "truncated.csv")
    (directory / "large.csv.gz").write_bytes(gzip.compress(data))
    monkeypatch.setattr(recordings, "MAX_FILE_BYTES", len(data) - 1)
    with pytest.raises(SettingsError, match="larger than the limit"):
        Tracks.load(directory / "large.csv.gz")
