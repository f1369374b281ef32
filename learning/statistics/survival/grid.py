"""Chooses the points of a curve that may be released, and zeroes all else.

On other people's rows, the points cut each group's rows into *steps*, by time. Exact values of a curve and of its
interval show how many events each step has, so it must have at least 5. The same holds for the rows after the last
point, which may also have none. Each point is the earliest that allows this.

A step's censorings follow from the numbers at risk, and may be few: nobody can tell those rows from its events. But a
group with only 1 to 4 censorings in all has that number withheld, so none of its steps may have any.

That rule goes from one point to the next. To take few rounds, it is first worked out for all pairs of candidates, as a
matrix that leads from each to its successor. Squaring that matrix then doubles the length of the path.

A point's time is that of its last event only if the rows at just that time, and the rest of the step, are no small
cells either. Otherwise it lies halfway to the group's next time, where the curve has the same value.
"""

from dataclasses import dataclass

import numpy as np

from ....sharing import ops, precise
from ....sharing.engine import Engine, Values
from ....sharing.ops import Array
from ....sharing.sorting import partition_order
from ...privacy.disclosure import MIN_GROUP_ROWS
from ..cohorts import is_small
from ..recipes import MAX_VALUE
from .columns import Block, masked, moved

_KINDS = ("counted_events", "counted_censored")
_AS_THEY_ARE = ("group", "log", "variance", "events_so_far")


def _is_enough(counts: Array) -> Array:
    return 1 - ops.negative(counts - (MIN_GROUP_ROWS - 0.5), 0.25)


def _none_is_small(*counts: Array) -> Array:
    """Return 1 where none of some counts of one shape is small."""
    small = is_small(ops.concatenate([each[None] for each in counts], 0))
    return ops.negative(small.sum(0) - 0.5, 0.25)


def _released(points: Block, time: Array, at_risk: Array) -> Block:
    is_point = 1 - precise.whole(points["is_padding"], 1)
    values = {name: points[name] for name in _AS_THEY_ARE} | {"time": time, "at_risk": at_risk}
    bounded = {name: precise.fine(each, 0, MAX_VALUE) for name, each in values.items()}
    return masked(bounded, is_point) | {"is_point": is_point}


def _all_points(points: Block) -> Block:
    return _released(points, points["time"], points["leaving_ahead"])


def all_points(engine: Engine, points: Values) -> Values:
    """Return what is released of `curve_points` on the submitter's own rows."""
    return engine.run(_all_points, points)


@dataclass(frozen=True)
class _Grid:
    """The circuits for arrays of [groups, candidates]."""

    rows: int
    groups: int

    def by_group(self, points: Block) -> Block:
        """Return the bits that bring each group's candidates to the front of a list of its own."""
        offsets = precise.fine(points["group"], 0, self.groups)[None] - np.arange(self.groups)[:, None]
        in_group = ops.negative(offsets - 0.5, 0.25) - ops.negative(offsets + 0.5, 0.25)
        return {"is_padding": 1 - in_group * (1 - precise.whole(points["is_padding"], 1))[None]}

    def _left(self, points: Block, totals: Block) -> list[Array]:
        """Return the events and the censorings that are left at the start, and after each point."""
        columns = ([totals[kind][:, None], points[f"{kind}_ahead"] - points[kind]] for kind in _KINDS)
        return [precise.fine(ops.concatenate(each), 0, self.rows) for each in columns]

    def choose(self, points: Block, totals: Block) -> Block:
        events, censored = self._left(points, totals)
        # Where a group's totals are withheld, nobody can tell how the rest divides.
        may_end = 1 - _none_is_small(events[:, :1], censored[:, :1]) * is_small(events[:, 1:])
        shows_censorings = is_small(censored[:, :1]) * ops.negative(censored[:, 1:] - censored[:, :1] + 0.5, 0.25)
        is_candidate = (1 - precise.whole(points["is_padding"], 1)) * _is_enough((events + censored)[:, 1:])
        is_eligible = precise.rounded(is_candidate * (may_end * (1 - shows_censorings)), 0)

        may_follow = precise.product(_is_enough(events[:, :, None] - events[:, None, 1:]), is_eligible[:, None], 1)
        follows = may_follow * ops.negative(may_follow.cumsum(-1) - 1.5, 0.25)
        path, leaps = follows[:, :1], follows[:, 1:]
        for _ in range((leaps.shape[-1] - 1).bit_length()):
            path = precise.fine(path + precise.matmul(path, leaps, 1), 0, 1)
            leaps = precise.matmul(leaps, leaps, 1)
        return {"is_padding": 1 - path[:, 0]}

    def place(self, points: Block, totals: Block) -> Block:
        at_time = [precise.fine(points[kind], 0, self.rows) for kind in _KINDS]
        left = self._left(points, totals)
        earlier = [each[:, :-1] - each[:, 1:] - own for each, own in zip(left, at_time, strict=True)]
        moves_on = 1 - _is_enough(at_time[0]) * _none_is_small(at_time[1], *earlier)
        half_gap = precise.shifted(precise.fine(points["next_time"] - points["time"], 0, 2 * MAX_VALUE), -1)
        time = points["time"] + precise.rounded(precise.product(moves_on, half_gap), 16)
        return _released(points, time, points["leaving_ahead"] - precise.product(moves_on, points["leaving"]))


def safe_points(engine: Engine, points: Values, totals: Values, most: int, rows: int) -> Values:
    """Return what is released of `curve_points` on other people's rows. No group has more than `most` of them."""
    groups = len(totals["rows"])
    grid = _Grid(rows, groups)
    lists = {name: engine.join([each[None]] * groups, 0) for name, each in points.items()}
    lists = _to_front(engine, lists, engine.run(grid.by_group, points))
    lists = {name: each[:, :most] for name, each in lists.items()}
    # What is released must not show which candidates were passed over.
    lists = _to_front(engine, lists, engine.run(grid.choose, lists, totals))
    return {name: each.reshape(-1) for name, each in engine.run(grid.place, lists, totals).items()}


def _to_front(engine: Engine, lists: Values, marks: Values) -> Values:
    return moved(engine, partition_order(engine, marks["is_padding"]), lists | marks)


@dataclass(frozen=True)
class _Totals:
    rows: int

    def withhold(self, totals: Block) -> Block:
        events, censored = (precise.fine(totals[kind], 0, self.rows) for kind in _KINDS)
        is_shown = _none_is_small(events, censored)
        return {
            "events": precise.product(is_shown, totals["events"] + 1, self.rows + 1) - 1,
            "may_test": ops.negative(is_small(events).sum(0, keepdims=True) - 0.5, 0.25),
        }


def safe_totals(engine: Engine, totals: Values, rows: int) -> Values:
    """Return each group's "events", which are -1 if they would show a small cell, and whether one "may_test" them."""
    return engine.run(_Totals(rows).withhold, totals)
