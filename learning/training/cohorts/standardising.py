"""Standardises the columns of numbers by a cohort's own means and deviations, as if it were a table by itself.

Every learner's defaults and ranges assume that scaling, and a cohort can lie far from the table's mean, or in a narrow
part of it. The submitter is given the means and the factors, which become part of the model's encoding.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ....schemas.errors import InputError
from ....schemas.wording import phrase
from ....sharing import ops, precise
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from ....sharing.ring import PRECISION
from ....sharing.tracing.range_checks import SLACK
from ...columns import Rescaling, Units
from ...learners.base import Learner
from ..resolution import FINEST_GAP, MIN_HIDDEN_GAP, rounding_error
from ..stacking import carded_cell_bound, next_columns

_BLOCK_CELLS = 1 << 18
_MAX_SQUARES = 2.0**24  # the rows, times the most that a card lets their mean square be
_MAX_CELL = 2.0**14
_MAX_PRODUCT = 2.0**28
_ROOT_BITS = 24
_MAX_FACTOR = 512
"""In a column that is magnified more, rounding is over a hundredth of the cohort's deviation."""


def number_flags(units: Units, rescales: bool) -> np.ndarray:
    """Return [2, columns]: which to standardise, and which of those are followed by the flag of a missing cell."""
    columns = [*units.features, *([units.target] if units.target else [None] * len(units.outputs))]
    flags = np.zeros((2, len(columns)))
    for place, column in enumerate(columns):
        if rescales and column and column.is_number and column.varies:
            flags[:, place] = 1, column.flags_missing
    return flags


def _as_bits(flags: Array) -> dict[str, Array]:
    is_set = ops.negative(0.5 - flags, 0.25)
    return {"is_number": is_set[0], "has_flag": is_set[0] * is_set[1]}


