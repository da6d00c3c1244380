"""Figures for a paper: one column wide, with a colour-blind-safe palette, and legible in greyscale."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator

from d2d_env.core.intervals import compute_half_interval
from rllib_models.plots import escape_label, render_pdf, render_png, smooth_curve
from rllib_models.studies.grid import format_point, format_value, sanitize_file_name
from rllib_models.tables import Quantity
from rllib_models.tasks.base import Task
from rllib_models.training.config import Values
from rllib_models.training.metrics_log import read_metrics
from rllib_models.training.run_directory import METRICS_FILE, write_atomically

MAX_LINES = 18
"""Beyond this many lines, the combinations of colour and marker repeat."""

_SIZE_INCHES, _LEGEND_ROW_INCHES, _DPI = (3.5, 2.4), 0.15, 300  # An IEEE column.
_LEGEND_CHARACTERS = 52  # The width of one legend row with two labels.
_STYLE: Any = {
    "font.size": 8,
    "legend.fontsize": 7,
    "axes.titlesize": 8,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "0.9",
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
}
_BAND_STYLE: Any = {"alpha": 0.15, "linewidth": 0}
_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"  # Okabe and Ito's.
_MARKERS = "osD^vPX<>"
_DASHES = "--", "-.", ":"
_MAX_TICKS, _CURVE_POINTS = 8, 200

_SETTING_LABELS = {"env.num_pairs": "Number of D2D pairs", "env.num_channels": "Number of channels"}

Styles = Mapping[str, Mapping[str, Any]]
"""matplotlib's line keywords for each plotted label."""

NamedFigures = Iterator[tuple[str, Figure]]
"""Figures with their file stems."""

Measurement = tuple[Values, Mapping[str, Any]]
"""A point of the grid, and each contender's value and interval of one metric there."""


def assign_styles(runs: Iterable[str], baselines: Sequence[str] = (), references: Sequence[str] = ()) -> Styles:
    """Give runs solid lines and filled markers, baselines dashes and hollow markers, and references black."""
    styles: dict[str, dict[str, Any]] = {}
    for index, name in enumerate([*runs, *(name for name in baselines if name not in references)]):
        styles[name] = {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}
        if name in baselines:
            styles[name] |= {"linestyle": _DASHES[index % len(_DASHES)], "markerfacecolor": "white", "linewidth": 1}
    return styles | {name: {"color": "black", "marker": "x", "linewidth": 0.8} for name in references}


def write_figures(directory: Path, figures: NamedFigures) -> None:
    """Write each figure as PDF and PNG."""
    with matplotlib.rc_context(_STYLE):
        for stem, figure in figures:
            write_atomically(directory / f"{stem}.png", render_png(figure, _DPI))
            figure.set_layout_engine("none")  # Reusing the layout halves the time.
            write_atomically(directory / f"{stem}.pdf", render_pdf(figure))


def _create_axes(**labels: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=_SIZE_INCHES, layout="constrained")
    return figure, figure.add_subplot(**{key: escape_label(text) for key, text in labels.items()})


