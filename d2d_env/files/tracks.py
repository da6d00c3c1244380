"""Mobility traces: each device's positions over time, and the network that the devices form."""

import gzip
import io
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from d2d_env.files import recordings
from d2d_env.files.errors import check_size
from d2d_env.files.geography import project_points
from d2d_env.files.positions import Point, Positions
from d2d_env.files.recordings import TIME_TOLERANCE_S, Arrays, Recording, read_npz
from d2d_env.files.sumo import detect_sumo_delimiter, read_sumo_csv, read_sumo_xml
from d2d_env.files.tables import ROLES
from d2d_env.files.track_builder import MAX_SPAN_S, MAX_SPEED_KMH, build_track_arrays, find_bounds
from d2d_env.files.track_files import Samples, read_csv

_GAP_FACTOR = 20  # Even under Poisson sampling, only one interval in a million exceeds 20 medians.
_MAX_DEVICE_GAP_S = 600  # A device with two samples has no interval but its gap, so its own limit needs a cap.
_DTYPES = {
    "track": np.int64,  # (M,) non-decreasing: the track of each sample
    "time_s": np.float64,  # (M,) from 0, and increasing within a track
    "points_m": np.complex128,  # (M,)
    "origin_deg": np.complex128,  # (1,) the origin of the projection, or empty for a file in metres
    "nodes": np.int64,  # The track of each BS, CU, transmitter and receiver, or empty for a file without roles.
    "counts": np.int64,  # (4,) the number of nodes with each of those roles
    "pair_cells": np.int64,  # (J,), or empty with fewer than two BSs
}