@dataclass(frozen=True)
class Standardiser:
    """Measures a cohort's columns, and scales them. What it measures of a column is a dict of [columns] arrays."""

    learner: Learner

    @property
    def cell_limit(self) -> float:
        """No cell of a scaled row is beyond this."""
        limit = carded_cell_bound(self.learner.rows)
        return limit if self.learner.input_limit == math.inf else max(limit, self.learner.input_limit)

    def measure(self, engine: Engine, table: Stored, weights: Stored, flags: Stored) -> Values:
        """Return each column's "mean" and "factor", and more for `apply`. `flags` are those of `number_flags`."""
        columns = engine.run(_as_bits, flags)
        totals: Values = {}
        for block in _blocks(table):
            totals = engine.run(self._add_sums, totals, table[block], weights[block], columns)
        columns |= engine.run(self._means, totals, columns)
        squares = engine.constant(np.zeros((2, table.shape[1])))
        for block in _blocks(table):
            squares = engine.run(self._add_squares, squares, table[block], weights[block], columns)["squares"]
        return columns | engine.run(self._factors, squares, columns)

    def apply(self, engine: Engine, table: Stored, weights: Stored, columns: Values) -> Stored:
        """Return the scaled table, which is zero outside the cohort."""
        scaled = [engine.run(self._scaled, table[block], weights[block], columns)["rows"] for block in _blocks(table)]
        return engine.join(scaled, axis=0, bound=SLACK * self.cell_limit)

    def _is_known(self, rows: Array, weights: Array, columns: dict[str, Array]) -> Array:
        """Return 1 for each of the cohort's cells that is not missing."""
        following = rows[:, next_columns(rows.shape[1], self.learner.outputs)]
        return ops.within(weights * (1 - following * ops.known_within(columns["has_flag"], 1)), 1)

    def _deviations(self, rows: Array, weights: Array, columns: dict[str, Array]) -> Array:
        return ops.rounded((rows - ops.within(columns["mean"], _MAX_CELL)) * self._is_known(rows, weights, columns))

    def _add_sums(
        self, totals: dict[str, Array], rows: Array, weights: Array, columns: dict[str, Array]
    ) -> dict[str, Array]:
        sums = (weights.mT @ rows)[0]  # a missing cell is zero
        missing = sums[next_columns(rows.shape[1], self.learner.outputs)] * ops.known_within(columns["has_flag"], 1)
        return {"sums": sums + totals.get("sums", 0), "count": weights.sum(0) - missing + totals.get("count", 0)}

    def _means(self, totals: dict[str, Array], columns: dict[str, Array]) -> dict[str, Array]:
        count = totals["count"] + ops.negative(totals["count"] - 0.5, 0.25)
        mean = precise.quotient(totals["sums"], count, 0.5, 2 * self.learner.rows, _MAX_CELL, PRECISION)
        return {"mean": mean * ops.known_within(columns["is_number"], 1), "count": count}

    def _add_squares(self, squares: Array, rows: Array, weights: Array, columns: dict[str, Array]) -> dict[str, Array]:
        by_column = self._deviations(rows, weights, columns).mT[..., None]
        of_block = precise.matmul(by_column.mT, by_column, _MAX_SQUARES)[:, 0, 0]
        return {"squares": precise.add_limbs(squares, precise.to_limbs(of_block))}

    def _factors(self, squares: Array, columns: dict[str, Array]) -> dict[str, Array]:
        """Return the factors, which are 0 for a constant column. Its mean may be a single row's, and is withheld."""
        length = precise.sqrt(precise.from_limbs(squares, _MAX_SQUARES), _MAX_SQUARES, _ROOT_BITS)
        root_of_count = ops.sqrt(columns["count"], 2 * self.learner.rows)
        deviation = precise.quotient(length, root_of_count, 0.5, _MAX_CELL / 4, _MAX_CELL, _ROOT_BITS)
        is_constant = ops.negative(deviation - FINEST_GAP)
        inverse = precise.reciprocal(deviation + is_constant, FINEST_GAP / 2, _MAX_CELL, PRECISION)
        is_number = ops.known_within(columns["is_number"], 1)
        varies = 1 - is_constant
        spreads = np.repeat([self.learner.cohort_spread, 1.0], [self.learner.features, self.learner.outputs])
        factor = ops.where(is_number, varies * (inverse * spreads), inverse * 0 + 1)
        is_magnified = is_number * ops.negative(deviation - 1)
        return {
            "mean": ops.within(columns["mean"], _MAX_CELL) * varies,
            "factor": factor,
            "undo": 1 - is_magnified * (1 - ops.rounded(precise.rounded(deviation, PRECISION))),
        }

    def _scaled(self, rows: Array, weights: Array, columns: dict[str, Array]) -> dict[str, Array]:
        learner = self.learner
        rows = precise.product(self._deviations(rows, weights, columns), columns["factor"], _MAX_PRODUCT)
        if learner.input_limit < math.inf:
            x, y = learner.split_columns(ops.rounded(rows))
            rows = ops.concatenate([ops.clip(x, learner.input_limit), y])
        return {"rows": ops.within(rows, self.cell_limit)}


def _blocks(table: Stored) -> list[slice]:
    count = max(1, _BLOCK_CELLS // table.shape[1])
    return [slice(start, start + count) for start in range(0, len(table), count)]


def read_rescalings(released: Mapping[str, np.ndarray], units: Units) -> list[Rescaling]:
    """Return what a job did to each column, or refuse one in which rounding has lost the cohort's differences."""
    factors = released["factor"].tolist()
    columns = zip([*units.features, *filter(None, [units.target])], factors, strict=False)
    # A constant column is taken as that, unless a gap that rounding could hide is a sizeable one in the user's units.
    lost = [
        column
        for column, factor in columns
        if factor > _MAX_FACTOR or (not factor and column.unit * FINEST_GAP >= MIN_HIDDEN_GAP)
    ]
    if lost:
        raise rounding_error(lost)
    if units.target and not factors[-1]:
        raise InputError(
            f"The target {units.target.name!r} has one value throughout the cohort.",
            field="where",
            remedy=phrase("Widen {where}."),
        )
    means = released["mean"].tolist()
    return [Rescaling(mean, 1 / factor if factor else 0.0) for mean, factor in zip(means, factors, strict=True)]
