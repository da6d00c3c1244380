"""Reading positions from a CSV file or a gym-d2d device file, and writing them as CSV."""

import csv
import io
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from d2d_env.files.devices import Device, build_network, check_coordinates, check_role_and_id
from d2d_env.files.errors import check_size, translate_file_errors
from d2d_env.files.geography import project_points
from d2d_env.files.positions import Positions
from d2d_env.files.tables import DEGREES, METRES, ROLES, CsvTable, normalize_cell, parse_id

MAX_FILE_BYTES = 20_000_000
MAX_ROWS = 100_000

_GYM_D2D_NAME = re.compile(r"mbs|(cue|due)(\d{1,9})")
_METRES_HINT = "; if they are metres, add a shadowing_seed column to skip this check, or pass them as a mapping"


def read_positions(path: str | os.PathLike[str]) -> Positions:
    """Read device positions.

    Args:
        path: A CSV file, or a gym-d2d JSON device file.

    Returns:
        The positions, in metres.

    Raises:
        SettingsError: The file is unreadable or invalid. The message names the file, and the row or device.
    """
    with translate_file_errors("positions", path):
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        check_size(len(data), MAX_FILE_BYTES)
        text = data.decode("utf-8-sig")
        # A bracket alone may open a title row, such as "[Site A] survey".
        is_json = re.match(r"\s*[\[{]" if Path(path).suffix.lower() == ".json" else r'\s*\{\s*"', text)
        return _read_gym_d2d(text) if is_json else _read_csv(text)


def write_positions(positions: Positions, path: str | os.PathLike[str]) -> None:
    """Write a new CSV file at `path` that `read_positions` reads back exactly. Raises if `path` exists."""
    if Path(path).suffix.lower() == ".json":
        raise ValueError(f"positions are saved as CSV, so {os.fspath(path)!r} should end in .csv")
    rows: list[list[Any]] = [["role", "id", *METRES, "shadowing_seed"]]
    for role in ROLES:
        rows += [[role, index, *point, None] for index, point in enumerate(getattr(positions, role))]
    rows[1][-1] = positions.shadowing_seed
    if (bs_count := len(positions.bs)) > 1:
        cu_cells = [index * bs_count // len(positions.cu) for index in range(len(positions.cu))]
        cells = ["cell", *range(bs_count), *cu_cells, *positions.get_pair_cells().tolist() * (2 if positions.tx else 1)]
        rows = [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
    with Path(path).expanduser().open("x", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def _parse_seed(rows: Sequence[int], cells: Sequence[str]) -> int | None:
    seed = None
    for row, value in zip(rows, map(parse_id, cells), strict=False):
        if value != "":
            if not isinstance(value, int) or seed not in (None, value):
                raise ValueError(f"row {row}: shadowing_seed must be one integer for the whole file, not {value!r:.40}")
            seed = value
    return seed


def _read_csv(text: str) -> Positions:
    table = CsvTable(io.StringIO(text, newline=""), ["role", "id"], ["shadowing_seed", "cell"], MAX_ROWS)
    if "speed_kmh" in table.header:  # In tracks it is a measurement, and the samples give the same speed.
        raise ValueError(
            "the column speed_kmh is a setting, which cannot differ between devices; delete it, or use tracks"
        )
    rows: list[int] = []
    columns: defaultdict[str, list[str]] = defaultdict(list)
    for chunk_rows, chunk_columns in table.iter_chunks():
        rows += chunk_rows
        for name, cells in chunk_columns.items():
            columns[name] += cells
    locations = [f"row {row}" for row in rows]
    roles, ids = list(map(normalize_cell, columns["role"])), list(map(parse_id, columns["id"]))
    for entry in zip(locations, roles, ids, strict=True):
        check_role_and_id(*entry)
    x, y = (table.parse_numbers(name, rows, columns[name]) for name in table.coordinates)
    table.check_decimal_marks()
    points = x + 1j * y
    if table.coordinates == DEGREES and rows:
        points = project_points(points, points[roles.index("bs") if "bs" in roles else 0], locations.__getitem__)
    coordinates = zip(points.real.tolist(), points.imag.tolist(), strict=True)
    cell_ids = map(parse_id, columns["cell"] or [""] * len(rows))
    devices = map(Device, locations, roles, ids, coordinates, cell_ids, strict=True)
    positions, _ = build_network(devices, _parse_seed(rows, columns["shadowing_seed"]))
    if table.coordinates != DEGREES and positions.shadowing_seed is None:  # A saved topology has a seed.
        check_coordinates(positions, _METRES_HINT)
    return positions


def _build_json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if (name := key.strip().lower()) in entries:
            raise ValueError(f"{key!r:.40} is repeated")
        entries[name] = value
    return entries


def _parse_gym_d2d_device(name: str, entry: Any) -> Device:
    match = _GYM_D2D_NAME.fullmatch(name)
    if not match:
        raise ValueError(f"a gym-d2d device is named mbs, cueNN or dueNN, not {name!r:.40}")
    point = entry.get("position") if isinstance(entry, dict) else None
    if not (isinstance(point, list) and len(point) == 2 and all(type(v) is float and math.isfinite(v) for v in point)):
        raise ValueError(f"{name}: the position must be two numbers, not {point!r:.60}")
    number = int(match[2] or 0)
    if match[1] == "due":
        return Device(name, "rx" if number % 2 else "tx", number - number % 2, (point[0], point[1]))
    return Device(name, "cu" if match[1] else "bs", number, (point[0], point[1]))


def _read_gym_d2d(text: str) -> Positions:
    try:
        entries = json.loads(text, object_pairs_hook=_build_json_object, parse_int=float)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno} is not valid JSON: {error.msg}") from None
    if not isinstance(entries, dict):
        raise ValueError('a gym-d2d device file is one object, such as {"mbs": {"position": [0, 0]}, ...}')
    positions, _ = build_network(_parse_gym_d2d_device(name, entry) for name, entry in entries.items())
    check_coordinates(positions, _METRES_HINT)
    return positions
