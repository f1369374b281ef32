"""Each row's time, event and group, and the rows in order of time."""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from ....schemas.errors import InputError
from ....schemas.options import Help
from ....schemas.wire import Index, Record
from ....schemas.wording import phrase
from ....sharing import ops, precise
from ....sharing.blocks import map_rows
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from ....sharing.sorting import sort_order
from ..base import Cohort
from ..language.columns import Columns, Event, Measure, blaming
from ..language.syntax import shown
from ..options import ANALYSIS, CohortOptions
from ..recipes import MAX_VALUE
from .columns import CELL_BYTES, Block, is_positive, moved
from .runs import Key, Runs

_MAX_SPAN = 16
"""In tolerances, how far apart the times of one tie may lie."""
_TIME_BYTES = 256


class FollowUpOptions(CohortOptions):
    """The options of every analysis of survival."""

    time: Annotated[str, Help(ANALYSIS, "COLUMN", 'The time until the event or censoring, such as "left - entered".')]
    event: Annotated[str, Help(ANALYSIS, "COLUMN", 'Whether the event happened, such as "status == 2".')]


class FollowUp(Record):
    """Where the times and events are in `Cohort.values`."""

    time: Index
    event: Index
    tolerance_bits: Annotated[int, Field(ge=0, le=16)]

    @property
    def tolerance(self) -> float:
        """Times that are no further apart than this are tied."""
        return 2.0**-self.tolerance_bits

    def check(self, width: int, further_places: tuple[int, ...]) -> None:
        """Refuse places that `Cohort.values` does not have."""
        if max(self.time, self.event, *further_places) >= width:
            raise InputError("The analysis does not fit its values.")


class PlannedFollowUp(NamedTuple):
    """A `FollowUp`, with what only the submitter and the owners know of it."""

    follow_up: FollowUp
    time: Measure
    event: Event
    time_name: str

    @property
    def words(self) -> str:
        return f"the time {self.time_name} until {self.event.words}"

    def check_ties(self, smeared: np.ndarray) -> None:
        """Raise the error that `Timeline.smeared` calls for."""
        if (smeared > 0.5).any():
            step = self.follow_up.tolerance * abs(self.time.unit)
            raise InputError(
                f"Many values of {shown(self.time_name)} lie within {step:.1g} of the next, so it is unclear which "
                "are tied.",
                remedy="The tables' owners must round the times or correct far ones, and add their tables again.",
            )


def plan_follow_up(options: FollowUpOptions, columns: Columns) -> PlannedFollowUp:
    """Ask for the times and the events."""
    with blaming("time"):
        expression = columns.expression(options.time)
        time = columns.fine(expression)
        error = InputError(
            f"The time {shown(expression)} is negative in some rows.",
            field="time",
            remedy=phrase("Leave those rows out with {where}, or have them corrected."),
        )
        columns.refuse_negative(expression, error)
    with blaming("event"):
        event = columns.event(columns.expression(options.event))
    tolerance_bits = -math.ceil(math.log2(time.tolerance))
    follow_up = FollowUp(time=time.place, event=event.place, tolerance_bits=tolerance_bits)
    return PlannedFollowUp(follow_up, time, event, str(expression))


def members_of(cohort: Cohort, places: tuple[int, ...]) -> Stored:
    """Return [rows, groups], with a bit set for each row of the cohort. With no places, all are in one group."""
    return cohort.values[:, list(places)] if places else cohort.weights


def _group_numbers(block: Block) -> Block:
    members = precise.fine(block["members"], 0, 1)
    groups = members.shape[1]
    return {"group": (members * (np.arange(groups) - groups)).sum(1) + groups}


@dataclass(frozen=True)
class _Spans:
    tolerance: float

    def count_wide(self, block: Block) -> Block:
        span = precise.fine(block["last"] - block["first"], 0, 2 * MAX_VALUE)
        is_wide = ops.negative(_MAX_SPAN * self.tolerance - span, self.tolerance)
        return {"wide": (is_wide * (1 - precise.whole(block["is_padding"], 1))).sum(0, keepdims=True)}


def _any_wide(wide: Array) -> Block:
    return {"smeared": is_positive(wide.sum(0, keepdims=True), MAX_VALUE)}


class Timeline:
    """Rows in order of group and then of time, and which of them are tied. Those outside the cohort come last."""

    def __init__(self, engine: Engine, times: Stored, members: Stored, tolerance: float) -> None:
        """`members` is from `members_of`."""
        self.group_count = members.shape[1]
        """Also the group of the rows outside the cohort."""
        self._engine = engine
        numbers = map_rows(engine, _group_numbers, {"members": members}, row_bytes=CELL_BYTES * self.group_count)
        self._order = sort_order(engine, times, MAX_VALUE, groups=numbers["group"], group_count=self.group_count + 1)
        rows = self.in_order(numbers | {"time": times})
        self.groups = rows["group"]
        """Each row's, in order."""
        self.ties = Runs(engine, [self.group_key(self.groups), Key(rows["time"], MAX_VALUE, tolerance)])
        times = rows["time"]
        self.by_tie = self.ties.at_ends(rows | {"next_time": engine.join([times[1:], times[-1:]], 0)})
        """Each tie's "group" and "time", and the "next_time" of any row."""
        first_times = engine.join([times[:1], self.by_tie["next_time"][:-1]], 0)
        spans = {"first": first_times, "last": self.by_tie["time"], "is_padding": self.ties.is_padding}
        wide = map_rows(engine, _Spans(tolerance).count_wide, spans, row_bytes=_TIME_BYTES)["wide"]
        self.smeared = engine.run(_any_wide, wide)["smeared"]
        """[1]: whether a chain of nearly equal times has joined some that are far apart."""

    def group_key(self, groups: Stored) -> Key:
        """Return the key for runs of one group."""
        return Key(groups, self.group_count)

    def in_order(self, tables: Values) -> Values:
        """Return tables with their rows in this order."""
        return moved(self._engine, self._order, tables)
