"""Terminal output: the progress bar and tables."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import rich.table
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from rllib_models.tables import Table

_LOG_INTERVAL_S = 10


def _create_console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    return console


@contextmanager
def show_progress_bar() -> Iterator[Callable[[float, str], None]]:
    """Yield a function of the completed fraction and a status text. Outside a terminal it logs a line periodically."""
    console, logged_at = _create_console(), -math.inf
    columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False), TimeRemainingColumn()
    with Progress(*columns, console=console, refresh_per_second=2, disable=not console.is_terminal) as bar:
        bar_id = bar.add_task("starting", total=1)

        def update_progress(completed: float, status: str) -> None:
            nonlocal logged_at
            bar.update(bar_id, completed=completed, description=status)
            if bar.disable and (completed == 1 or time.monotonic() - logged_at > _LOG_INTERVAL_S):
                remaining_s, logged_at = bar.tasks[0].time_remaining, time.monotonic()
                remaining = f"  {remaining_s:.0f} s left" if remaining_s else ""
                print(f"{completed:4.0%}  {status}{remaining}", flush=True)

        yield update_progress


def _build_table(header: list[str], rows: list[list[str]], has_notes: bool) -> rich.table.Table:
    rich_table = rich.table.Table(box=rich.box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for index, label in enumerate(header):
        is_text = index == 0 or (has_notes and index == len(header) - 1)
        rich_table.add_column(label, justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        rich_table.add_row(*row)
    return rich_table


def print_tables(tables: Iterable[Table]) -> None:
    """Print each table that has rows under its title. Notes that exceed the terminal's width go below it."""
    console = _create_console()
    for table in (table for table in tables if table.rows):
        rich_table, names_by_note = _build_table(table.header, table.rows, table.has_notes), defaultdict(list)
        full_width = console.measure(rich_table, options=console.options.update_width(10**4)).maximum
        if table.has_notes and full_width > console.width:
            rich_table = _build_table(table.header[:-1], [row[:-1] for row in table.rows], False)
            for name, *_, note in table.rows:
                names_by_note[note].append(name)
        console.print(f"\n{table.title}", rich_table)
        for note, names in names_by_note.items():
            console.print(f"{table.header[-1]} ({', '.join(names)}): {note}")
