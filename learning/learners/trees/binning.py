"""Finds the thresholds that a split may have, and says which of them each row lies below. All stay in shares.

A sample of each column of numbers is sorted, and gives up to 257 *knots*, which lie closer together towards its ends.
The edges of the bins go midway between neighbouring knots. Two thirds of them are spread evenly over the gaps that are
not ties, and one third in proportion to the gaps' widths. So a column of few values wastes no edge on a tie, and a
long tail gets several.

The candidates are numbered: 0 is no split at all, then come each number's edges, and then the indicators.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....sharing import ops, precise
from ....sharing.blocks import map_rows
from ....sharing.engine import Engine, Stored
from ....sharing.ops import Array
from ....sharing.sorting import arrange, sort_order, sort_rows
from ....sharing.tracing.range_checks import SLACK
from ...privacy.disclosure import MIN_GROUP_ROWS
from ...training.cohorts.gathering import is_out
from ...training.folds import Folds
from ...training.resolution import FINEST_GAP
from ...training.stacking import carded_cell_bound
from .learner import Trees

_GAPS = 256
_SORTED_ROWS = range(512, 4097)
_SORTED_CELLS = 1 << 18
_COMPARISON_BYTES = 128
_INDICATOR_EDGE = 0.5
_CLAIM_SHIFT = 8
"""Brings the claims of the widest column into the range of a comparison."""


def _knot_places(rows: int) -> np.ndarray:
    """Return places in a sorted column, with repeats. Where there are rows enough, none is among the outermost four."""
    first = min(MIN_GROUP_ROWS - 1, (rows - 2) // 2)
    even = np.arange(_GAPS + 1)
    # 3t² - 2t³, in whole numbers so that every party gets the same.
    return first + (rows - 1 - 2 * first) * even * even * (3 * _GAPS - 2 * even) // _GAPS**3


def _sizes_to_reach(rows: int) -> np.ndarray:
    """Return [knots, rows + 1]: the smallest cohort in which each knot is at least at each place, or else rows + 1."""
    by_size = np.stack([_knot_places(max(size, 2)) for size in range(rows + 1)], axis=1)
    return np.stack([np.searchsorted(places, np.arange(rows + 1)) for places in by_size])


@dataclass(frozen=True)
class _KnotPicker:
    bound: float

    def pick(self, columns: Array, is_reached: Array) -> dict[str, Array]:
        is_at = precise.whole(is_reached[:, :-1] - is_reached[:, 1:], 1)
        return {"knots": precise.matmul(ops.known_within(columns, self.bound), is_at.mT, self.bound)}


@dataclass(frozen=True)
class Binner:
    """Edges are held doubled, as the sums of two knots. Then no rounding can put them out of order."""

    learner: Trees

    @cached_property
    def _numbers(self) -> list[int]:
        return list(self.learner.numbers)

    @cached_property
    def _indicators(self) -> list[int]:
        return sorted(set(range(self.learner.features)) - set(self._numbers))

    @property
    def _cell_bound(self) -> float:
        return 4 * carded_cell_bound(self.learner.rows)

    def features(self) -> np.ndarray:
        """Return each candidate's feature."""
        of_numbers = np.repeat(self._numbers, self.learner.bins - 1)
        return np.concatenate([[self.learner.features], of_numbers, self._indicators]).astype(np.int64)

    def doubled_edges(self, data: Folds, random: np.random.RandomState) -> Stored:
        """Return [numbers, bins - 1], in ascending order."""
        engine = data.engine
        if not self._numbers:
            return engine.constant(np.zeros(1))
        count = min(max(_SORTED_CELLS // len(self._numbers), _SORTED_ROWS.start), _SORTED_ROWS[-1])
        sample = data.originals().sample(count, random)
        (rows,) = sample.row_numbers
        columns = engine.join([sample.table[rows[None, :], np.array(self._numbers)[:, None]]], 0)
        if sample.weights is None:
            knots = sort_rows(engine, columns, columns, self._cell_bound)[:, np.unique(_knot_places(len(rows)))]
        else:
            knots = self._knots_of_cohort(engine, columns, sample.weights[rows, 0])
        row_bytes = _COMPARISON_BYTES * _GAPS * self.learner.bins
        return map_rows(engine, self._edges_between, {"knots": knots}, row_bytes=row_bytes)["edges"]

    def _knots_of_cohort(self, engine: Engine, columns: Stored, weights: Stored) -> Stored:
        """Return the knots that a cohort would have as a table by itself. Its rows come first, and have weight 1."""
        numbers, rows = columns.shape
        groups = engine.run(is_out, weights)["bits"][np.tile(np.arange(rows), (numbers, 1))]
        order = sort_order(engine, columns, self._cell_bound, groups=groups, group_count=2)
        # Entry n says whether the cohort has n rows or more, so the secret size needs no comparison.
        has_size = engine.join([engine.constant(np.ones(1)), weights, engine.constant(np.zeros(1))], 0, bound=1)
        picker = _KnotPicker(SLACK * self._cell_bound)
        return engine.run(picker.pick, arrange(engine, order, columns), has_size[_sizes_to_reach(rows)])["knots"]

    def _edges_between(self, block: dict[str, Array]) -> dict[str, Array]:
        knots = ops.within(block["knots"], self._cell_bound)
        gaps = knots[:, 1:] - knots[:, :-1]
        is_gap = ops.negative(FINEST_GAP - gaps)
        span = knots[:, -1:] - knots[:, :1]
        claims = (2 * is_gap * span + gaps * is_gap.sum(-1, keepdims=True)).cumsum(-1)
        claims = ops.known_within(claims, 3 * _GAPS * precise.bound_of(span))
        # Edge e lies in the first gap at which the claims so far reach (e + 1/2) / edges of their total. It is
        # 33/64 and not one half, or rounding would decide between two of some equal gaps.
        edges = self.learner.bins - 1
        goals = claims[:, -1:] * (64 * np.arange(edges) + 33)
        is_beyond = ops.negative(precise.shifted(64 * edges * claims[:, None, :] - goals[..., None], -_CLAIM_SHIFT))
        middles = knots[:, 1:] + knots[:, :-1]
        steps = ops.concatenate([middles[:, 1:] - middles[:, :-1], middles[:, :1] * 0])
        moved = precise.matmul(is_beyond, steps[..., None], precise.bound_of(steps))[..., 0]
        # Rescaling rounds equal values apart, so an edge must not sit on one.
        return {"edges": middles[:, :1] + moved + 2 * FINEST_GAP}

    def thresholds(self, doubled_edges: Array) -> dict[str, Array]:
        """Return each candidate's threshold."""
        zero = doubled_edges.reshape(-1)[:1] * 0
        of_numbers = [precise.shifted(doubled_edges, -1).reshape(-1)] if self._numbers else []
        of_indicators = [zero + np.full(len(self._indicators), _INDICATOR_EDGE)] if self._indicators else []
        return {"thresholds": ops.concatenate([zero, *of_numbers, *of_indicators])}

    def bits(self, rows: Array, doubled_edges: Array) -> dict[str, Array]:
        """Return [rows, candidates]: 1 where the row is below the threshold."""
        parts = []
        if self._numbers:
            parts.append(self._below_edges(2 * rows[:, self._numbers], doubled_edges))
        if self._indicators:
            parts.append(ops.negative(rows[:, self._indicators] - _INDICATOR_EDGE, _INDICATOR_EDGE / 2))
        return {"bits": ops.concatenate([parts[0][:, :1] * 0, *parts])}

    def _below_edges(self, doubled: Array, doubled_edges: Array) -> Array:
        """Find each value's band of bins first, and compare it with the edges inside that band alone."""
        bins = self.learner.bins
        per_band = 1 << math.ceil(math.log2(bins) / 2)
        bound = 8 * self._cell_bound
        edges = ops.known_within(doubled_edges, bound)
        values = doubled.mT[..., None]
        inner = edges[:, np.arange(bins).reshape(-1, per_band)[:, :-1]]

        below_band_end = ops.negative(values - edges[:, None, per_band - 1 :: per_band])
        moved = precise.matmul(below_band_end, inner[:, :-1] - inner[:, 1:], 2 * bound)
        below_inner = ops.negative(values - ops.known_within(inner[:, -1:] + moved, bound))

        # An edge inside a band is above the rows of all lower bands, and those of its own that are below it.
        lower, last = below_band_end[..., :-1], below_band_end[..., -1:]
        by_band = [below_band_end[..., :1] * below_inner, below_band_end[..., :1]]
        for band in range(1, bins // per_band - 1):
            before, own = lower[..., band - 1 : band], below_band_end[..., band : band + 1]
            by_band += [before + (own - before) * below_inner, own]
        by_band.append(last + (1 - last) * below_inner)
        by_number = ops.known_within(ops.concatenate(by_band), 1)
        return by_number.mT.reshape(-1, doubled.shape[0]).mT
