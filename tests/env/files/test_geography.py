"""Latitude and longitude."""

import itertools

import numpy as np
import pytest
from env_cases import limit_examples
from hypothesis import example, given
from hypothesis import strategies as st
from pyproj import Geod

from d2d_env import d2d_v0
from d2d_env.core.settings import SettingsError
from d2d_env.files.position_files import read_positions

SITE = """\
role,id,latitude,longitude
bs,0,35.680,139.760
cu,0,35.681,139.760
tx,0,35.680,139.763
rx,0,35.680,139.7633
"""
BERLIN = SITE.replace("35.", "52.").replace("139.", "13.")


def read_site(directory, text):
    (directory / "site.csv").write_text(text)
    return read_positions(directory / "site.csv")


@limit_examples(40)
@given(st.floats(-90, 90), st.floats(-180, 180), st.sampled_from([30, 5e3, 998e3]), st.integers(0, 99))
@example(90, 0, 998e3, 0)
@example(-89.9999, 77, 5e3, 0)
@example(-17, 180, 5e3, 0)
def test_projected_distances_match_geodesics(tmp_path_factory, latitude, longitude, radius_m, seed):
    earth, rng = Geod(ellps="WGS84"), np.random.default_rng(seed)
    rows, points = [f"bs,0,{latitude},{longitude}"], [(longitude, latitude)]
    for role in "cu", "tx":
        for n in range(3):
            points.append(earth.fwd(longitude, latitude, rng.uniform(0, 360), radius_m * (n + 1) / 3)[:2])
            rows.append(f"{role},{n},{points[-1][1]},{points[-1][0]}")
    for n, tx in enumerate(points[-3:]):
        points.append(earth.fwd(*tx, rng.uniform(0, 360), 20)[:2])
        rows.append(f"rx,{n},{points[-1][1]},{points[-1][0]}")
    site = read_site(tmp_path_factory.getbasetemp(), "\n".join(["role,id,lat,lon", *rows]))
    projected = np.array(site.bs + site.cu + site.tx + site.rx)
    for a, b in itertools.combinations(range(len(points)), 2):
        geodesic_m = earth.inv(*points[a], *points[b])[2]
        assert np.linalg.norm(projected[a] - projected[b]) == pytest.approx(geodesic_m, rel=0.005)


def test_x_is_east_and_y_is_north(tmp_path):
    site = read_site(tmp_path, SITE)
    # At 35.68°, a degree is 110.95 km along a meridian and 90.53 km along a parallel.
    assert [*site.cu[0], *site.tx[0]] == pytest.approx([0, 110.95, 271.6, 0], abs=0.05)
    assert d2d_v0.parallel_env(positions=tmp_path / "site.csv").possible_agents == ["pair_0"]


@pytest.mark.parametrize(
    "text",
    [
        SITE.replace("latitude,longitude", "Lat,Lng"),
        SITE.replace("latitude,longitude", "Latitude (°),lon_deg"),
        SITE.replace(",", ";").replace(".", ","),
        SITE.replace(",", ";").replace("139.7633", "139.76330"),
        "\n".join(",".join(line.split(",")[::-1]) for line in SITE.splitlines()),
    ],
)
def test_column_aliases_and_order_do_not_change_the_result(tmp_path, text):
    assert read_site(tmp_path, text) == read_site(tmp_path, SITE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SITE.replace("latitude,longitude", "longitude,latitude"), "row 2: latitude must be within ±90°.*swapped"),
        (BERLIN.replace("52.681,13.760", "13.760,52.681"), "row 3: latitude 13.76, longitude 52.681 .*swapped"),
        (BERLIN.replace("52.680,13.760", "13.760,52.680"), "row 2: latitude 13.76, longitude 52.68 .*swapped"),
        (SITE.replace("35.681", "3950000"), "row 3: latitude .*is it in degrees"),
        (SITE.replace("35.681", "35°41'N"), "row 3: latitude must be a number"),
        (SITE.replace(",longitude", ",east"), "missing: longitude"),
        (SITE.replace("latitude,longitude", "y_m,x_m"), "look like degrees.*columns latitude and longitude"),
    ],
)
def test_invalid_coordinates_are_rejected_with_their_row(tmp_path, text, message):
    with pytest.raises(SettingsError, match=message):
        read_site(tmp_path, text)
