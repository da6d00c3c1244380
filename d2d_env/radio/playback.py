"""Playback of mobility traces: the devices of each episode, and their positions in every slot."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy import uint64

from d2d_env.core.fastmath import derive_child_keys, draw_bits
from d2d_env.core.jit import inline, kernel
from d2d_env.core.settings import SettingsError
from d2d_env.core.streams import Draws
from d2d_env.files.devices import MAX_BS_DISTANCE_M
from d2d_env.files.recordings import TIME_TOLERANCE_S
from d2d_env.files.tracks import Tracks
from d2d_env.radio.layout import assign_roles, compute_origin_m
from d2d_env.radio.motion import Move
from d2d_env.radio.timeline import StartTimeSampler

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario

_CURSOR = np.dtype(
    [
        ("leg", np.int64),  # The index of the sample that the device last passed, or else of its first.
        ("last", np.int64),  # The index of its last sample.
        ("until_s", np.float64),  # `step_m` is its displacement in every slot up to this time.
        ("step_m", np.complex128),
        ("step_length_m", np.float64),  # abs(step_m)
    ]
)


@inline
def _compute_length(vector: complex) -> float:
    return math.sqrt(vector.real**2 + vector.imag**2)  # Several times as fast as abs, which avoids overflow.


@inline
def _find_leg(time_s: np.ndarray, leg: int, last: int, now_s: float) -> int:
    """Return the first sample of the leg that contains `now_s`, or else of the nearest, searching from `leg`."""
    stride = 1  # Galloping search, since the result is usually the next leg.
    while stride:
        if leg + stride < last and time_s[leg + stride] < now_s - TIME_TOLERANCE_S:
            leg, stride = leg + stride, 2 * stride
        else:
            stride //= 2
    return leg


@inline
def _interpolate_leg(time_s: np.ndarray, points_m: np.ndarray, leg: int, end: int, now_s: float) -> complex:
    """Interpolate linearly between the samples `leg` and `end`, without extrapolating."""
    fraction = min(max((now_s - time_s[leg]) / (time_s[end] - time_s[leg]), 0.0), 1.0) if end > leg else 0.0
    return points_m[leg] + fraction * (points_m[end] - points_m[leg])


@kernel
def _draw_candidates(
    entry_s: np.ndarray, exit_s: np.ndarray, key: uint64, start_s: float, end_s: float, num_cus: int, min_count: int
) -> np.ndarray:
    """Shuffle the tracks present at `start_s`, and move `num_cus` that remain longest to the front."""
    offset_s = np.maximum(np.maximum(entry_s - start_s, start_s - exit_s) - TIME_TOLERANCE_S, 0)
    tracks = np.flatnonzero(offset_s == 0)
    if len(tracks) < min_count:
        tracks = np.argsort(offset_s, kind="mergesort")[:min_count]
    for n in range(1, len(tracks)):
        other = draw_bits(key, n) % uint64(n + 1)
        tracks[n], tracks[other] = tracks[other], tracks[n]
    absent_s = offset_s[tracks] + np.maximum(end_s - exit_s[tracks], 0)
    for n in range(num_cus):
        if absent_s[n]:
            other = n + absent_s[n:].argmin()
            tracks[n], tracks[other], absent_s[other] = tracks[other], tracks[n], absent_s[n]
    return tracks


@kernel
def _interpolate_tracks(
    time_s: np.ndarray, points_m: np.ndarray, first: np.ndarray, last: np.ndarray, now_s: float
) -> np.ndarray:
    """Return the position of each track at `now_s`."""
    out = np.empty(len(first), np.complex128)
    for n in range(len(out)):
        # With evenly spaced samples, this guess is just before the result.
        fraction = (now_s - time_s[first[n]]) / (time_s[last[n]] - time_s[first[n]] + TIME_TOLERANCE_S)
        guess = max(first[n] + int(min(max(fraction, 0), 1) * (last[n] - first[n])) - 1, first[n])
        leg = _find_leg(time_s, guess if time_s[guess] < now_s else first[n], last[n], now_s)
        out[n] = _interpolate_leg(time_s, points_m, leg, min(leg + 1, last[n]), now_s)
    return out


@kernel
def _advance_nodes(
    time_s: np.ndarray,
    points_m: np.ndarray,
    gaps: np.ndarray,
    settings: tuple[complex, bool, float, float],
    start_s: np.ndarray,
    slot: int,
    raw_cursors: np.ndarray,
    nodes_m: np.ndarray,
    speeds_kmh: np.ndarray,
    present: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Advance the cursors, `speeds_kmh` and `present` to `slot`, in place. Returns the fields of a `Move`."""
    (origin_m, has_roles, slot_s, span_s), cursors = settings, raw_cursors.view(_CURSOR)
    moved_m, distance_m, changed = np.empty_like(nodes_m), np.empty(nodes_m.shape), np.zeros(len(nodes_m), np.bool_)
    for b in range(len(nodes_m)):
        slot_start_s = start_s[b] + slot * slot_s
        for n in range(nodes_m.shape[1]):
            cursor = cursors[b, n]
            if slot_start_s <= cursor.until_s:
                moved_m[b, n], distance_m[b, n] = nodes_m[b, n] + cursor.step_m, cursor.step_length_m
                continue
            now_s = min(slot_start_s, span_s)
            cursor.leg = leg = _find_leg(time_s, cursor.leg, cursor.last, now_s)
            end = min(leg + 1, cursor.last)
            moved_m[b, n] = _interpolate_leg(time_s, points_m, leg, end, now_s) - origin_m
            distance_m[b, n] = _compute_length(moved_m[b, n] - nodes_m[b, n])

            after_s, before_s, leg_s = now_s - time_s[leg], time_s[end] - now_s, time_s[end] - time_s[leg]
            on_leg, is_gap = min(after_s, before_s) >= -TIME_TOLERANCE_S, end > leg and gaps[leg]
            is_static = has_roles and end == leg
            present[b, n] = is_static or (on_leg and not (is_gap and min(after_s, before_s) > TIME_TOLERANCE_S))
            cursor.step_m = (points_m[end] - points_m[leg]) * (slot_s / leg_s) if on_leg and end > leg else 0
            cursor.step_length_m = _compute_length(cursor.step_m)
            if on_leg:
                cursor.until_s = now_s if is_gap else time_s[end] + TIME_TOLERANCE_S
            else:
                cursor.until_s = time_s[leg] - TIME_TOLERANCE_S if after_s < 0 else math.inf

            speed_kmh = 3.6 * cursor.step_length_m / slot_s
            changed[b] |= speed_kmh != speeds_kmh[b, n]
            speeds_kmh[b, n] = speed_kmh
    return moved_m, distance_m, changed


