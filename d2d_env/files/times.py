"""Time columns: their names, their units and their text formats."""

import re
from datetime import UTC, datetime

import numpy as np

_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_TIME_NAME = re.compile(r"(?:time|time_?stamp|date_?time|t(?=_))(?:_(s|ms|us|ns)|_utc)?")
_CLOCK_TIME = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")  # SUMO prefixes a day count.
_MAX_TIME_S = 1e11  # As a Unix time, the year 5138.


def is_time_name(name: str) -> bool:
    """Return whether `name` is a time column, such as time_s, time_ms or timestamp."""
    return bool(_TIME_NAME.fullmatch(name))


def parse_timestamp(text: str) -> tuple[float, str] | None:
    """Return the seconds and a description of the format, or None if `text` is neither a clock time nor ISO 8601."""
    if clock := _CLOCK_TIME.fullmatch(text):
        days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds, "a clock time"
    try:
        time = datetime.fromisoformat(text.upper().replace("/", "-").replace(" UTC", "Z"))
    except ValueError:
        return None
    time_format = f"an ISO 8601 time {'with' if time.tzinfo else 'without'} a UTC offset"
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp(), time_format


def convert_to_seconds(name: str, values: np.ndarray) -> np.ndarray:
    """Convert the numbers of the time column `name`, and reject a magnitude that contradicts its unit.

    A name without a unit must hold Unix times, whose magnitude gives the unit. NaN marks an empty cell.
    """
    if np.isnan(values).all():
        return values
    median = np.nanquantile(values, 0.5, method="higher")
    if re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d([0-5]\d(\d{3})?)?", f"{median:.0f}"):
        raise ValueError(f"{name} looks like YYYYMMDDhhmmss ({median:.0f}); give seconds or ISO 8601 times")
    # Unix times from 1973 to 2096.
    epoch_unit = next((unit for unit, scale in _UNITS_PER_SECOND.items() if 1e8 <= median / scale < 4e9), None)
    suffix = name.rpartition("_")[2]
    unit = suffix if suffix in _UNITS_PER_SECOND else epoch_unit
    if unit is None:
        raise ValueError(f"{name} has no unit; name it time_s for seconds, or time_ms for milliseconds")
    if median / _UNITS_PER_SECOND[unit] >= _MAX_TIME_S:
        likely = epoch_unit or "ms"
        raise ValueError(f"{name} looks like {_UNIT_NAMES[likely]} ({median:.0f}); if so, name it time_{likely}")
    return values / _UNITS_PER_SECOND[unit]
