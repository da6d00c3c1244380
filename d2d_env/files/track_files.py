"""Reading timed position samples from a CSV file."""

import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple, TextIO

import numpy as np

from d2d_env.files.devices import check_role_and_id
from d2d_env.files.tables import DEGREES, CsvTable, DeviceId, normalize_cell, parse_id, parse_number
from d2d_env.files.times import convert_to_seconds, parse_timestamp

MAX_ROWS = 30_000_000
MAX_DEVICES = 1_000_000


class DeviceKey(NamedTuple):
    """A device's identity. `role` is empty in a file without roles."""

    role: str
    id: DeviceId
    cell: DeviceId = ""


class Samples(NamedTuple):
    """The samples of a file. Each array has shape (M,)."""

    keys: list[DeviceKey]
    device: np.ndarray  # An index into `keys`.
    row: np.ndarray
    time_s: np.ndarray  # NaN for an empty cell.
    point: np.ndarray  # x + iy
    in_degrees: bool
    may_be_milliseconds: bool = False  # Whether the times are the numbers of a column time_s.
    step: np.ndarray | None = None  # SUMO only: the index of the time step.
    speed_mps: np.ndarray | None = None  # SUMO only: NaN where the file has no speed.

    def get_location(self, index: Any) -> str:
        """Return a sample's row or line, for error messages."""
        return f"{'row' if self.step is None else 'line'} {self.row[index]}"

    def select_rows(self, indices: np.ndarray) -> Samples:
        """Return the samples that an index array or a mask selects."""
        return Samples._make(field[indices] if isinstance(field, np.ndarray) else field for field in self)


def check_device_count(device_count: int) -> None:
    if device_count > MAX_DEVICES:
        raise ValueError(f"the file has more than the limit of {MAX_DEVICES:,} devices")


class _TimeParser:
    """Parses a time column in chunks. Its first non-empty cell sets the format of all others."""

    def __init__(self, table: CsvTable) -> None:
        self._table, self.format = table, ""

    def parse_chunk(self, rows: Sequence[int], columns: dict[str, Sequence[str]]) -> np.ndarray:
        name, cells = self._table.time_column, columns["time_s"]
        if not self.format and (first := next(filter(str.strip, cells), None)):
            if math.isnan(parse_number(first)) and (timestamp := parse_timestamp(first.strip())):
                self.format = timestamp[1]
            else:
                self.format = "a clock time or an ISO 8601 time" if ":" in first else "a number"
        if self.format in ("", "a number"):
            return self._table.parse_numbers(name, rows, cells, allow_empty=True)
        dates = columns.get("date") if self.format == "a clock time" else None
        time_s = np.full(len(cells), math.nan)
        for index, cell in enumerate(map(str.strip, cells)):
            if cell:
                if not (timestamp := parse_timestamp(cell)) or timestamp[1] != self.format:
                    raise ValueError(f"row {rows[index]}: {name} must be {self.format}, not {cell!r:.40}")
                if not (date := parse_timestamp(dates[index].strip()) if dates else (0, "")):
                    raise ValueError(f"row {rows[index]}: date must be in ISO 8601, such as 2024-01-31")
                time_s[index] = date[0] + timestamp[0]
        return time_s


def read_csv(file: TextIO) -> Samples:
    """Read a tracks CSV file. A row without coordinates is a missed measurement, and is dropped."""
    table = CsvTable(file, ["time_s", "id"], ["role", "cell"], MAX_ROWS)
    key_columns, time_parser = [name for name in DeviceKey._fields if name in table.header], _TimeParser(table)
    indices: defaultdict[tuple, int] = defaultdict(count().__next__)
    devices, rows, times, coordinates = array("i"), array("i"), array("d"), (array("d"), array("d"))
    for chunk_rows, columns in table.iter_chunks():
        rows.extend(chunk_rows)
        devices.extend(map(indices.__getitem__, zip(*(columns[name] for name in key_columns), strict=True)))
        times.frombytes(time_parser.parse_chunk(chunk_rows, columns).tobytes())
        for name, values in zip(table.coordinates, coordinates, strict=True):
            values.frombytes(table.parse_numbers(name, chunk_rows, columns[name], allow_empty=True).tobytes())
        check_device_count(len(indices))
    table.check_decimal_marks()
    device, row, time_s, x, y = map(np.asarray, (devices, rows, times, *coordinates))
    if is_numeric := time_parser.format == "a number":
        time_s = convert_to_seconds(table.time_column, time_s)
    if (is_incomplete := np.isnan(x) != np.isnan(y)).any():
        raise ValueError(f"row {row[is_incomplete.argmax()]}: one of {' and '.join(table.coordinates)} is empty")
    keys, first_rows = [], np.full(len(indices), MAX_ROWS, np.intc)
    np.minimum.at(first_rows, device, row)
    for key, first_row in zip(indices, first_rows.tolist(), strict=True):
        cells = defaultdict(str, zip(key_columns, key, strict=True))
        keys.append(DeviceKey(normalize_cell(cells["role"]), parse_id(cells["id"]), parse_id(cells["cell"])))
        check_role_and_id(f"row {first_row}", keys[-1].role if "role" in key_columns else None, keys[-1].id)
    may_be_milliseconds = is_numeric and table.time_column == "time_s"
    samples = Samples(keys, device, row, time_s, x + 1j * y, table.coordinates == DEGREES, may_be_milliseconds)
    return samples.select_rows(~np.isnan(x))
