"""The submitter's side of `survival`: curves with their intervals, medians, and the tables that show them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ...privacy.disclosure import MIN_GROUP_ROWS
from ..language.columns import Factor
from ..results import CONFIDENCE, NORMAL_QUANTILE, WITHHELD, Basis, Chart, Curves, Line, Result, Table, figure
from .chi_square import ChiSquare, keys_of
from .follow_up import PlannedFollowUp
from .kaplan_meier import LOG_OF_ZERO, LOG_SHIFT, VARIANCE_SHIFT, log_of_half
from .log_rank import read_log_rank

MAX_POINTS = 2000
"""Of one curve on the submitter's own rows."""

_PRINTED_POINTS = 10
_TIME_DIGITS = 5
_INTERVAL = f"{CONFIDENCE:.0%} CI"
_ALL = "All"


@dataclass(frozen=True)
class Point:
    """A curve at one time."""

    time: float
    survival: float
    conf_low: float
    conf_high: float
    at_risk: int
    """The rows whose time is this or later."""
    events: int
    """Those since the point before."""


@dataclass(frozen=True)
class Curve:
    """One group's figures. A median, or an end of its interval, is None if no point reaches it."""

    group: str | None
    rows: int
    events: int | None
    expected: float | None
    """The events that it would have if all groups survived alike."""
    median: float | None
    """The first point at which the curve is 1/2 or lower."""
    median_after: float | None
    """On other people's rows, the last point at which it is higher. The median lies after that."""
    median_low: float | None
    median_high: float | None
    points: Sequence[Point]

    @property
    def label(self) -> str:
        return _ALL if self.group is None else self.group


def _point(time: float, log: float, variance: float, at_risk: float, events: float) -> Point:
    """Return a point, with Greenwood's interval on the scale of log(-log(survival))."""
    if log < LOG_OF_ZERO + 1:
        return Point(time, 0.0, 0.0, 0.0, round(at_risk), round(events))
    stretch = math.exp(NORMAL_QUANTILE * math.sqrt(variance) / -log) if log < 0 else 1.0
    return Point(time, math.exp(log), math.exp(log * stretch), math.exp(log / stretch), round(at_risk), round(events))


def _crossing(points: Sequence[Point], has_crossed: Callable[[Point], bool]) -> tuple[float | None, float | None]:
    """Return the time of the first point that has crossed, and that of the last point before it."""
    before = 0.0
    for point in points:
        if has_crossed(point):
            return point.time, before
        before = point.time
    return None, before


def read_curves(
    released: Mapping[str, np.ndarray], basis: Basis, planned: PlannedFollowUp, factor: Factor | None, rows: int
) -> "SurvivalResult":
    """Return the result of a job on this many rows."""
    half = math.exp(math.ldexp(log_of_half(rows), -LOG_SHIFT))
    log_rank = read_log_rank(released) if "excess" in released else None
    curves = []
    for number, group in enumerate(factor.levels if factor else [None]):
        own = (released["is_point"] > 0.5) & (np.rint(released["group"]) == number)
        times = map(planned.time.decode, released["time"][own])
        logs = np.ldexp(released["log"][own], -LOG_SHIFT)
        variances = np.ldexp(released["variance"][own], -VARIANCE_SHIFT).clip(0)
        new_events = np.diff(released["events_so_far"][own], prepend=0)
        points = list(map(_point, times, logs, variances, released["at_risk"][own], new_events))
        median, median_after = _crossing(points, lambda point: point.survival <= half)
        low, low_after = _crossing(points, lambda point: point.conf_low <= half)
        high, _ = _crossing(points, lambda point: point.conf_high <= half)
        events = round(released["events"][number])
        curve = Curve(
            group=group,
            rows=round(released["rows"][number]),
            events=events if events >= 0 else None,
            expected=events - float(released["excess"][number]) if log_rank and events >= 0 else None,
            median=median,
            median_after=median_after if basis.limited else None,
            # Between two points of a grid, the interval is widened to be safe.
            median_low=low_after if basis.limited else low,
            median_high=high,
            points=points,
        )
        curves.append(curve)
    is_test_withheld = "excess" in released and released["may_test"].item() < 0.5
    with_rows = [curve for curve in curves if curve.rows]
    by = factor.name if factor else None
    return SurvivalResult(basis, planned.time_name, planned.event.words, by, with_rows, log_rank, is_test_withheld)


def _time(value: float | None, otherwise: str = "not reached") -> str:
    return otherwise if value is None else f"{value:,.{max(_TIME_DIGITS, len(f'{value:.0f}'))}g}"


