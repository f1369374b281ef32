"""Estimates a model's figures from noisy sums, with intervals that allow for the noise.

Each array's first axis has the `replicas`, so a figure's spread along it is its noise.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ....sharing import logistic
from ..cells.noise import is_clear, margin, replicas
from ..language.columns import Factor
from ..results import NORMAL_QUANTILE, Basis, figure
from .options import ModelColumn, ModelFacts
from .performance import Bin, Evaluation, Performance, is_flipped, rate_interval

POWER_WEIGHTS = np.array([0.375, 0.375, 0.375, 1, 1, 0.5, 0.5])
"""Of the count, and then for the error and the target: their values, their squares, and whether they were clipped."""

_MAX_MARGIN = 0.25
"""A figure from 0 to 1 is left out if the noise gives it a wider margin."""
_BIN_SIGNAL = 20
"""A bin for calibration has this many times as many rows as their count has noise."""
_TAIL_SIGNAL = 1.5
_USUAL_EXCESS = 1.0
_LARGE_EXCESS = 7.0
"""By how much a clipped row's square exceeds the limit's, in units of that: in a long tail, and in a very long one."""
_USUAL_TIES = 0.15
"""The bins tie up to this share of the pairs if the risks are spread out, which hardly moves the AUC."""


@dataclass
class _Estimates:
    figures: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    lacks_any: bool = False

    def add(self, key: str, copies: np.ndarray, ends: tuple[float, float], widest: float, other: float = 0.0) -> None:
        """Note a figure, unless its noise has a margin above `widest`. `other` is that of any further uncertainty."""
        noise = float(margin(copies))
        if not noise <= widest:
            self.lacks_any = True
            return
        reach = math.hypot(noise, other)
        self.figures[key], low, high = (float(np.clip(copies[0] + sign * reach, *ends)) for sign in (0, -1, 1))
        self.intervals[key] = low, high

    def add_share(self, key: str, copies: np.ndarray, other: float = 0.0) -> None:
        self.add(key, copies, (0, 1), _MAX_MARGIN, other)

    def add_count(self, key: str, copies: np.ndarray) -> None:
        self.add(key, copies, (0, math.inf), math.inf)
        self.figures[key] = round(self.figures[key])
        self.intervals[key] = math.floor(self.intervals[key][0]), math.ceil(self.intervals[key][1])


def read_private(
    model: ModelFacts, groups: Factor | None, released: Mapping[str, np.ndarray], basis: Basis
) -> Evaluation:
    copies = {name: replicas(released, name) for name in released if f"{name}_noise" in released}
    if "powers" in copies:
        copies["powers"] /= POWER_WEIGHTS
    slots = []
    for place, label in enumerate((None, *(groups.levels if groups else ())), -1):
        sums = {name: each.sum(1) if label is None else each[:, place] for name, each in copies.items()}
        found = _Estimates()
        rows = _rows(sums)
        found.add_count("rows", rows)
        bins = []
        if not is_clear(rows):
            found.lacks_any = True
        elif "powers" in sums:
            clipped = _clipped_shares(copies["powers"].sum(1))
            _of_number(found, model.target, sums["powers"][:, 1:] / rows[:, None], released["scale"], clipped)
        else:
            bins = _of_classes(found, model, sums, rows, released.get("scale"))
        size = int(found.figures.pop("rows"))
        slots.append(Performance(label, size, found.figures, found.intervals, bins, found.lacks_any))
    cautions = []
    if "powers" in copies:
        of_errors, of_targets = (figure(model.target.unit / gain) for gain in released["scale"])
        cautions.append(
            f"Errors were clipped at ±{of_errors}, and targets at {figure(model.target.origin)} ±{of_targets}. The "
            "intervals allow for a long tail beyond that, but not for a few single outliers."
        )
    return Evaluation(basis, model, groups.name if groups else None, slots, cautions)


def _rows(sums: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the number of rows. Where two sums give it, each weighs by its precision."""
    counts = [sums[name][:, 0] for name in ("losses", "powers") if name in sums]
    counts += [sums["histogram"].sum((1, 2))] if "histogram" in sums else []
    return np.average(counts, axis=0, weights=[1 / each[1:].var() for each in counts])


def _clipped_shares(powers: np.ndarray) -> np.ndarray:
    """Return the share of all rows whose error was clipped, and whose target was. It is 0 if it could be just noise."""
    shares = powers[:, -2:] / powers[:, :1].clip(1)
    return shares[0] * (shares[0] > _TAIL_SIGNAL * shares[1:].std(0))


