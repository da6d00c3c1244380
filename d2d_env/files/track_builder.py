"""From a file's samples to validated tracks. A leg joins two consecutive samples of one track."""

import numpy as np

from d2d_env.files.devices import Device, build_network, check_coordinates
from d2d_env.files.geography import project_points
from d2d_env.files.positions import MAX_RANGE_M
from d2d_env.files.tables import ROLES
from d2d_env.files.track_files import DeviceKey, Samples

MAX_SPEED_KMH = 1000
MAX_SPAN_S = 1e9

_POSITION_NOISE_M = 10  # A GPS fix, or a lane change in SUMO, can jump this far instantly.
_MIN_EXTENT_M = 5  # Tracks that fit in a smaller area are in another unit.
_MIN_SPEED_KMH = 0.25  # What 250 km/h becomes if kilometres are read as metres, or milliseconds as seconds.


def build_track_arrays(samples: Samples) -> dict[str, np.ndarray]:
    """Return the arrays of a `Tracks`."""
    if not len(samples.device):
        raise ValueError("the file holds no device")
    samples = _sort_samples(samples)
    is_leg = np.diff(samples.device) == 0
    time_s, origin_deg = _compute_relative_times(samples, is_leg), samples.point[: int(samples.in_degrees)].copy()
    points_m = samples.point
    if samples.in_degrees:
        points_m = project_points(samples.point, origin_deg[0], samples.get_location)
    for index in np.flatnonzero(abs(points_m - points_m[0]) > MAX_RANGE_M)[:1]:
        location, first_location = samples.get_location(index), samples.get_location(0)
        raise ValueError(f"{location}: this is over {MAX_RANGE_M:,} m from {first_location}")
    is_leg = _split_at_jumps(samples, points_m, is_leg)
    network = _assign_nodes(samples, points_m, find_bounds(is_leg)[0])
    _check_units(samples, points_m, is_leg)
    track = np.append(0, (~is_leg).cumsum())
    return {"track": track, "time_s": time_s, "points_m": points_m, "origin_deg": origin_deg, **network}


