"""Kaplan-Meier curves on shares, at a bounded number of event times.

With n rows at risk at a time, and d events there, the log of the curve is the running sum of log(n - d) - log(n).
Greenwood's variance of that log is the running sum of d / (n (n - d)).

A row is *counted* if the disclosure limits look at it: if it is someone else's, or if its group has no such row.
"""

import math
from dataclasses import dataclass

import numpy as np

from ....sharing import ops, precise
from ....sharing.blocks import cut, map_rows
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from ....sharing.sorting import partition_order
from ..base import Cohort
from .columns import CELL_BYTES, Block, is_positive, masked, moved
from .follow_up import Timeline
from .runs import Runs

LOG_SHIFT = 14
"""The log of a curve is stored times 2 to this power."""
VARIANCE_SHIFT = 20
LOG_OF_ZERO = -32
"""What stands for the log's fall where all who are left have the event."""
SPARE_POINTS = 4
"""Rounding and the median can give a curve this many more points than it is thinned to."""

_BITS = 30
_RATE_SHIFT = 8
_RATE_BITS = 16 + _RATE_SHIFT
_TERMS_BYTES = 2400
_MARKS_BYTES = 400


def log_of_half(rows: int) -> float:
    """Return the stored log at which a curve has halved. It allows for rounding, since a curve may be just 1/2."""
    rounding = 1e-7 * (4 + math.sqrt(rows))
    return math.ceil(math.ldexp(-0.6931471805599453 + rounding, LOG_SHIFT + 16)) / 2**16


def _tallies(block: Block) -> Block:
    members = precise.fine(block["members"], 0, 1)
    events = precise.fine(block["events"], 0, 1)[:, None]
    kinds = ops.concatenate([events, precise.fine(block["weights"], 0, 1) - events])
    both = ops.concatenate([kinds, kinds * block["is_foreign"][:, None]])
    return {"tallies": precise.matmul(members.mT, both, members.shape[0])[None]}


@dataclass(frozen=True)
class _Counter:
    rows: int

    def totals(self, tallies: Array) -> Block:
        sums = precise.total(tallies, 0, self.rows)
        of_all, of_others = sums[:, :2], sums[:, 2:]
        is_own = 1 - is_positive(of_others.sum(1), self.rows)
        counted = of_others + precise.product(is_own[:, None], of_all)
        return {
            "rows": of_all.sum(1),
            "events": of_all[:, 0],
            "counted_events": counted[:, 0],
            "counted_censored": counted[:, 1],
            "is_own": is_own,
        }


def _counts(block: Block, is_own: Array) -> Block:
    members = precise.fine(block["members"], 0, 1)
    in_own_group = precise.matmul(members, precise.whole(is_own, 1)[:, None], 1)[:, 0]
    weights, events = (precise.fine(each, 0, 1) for each in (block["weights"][:, 0], block["events"]))
    is_counted = precise.whole(in_own_group + weights * block["is_foreign"], 1)
    counted = masked({"counted_events": events, "counted_censored": weights - events}, is_counted)
    return counted | {"leaving": weights, "events": events}


class Census:
    """A cohort's rows by group, event and censoring."""

    def __init__(self, cohort: Cohort, members: Stored, events: Stored) -> None:
        engine = cohort.engine
        rows = {"members": members, "events": events, "weights": cohort.weights}
        rows["is_foreign"] = cohort.is_foreign.astype(np.int64)
        row_bytes = CELL_BYTES * (4 + members.shape[1])
        tallies = map_rows(engine, _tallies, rows, row_bytes=row_bytes)["tallies"]
        self.totals = engine.run(_Counter(len(cohort)).totals, tallies)
        """For each group, its "rows" and "events", and its "counted_events" and "counted_censored"."""
        self.by_row = map_rows(engine, _counts, rows, self.totals.pop("is_own"), row_bytes=row_bytes)
        """The same for each row, with "leaving" for 1 in the cohort."""


