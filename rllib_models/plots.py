"""Helpers common to all figures."""

import io
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_WINDOW_SHARE = 0.1  # Of a run's length: hides the noise of single iterations, and preserves the initial rise.


def render_png(figure: Figure, dpi: int = 100) -> bytes:
    """Render `figure` as a PNG file."""
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=dpi)
    return buffer.getvalue()


def render_pdf(figure: Figure) -> bytes:
    """Render `figure` as a PDF file with TrueType fonts, since IEEE and ACM reject matplotlib's default Type 3."""
    import matplotlib

    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(buffer := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return buffer.getvalue()


def escape_label(text: str) -> str:
    """Escape the dollar signs in a user's text, which matplotlib would parse as a formula."""
    return text.replace("$", r"\$")


def smooth_curve(values: np.ndarray) -> np.ndarray:
    """Compute a centred moving average. The window narrows towards the start, where a learning curve is steep."""
    index = np.arange(len(values))
    radius = np.minimum(index // 2, round(_WINDOW_SHARE * len(values) / 2))
    start, stop = index - radius, np.minimum(index + radius + 1, len(values))
    totals = np.concatenate([[0], values.cumsum()])
    return (totals[stop] - totals[start]) / (stop - start)


def plot_smoothed(axes: Axes, steps: np.ndarray, values: np.ndarray) -> None:
    """Plot a smoothed learning curve over its raw values in grey, ignoring NaN."""
    steps, values = steps[np.isfinite(values)], values[np.isfinite(values)]
    axes.plot(steps, values, color="0.8", linewidth=0.8)
    axes.plot(steps, smooth_curve(values), color="black", marker="." if len(values) == 1 else "", label="training")