def _median_cells(curve: Curve) -> list[str]:
    """Return a curve's median and its interval. Beyond the last point of a grid, nothing is known of either."""
    if curve.median_after is None:
        interval = "" if curve.median_low is None else f"{_time(curve.median_low)} to {_time(curve.median_high)}"
        return [_time(curve.median), interval]
    if not curve.points:
        return [WITHHELD, ""]
    after = _time(curve.median_after)
    beyond = f"beyond {_time(curve.points[-1].time)}"
    median = beyond if curve.median is None else f"between {after} and {_time(curve.median)}"
    if curve.median is None and curve.median_low == curve.points[-1].time:
        return [median, ""]
    return [median, f"{_time(curve.median_low)} to {_time(curve.median_high, beyond)}"]


@dataclass(frozen=True)
class SurvivalResult(Result):
    """Kaplan-Meier curves, and the log-rank test if there are several."""

    time: str
    event: str
    by: str | None
    curves: Sequence[Curve]
    log_rank: ChiSquare | None
    is_test_withheld: bool

    records_name = "curves"

    @property
    def title(self) -> str:
        return f"Survival until {self.event}" + (f", by {self.by}" if self.by else "")

    def records(self) -> list[dict[str, Any]]:
        return [{"group": curve.group, **asdict(point)} for curve in self.curves for point in curve.points]

    def figures(self) -> dict[str, Any]:
        test = self.log_rank.figures("logrank") if self.log_rank else dict.fromkeys(keys_of("logrank"))
        groups = [{name: value for name, value in vars(curve).items() if name != "points"} for curve in self.curves]
        return test | {"groups": groups}

    def tables(self) -> list[Table]:
        return [self._summary(), self._points()] if self.records() else [self._summary()]

    def _summary(self) -> Table:
        header = [self.by or "Group", "Rows", "Events", *(["Expected"] if self.log_rank else []), "Median", _INTERVAL]
        rows = []
        for curve in self.curves:
            counts = [f"{curve.rows:,}", WITHHELD if curve.events is None else f"{curve.events:,}"]
            expected = [figure(curve.expected, 4)] if self.log_rank else []
            rows.append([curve.label, *counts, *expected, *_median_cells(curve)])
        return Table(header, rows)

    def _points(self) -> Table:
        rows = []
        for curve in self.curves:
            count = len(curve.points)
            for number in np.linspace(0, count - 1, min(count, _PRINTED_POINTS)).round().astype(int):
                point = curve.points[number]
                interval = f"{point.conf_low:.3f} to {point.conf_high:.3f}"
                rows.append([curve.label, _time(point.time), f"{point.at_risk:,}", f"{point.survival:.3f}", interval])
        header = [self.by or "Group", self.time, "At risk", "Survival", _INTERVAL]
        return Table(header, rows, f"Up to {_PRINTED_POINTS} points of each curve")

    def charts(self) -> list[Chart]:
        lines = []
        for curve in self.curves:
            points = [(0.0, 1.0, 1.0, 1.0), *((p.time, p.survival, p.conf_low, p.conf_high) for p in curve.points)]
            lines.append(Line(curve.label, *zip(*points, strict=True)))
        # Between the points of a grid the curve has fallen, so a level line would be wrong there.
        return [Curves(self.title, self.time, "Survival", lines, steps=not self.basis.limited)]

    def method(self) -> str:
        words = (
            f"Survival over {self.time} until {self.event} was estimated by the Kaplan-Meier method, with "
            f"{CONFIDENCE:.0%} intervals from Greenwood's variance on the log-log scale."
        )
        return words + (f" The categories of {self.by} were compared by the log-rank test." if self.log_rank else "")

    def notes(self) -> list[str]:
        notes = []
        if self.log_rank:
            notes.append(f"Log-rank test: {self.log_rank.in_words()}.")
        elif self.by and not self.is_test_withheld:
            notes.append("There is no log-rank test, since no event happened while two groups were at risk.")
        if any(len(curve.points) >= MAX_POINTS for curve in self.curves):
            notes.append(f"A curve with more than {MAX_POINTS:,} event times is given at about that many.")
        return notes

    def withheld(self) -> list[str]:
        if not self.basis.limited:
            return []
        few = f"1 to {MIN_GROUP_ROWS - 1}"
        sentences = [
            f"A curve is given only at times between which lie at least {MIN_GROUP_ROWS} events. It ends while at "
            f"least {MIN_GROUP_ROWS} rows are left."
        ]
        if any(curve.events is None for curve in self.curves):
            sentences.append(f"A group's number of events is withheld if it has {few} events or censorings.")
        if self.is_test_withheld:
            sentences.append(f"The log-rank test is withheld, since a group has {few} events.")
        return sentences
