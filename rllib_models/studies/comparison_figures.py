"""The figures of a comparison."""

from itertools import chain
from pathlib import Path

from rllib_models.studies import figures
from rllib_models.studies.comparison import PROBABILITIES, Comparison
from rllib_models.studies.grid import format_point
from rllib_models.tasks.d2d_tables import LINK_LABELS, PLOTTED_METRICS, QUANTITIES, get_label

_WITHOUT_D2D = "without D2D"


def _draw_metrics(comparison: Comparison, styles: figures.Styles) -> figures.NamedFigures:
    styles = {**styles, _WITHOUT_D2D: {"color": "0.5", "marker": "+", "linestyle": ":"}}
    for metric in PLOTTED_METRICS:
        measurements = []
        for point, results in zip(comparison.points, comparison.results, strict=True):
            estimates = {name: result.metrics[metric] for name, result in results.items() if metric in result.metrics}
            if metric == "cu_outage":
                estimates[_WITHOUT_D2D] = next(iter(results.values())).metrics["cu_outage_without_d2d"]
            values = {get_label(name): (estimate.value, estimate.interval) for name, estimate in estimates.items()}
            measurements.append((point.varied, values))
        yield from figures.draw_metric(metric, QUANTITIES[metric], measurements, styles)


def _draw_cdfs(comparison: Comparison, styles: figures.Styles) -> figures.NamedFigures:
    for point, results in zip(comparison.points, comparison.results, strict=True):
        for key, label in LINK_LABELS.items():
            quantiles = {
                get_label(name): result.quantiles[key] for name, result in results.items() if key in result.quantiles
            }
            if quantiles:
                figure = figures.draw_cdf(label, format_point(point.varied), PROBABILITIES, quantiles, styles)
                yield figures.get_file_stem(f"cdf_{key}", point.varied), figure


def write_comparison_figures(comparison: Comparison, directory: Path) -> None:
    """Write a figure of each metric, the links' CDFs at each point, and the runs' learning curves."""
    styles = figures.assign_styles(comparison.groups, comparison.select_baselines(), comparison.references)
    styles = {get_label(name): style for name, style in styles.items()}
    paths = {name: [run.directory.path for run in runs] for name, runs in comparison.groups.items()}
    learning = figures.draw_learning_curves([runs[0].task for runs in comparison.groups.values()], paths, styles)
    figures.write_figures(directory, chain(_draw_metrics(comparison, styles), _draw_cdfs(comparison, styles), learning))
