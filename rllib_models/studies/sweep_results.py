"""A sweep's table, CSV files and figures."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from d2d_env.core.intervals import compute_half_interval
from rllib_models.studies import figures
from rllib_models.studies.grid import format_point, format_results_csv
from rllib_models.studies.jobs import Job
from rllib_models.tables import Table, is_defined
from rllib_models.tasks.base import Task
from rllib_models.training.config import Values
from rllib_models.training.run_directory import write_atomically


class Variant(NamedTuple):
    """One combination of the varied settings, with the test metrics of its finished runs, by directory."""

    point: Values
    runs: dict[Path, Mapping[str, float | None]]

    @property
    def name(self) -> str:
        """The label in a table or a legend."""
        return format_point(self.point) or "default"

    def average_seeds(self, metric: str) -> tuple[float, float]:
        """Return the mean over seeds, and the half-width of its 95% interval."""
        values = np.array([run[metric] for run in self.runs.values() if is_defined(run.get(metric))], float)
        return float(values.mean()) if len(values) else np.nan, float(compute_half_interval(values))

    def iterate_columns(self) -> Iterator[tuple[str, float]]:
        """Yield the columns of its row in summary.csv."""
        yield "seeds", len(self.runs)
        for metric in next(iter(self.runs.values()), ()):
            yield from zip((metric, f"{metric}_interval"), self.average_seeds(metric), strict=True)


def write_results(directory: Path, jobs: Sequence[Job]) -> Table:
    """Write results.csv with a row for each run, summary.csv with one for each variant, and the figures."""
    task, variants_by_point, run_rows = jobs[0].run.task, dict[str, Variant](), list[tuple[Any, Any]]()
    for job in jobs:
        point = {key: value for key, value in job.labels.items() if key != "seed"}
        variant, metrics = variants_by_point.setdefault(format_point(point), Variant(point, {})), {}
        if job.is_done:
            metrics = variant.runs[job.path] = task.get_policy_metrics(job.read_results())
        status = {"run": job.path.relative_to(directory).as_posix(), "error": "" if job.is_done else job.read_error()}
        run_rows.append((job.labels, status | metrics))
    variants = list(variants_by_point.values())
    summary_rows = [(variant.point, dict(variant.iterate_columns())) for variant in variants]
    write_atomically(directory / "results.csv", format_results_csv(run_rows))
    write_atomically(directory / "summary.csv", format_results_csv(summary_rows))
    figures.write_figures(directory, _draw_figures([job.run.task for job in jobs], variants))
    keys = [key for key in task.headline if any(is_defined(variant.average_seeds(key)[0]) for variant in variants)]
    rows = []
    for variant in variants:
        cells = [task.headline[key].format_cell(*variant.average_seeds(key)) for key in keys]
        rows.append([variant.name, str(len(variant.runs)), *cells])
    header = ["", "Seeds", *(task.headline[key].column for key in keys)]
    return Table("Means on each run's test episodes, with 95% intervals over seeds", header, rows)


def _draw_figures(tasks: Sequence[Task], variants: Sequence[Variant]) -> figures.NamedFigures:
    if variants[0].point:
        for key, quantity in tasks[0].headline.items():
            measurements = [(variant.point, {"": variant.average_seeds(key)}) for variant in variants]
            yield from figures.draw_metric(key, quantity, measurements, figures.assign_styles([""]))
    if len(variants) <= figures.MAX_LINES:
        paths = {variant.name: list(variant.runs) for variant in variants}
        yield from figures.draw_learning_curves(tasks, paths, figures.assign_styles(paths))
