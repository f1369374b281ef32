"""Draws losses, curves and fuzzy rules as PNG files. matplotlib is slow to import, so only drawing imports it."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..learning.learners.fuzzy import Rule
from .files import write_whole
from .model import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Curve = tuple[Sequence[float], Sequence[float]]
"""The x and the y of each point."""

_MAX_PANELS = 12


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def _save(figure: "Figure", path: Path) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    write_whole(path, picture.getvalue())


def plot_losses(model: Model, path: Path) -> None:
    """Draw a model's training loss against the steps."""
    figure = _figure(7, 4)
    axes = figure.subplots()
    steps, losses = zip(*model.report.losses, strict=True)
    axes.plot(steps, losses, marker=".")
    axes.set(xlabel="Step", ylabel="Loss", yscale="log" if min(losses) > 0 else "linear")
    axes.set_title(f"{model.learner.name}, {model.report.protocol} protocol")
    axes.grid(alpha=0.3)
    _save(figure, path)


def plot_curves(panels: dict[str, dict[str, Curve]], score: str, path: Path) -> None:
    """Draw named curves of one score, in a panel for each named x axis."""
    figure = _figure(2 + 4.5 * len(panels), 4)
    (row,) = figure.subplots(1, len(panels), squeeze=False, sharey=True)
    for axes, (x_label, curves) in zip(row, panels.items(), strict=True):
        for label, curve in curves.items():
            axes.plot(*curve, label=label)
        axes.set(xlabel=x_label, ylabel=score.replace("_", " "))
        axes.grid(alpha=0.3)
        axes.legend()
    _save(figure, path)


def plot_beside(panels: dict[str, tuple[np.ndarray, np.ndarray]], path: Path) -> None:
    """Draw true points above recovered ones, in the same colours, with a column for each name."""
    figure = _figure(3 * len(panels), 6)
    columns = figure.subplots(2, len(panels), squeeze=False).T
    for (above, below), (name, (truth, guess)) in zip(columns, panels.items(), strict=True):
        for axes, points, title in ((above, truth, "True"), (below, guess, name)):
            axes.scatter(*points.T, c=truth[:, 1], s=12)
            axes.set(title=title, xticks=[], yticks=[])
    _save(figure, path)


def plot_memberships(rules: Sequence[Rule], path: Path) -> None:
    """Draw each rule's membership function, in a panel for each of the most telling inputs. Used rules are darker."""
    fractions = np.array([rule.share for rule in rules])
    darkness = 0.05 + 0.7 * fractions / (fractions.max() or 1)
    by_input = list(zip(*(rule.conditions for rule in rules), strict=True))
    weights = [fractions @ [condition.weight for condition in conditions] for conditions in by_input]
    shown = [by_input[index] for index in sorted(np.argsort(weights)[-_MAX_PANELS:])]
    across = math.ceil(math.sqrt(len(shown)))
    down = math.ceil(len(shown) / across)
    figure = _figure(4 * across, 2.6 * down)
    for place, conditions in enumerate(shown):
        axes = figure.add_subplot(down, across, place + 1)
        low, high = np.quantile([condition.centre for condition in conditions], [0.05, 0.95])
        margin = 2 * np.median([condition.width for condition in conditions])
        x = np.linspace(low - margin, high + margin, 200)
        for condition, alpha in zip(conditions, darkness, strict=True):
            axes.plot(x, np.exp(-np.square((x - condition.centre) / condition.width) / 2), "C0", alpha=alpha)
        axes.set_xlabel(conditions[0].feature, parse_math=False)
        axes.set(ylabel="Membership", ylim=(0, 1.05))
    _save(figure, path)
