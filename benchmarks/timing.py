"""What the benchmarks share: interleaved timing, its summary, and Markdown tables."""

import math
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class Timing(NamedTuple):
    """Seconds per unit of work, one sample for each repeat."""

    samples_s: tuple[float, ...]

    @property
    def median_s(self) -> float:
        return statistics.median(self.samples_s)

    @property
    def spread(self) -> float:
        """Half the interquartile range, as a share of the median."""
        if len(self.samples_s) < 2:
            return math.nan
        low, _, high = statistics.quantiles(self.samples_s, n=4, method="inclusive")
        return (high - low) / 2 / self.median_s

    def divide_by(self, count: float) -> Timing:
        """The timing of one of the `count` things that each call did."""
        return Timing(tuple(sample / count for sample in self.samples_s))

    def compute_ratio(self, other: Timing) -> float:
        """How many times as long as `other` this took: the median over repeats, so that a slow moment cancels."""
        return statistics.median(mine / theirs for mine, theirs in zip(self.samples_s, other.samples_s, strict=True))

    def __str__(self) -> str:
        return format_duration(self.median_s) + ("" if math.isnan(self.spread) else f" ± {self.spread:.0%}")


def time_interleaved[Key](
    cases: Mapping[Key, Callable[[], object]],
    repeats: int = 9,
    sample_s: float = 0.05,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[Key, Timing]:
    """Time one call of each case. Every repeat visits all cases in turn, so that they share the machine's moods.

    A case is first called once to warm it up. Each sample then averages as many calls as fill about `sample_s`.
    """

    def seconds_per_call(case: Callable[[], object], calls: int) -> float:
        start = clock()
        for _ in range(calls):
            case()
        return (clock() - start) / calls

    def calls_per_sample(case: Callable[[], object]) -> int:
        case()
        calls = 1
        while sample_s and (taken_s := seconds_per_call(case, calls) * calls) < sample_s / 4:
            calls *= 4
        return max(1, round(calls * sample_s / taken_s)) if sample_s else 1

    calls = {key: calls_per_sample(case) for key, case in cases.items()}
    rounds = [{key: seconds_per_call(case, calls[key]) for key, case in cases.items()} for _ in range(repeats)]
    return {key: Timing(tuple(samples[key] for samples in rounds)) for key in cases}


def format_duration(seconds: float) -> str:
    """Three significant digits, in the unit that suits them."""
    scale, unit = next((pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= pair[0]), (1e-9, "ns"))
    return f"{float(f'{seconds / scale:.3g}'):g} {unit}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table whose columns line up, followed by an empty line."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|")
    print(flush=True)


def describe_machine() -> str:
    """The processor and the Python that the figures were measured on."""
    import joblib  # Not in the base install, whose tests import this file.

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{name}, {joblib.cpu_count()} cores, Python {platform.python_version()}"