def find_bounds(is_leg: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the first and last sample of each run of legs. `is_leg` has shape (M − 1,)."""
    last = np.append(np.flatnonzero(~is_leg), len(is_leg))
    return np.append(0, last[:-1] + 1), last


def _sort_samples(samples: Samples) -> Samples:
    """Sort by role, id and time, merge the keys of each device, and drop duplicate rows."""
    keys: dict[tuple, DeviceKey] = {}
    for index in np.flatnonzero(np.bincount(samples.device)):
        key = samples.keys[index]
        if keys.setdefault(key[:2], key).cell == "":  # The first row that gives a device's cell applies.
            keys[key[:2]] = key
    sorted_keys = sorted(keys.values(), key=lambda key: (key.role, isinstance(key.id, str), key.id))
    ranks = {key[:2]: rank for rank, key in enumerate(sorted_keys)}
    device = np.array([ranks.get(key[:2], -1) for key in samples.keys], np.int32)[samples.device]
    order = np.lexsort((samples.time_s, device))
    duplicates = np.flatnonzero((np.diff(device[order]) == 0) & (np.diff(samples.time_s[order]) == 0))
    for index in duplicates[samples.point[order[duplicates]] != samples.point[order[duplicates + 1]]][:1]:
        first, second = map(samples.get_location, order[index : index + 2])
        raise ValueError(f"{second}: the same device has another position at the same time in {first}")
    return samples._replace(keys=sorted_keys, device=device).select_rows(np.delete(order, duplicates + 1))


def _compute_relative_times(samples: Samples, is_leg: np.ndarray) -> np.ndarray:
    """Count from the first time. A device with a role and one row is static, and its time is ignored."""
    is_timed = np.append(is_leg, False) | np.append(False, is_leg) | (not samples.keys[0].role)
    for index in np.flatnonzero(is_timed & np.isnan(samples.time_s))[:1]:
        raise ValueError(f"{samples.get_location(index)}: time_s is empty, which only a static device's row may be")
    if not is_leg.any():
        raise ValueError("no device is recorded at two times; for static devices, use positions")
    time_s = np.where(is_timed, samples.time_s - samples.time_s[is_timed].min(), 0)
    if time_s.max() > MAX_SPAN_S:
        location = samples.get_location(time_s.argmax())
        raise ValueError(f"{location}: this is over {MAX_SPAN_S:,.0f} s after the first time")
    return time_s


def _split_at_jumps(samples: Samples, points_m: np.ndarray, is_leg: np.ndarray) -> np.ndarray:
    """End a track where SUMO removes or teleports its device. In any other file, a jump is an error."""
    length_m, duration_s = abs(np.diff(points_m)), np.diff(samples.time_s)
    is_jump = is_leg & (length_m > _POSITION_NOISE_M + duration_s * (MAX_SPEED_KMH / 3.6))
    if samples.step is not None and (speed_mps := samples.speed_mps) is not None:
        # Accelerating and then braking at 4 m/s² between two samples adds duration² metres.
        reach_m = np.maximum(speed_mps[:-1], speed_mps[1:]) * duration_s + duration_s**2 + _POSITION_NOISE_M
        # A short teleport restarts at the speed limit. SUMO's fastest type gains 6 m/s², and a person 2 m/s at once.
        is_restart = np.diff(speed_mps) > 6 * duration_s + 2
        return is_leg & ~(is_jump | is_restart | (length_m > reach_m)) & (np.diff(samples.step) == 1)
    for index in np.flatnonzero(is_jump)[:1]:
        raise ValueError(
            f"{samples.get_location(index + 1)}: the device moves {length_m[index]:,.0f} m in {duration_s[index]:g} s "
            f"from {samples.get_location(index)}, faster than {MAX_SPEED_KMH} km/h; "
            "check the units, and that no two devices share an id"
        )
    return is_leg


def _assign_nodes(samples: Samples, points_m: np.ndarray, first: np.ndarray) -> dict[str, np.ndarray]:
    """Map tracks to nodes by the rules for fixed positions, with each device at its `first` sample."""
    if not samples.keys[0].role:
        return {"nodes": np.empty(0), "counts": np.zeros(len(ROLES)), "pair_cells": np.empty(0)}
    positions, devices = build_network(
        Device(samples.get_location(index), key.role, key.id, (points_m[index].real, points_m[index].imag), key.cell)
        for key, index in zip(samples.keys, first, strict=True)
    )
    if not samples.in_degrees:
        check_coordinates(positions)
    tracks = {key[:2]: track for track, key in enumerate(samples.keys)}
    return {
        "nodes": np.array([tracks[device.role, device.id] for device in devices]),
        "counts": np.array([len(getattr(positions, role)) for role in ROLES]),
        "pair_cells": np.array(positions.pair_cells or []),
    }


def _check_units(samples: Samples, points_m: np.ndarray, is_leg: np.ndarray) -> None:
    """Reject tracks whose extent or speeds are implausible in metres and seconds."""
    has_roles, extent_m = bool(samples.keys[0].role), np.hypot(np.ptp(points_m.real), np.ptp(points_m.imag))
    if not has_roles and extent_m < _MIN_EXTENT_M:
        raise ValueError(
            f"the coordinates look like degrees or kilometres: read as metres, all are within {extent_m:.3g} m. "
            "Give metres, or columns named latitude and longitude"
        )
    length_m, duration_s = abs(np.diff(points_m))[is_leg], np.diff(samples.time_s)[is_leg]
    if samples.step is not None or not length_m.any():
        return
    first, last = find_bounds(is_leg)
    if (net_speed_kmh := 3.6 * abs(points_m[last] - points_m[first]).sum() / duration_s.sum()) > MAX_SPEED_KMH:
        raise ValueError(
            f"the times look like hours or days: read as seconds, the mean speed is {net_speed_kmh:,.0f} km/h"
        )
    top_speed_kmh = 3.6 * np.quantile((length_m / duration_s)[length_m > 0], 0.95)  # Robust to position outliers.
    # A log in milliseconds has several integer intervals per device, of at least 10 (100 Hz).
    is_integer_log = np.median(duration_s) >= 10 and not (duration_s % 1).any() and (last - first).max() > 1
    causes = []
    if samples.may_be_milliseconds and is_integer_log:
        causes.append("time_s looks like milliseconds or microseconds (name it time_ms or time_us)")
    if not has_roles and not samples.in_degrees and extent_m < MAX_RANGE_M / 1000:
        causes.append("the coordinates look like kilometres (convert them to metres)")
    if top_speed_kmh < _MIN_SPEED_KMH and causes:
        raise ValueError(f"{', or '.join(causes)}: as given, the fastest devices move at {top_speed_kmh:.2g} km/h")
