"""Formatting of results as tables and CSV."""

import csv
import io
import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

POLICY = "policy"
"""The trained policy's name among the contenders of an evaluation."""

MISSING = "–"

_FORMULA, _NEGATIVE_NUMBER = re.compile(r"\s*[-+=@]"), re.compile(r"-[\d.]+(e[-+]\d+)?( ± [\d.]+)?")


class Table(NamedTuple):
    """A table for the terminal and the report."""

    title: str
    header: list[str]
    rows: list[list[str]]
    has_notes: bool = False
    """Whether the last column holds free text."""


def is_defined(value: float | None) -> bool:
    """Return whether `value` is neither None, as in JSON, nor NaN, as in NumPy."""
    return value is not None and not math.isnan(value)


def format_with_interval(value: float | None, interval: float | None, format_spec: str) -> str:
    """Format "value ± interval", omitting what is undefined."""
    parts = (f"{part:{format_spec}}" for part in (value, interval) if is_defined(value) and is_defined(part))
    return " ± ".join(parts) or MISSING


class Quantity(NamedTuple):
    """The display format of a metric."""

    label: str  # For an axis
    column: str  # For a table header
    format_spec: str = ".3f"
    scale: float = 1

    def format_cell(self, value: float | None, interval: float | None = None) -> str:
        """Scale and format a value and its interval."""
        value, interval = (None if part is None else part * self.scale for part in (value, interval))
        return format_with_interval(value, interval, self.format_spec)


def _format_csv_cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}" if is_defined(value) else ""
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def format_csv(rows: Iterable[Iterable[Any]]) -> str:
    """Undefined numbers are empty. Text that a spreadsheet would run as a formula is prefixed with an apostrophe."""
    csv.writer(text := io.StringIO()).writerows(map(_format_csv_cell, row) for row in rows)
    return text.getvalue()