@dataclass(frozen=True)
class _Curves:
    """The circuits for arrays by tie."""

    rows: int
    groups: int
    points: int

    def classify(self, block: Block) -> Block:
        group = precise.fine(block["group"], 0, self.groups)
        is_padding = precise.whole(block["is_padding"], 1)
        return {
            "group": group + precise.product(is_padding, self.groups - group),
            "has_event": is_positive(block["events"], self.rows),
        }

    def rates(self, event_times: Array) -> Block:
        """Return the share of each group's event times that are points."""
        count = precise.fine(event_times, 0, self.rows)
        share = precise.reciprocal(count + 1, 1, self.rows + 1, _BITS) * (self.points + 1)
        has_room = ops.negative(count - (self.points + 0.5), 0.25)
        rate = precise.rounded(share + precise.product(has_room, 1 - share), _RATE_BITS)
        return {"rate": precise.shifted(precise.fine(rate, 0, 1), _RATE_SHIFT)}

    def terms(self, block: Block) -> Block:
        at_risk, events = (precise.fine(block[name], 0, self.rows) for name in ("at_risk", "events"))
        both = ops.concatenate([at_risk[None], (at_risk - events)[None]], 0)
        is_zero = 1 - is_positive(both, self.rows)
        both = precise.fine(both + is_zero, 0, self.rows)
        high = max(self.rows, 2)
        logs = precise.log(both, 1, high, _BITS)
        inverses = precise.reciprocal(both, 1, high, _BITS)
        fall = precise.product(precise.whole(block["has_event"], 1), logs[1] - logs[0] + is_zero[1] * LOG_OF_ZERO)
        hazard = precise.product(precise.whole(events, self.rows), inverses[0], 1.01)
        return {
            "log": precise.shifted(fall, LOG_SHIFT),
            "variance": precise.shifted(precise.product(hazard, inverses[1], 1.02), VARIANCE_SHIFT),
        }

    def marks(self, block: Block) -> Block:
        """Mark the event times at which the later ones, times the rate, pass a whole number. And mark the median."""
        has_event = precise.whole(block["has_event"], 1)
        rate = precise.fine(block["rate"], _RATE_SHIFT, 1)
        later_times = precise.whole(block["event_times"], self.rows) - has_event
        to_whole = _to_next_whole(precise.product(later_times, rate, self.points + SPARE_POINTS))
        is_due = ops.negative(to_whole - rate, 2.0**-_RATE_BITS)
        logs = ops.concatenate([block["log"][None], (block["log"] - block["fall"])[None]], 0)
        is_above_half = ops.negative(log_of_half(self.rows) - precise.fine(logs, 0, 2**26))
        is_median = is_above_half[1] - is_above_half[0]
        return {"is_padding": 1 - precise.product(has_event, is_due + is_median - is_due * is_median, 1)}


def _to_next_whole(x: Array) -> Array:
    """Return how far it is up to a whole number."""
    if isinstance(x, np.ndarray):
        return np.ceil(x) - x
    to_nearby = precise.fine(precise.rounded(x, 0) - x, 0, 1)
    return to_nearby + ops.negative(to_nearby, 2.0**-_RATE_BITS)


def curve_points(engine: Engine, timeline: Timeline, census: Census, points: int) -> Values:
    """Return each group's curve at its event times, or at about `points` of them that are evenly spread.

    The points come first, by group and time, and then rows that say "is_padding". A point has its "group", "time" and
    "next_time", the census's counts at that time, those counts from there on ("..._ahead"), and the "log", "variance"
    and "events_so_far".
    """
    rows = len(timeline.groups)
    curves = _Curves(rows, timeline.group_count, points)
    counts = timeline.ties.totals(timeline.in_order(census.by_row))
    known = {"group": timeline.by_tie["group"], "is_padding": timeline.ties.is_padding, "events": counts["events"]}
    classes = map_rows(engine, curves.classify, known, row_bytes=2 * CELL_BYTES)
    has_event = {"has_event": classes["has_event"]}
    groups = Runs(engine, [timeline.group_key(classes["group"])], most=timeline.group_count + 1)

    ahead = groups.sums_ahead(counts | has_event)
    at_risk = {"at_risk": ahead["leaving"], "events": counts["events"]}
    terms = map_rows(engine, curves.terms, at_risk | has_event, row_bytes=_TERMS_BYTES)
    sums = groups.sums_so_far(terms | {"events_so_far": counts["events"]})

    rates = groups.without_padding(engine.run(curves.rates, groups.totals(has_event)["has_event"]))
    grounds = groups.spread(rates) | {"event_times": ahead.pop("has_event"), "log": sums["log"], "fall": terms["log"]}
    marks = map_rows(engine, curves.marks, grounds | has_event, row_bytes=_MARKS_BYTES)

    table = timeline.by_tie | marks | counts | sums | {f"{name}_ahead": each for name, each in ahead.items()}
    in_front = moved(engine, partition_order(engine, marks["is_padding"]), table)
    return cut(in_front, slice(timeline.group_count * (points + SPARE_POINTS)))
