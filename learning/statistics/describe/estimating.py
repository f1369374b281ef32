"""Estimates a Table 1 from noisy sums, with intervals and tests that allow for the noise.

Each array's first axis has the `replicas`, so a figure's spread along it is its noise. The last axis has all rows, and
then each group.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from ....schemas.errors import InputError
from ..cells.noise import is_clear, margin, replicas
from ..language.columns import Columns, Factor
from ..language.syntax import Expression, Name, shown, unwrapped
from ..results import NORMAL_QUANTILE, Basis
from .comparisons import MIN_EXPECTED, Comparison
from .reading import is_date, table_places
from .table import QUARTILES, Cell, Described, Description, codes_of

EDGES = np.round(np.sinh(np.linspace(-3.5, 3.5, 31)) * 64) / 64
"""Those of the histogram. The bins are narrowest at a column's centre."""

_MIN_SKEW = 3
_TEST = "Wald test with the noise"


class PrivateNumber(NamedTuple):
    """A column whose range and bins are taken from the cards, which are public."""

    places: tuple[int, int, int]
    low: float
    high: float
    edges: np.ndarray
    """In the user's units, with the ends of the range."""
    has_gaps: bool
    is_date: bool

    @classmethod
    def of(cls, columns: Columns, expression: Expression) -> Self:
        name = unwrapped(expression)
        variable = columns.variable(name.name) if isinstance(name, Name) else None
        if not variable or not (quantity := variable.quantity):
            cause = f"{shown(expression)} is not a column, so no card gives its range."
            raise InputError(cause, remedy="Cut it into groups, as in cut(x, [1, 10]), or ask for an exact result.")
        middle = (quantity.low + quantity.high) / 2
        reach = max(quantity.high - middle, quantity.unit / 1024)
        low, high = middle - reach, middle + reach
        centre, unit = quantity.origin, quantity.typical / 2
        above, below = high - centre, centre - low
        if max(above, below) > _MIN_SKEW * min(above, below):
            # Most of a skewed column's values lie close together, on the short side of its mean.
            centre, unit = centre + float(np.sign(below - above)) * unit / 2, unit / 2
        unit = max(unit, quantity.unit / 1024)
        scaled = (columns.standardised(variable.name, *each) for each in [(middle, reach), (centre, unit)])
        places = (columns.has_value(name), next(scaled), next(scaled))
        edges = np.array([low, *(centre + unit * EDGES), high]).clip(low, high)
        return cls(places, low, high, edges, variable.has_gaps, is_date(columns, name))


class _Estimate(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, copies: np.ndarray, low: float, high: float, is_shown: np.ndarray | bool = True) -> Self:
        ends = (copies[0] + sign * margin(copies) for sign in (0, -1, 1))
        return cls(*(np.where(is_shown, each.clip(low, high), np.nan) for each in ends))

    @classmethod
    def of_count(cls, copies: np.ndarray) -> Self:
        return cls(*(each.round() for each in cls.of(copies, 0, np.inf)))


def _cells(estimates: Mapping[str, _Estimate]) -> list[Cell]:
    cells = []
    for slot in range(len(estimates["count"].value)):
        figures, intervals = {}, {}
        for key, (value, low, high) in estimates.items():
            kind = int if key in ("count", "missing") else float
            figures[key] = kind(value[slot]) if np.isfinite(value[slot]) else None
            if np.isfinite(high[slot]):
                intervals[key] = kind(low[slot]), kind(high[slot])
        cells.append(Cell(figures, intervals))
    return cells


def _with_overall(by_group: np.ndarray, has_groups: bool) -> np.ndarray:
    return np.concatenate([by_group.sum(-1, keepdims=True), by_group], -1) if has_groups else by_group


def _consistent(cells: np.ndarray, can_have: np.ndarray) -> np.ndarray:
    """Return tables that all add up to the same group sizes, by least squares. Cells that no row `can_have` are 0."""
    cells = cells * can_have[..., None]
    terms = can_have.sum(1)[:, None]
    totals = cells.sum(2)
    sizes = (totals / terms).sum(1, keepdims=True) / (1 / terms).sum()
    return cells + can_have[..., None] * ((sizes - totals) / terms)[:, :, None]


def read_private(
    chosen: Mapping[str, Factor | PrivateNumber],
    groups: Factor | None,
    released: Mapping[str, np.ndarray],
    basis: Basis,
) -> Description:
    places = table_places(chosen)
    can_have = np.zeros(released["cells"].shape[:2])
    for name, column in chosen.items():
        can_have[places[name], : len(column.levels) if isinstance(column, Factor) else 1] = 1
        can_have[places[name], -1] = column.has_gaps
    counts = _with_overall(_consistent(replicas(released, "cells"), can_have), bool(groups))
    sizes = counts[:, 0].sum(1)
    factors = sum(isinstance(each, Factor) for each in chosen.values())
    sums = [replicas(released, name) for name in ("powers", "bins") if name in released]
    columns = []
    with np.errstate(divide="ignore", invalid="ignore"):
        for name, column in chosen.items():
            table = counts[:, places[name]]
            if isinstance(column, Factor):
                columns.append(_factor(name, column, table, sizes))
            else:
                own = (_with_overall(each[:, :, places[name] - factors].mT, bool(groups)) for each in sums)
                columns.append(_number(name, column, table, *own))
    totals = _cells({"count": _Estimate.of_count(sizes)})
    return Description(basis, groups.name if groups else None, groups.levels if groups else (), totals, columns)


