"""The analysis `survival`: Kaplan-Meier curves, and the log-rank test."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
from pydantic import Field

from ....schemas.errors import InputError, NotPermittedError
from ....schemas.options import Help
from ....schemas.wire import Index
from ....schemas.wording import phrase
from ....sharing.engine import Stored, Values
from ...privacy.disclosure import MIN_GROUP_ROWS
from ..base import Cohort, Planned, Statistic
from ..language.columns import Columns, Factor, blaming
from ..language.syntax import shown
from ..options import ANALYSIS
from ..results import Basis
from . import grid
from .curve_results import MAX_POINTS, SurvivalResult, read_curves
from .follow_up import FollowUp, FollowUpOptions, Timeline, members_of, plan_follow_up
from .kaplan_meier import SPARE_POINTS, Census, curve_points
from .log_rank import log_rank_sums

MAX_GROUPS = 30

_MAX_CANDIDATES = 200
"""For the points of one curve on other people's rows. Their cost grows with the square."""
_MAX_ALL_CANDIDATES = 1200


class SurvivalOptions(FollowUpOptions):
    by: Annotated[str, Help(ANALYSIS, "COLUMN", "Give a curve for each of its categories, and compare them.")] = ""


class Survival(Statistic, tag="survival/1"):
    """Give Kaplan-Meier curves with their intervals, and the log-rank test."""

    command = "survival"
    options = SurvivalOptions

    follow_up: FollowUp
    groups: Annotated[tuple[Index, ...], Field(max_length=MAX_GROUPS)]

    @classmethod
    def plan(cls, options: SurvivalOptions, columns: Columns) -> Planned:
        planned = plan_follow_up(options, columns)
        with blaming("by"):
            factor = _groups(options.by, columns) if options.by else None
        rows = columns.rows

        def read(released: Mapping[str, np.ndarray], basis: Basis) -> SurvivalResult:
            planned.check_ties(released["smeared"])
            return read_curves(released, basis, planned, factor, rows)

        statistic = cls(follow_up=planned.follow_up, groups=factor.places if factor else ())
        words = f"Kaplan-Meier curves of {planned.words}" + (f", by {factor.name}" if factor else "")
        gives = "points of survival curves with the numbers at risk" + (", and the log-rank test" if factor else "")
        return Planned(statistic, read, words, gives)

    def check(self, width: int, rows: int) -> None:
        self.follow_up.check(width, self.groups)

    def compute(self, cohort: Cohort) -> Values:
        engine = cohort.engine
        members = members_of(cohort, self.groups)
        events = cohort.values[:, self.follow_up.event]
        census = Census(cohort, members, events)
        totals = {"events": census.totals["events"], "may_test": engine.constant(np.ones(1))}
        if cohort.limited:
            totals = grid.safe_totals(engine, census.totals, len(cohort))
        released = totals | {"rows": census.totals["rows"]} | self._points(cohort, members, census)
        if len(self.groups) < 2:
            return released
        pooled = self._timeline(cohort, cohort.weights)
        rows = {"members": members, "events": events}
        released["smeared"] = engine.join([released["smeared"], pooled.smeared], 0)
        return released | log_rank_sums(engine, pooled, rows, census.totals["events"], totals["may_test"])

    def _timeline(self, cohort: Cohort, members: Stored) -> Timeline:
        return Timeline(cohort.engine, cohort.values[:, self.follow_up.time], members, self.follow_up.tolerance)

    def _points(self, cohort: Cohort, members: Stored, census: Census) -> Values:
        engine = cohort.engine
        timeline = self._timeline(cohort, members)
        if cohort.limited:
            candidates = min(_MAX_CANDIDATES, _MAX_ALL_CANDIDATES // timeline.group_count)
            points = curve_points(engine, timeline, census, candidates)
            released = grid.safe_points(engine, points, census.totals, candidates + SPARE_POINTS, len(cohort))
        else:
            released = grid.all_points(engine, curve_points(engine, timeline, census, MAX_POINTS))
        return released | {"smeared": timeline.smeared}


def _groups(by: str, columns: Columns) -> Factor:
    factor = columns.factor(columns.expression(by))
    if len(factor.levels) > MAX_GROUPS:
        raise InputError(f"{shown(factor.name)} has more than {MAX_GROUPS} categories.", remedy="Join some of them.")
    for level, place in zip(factor.levels, factor.places, strict=True):
        error = NotPermittedError(
            f"Under {MIN_GROUP_ROWS} of other people's rows have {shown(level)} as {shown(factor.name)}.",
            field="by",
            remedy=phrase("Join categories with a condition, or rule that one out in {where}."),
        )
        columns.refuse_few((place,), error)
    return factor