def _check_concurrency(entry_s: np.ndarray, exit_s: np.ndarray, min_count: int, tracks: Tracks) -> None:
    max_count = (np.arange(1, len(entry_s) + 1) - np.sort(exit_s).searchsorted(np.sort(entry_s))).max()
    if max_count < min_count:
        raise SettingsError(
            f"tracks in {str(tracks.path)!r}: at most {max_count} devices are present at once, but one CU per channel "
            f"and two devices per pair make {min_count}; lower num_channels or num_pairs"
        )


def _locate_bs(tracks: Tracks, bs_position: tuple[float, float] | None) -> complex:
    """Return the BS's position in the tracks' metres, by default the centre of their bounding box."""
    if bs_position is None:
        return sum(tracks.corners_m) / 2
    bs_m, (low_m, high_m) = tracks.convert_point(bs_position, "bs_position"), tracks.corners_m
    nearest_m = complex(np.clip(bs_m.real, low_m.real, high_m.real), np.clip(bs_m.imag, low_m.imag, high_m.imag))
    if (distance_m := abs(bs_m - nearest_m)) > MAX_BS_DISTANCE_M and not tracks.is_stored_copy:
        raise SettingsError(
            f"bs_position={bs_position} is {distance_m / 1000:,.0f} km from the tracks in {str(tracks.path)!r}; "
            "give it in the file's own coordinates, as (x, y) or (longitude, latitude)"
        )
    return bs_m