def _of_number(
    found: _Estimates, target: ModelColumn, means: np.ndarray, gains: np.ndarray, clipped: np.ndarray
) -> None:
    error, mean = (means[:, :2] / gains).T
    unbounded = -math.inf, math.inf
    found.add("mean_observed", target.origin + target.unit * mean, unbounded, 2 * target.unit)
    found.add("mean_predicted", target.origin + target.unit * (mean + error), unbounded, 2 * target.unit)

    squared_error, square = ((means[:, 2:4] + clipped * _USUAL_EXCESS) / gains**2).T
    variance = square - mean**2
    found.add("rmse", squared_error, (0, math.inf), squared_error[0])
    is_known = variance[0] > 2 * margin(variance)
    found.add("r2", 1 - squared_error / variance, (-math.inf, 1), 2 * _MAX_MARGIN if is_known else 0)

    # How far the clipped rows lie is unknown, so the intervals reach from no excess to a large one.
    less, more = (np.array([[_USUAL_EXCESS], [_LARGE_EXCESS - _USUAL_EXCESS]]) * clipped / gains**2).tolist()
    if "rmse" in found.figures:
        low, high = found.intervals["rmse"]
        squares = np.array([found.figures["rmse"], max(low - less[0], 0), high + more[0]])
        found.figures["rmse"], low, high = (target.unit * np.sqrt(squares)).tolist()
        found.intervals["rmse"] = low, high
    if "r2" in found.figures:
        low, high = found.intervals["r2"]
        errors, spreads = (each[0] + np.array([-less[n], more[n]]) for n, each in enumerate([squared_error, variance]))
        shifts = errors[:, None] / spreads.clip(variance[0] / 2) - squared_error[0] / variance[0]
        found.intervals["r2"] = low - float(shifts.max()), min(high - float(shifts.min()), 1)


def _of_classes(
    found: _Estimates, model: ModelFacts, sums: Mapping[str, np.ndarray], rows: np.ndarray, edges: np.ndarray | None
) -> list[Bin]:
    wrong, squared, chance = sums["losses"][:, 1:].T / rows
    found.add_share("accuracy", 1 - wrong)
    if edges is None:
        found.add("brier", 2 * squared, (0, 2), 2 * _MAX_MARGIN)
        found.add_share("mean_confidence", chance)
        return []
    found.add_share("brier", squared)
    histogram = sums["histogram"]
    predicted = _mean_risks(sums["risks"] / histogram.sum(1).clip(1), edges)
    if is_flipped(model):
        histogram, predicted, chance = histogram[:, ::-1, ::-1], 1 - predicted[::-1], 1 - chance
    events = histogram[:, 1].sum(1)
    found.add_count("events", events)
    found.add_share("mean_predicted", chance)
    found.add_share("mean_observed", events / histogram.sum((1, 2)))
    if is_clear(histogram.sum(2)).all():
        _add_auc(found, histogram)
    else:
        found.lacks_any = True
    return _bins(histogram, predicted)


def _mean_risks(noisy: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return each bin's mean risk. Where the bin is narrow, its middle says more than the noisy mean does."""
    ends = np.r_[0, logistic.probability(edges), 1]
    middles, spread = (ends[:-1] + ends[1:]) / 2, np.diff(ends) ** 2 / 12
    trust = spread / (spread + noisy[1:].var(0))
    return (middles + trust * (noisy[0] - middles)).clip(ends[:-1], ends[1:])


def _add_auc(found: _Estimates, histogram: np.ndarray) -> None:
    """Note the AUC of [replicas, classes, bins], with DeLong's variance and with what wide bins may hide."""
    sizes = histogram.sum(2, keepdims=True)
    shares = histogram / sizes
    places = (shares.cumsum(2) - shares / 2)[:, ::-1]
    auc = (shares * places)[:, 1].sum(1)
    weights = shares[0].clip(0) / shares[0].clip(0).sum(1, keepdims=True)
    deviations = places[0] - (weights * places[0]).sum(1, keepdims=True)
    sampling = NORMAL_QUANTILE * math.sqrt((weights * deviations**2 / sizes[0]).sum())
    hidden = max(weights[0] @ weights[1] - _USUAL_TIES, 0) / 2
    found.add_share("auc", auc, math.hypot(sampling, hidden))


def _bins(histogram: np.ndarray, predicted: np.ndarray) -> list[Bin]:
    """Return runs of the histogram's bins, each of which stands out from the noise."""
    sizes = histogram.sum(1)

    def is_large(start: int, end: int) -> bool:
        rows = sizes[:, start:end].sum(1)
        return bool(end > start and rows[0] >= _BIN_SIGNAL * rows[1:].std())

    count = sizes.shape[1]
    cuts = [0]
    for end in range(1, count):
        cuts += [end] if is_large(cuts[-1], end) and is_large(end, count) else []
    bins = []
    for start, end in itertools.pairwise([*cuts, count] if is_large(0, count) else []):
        rows = sizes[:, start:end].sum(1)
        rates = histogram[:, 1, start:end].sum(1) / rows
        rate, size = float(rates[0].clip(0, 1)), float(rows[0])
        risk = float(np.average(predicted[start:end], weights=sizes[0, start:end].clip(0)))
        bins.append(Bin(round(size), round(rate * size), risk, rate, *rate_interval(rate, size, float(margin(rates)))))
    return bins