def _factor(name: str, factor: Factor, table: np.ndarray, sizes: np.ndarray) -> Described:
    counts = table[:, : len(factor.levels)]
    known = counts.sum(1)
    gaps = {"missing": _Estimate.of_count(table[:, -1])}
    levels = {}
    for place, level in enumerate(factor.levels):
        percent = _Estimate.of(100 * counts[:, place] / sizes, 0, 100, is_clear(sizes))
        levels[level] = _cells({"count": _Estimate.of_count(counts[:, place]), "percent": percent} | gaps)
    shares = counts / known[:, None]
    as_number = None
    if (codes := codes_of(factor)) is not None:
        mean = _Estimate.of(codes @ shares, codes.min(), codes.max(), is_clear(known))
        as_number = _cells({"count": _Estimate.of_count(known), "mean": mean} | gaps)
    pooled = shares[0, :, 0]
    if len(pooled) < 2 or known.shape[1] < 3 or not is_clear(known).all():
        return Described(name, levels, as_number, Comparison())
    pooled = pooled.clip(0) / pooled.clip(0).sum()
    sampling = (np.diag(pooled) - np.outer(pooled, pooled))[1:, 1:] / known[0, 1:, None, None]
    comparison = _wald_test(shares[:, 1:, 1:], sampling, shares[0, 1, 1:] * (1 - shares[0, 1, 1:]))
    is_rough = bool(pooled.min() * known[0].min() < MIN_EXPECTED)
    return Described(name, levels, as_number, comparison._replace(is_rough=is_rough))


def _number(name: str, number: PrivateNumber, table: np.ndarray, powers: np.ndarray, bins: np.ndarray) -> Described:
    known = table[:, 0]
    reach = (number.high - number.low) / 2
    scaled_mean = powers[:, 0] / known
    means = number.low + reach * (1 + scaled_mean)
    variances = reach**2 * ((1 + powers[:, 1] / known) / 2 - scaled_mean**2) * known / (known - 1)
    is_shown = is_clear(known) & (known[0] >= 4 * powers[1:, 0].std(0))
    variance = _Estimate.of(variances, 0, reach**2, is_shown)
    # A deviation that the noise cannot tell from zero has only its interval.
    has_spread = variances[0] > margin(variances)
    estimates = {
        "count": _Estimate.of_count(known),
        "missing": _Estimate.of_count(table[:, -1]),
        "mean": _Estimate.of(means, number.low, number.high, is_shown),
        "sd": _Estimate(*np.sqrt([np.where(has_spread, variance.value, np.nan), variance.low, variance.high])),
    }
    estimates |= {key: _quartile(bins, known, number.edges, part / 4) for part, key in enumerate(QUARTILES, 1)}
    comparison = Comparison()
    if known.shape[1] > 2 and is_shown.all():
        within = np.where(has_spread, variance.value, variance.high)[1:]
        comparison = _wald_test(
            means[:, None, 1:], (within / known[0, 1:])[:, None, None], estimates["sd"].value[1:] ** 2
        )
    limits = (number.low, number.high)
    return Described(name, {}, _cells(estimates), comparison, is_date=number.is_date, limits=limits)


def _quartile(bins: np.ndarray, known: np.ndarray, edges: np.ndarray, share: float) -> _Estimate:
    """Return a quantile of a noisy histogram. Its interval takes in whole bins, so it holds for ties too."""
    bins = bins + (known - bins.sum(1))[:, None] / bins.shape[1]
    below = bins.cumsum(1)[:, :-1] / known[:, None]
    errors = NORMAL_QUANTILE * below[1:].std(0) + 1 / known[0]
    ends = []
    for shares, error in zip(below[0].T, errors.T, strict=True):
        rising = np.r_[0, _rising(shares).clip(0, 1), 1]
        error = np.r_[0, error, 0]
        low = edges[np.flatnonzero(rising + error < share).max(initial=0)]
        high = edges[np.flatnonzero(rising - error > share).min(initial=len(edges) - 1)]
        ends.append((np.interp(share, rising, edges), low, high))
    is_shown = is_clear(known) & (errors.max(0) < 0.25)
    return _Estimate(*np.where(is_shown, np.array(ends).T, np.nan))


def _rising(values: np.ndarray) -> np.ndarray:
    """Return the middle between the lowest rising sequence above some values and the highest below them."""
    return (np.maximum.accumulate(values) + np.minimum.accumulate(values[::-1])[::-1]) / 2


def _wald_test(estimates: np.ndarray, sampling: np.ndarray, variances: np.ndarray) -> Comparison:
    """Test whether the groups have the same [replicas, figures, groups], given each one's sampling covariance.

    Two groups with one figure also get their standardised difference, if their `variances` are known.
    """
    from scipy import special

    _, figures, groups = estimates.shape
    noise = np.array([np.atleast_2d(np.cov(estimates[1:, :, group].T)) for group in range(groups)])
    precisions = np.linalg.pinv(sampling + noise, hermitian=True)
    values = estimates[0].T[..., None]
    gaps = values - np.linalg.pinv(precisions.sum(0), hermitian=True) @ (precisions @ values).sum(0)
    statistic = float((gaps.mT @ precisions @ gaps).sum())
    has_difference = (figures, groups) == (1, 2) and (variances > 0).all()
    smd = float(np.ptp(values) / np.sqrt(variances.mean())) if has_difference else None
    return Comparison(_TEST, statistic, float(special.chdtrc(figures * (groups - 1), statistic)), smd)
