"""`--vary`: settings that each take several values, and the grid of their combinations."""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from hashlib import sha256
from itertools import product
from typing import Any

from d2d_env.core.settings import SettingsError
from rllib_models.tables import format_csv
from rllib_models.training.config import Values, parse_assignments

MAX_POINTS = 1000

_MAX_NAME_LENGTH = 100  # Characters. File systems allow 255 bytes.


def parse_vary(assignments: Iterable[str]) -> dict[str, list]:
    """Parse assignments of the form KEY=A,B,C into values by dotted key. The values are read as a YAML list."""
    varied: dict[str, list] = {}
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        try:
            [(key, values)] = parse_assignments([f"{key}=[{text}]"]).items()
        except SettingsError:
            values = None
        if not (values and isinstance(values, list)):
            raise SettingsError(f"--vary needs KEY=A,B,..., as in env.num_pairs=5,10,20, not {assignment!r:.80}")
        if key in varied or len(set(map(format_value, values))) < len(values):
            raise SettingsError(f"--vary gives {key if key in varied else f'a value of {key}'} twice")
        varied[key] = values
    return varied


def expand_grid(varied: Mapping[str, list]) -> list[Values]:
    """List every combination. An empty `varied` gives one point without settings."""
    if (count := math.prod(map(len, varied.values()))) > MAX_POINTS:
        raise SettingsError(f"--vary gives {count:,} combinations; the limit is {MAX_POINTS:,}")
    return [dict(zip(varied, values, strict=True)) for values in product(*varied.values())]


def format_value(value: Any) -> str:
    """Format a setting's value in the syntax of `--set`."""
    return value if isinstance(value, str) else json.dumps(value, default=str, separators=(",", ":"))


def format_point(point: Mapping[str, Any]) -> str:
    """Format a point, as in "ppo.lr=0.001,actor.kind=mlp"."""
    return ",".join(f"{key}={format_value(value)}" for key, value in point.items())


def sanitize_file_name(text: str) -> str:
    """Convert `text` to a name that is safe in any file system and shell. Distinct texts get distinct names."""
    name = re.sub(r"[^a-z0-9_.,=+-]+|^\.", "_", text.lower())[:_MAX_NAME_LENGTH]
    return name if name == text else f"{name}-{sha256(os.fsencode(text)).hexdigest()[:6]}"


def format_results_csv(rows: Iterable[tuple[Mapping[str, Any], Mapping[str, Any]]]) -> bytes:
    """Format a CSV file with one row for each (point, results). Its columns are the union of their keys."""
    records = [{key: format_value(value) for key, value in point.items()} | dict(results) for point, results in rows]
    header = list(dict.fromkeys(key for record in records for key in record))
    text = format_csv([header, *([record.get(key) for key in header] for record in records)])
    return text.encode(errors="surrogateescape")  # Paths keep their bytes.
