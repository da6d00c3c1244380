"""A run's metrics, as CSV and for TensorBoard. Both files are derived from the rows in the checkpoint."""

import csv
import io
import math
import time
from array import array
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from tensorboardX import FileWriter
from tensorboardX.summary import Summary

from rllib_models.training.run_directory import EVENTS_DIRECTORY, METRICS_FILE, write_atomically

_FLUSH_INTERVAL_S = 1  # TensorBoard then follows a live run.
_EVENTS_PATTERN = "events.out.tfevents.*"
_EVENTS_FILE = "events.out.tfevents.d2d"  # A fixed name, so that a sweep's retry replaces the failed attempt's file.


def read_metrics(run_directory: Path) -> dict[str, np.ndarray]:
    """Read the columns of a run's metrics.csv."""
    table = np.genfromtxt(run_directory / METRICS_FILE, delimiter=",", names=True, ndmin=1)
    return {name: table[name] for name in table.dtype.names or ()}


class MetricsLog:
    """Rewrites both files from a checkpoint's `columns`, and then appends to them."""

    def __init__(self, run_directory: Path, columns: Mapping[str, np.ndarray]) -> None:
        self._columns = {name: array("d", values) for name, values in columns.items()}
        self._csv_file, self._events_directory = run_directory / METRICS_FILE, run_directory / EVENTS_DIRECTORY
        self._committed_count = self._count_rows()
        self._rewrite_csv()
        self._rewrite_events()

    def get_columns(self) -> dict[str, np.ndarray]:
        """Return every row so far, for a checkpoint."""
        return {name: np.array(values) for name, values in self._columns.items()}

    def append_row(self, row: Mapping[str, float]) -> None:
        """Append a row with its timestamp. A metric is NaN in the rows that lack it."""
        row = {**row, "unix_time_s": time.time()}
        if added := [name for name in row if name not in self._columns]:
            self._columns |= {name: array("d", [math.nan]) * self._count_rows() for name in added}
            self._rewrite_csv()
        for name, values in self._columns.items():
            values.append(row.get(name, math.nan))
        with self._csv_file.open("a", newline="") as file:
            csv.DictWriter(file, self._columns, "nan", lineterminator="\n").writerow(_format_row(row))
        self._write_event(row)

    def commit_rows(self) -> None:
        """Record that a checkpoint holds every row so far."""
        self._committed_count = self._count_rows()

    def close(self) -> None:
        """Drop the rows of weights that were not saved. Without any checkpoint all rows stay, for diagnosis."""
        self._event_writer.close()
        if 0 < self._committed_count < self._count_rows():
            self._columns = {name: values[: self._committed_count] for name, values in self._columns.items()}
            self._rewrite_events()
            self._event_writer.close()
        self._rewrite_csv()  # Also reverts any edit that a spreadsheet saved during the run.

    def _count_rows(self) -> int:
        return len(self._columns.get("steps", ()))

    def _iterate_rows(self) -> Iterable[dict[str, float]]:
        return (dict(zip(self._columns, values, strict=True)) for values in zip(*self._columns.values(), strict=True))

    def _rewrite_csv(self) -> None:
        writer = csv.DictWriter(text := io.StringIO(), self._columns, lineterminator="\n")
        if self._columns:
            writer.writeheader()
        writer.writerows(map(_format_row, self._iterate_rows()))
        write_atomically(self._csv_file, text.getvalue().encode())

    def _rewrite_events(self) -> None:
        for file in self._events_directory.glob(_EVENTS_PATTERN):
            file.unlink()
        self._event_writer = FileWriter(self._events_directory, flush_secs=_FLUSH_INTERVAL_S)
        [file] = self._events_directory.glob(_EVENTS_PATTERN)
        file.rename(file.with_name(_EVENTS_FILE))
        for row in self._iterate_rows():
            self._write_event(row)

    def _write_event(self, row: Mapping[str, float]) -> None:
        """Write a row as one event. `SummaryWriter.add_scalar` would queue one for each metric."""
        scalars = [
            Summary.Value(tag=name, simple_value=value)
            for name, value in row.items()
            if name not in ("steps", "unix_time_s") and math.isfinite(value)
        ]
        self._event_writer.add_summary(Summary(value=scalars), row["steps"], row["unix_time_s"])


def _format_row(row: Mapping[str, float]) -> dict[str, str]:
    return {name: f"{value:.12g}" for name, value in row.items()}
