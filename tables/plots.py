"""Draws losses, curves, fuzzy rules and the effects of trees as PNG files.

matplotlib is slow to import, so only drawing imports it.
"""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..learning.learners.fuzzy import Rule
from ..learning.learners.trees import Trees
from ..learning.learners.trees.effects import Effect
from .explaining import forest
from .files import write_whole
from .model import Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Curve = tuple[Sequence[float], Sequence[float]]
"""The x and the y of each point."""

_EFFECTS = "The effects of the leading columns"
_MAX_PANELS = 12
_MAX_CATEGORIES = 16
_MAX_OUTPUTS = 10
MAX_LABEL = 45
_MAX_TICK_LABEL = 24


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def _grid(panels: int) -> tuple[int, int]:
    """Return the rows and columns of a nearly square grid that holds this many panels."""
    across = math.ceil(math.sqrt(panels))
    return math.ceil(panels / across), across


def _save(figure: "Figure", path: Path) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    write_whole(path, picture.getvalue())


def model_subject(model: Model) -> str:
    """Return what `plot_model` draws of a model, or nothing if it has nothing to draw."""
    if isinstance(model.learner, Trees) and model.parameters is not None:
        return _EFFECTS
    return "The loss against the steps" if model.report.losses else ""


def plot_model(model: Model, path: Path) -> None:
    """Draw the effects of trees, or any other model's losses."""
    if model_subject(model) == _EFFECTS:
        trees = forest(model)
        plot_effects(trees.effects(), trees.score_name, path)
    else:
        plot_losses(model, path)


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
        for name, curve in curves.items():
            axes.plot(*curve, label=name)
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
    down, across = _grid(len(shown))
    figure = _figure(4 * across, 2.6 * down)
    for place, conditions in enumerate(shown):
        axes = figure.add_subplot(down, across, place + 1)
        low, high = np.quantile([condition.centre for condition in conditions], [0.05, 0.95])
        margin = 2 * np.median([condition.width for condition in conditions])
        x = np.linspace(low - margin, high + margin, 200)
        for condition, alpha in zip(conditions, darkness, strict=True):
            axes.plot(x, np.exp(-np.square((x - condition.centre) / condition.width) / 2), "C0", alpha=alpha)
        axes.set_xlabel(label(conditions[0].feature), parse_math=False)
        axes.set(ylabel="Membership", ylim=(0, 1.05))
    _save(figure, path)


def plot_effects(effects: Sequence[Effect], score: str, path: Path) -> None:
    """Draw the columns' importance, and the effect of each of the most important, all on one scale."""
    shown = effects[: _MAX_PANELS - 1]
    down, across = _grid(len(shown) + 1)
    figure = _figure(4 * across, 3 * down)
    ranking = figure.add_subplot(down, across, 1)
    ranking.barh(range(len(shown)), [100 * effect.importance for effect in shown])
    columns = [label(effect.column, _MAX_TICK_LABEL) for effect in shown]
    ranking.set_yticks(range(len(shown)), columns, parse_math=False)
    ranking.set(xlabel="Importance, %", ylim=(len(shown) - 0.4, -0.6))
    first = None
    for place, effect in enumerate(shown, 1):
        axes = figure.add_subplot(down, across, place + 1, sharey=first)
        (_draw_steps if effect.is_number else _draw_categories)(axes, effect)
        axes.set_xlabel(label(effect.column), parse_math=False)
        axes.grid(alpha=0.3)
        if first is None or place % across == 0:
            axes.set_ylabel(label(score), parse_math=False)
        first = first or axes
    if first and len(shown[0].scores) > 1:
        outputs = [label(output, _MAX_TICK_LABEL) for output in list(shown[0].scores)[:_MAX_OUTPUTS]]
        legend = figure.legend(first.lines[: len(outputs)], outputs, loc="outside upper center", ncols=5)
        for text in legend.get_texts():
            text.set_parse_math(False)
    _save(figure, path)


def label(text: str, length: int = MAX_LABEL) -> str:
    """Return a label that fits, without control characters. XML allows none, and matplotlib's warnings print them."""
    text = "".join(char if char.isprintable() else " " for char in text)
    return text if len(text) <= length else f"{text[: length - 3]}..."


def _draw_steps(axes: "Axes", effect: Effect) -> None:
    """Draw a number's effect, and that of a missing cell as a dotted line."""
    thresholds = np.array(effect.thresholds or [0.0])
    margin = 0.05 * (np.ptp(thresholds) or abs(thresholds[0]) or 1)
    edges = np.r_[thresholds[0] - margin, effect.thresholds, thresholds[-1] + margin]
    if effect.is_date:
        edges = (edges * 24).astype("datetime64[h]")
        axes.tick_params("x", labelrotation=30)
    by_output = list(effect.scores.values())[:_MAX_OUTPUTS]
    for scores in by_output:
        axes.step(edges, [scores[0], *scores[: len(edges) - 1]])
    if len(effect.values) == len(edges):
        for line, scores in zip(list(axes.lines), by_output, strict=True):
            axes.axhline(scores[-1], linestyle=":", color=line.get_color())
        axes.set_title("dotted: missing", fontsize="small", loc="right")


def _draw_categories(axes: "Axes", effect: Effect) -> None:
    """Draw the categories whose scores lie furthest from the middle."""
    scores = np.array(list(effect.scores.values())[:_MAX_OUTPUTS])
    distances = np.abs(scores - np.median(scores, axis=1, keepdims=True)).max(0)
    places = np.sort(np.argsort(-distances, kind="stable")[:_MAX_CATEGORIES])
    axes.plot(scores[:, places].T, "o")
    labels = [label(effect.values[place], _MAX_TICK_LABEL) for place in places]
    axes.set_xticks(range(len(places)), labels, rotation=45, ha="right", parse_math=False)