class Playback:
    """Plays one window of the tracks in each env, with linear interpolation between samples."""

    origin_m: complex  # The point of the tracks that is the env's origin.
    speeds_kmh: np.ndarray  # (B, nodes)
    present: np.ndarray  # (B, nodes) whether each node's track covers the current slot

    def __init__(self, scenario: Scenario, tracks: Tracks) -> None:
        self._scenario, self._tracks, self._duration_s = scenario, tracks, scenario.max_cycles * scenario.slot_s
        self._samples = time_s, _ = tracks.arrays["time_s"], tracks.arrays["points_m"]
        self._gaps = tracks.find_gaps(scenario.max_gap_s)
        self._start_times = StartTimeSampler(tracks.span_s, scenario.slot_s, scenario.max_cycles)
        if tracks.positions is not None:
            self._first, self._last = (bound[tracks.arrays["nodes"]] for bound in tracks.bounds)
            self._start_times.restrict_to_overlap(*tracks.find_sessions(scenario.max_gap_s), 1)
            self.origin_m = compute_origin_m(tracks.positions)
        else:  # A device that returns after a gap counts as a new one.
            self._first, self._last = tracks.find_segments(scenario.max_gap_s)
            self._intervals_s = time_s[self._first], time_s[self._last]
            self._device_count = scenario.node_slices.rx.stop - scenario.num_base_stations
            _check_concurrency(*self._intervals_s, self._device_count, tracks)
            self._start_times.restrict_to_overlap(*self._intervals_s, self._device_count)
            self.origin_m = _locate_bs(tracks, scenario.bs_position)
        self._settings = self.origin_m, tracks.positions is not None, float(scenario.slot_s), tracks.span_s

    def begin_episode(self, keys: np.ndarray) -> np.ndarray:
        """Draw an episode for each key. Returns the nodes' positions in its first slot, shape (B, nodes)."""
        self._start_s = self._start_times.draw_times_s(Draws(derive_child_keys(keys, 0)))
        shape = len(keys), self._scenario.node_slices.rx.stop
        cursors, selected = np.zeros(shape, _CURSOR), np.arange(shape[1])
        if self._tracks.positions is None:
            selected = np.array(list(map(self._select_tracks, derive_child_keys(keys, 1), self._start_s, strict=True)))
            cursors["until_s"] = math.inf  # The BS has no track, and stays at the origin.
        tracked = cursors[:, -selected.shape[-1] :]
        tracked["leg"], tracked["last"], tracked["until_s"] = self._first[selected], self._last[selected], -math.inf
        self._cursors = cursors.view(np.uint8)  # numba dispatches on bytes much faster than on records.
        self.speeds_kmh, self.present = np.zeros(shape), np.ones(shape, bool)
        return self.step(np.zeros(shape, complex), 0).nodes_m

    def step(self, nodes_m: np.ndarray, slot: int) -> Move:
        """Move the nodes from `nodes_m`, shape (B, nodes), to their positions in `slot`."""
        state = self._cursors, nodes_m, self.speeds_kmh, self.present
        return Move(*_advance_nodes(*self._samples, self._gaps, self._settings, self._start_s, slot, *state))

    def _select_tracks(self, key: uint64, start_s: float) -> np.ndarray:
        """Return the track of each CU, transmitter and receiver in one episode."""
        num_pairs, end_s = self._scenario.num_pairs, min(start_s + self._duration_s, self._tracks.span_s)
        num_cus = self._device_count - 2 * num_pairs
        candidates = _draw_candidates(*self._intervals_s, key, start_s, end_s, num_cus, self._device_count)
        points_m = _interpolate_tracks(*self._samples, self._first[candidates], self._last[candidates], start_s)
        return candidates[assign_roles(points_m, num_cus, num_pairs)]
