"""Draws the charts of a result: forest plots and curves."""

import io
import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...learning.statistics.results import Chart, Curves, Forest, Result, figure
from ...schemas.errors import InputError
from ..files import write_whole
from ..plots import MAX_LABEL, label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_INK = "#1d5fa8"
_STYLES = ("-", "--", "-.", ":")
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
_MAX_MARKED_POINTS = 12
_SETTINGS = {
    "text.parse_math": False,  # a label with dollar signs stays text
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def as_svg(chart: Chart) -> bytes:
    return _picture([chart], "svg")


def plot(result: Result, path: str | os.PathLike[str]) -> None:
    """Draw a result's charts side by side, as a PNG file."""
    if not result.charts():
        raise InputError("This result has nothing to draw.", field="plot")
    write_whole(Path(path), _picture(result.charts(), "png"))


def _picture(charts: Sequence[Chart], file_format: str) -> bytes:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    widths, heights = zip(*map(_size, charts), strict=True)
    picture = io.BytesIO()
    with rc_context(_SETTINGS), warnings.catch_warnings():  # pyright: ignore[reportArgumentType]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser draws an SVG's text in its own fonts
        drawing = Figure(figsize=(sum(widths), max(heights)), layout="constrained")
        (row,) = drawing.subplots(1, len(charts), squeeze=False, width_ratios=widths)
        for axes, chart in zip(row, charts, strict=True):
            if isinstance(chart, Forest):
                _draw_forest(axes, chart)
            else:
                _draw_curves(axes, chart)
        drawing.savefig(picture, format=file_format, dpi=150)
    return picture.getvalue()


def _size(chart: Chart) -> tuple[float, float]:
    if isinstance(chart, Forest):
        return 8, 0.9 + 0.3 * len(chart.labels)
    return (4.6, 4.4) if chart.diagonal else (7.5, 4.2)


def _draw_forest(axes: "Axes", chart: Forest) -> None:
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

    places = np.arange(len(chart.labels))
    ends = np.array([chart.estimates, chart.lows, chart.highs], float)
    estimates, lows, highs = ends.clip(1e-30, 1e30) if chart.are_ratios else ends
    axes.axvline(1 if chart.are_ratios else 0, color="#888888", linewidth=0.8)
    axes.hlines(places, lows, highs, color=_INK)
    axes.plot(estimates, places, "s", color=_INK, markersize=5)
    if chart.are_ratios:
        axes.set_xscale("log")
        decades = math.log10(max(highs.max(), 1) / min(lows.min(), 1))
        if decades > 0.7:
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 3 else (1,)))
        else:
            axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5]))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.set_yticks(places, map(label, chart.labels))
    axes.set(xlabel=label(chart.axis_label), ylim=(len(places) - 0.5, -0.5))
    intervals = [f"{figure(estimate)} ({figure(low)} to {figure(high)})" for estimate, low, high in ends.T]
    beside = axes.secondary_yaxis("right")
    beside.set_yticks(places, intervals)
    for each in (axes, beside):
        each.tick_params(axis="y", length=0)
        each.spines[["left", "right"]].set_visible(False)


def _draw_curves(axes: "Axes", chart: Curves) -> None:
    drawn = []
    for number, line in enumerate(chart.lines):
        colour = _COLOURS[number % len(_COLOURS)]
        style = _STYLES[number // len(_COLOURS) % len(_STYLES)]
        marker = "o" if len(line.x) <= _MAX_MARKED_POINTS and not chart.steps else ""
        shape = "steps-post" if chart.steps else "default"
        drawn += axes.plot(line.x, line.y, style, color=colour, marker=marker, markersize=3, drawstyle=shape)
        lows, highs = np.array([line.low, line.high], float)
        if len(lows) and not chart.diagonal:
            step = "post" if chart.steps else None
            axes.fill_between(line.x, lows, highs, step=step, color=colour, alpha=0.15, linewidth=0)
        elif len(lows):
            axes.vlines(line.x, lows, highs, color=colour, alpha=0.5, linewidth=1)
    if chart.diagonal:
        # A rare outcome's calibration would be a speck in the corner.
        top = min(1, 1.1 * max((max(*line.x, *line.y, 1e-6) for line in chart.lines if len(line.x)), default=1))
        axes.axline((0, 0), slope=1, color="#888888", linewidth=0.8, linestyle="--")
        axes.set(xlim=(0, top), ylim=(0, top), aspect="equal")
    else:
        axes.set(xlim=(0, None), ylim=(0, 1.01))
    axes.set(xlabel=label(chart.x_label), ylabel=label(chart.y_label))
    axes.set_title(label(chart.title, MAX_LABEL * (1 if chart.diagonal else 2)), fontsize="medium")
    axes.grid(alpha=0.25)
    if len(chart.lines) > 1:
        axes.legend(drawn, [label(line.label) for line in chart.lines], frameon=False)