class Tracks(Recording):
    """The value of the setting `tracks`. A track is one device's samples, and a leg joins two consecutive ones."""

    setting = "tracks"

    @staticmethod
    def read_arrays(file: BinaryIO, path: Path) -> Arrays:
        if path.suffix.lower() == ".npz":
            return _validate_stored_copy(read_npz(file, _DTYPES.__contains__)[0])
        arrays = build_track_arrays(_read_samples(file, path.name.lower()))
        return {name: arrays[name].astype(dtype, copy=False) for name, dtype in _DTYPES.items()}

    @cached_property
    def span_s(self) -> float:
        return float(self.arrays["time_s"].max())

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of each track's first and last sample."""
        return find_bounds(self._is_leg)

    @cached_property
    def typical_speed_kmh(self) -> float:
        """The total distance over the total time, without the gaps that `find_gaps` finds by default."""
        is_recorded = self._is_leg & ~self._default_gaps
        metres, seconds = (abs(np.diff(self.arrays[name])).sum(where=is_recorded) for name in ("points_m", "time_s"))
        return min(round(3.6 * float(metres / seconds), 1), MAX_SPEED_KMH) if seconds else 0

    @cached_property
    def corners_m(self) -> tuple[complex, complex]:
        """The lower left and upper right corners of the samples' bounding box."""
        x, y = self.arrays["points_m"].real, self.arrays["points_m"].imag
        return complex(x.min(), y.min()), complex(x.max(), y.max())

    @cached_property
    def positions(self) -> Positions | None:
        """The network with each device at its first sample, or None for a file without roles."""
        arrays = self.arrays
        if not len(arrays["nodes"]):
            return None
        points_m = arrays["points_m"][self.bounds[0][arrays["nodes"]]]
        by_role = np.split(points_m[:, None].view(float), arrays["counts"].cumsum()[:-1])
        parts = {role: points.tolist() for role, points in zip(ROLES, by_role, strict=True)}
        return Positions.parse({**parts, "pair_cells": arrays["pair_cells"].tolist() or None})

    def find_gaps(self, max_gap_s: float | None) -> np.ndarray:
        """Mask the legs, shape (M − 1,), that last longer than `max_gap_s`, or by default than the usual interval."""
        if max_gap_s is None:
            return self._default_gaps
        return self._is_leg & (np.diff(self.arrays["time_s"]) > max_gap_s + TIME_TOLERANCE_S)

    def find_segments(self, max_gap_s: float | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the first and last sample of each part of a track between gaps."""
        return find_bounds(self._is_leg & ~self.find_gaps(max_gap_s))

    def find_sessions(self, max_gap_s: float | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and end times, in seconds, of the periods between long outages of the whole recording."""
        start_s, end_s = (self.arrays["time_s"][bound] for bound in self.find_segments(max_gap_s))
        order = np.argsort(start_s)
        start_s, end_s = start_s[order], np.maximum.accumulate(end_s[order])
        first, last = find_bounds(start_s[1:] - end_s[:-1] <= max(self._file_gap_limit_s, max_gap_s or 0))
        return start_s[first], end_s[last]

    def convert_point(self, point: Point, name: str) -> complex:
        """Convert the setting `name` from the file's coordinates to metres."""
        if not len(origin_deg := self.arrays["origin_deg"]):
            return complex(*point)
        return complex(project_points(np.array([complex(*point)]), origin_deg[0], lambda _: name)[0])

    @cached_property
    def _is_leg(self) -> np.ndarray:
        return np.diff(self.arrays["track"]) == 0

    @cached_property
    def _file_gap_limit_s(self) -> float:
        return _compute_gap_limit(np.diff(self.arrays["time_s"])[self._is_leg])

    @cached_property
    def _default_gaps(self) -> np.ndarray:
        """Legs far above both the file's median interval and their device's, which may be sampled less often."""
        duration_s = np.diff(self.arrays["time_s"])
        is_gap = self._is_leg & (duration_s > self._file_gap_limit_s)
        for track in np.unique(self.arrays["track"][:-1][is_gap] - self.arrays["track"][0]):
            legs = slice(self.bounds[0][track], self.bounds[1][track])
            is_gap[legs] &= duration_s[legs] > min(_compute_gap_limit(duration_s[legs]), _MAX_DEVICE_GAP_S)
        return is_gap


def _compute_gap_limit(duration_s: np.ndarray) -> float:
    median_s = np.quantile(duration_s, 0.5, method="lower") if len(duration_s) else 0
    return float(_GAP_FACTOR * median_s + TIME_TOLERANCE_S)


def _read_samples(file: Any, name: str) -> Samples:
    if name.endswith((".zip", ".parquet")):
        raise ValueError("tracks must be a CSV or SUMO XML file, optionally compressed as .gz")
    if name.endswith(".gz"):
        file = gzip.GzipFile(fileobj=file)
        check_size(file.seek(recordings.MAX_FILE_BYTES + 1), recordings.MAX_FILE_BYTES)
        file.seek(0)
    if name.removesuffix(".gz").endswith(".xml"):
        return read_sumo_xml(file)
    with io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
        delimiter = detect_sumo_delimiter(text)
        return read_sumo_csv(text, delimiter) if delimiter else read_csv(text)


def _validate_stored_copy(arrays: Arrays) -> Arrays:
    """Validate a run directory's copy, whose indices the kernels use without bounds checks."""
    if all(
        name in arrays and arrays[name].dtype == dtype and arrays[name].ndim == 1 for name, dtype in _DTYPES.items()
    ):
        track, time_s, nodes, counts = (arrays[name] for name in ("track", "time_s", "nodes", "counts"))
        if (
            all(np.isfinite(array).all() for array in arrays.values())
            and 1 < len(track) == len(time_s) == len(arrays["points_m"])
            and 0 <= time_s.min() <= time_s.max() <= MAX_SPAN_S
            and ((np.diff(track) == 1) | ((np.diff(track) == 0) & (np.diff(time_s) > 0))).all()
            and ((nodes >= 0) & (nodes <= track[-1] - track[0])).all()
            and (len(counts), counts.sum()) == (len(ROLES), len(nodes))
        ):
            return arrays
    raise ValueError("an .npz file of tracks must be a run directory's copy; this one is not, or is damaged")
