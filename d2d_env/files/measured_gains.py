"""Measured or ray-traced channel gains from an .npz file."""

import math
import re
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from d2d_env.core.units import db_to_linear
from d2d_env.files.recordings import STORED_COPY_PATTERN, Arrays, Recording, read_npz
from d2d_env.files.times import convert_to_seconds

NO_PATH = 1e-25
"""The gain of a blocked path: far below any noise, but with a finite logarithm, and a normal float32 in a deep fade."""

AXES = "[receiver, transmitter], [channel, receiver, transmitter] or [snapshot, channel, receiver, transmitter]"

_TIME_ARRAYS = ("time_s", "time_ms", "time_us", "time_ns")
_TIME_LIKE_NAME = re.compile(r"(t|ts|dt|fs)(_.*)?|.*(time|period|interval|sampl\w+_rate).*", re.IGNORECASE)
_MIN_PATH_LOSS_DB = 30  # Free space at 1 m and 750 MHz. A matrix with smaller positive values holds no path losses.


class MeasuredGains(Recording):
    """The value of the setting `gains`."""

    setting = "gains"

    @staticmethod
    def read_arrays(file: BinaryIO, path: Path) -> Arrays:
        arrays, unread_shapes = read_npz(file, lambda name: name in ("gains", "gains_db", *_TIME_ARRAYS))
        if len(names := arrays.keys() & {"gains", "gains_db"}) != 1:
            content = f"{[*arrays, *unread_shapes]!s:.100}"
            raise ValueError(f"the file must hold one of the arrays gains (power ratios) and gains_db, not {content}")
        matrices = _convert_to_linear(name := names.pop(), arrays[name])
        if STORED_COPY_PATTERN.fullmatch(path.name):  # `load` compares its digest with its name instead.
            return arrays
        _check_own_links(name, matrices)
        _check_axis_order(name, matrices)
        for time_name in filter(arrays.__contains__, _TIME_ARRAYS):
            return _sort_by_time(matrices, time_name, arrays[time_name])
        for other, shape in unread_shapes.items():
            has_time_name = _TIME_LIKE_NAME.fullmatch(other) and len(arrays[name]) > 1 and arrays[name].ndim > 2
            if has_time_name or math.prod(shape) == len(matrices) > 1:
                raise ValueError(
                    f"the array {other!r:.40} is not read, so the snapshots would be independent; for a time series "
                    "save each snapshot's time as time_s or time_ms, and otherwise remove that array"
                )
        return {"gains": matrices}

    @property
    def matrices(self) -> np.ndarray:
        """float32 power ratios, shape (snapshots, I or 1, receivers, transmitters or BSs)."""
        return self.arrays["gains"]

    @property
    def span_s(self) -> float | None:
        return float(self.arrays["time_s"][-1]) if "time_s" in self.arrays else None

    @cached_property
    def serving_cells(self) -> np.ndarray | None:
        """For [user, BS] matrices, the BS with each user's highest mean gain, shape (J,). None for square matrices."""
        _, _, row_count, column_count = self.matrices.shape
        return None if row_count == column_count else self.matrices.mean(axis=(0, 1), dtype=float).argmax(axis=1)

    def check_compatibility(self, scenario: Any) -> None:
        """Reject matrices that do not fit `scenario`. No count is inferred from a shape: axes may be permuted."""
        _, channel_count, row_count, column_count = self.matrices.shape
        num_pairs, num_cus = scenario.num_pairs, scenario.cus_per_channel
        own_links = self.matrices.diagonal(axis1=2, axis2=3)[..., :num_pairs]
        if row_count != column_count and not (scenario.downlink and column_count == scenario.num_base_stations):
            cause = (
                f"a matrix is {row_count} × {column_count}, but must be square or, for downlinks, [user, base station] "
                f"with num_base_stations={scenario.num_base_stations} columns; the axes are {AXES}"
            )
        elif row_count != num_pairs + num_cus:
            cause = (
                f"a matrix has {row_count} rows, but num_pairs is {num_pairs} and a channel has {num_cus} "
                f"CU{'s' * (num_cus != 1)}; set num_pairs and num_base_stations to fit"
            )
        elif channel_count not in (1, scenario.num_channels):
            cause = f"there are {channel_count} channels, but num_channels is {scenario.num_channels}; expected {AXES}"
        elif row_count == column_count and not self.is_stored_copy and own_links.max() <= np.float32(NO_PATH):
            cause = "the diagonal is zero for every pair, but it must hold the gain of each pair's own link"
        else:
            return
        raise ValueError(f"gains in {str(self.path)!r}: {cause}")