def _add_legend(figure: Figure, lines: Mapping[str, Any]) -> Figure:
    """Add a legend above the axes, and enlarge the figure to hold it."""
    columns = 2 if 2 * max(map(len, lines)) <= _LEGEND_CHARACTERS else 1
    names = list(map(escape_label, lines))
    figure.legend(lines.values(), names, loc="outside upper center", ncols=columns, frameon=False, columnspacing=1)
    figure.set_figheight(_SIZE_INCHES[1] + _LEGEND_ROW_INCHES * -(-len(lines) // columns))
    return figure


def get_file_stem(name: str, point: Mapping[str, Any]) -> str:
    """Return the file stem of the figure `name` at `point`."""
    return f"{name}-{sanitize_file_name(format_point(point))}" if point else name


def draw_metric(name: str, quantity: Quantity, measurements: Sequence[Measurement], styles: Styles) -> NamedFigures:
    """Plot against the first varied setting, in one figure for each value of the others; as dots if none varies."""
    if not any(np.isfinite(value) and value for _, values in measurements for value, _ in values.values()):
        return
    panels = defaultdict(list)
    for point, estimates in measurements:
        values = {label: quantity.scale * np.array(estimate) for label, estimate in estimates.items()}
        if not point:
            yield name, _draw_dots(quantity.label, values, styles)
            return
        key, *others = point
        fixed = {other: point[other] for other in others}
        panels[get_file_stem(name, fixed), format_point(fixed)].append((point, values))
    for (stem, title), panel in panels.items():
        yield stem, _draw_curves(key, quantity.label, title, panel, styles)


def _draw_dots(label: str, values: Mapping[str, Any], styles: Styles) -> Figure:
    figure, axes = _create_axes(xlabel=label)
    names = [name for name in styles if name in values]
    for row, name in enumerate(names):
        axes.errorbar(values[name][0], row, xerr=values[name][1], capsize=2, **styles[name])
    axes.set_yticks(range(len(names)), list(map(escape_label, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)
    figure.set_figheight(0.6 + 0.2 * len(names))
    return figure


def _draw_curves(key: str, label: str, title: str, measurements: Sequence[Measurement], styles: Styles) -> Figure:
    figure, axes = _create_axes(xlabel=_SETTING_LABELS.get(key, key), ylabel=label, title=title)
    settings = [point[key] for point, _ in measurements]
    is_numeric = all(type(value) in (int, float) for value in settings)
    x = np.array(settings if is_numeric else range(len(settings)), float)
    order, lines = x.argsort(), dict[str, Any]()
    curves = {name: np.array([measurements[i][1].get(name, (np.nan, np.nan)) for i in order]).T for name in styles}
    curves = {name: curve for name, curve in curves.items() if not np.isnan(curve).all()}
    for index, (name, (value, interval)) in enumerate(curves.items()):
        style = styles[name]
        if is_numeric and len(x) > 1:
            [lines[name]] = axes.plot(x[order], value, **style)
            axes.fill_between(x[order], value - interval, value + interval, color=style["color"], **_BAND_STYLE)
        else:  # Categories are not joined by a line.
            offset = 0.5 * ((index + 0.5) / len(curves) - 0.5)
            lines[name] = axes.errorbar(x + offset, value, interval, capsize=2, **{**style, "linestyle": "none"})
    if not is_numeric or len(x) == 1:
        axes.set_xlim(x.min() - 0.5, x.max() + 0.5)
    elif 0 < x.min() <= x.max() / (10 if x.max() < 1 else 100):  # Rates that span a decade, or counts that span two.
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    if not is_numeric or len(x) <= _MAX_TICKS:
        axes.set_xticks(x, [f"{value:g}" if is_numeric else escape_label(format_value(value)) for value in settings])
    return _add_legend(figure, lines) if lines and list(lines) != [""] else figure


def draw_cdf(
    label: str, title: str, probabilities: np.ndarray, quantiles: Mapping[str, np.ndarray], styles: Styles
) -> Figure:
    """Plot each contender's CDF from its `quantiles` at `probabilities`."""
    figure, axes = _create_axes(xlabel=label, ylabel="CDF", title=title)
    lines = {
        name: axes.plot(quantiles[name], probabilities, markevery=(10 + 7 * index % 30, 40), **style)[0]
        for index, (name, style) in enumerate(styles.items())
        if name in quantiles
    }
    axes.set_ylim(0, 1)
    return _add_legend(figure, lines)


def draw_learning_curves(tasks: Sequence[Task], groups: Mapping[str, Sequence[Path]], styles: Styles) -> NamedFigures:
    """Plot each group's smoothed mean over seeds, with its interval. Runs without a metrics file are skipped."""
    metric, *_ = tasks[0].progress_metrics
    label = " / ".join(sorted({task.describe_learning_metric() for task in tasks}))
    figure, axes = _create_axes(xlabel="Training steps", ylabel=f"{label} in training")
    lines: dict[str, Any] = {}
    bands = {}
    for name, directories in groups.items():
        if not (curves := [curve for directory in directories if (curve := _read_learning_curve(directory, metric))]):
            continue
        steps = np.linspace(max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves), _CURVE_POINTS)
        values = np.array([np.interp(steps, *curve) for curve in curves])
        mean, interval = values.mean(axis=0), compute_half_interval(values)
        [lines[name]] = axes.plot(steps, mean, markevery=(10 + 7 * len(lines) % 30, 40), **styles[name])
        bands[name] = steps, mean - interval, mean + interval
    axes.margins(y=0.15)
    axes.set_ylim(axes.get_ylim())  # The band of two or three seeds could dominate the axis range.
    for name, band in bands.items():
        axes.fill_between(*band, color=styles[name]["color"], **_BAND_STYLE)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if lines:
        yield "learning", _add_legend(figure, lines)


def _read_learning_curve(directory: Path, metric: str) -> tuple[np.ndarray, np.ndarray] | None:
    if not (directory / METRICS_FILE).exists():  # As for a shipped policy.
        return None
    try:
        columns = read_metrics(directory)
        is_finite = np.isfinite(columns[metric]) & np.isfinite(columns["steps"])
    except OSError, ValueError, LookupError:  # Damaged, or re-saved by a spreadsheet.
        print(f"No learning curve in {directory / METRICS_FILE}")
        return None
    return (columns["steps"][is_finite], smooth_curve(columns[metric][is_finite])) if is_finite.any() else None
