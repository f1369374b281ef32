"""Sums over the rows that are at risk, with Efron's rule for tied events.

The rows are in order of stratum and time, and at one time the events come first. So a row's risk set is the rest of its
stratum, from that row on. Of d tied events, Efron's rule lets the first see all of their risk, the second (d - 1) / d
of it, and so on. That is the same running sum, once each of them has been given the mean of their risks.
"""

import math
from dataclasses import dataclass

import numpy as np

from ....sharing import precise
from ....sharing.blocks import map_rows
from ....sharing.engine import Stored, Values
from ..base import Cohort
from . import columns, wide
from .columns import CELL_BYTES, Block, is_positive, masked, width_of
from .follow_up import FollowUp, Timeline, members_of
from .runs import Runs

_SHARE_SHIFT = wide.NARROW_BITS - 16
_MAX_MEAN = 2.0**14
_MAX_WORD = 2.0**60
_RECIPROCAL_BYTES = 600
_CELLS_AT_ONCE = 1 << 22
"""Summing over risk sets makes several copies, so a larger table goes a few columns at a time."""


@dataclass(frozen=True)
class _Preparer:
    rows: int
    tolerance: float

    def keys(self, block: Block) -> Block:
        """Move each event forward, to just before the censorings that it is tied with."""
        lead = precise.shifted(precise.whole(block["events"], 1), round(math.log2(2 * self.tolerance)))
        return {"keys": block["times"] - lead}

    def ties(self, block: Block) -> Block:
        """Return each row's share of its tie, and the events that have anyone else at risk.

        An event that has not adds nothing to the likelihood, however far out its risk may be.
        """
        sizes = precise.fine(block["sizes"], 0, self.rows)
        shares = precise.reciprocal(sizes, 1, max(self.rows, 2), wide.NARROW_BITS)
        has_company = is_positive(sizes - 1 + block["continues"], self.rows)
        events = precise.product(has_company, block["events"], 1)
        return {"shares": precise.shifted(shares, _SHARE_SHIFT), "events": events}

    def at_risk(self, block: Block) -> Block:
        is_at_risk = is_positive(block["events_so_far"], self.rows) * precise.whole(block["weights"], 1)
        terms = masked({"terms": block["terms"]}, precise.rounded(is_at_risk, 0))["terms"]
        return {"is_at_risk": is_at_risk, "terms": wide.stored(terms, 16)}

    def means(self, totals: Block) -> Block:
        sizes = precise.fine(totals["is_at_risk"], 0, self.rows)
        divisors = precise.fine(sizes + 1 - is_positive(sizes, self.rows), 0, self.rows)[:, None]
        sums = wide.loaded(totals["terms"], 16, _MAX_MEAN * self.rows)
        return {"means": precise.quotient(sums, divisors, 1, max(self.rows, 2), _MAX_MEAN, 16)}

    def centred(self, block: Block) -> Block:
        return masked({"terms": block["terms"] - block["means"]}, precise.whole(block["is_at_risk"], 1))


def _shared_out(block: Block) -> Block:
    words = wide.loaded(block["words"], 16, _MAX_WORD / 2**16)
    shares = precise.fine(block["shares"], _SHARE_SHIFT, 1.01)[:, None]
    return {"words": wide.stored(wide.product(words, shares, 16, _MAX_WORD / 2**16), 16)}


class RiskSets:
    """A cohort's rows in order, and the sums that a partial likelihood needs of them."""

    def __init__(self, cohort: Cohort, follow_up: FollowUp, strata: tuple[int, ...], terms: tuple[int, ...]) -> None:
        engine = self._engine = cohort.engine
        self._is_stratified = bool(strata)
        preparer = _Preparer(len(cohort), follow_up.tolerance)
        given = {"times": cohort.values[:, follow_up.time], "events": cohort.values[:, follow_up.event]}
        keys = map_rows(engine, preparer.keys, given, row_bytes=CELL_BYTES)["keys"]
        timeline = Timeline(engine, keys, members_of(cohort, strata), follow_up.tolerance)
        self.smeared = timeline.smeared
        self._ties = timeline.ties
        self._strata = Runs(engine, [timeline.group_key(timeline.groups)], most=timeline.group_count + 1)
        wanted = {"events": given["events"], "weights": cohort.weights[:, 0], "terms": cohort.values[:, list(terms)]}
        rows = timeline.in_order(wanted)

        sizes = self._ties.spread(self._ties.totals({"sizes": engine.constant(np.ones(len(cohort)))}))
        about_ties = sizes | {"continues": self._strata.continues, "events": rows["events"]}
        tied = map_rows(engine, preparer.ties, about_ties, row_bytes=_RECIPROCAL_BYTES)
        self._shares = {"shares": tied["shares"]}
        self.events = tied["events"]

        rows |= self._so_far({"events_so_far": self.events})
        row_bytes = CELL_BYTES * width_of(rows)
        at_risk = map_rows(engine, preparer.at_risk, rows, row_bytes=row_bytes)
        self.is_at_risk = at_risk["is_at_risk"]
        """Whether a row is in any event's risk set. The others have no part in the likelihood."""
        means = self._strata.spread(engine.run(preparer.means, self._strata.totals(at_risk)))
        rows = {"terms": rows["terms"], "is_at_risk": self.is_at_risk} | means
        self._centred = map_rows(engine, preparer.centred, rows, row_bytes=row_bytes)

    def take_terms(self) -> Stored:
        """Hand over the terms, less their means in each stratum, and zero in rows that are never at risk.

        That changes no estimate. But terms are now collinear exactly if the likelihood cannot tell them apart.
        """
        return self._centred.pop("terms")

    def over_risk_sets(self, words: Stored) -> Stored:
        """Return for each event the sums of some `wide` columns over its risk set."""
        rows, width = words.shape
        step = max(1, _CELLS_AT_ONCE // rows)
        parts = [self._over_risk_sets(words[:, start : start + step]) for start in range(0, width, step)]
        return self._engine.join(parts, 1)

    def _over_risk_sets(self, words: Stored) -> Stored:
        by_row = self._shared_out(self._ties.spread(self._ties.totals({"words": words})))
        ahead = self._strata.sums_ahead(by_row) if self._is_stratified else columns.sums_ahead(self._engine, by_row)
        return ahead["words"]

    def over_events(self, words: Stored) -> Stored:
        """Return for each row the sums of some `wide` columns over the events whose risk set it is in.

        It is the transpose of `over_risk_sets`.
        """
        return self._ties.spread(self._ties.totals(self._shared_out(self._so_far({"words": words}))))["words"]

    def _so_far(self, tables: Values) -> Values:
        return self._strata.sums_so_far(tables) if self._is_stratified else columns.sums_so_far(self._engine, tables)

    def _shared_out(self, tables: Values) -> Values:
        """Divide each row by the size of its tie."""
        return map_rows(self._engine, _shared_out, tables | self._shares, row_bytes=CELL_BYTES * (1 + width_of(tables)))