def _convert_to_linear(name: str, values: np.ndarray) -> np.ndarray:
    """Validate the array `name`, and return it as `MeasuredGains.matrices`."""
    if values.dtype.kind not in "fiu":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}; for amplitudes h, save abs(h)**2")
    if not 2 <= values.ndim <= 4 or not values.size:
        raise ValueError(f"{name} must have the axes {AXES}, but its shape is {values.shape}")
    low, high = (0, 1) if name == "gains" else (-np.inf, 0)
    for is_invalid, hint in (
        (np.isnan(values), "where there is no path, give a gain of 0, or -inf dB"),
        (values < low, "if these are decibels, name the array gains_db"),
        (values > high, f"a gain is at most 1, or 0 dB; {_suggest_scaling(name, values)}"),
    ):
        if is_invalid.any():
            index = [int(axis) for axis in np.unravel_index(is_invalid.argmax(), values.shape)]
            raise ValueError(f"{name}{index} is {values[tuple(index)]:g}; {hint}")
    linear = values if name == "gains" else db_to_linear(values.astype(float))
    return np.maximum(linear.astype(np.float32), np.float32(NO_PATH)).reshape((1,) * (4 - values.ndim) + values.shape)


def _suggest_scaling(name: str, values: np.ndarray) -> str:
    """Return the remedy for gains above 0 dB."""
    if name == "gains_db" and 0 <= values.min() <= values.max() <= 1:
        return "save power ratios as gains"
    remedy = (
        "if these are normalised to the noise, multiply the power ratios by the noise power in watts, "
        "10**(noise_dbm_per_hz / 10 - 3) * bandwidth_hz, and for SNRs also divide by the transmit power in watts"
    )
    is_path_loss = np.min(values, where=values != 0, initial=values.max()) >= _MIN_PATH_LOSS_DB
    return f"save a path loss in dB as gains_db=-loss, or {remedy}" if is_path_loss else remedy


def _check_own_links(name: str, matrices: np.ndarray) -> None:
    """Reject a diagonal that is a placeholder, and 0 dB as a placeholder for a missing path."""
    if matrices.shape[2] == matrices.shape[3]:
        diagonal = matrices.diagonal(axis1=2, axis2=3)
        if (diagonal == 1).all():
            raise ValueError(f"the diagonal of {name} is 0 dB, but it must hold the gain of each pair's own link")
    if name == "gains_db" and (matrices == 1).any():
        raise ValueError("gains_db holds 0 dB, which is a path without loss; where there is no path, give -inf")


def _check_axis_order(name: str, matrices: np.ndarray) -> None:
    """Reject MATLAB's [receiver, transmitter, channel] order where equal axis lengths hide it."""
    array = matrices[0] if len(matrices) == 1 else matrices
    if len(set(array.shape)) > 1 or len(array) == 1:
        return
    array_db = 10 * np.log10(array)
    # Path loss varies between transmitters and not between channels, and own links are stronger than cross links.
    varies_by_channel = array_db.var(axis=0).mean() > 2 * array_db.var(axis=-1).mean()
    diagonal_excess_db = array_db.diagonal(axis1=0, axis2=1).mean() - array_db.diagonal(axis1=-2, axis2=-1).mean()
    if varies_by_channel and diagonal_excess_db > 2:  # At most 1 in 1,000 valid faded arrays meets both.
        raise ValueError(
            f"{name} looks like MATLAB's axis order [receiver, transmitter, channel]: its strongest links are on the "
            f"diagonal of the first two axes. The axes must be {AXES}; reorder them with numpy.moveaxis"
        )


def _sort_by_time(matrices: np.ndarray, name: str, times: np.ndarray) -> Arrays:
    if times.dtype.kind not in "fiu" or times.shape != matrices.shape[:1] or not np.isfinite(times).all():
        raise ValueError(f"{name} must hold a number for each of the {len(matrices)} snapshots; the axes are {AXES}")
    time_s, order, counts = np.unique(convert_to_seconds(name, times.astype(float)), True, return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"{name} holds {times[order[counts.argmax()]]:g} more than once")
    return {"gains": matrices[order], "time_s": time_s - time_s[0]}
