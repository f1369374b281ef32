"""Decides on shares whether a cohort has enough rows and events for a model, and the disclosure limits on that.

A term *rests on few rows* by the measure of `privacy/thin_terms.py`: with d for a column less its mean, if k of n rows
differ from all the others then (sum of |d|)^2 / sum of d^2 is 4 k (1 - k / n).

Terms that are each sound can still single out a row together, as two that differ in only that row do. Its *leverage* is
then 1, and the fit gives its outcome away. That is the squared length of its whitened row, over the cohort's size.
"""

import math
from dataclasses import dataclass

from .....schemas.errors import NotPermittedError
from .....schemas.wording import phrase
from .....sharing import ops, precise
from .....sharing.engine import Engine, Stored, Values
from .....sharing.ops import Array
from ....privacy.disclosure import MIN_GROUP_ROWS
from ..blocks import over_blocks, sums
from ..flags import absolute, any_of, is_any
from ..whitening import Whitened, centred, column_means, max_entry

ROWS_PER_COEFFICIENT = 3
"""Of other people's rows, a model needs this many for each coefficient."""

_MAX_RATIO_PER_ROW = 0.3
"""Keeps the ordinary columns of a small cohort from being taken for thin."""
_MAX_LEVERAGE = 31 / 32
_MAX_DEVIATION = 2.0**14
_SQUARES_SHIFT = 8
_ROUNDING_BITS = 15
"""Values that are equal may differ from their mean by 2 to minus this power."""


@dataclass(frozen=True)
class Sizes:
    """What a model needs of the numbers of rows and events."""

    coefficients: int
    needs_non_events: bool
    limited: bool

    def judge(self, of_all: dict[str, Array], of_others: dict[str, Array]) -> dict[str, Array]:
        """Return flags, from the "weights" and any "events" of all rows and of other people's."""
        count, *outcomes = self._counts(of_all)
        flags = {"crowded": ops.negative(count - (self.coefficients + 0.5), 0.25)}
        if self.limited:
            count, *outcomes = self._counts(of_others)
            flags = {"crowded_limit": ops.negative(count - (ROWS_PER_COEFFICIENT * self.coefficients - 0.5), 0.25)}
        if not outcomes:
            return flags
        if self.limited:  # which of the two is rare, or whether it is absent, stays hidden
            return flags | {
                "few_events": is_any(ops.negative(ops.concatenate(outcomes) - (MIN_GROUP_ROWS - 0.5), 0.25))
            }
        return flags | {"absent": ops.negative(ops.concatenate(outcomes) - 0.5, 0.25)}

    def _counts(self, bits: dict[str, Array]) -> list[Array]:
        """Return the numbers of rows, of any events, and of non-events if those are needed."""
        counts = {name: precise.total(column, 0, column.shape[0]) for name, column in bits.items()}
        if "events" not in counts:
            return [counts["weights"]]
        non_events = [counts["weights"] - counts["events"]] if self.needs_non_events else []
        return [counts["weights"], counts["events"], *non_events]


def _count(weights: Array) -> dict[str, Array]:
    return {"count": precise.total(weights, 0, weights.shape[0])}


def _deviations(columns: Array, weights: Array, means: Array) -> dict[str, Array]:
    # A column that breaks this bound makes the design unusable, and then these sums are not used.
    deviations = precise.fine(centred(columns, precise.whole(weights, 1), means), 0, 2 * _MAX_DEVIATION)
    squares = precise.total(precise.product(deviations, deviations, _MAX_DEVIATION**2), 0, _MAX_DEVIATION**2)
    sizes = precise.total(absolute(deviations, 2.0**-16), 0, _MAX_DEVIATION * 2**7)
    return sums(squares=precise.shifted(squares, -_SQUARES_SHIFT), sizes=sizes)


@dataclass(frozen=True)
class _Thinness:
    rows: int

    def judge(self, totals: dict[str, Array], count: Array, refused: Array) -> dict[str, Array]:
        is_allowed = 1 - precise.whole(refused, 1)
        count = precise.fine(count, 0, self.rows)
        squares = precise.product(precise.rounded(precise.from_limbs(totals["squares"], 2.0**28), 24), is_allowed)
        length = precise.shifted(precise.sqrt(squares, 2.0**28, 16), _SQUARES_SHIFT // 2)
        root_of_count = precise.sqrt(count, self.rows, 8)
        sizes = precise.rounded(precise.from_limbs(totals["sizes"]), 16) - precise.shifted(count, -_ROUNDING_BITS)
        is_below_rows = ops.negative(sizes - precise.times(length, 2 * math.sqrt(MIN_GROUP_ROWS - 1), 4))
        ordinary = precise.product(length, precise.times(root_of_count, math.sqrt(_MAX_RATIO_PER_ROW), 6))
        is_varying = ops.negative(precise.shifted(root_of_count, 1 - _ROUNDING_BITS) - length)
        return {"thin": is_below_rows * ops.negative(sizes - ordinary) * is_varying}


def thin_columns(engine: Engine, columns: Stored, weights: Stored, refused: Stored) -> Values:
    """Return which columns are "thin": rest on under five rows of the cohort. None is, if the fit is `refused`."""
    count = engine.run(_count, weights)["count"]
    means = engine.run(column_means, columns, count)["means"]
    totals = over_blocks(engine, _deviations, [columns, weights], means)
    return engine.run(_Thinness(len(columns)).judge, totals, count, refused)


@dataclass(frozen=True)
class _Leverage:
    rows: int

    def count_high(self, whitened: Array, count: Array) -> dict[str, Array]:
        values = precise.fine(whitened, 0, max_entry(self.rows))
        lengths = precise.total(precise.product(values, values), 1, max_entry(self.rows) ** 2)
        is_high = ops.negative(precise.fine(count, 0, self.rows) * _MAX_LEVERAGE - lengths, 2.0**-3)
        return sums(high=is_high.sum(0, keepdims=True))

    def judge(self, high: Array, refused: Array) -> dict[str, Array]:
        has_any = ops.negative(0.5 - precise.from_limbs(high, self.rows), 0.25)
        return {"singles_out": has_any * (1 - precise.whole(refused, 1))}


def singles_out(engine: Engine, design: Whitened, count: Stored, refused: Stored) -> Values:
    """Return whether the model "singles_out" a row. It does not, if the fit is `refused`."""
    leverage = _Leverage(len(design.rows))
    return engine.run(leverage.judge, over_blocks(engine, leverage.count_high, [design.rows], count)["high"], refused)


def singled_out() -> NotPermittedError:
    """Return the error for that flag."""
    return NotPermittedError(
        "Together, the terms single out one row, and the estimates would give its outcome away.",
        remedy=phrase("Take out one of two terms that nearly always agree, or leave far values out with {where}."),
    )


def limits_on_terms(
    engine: Engine, design: Whitened, count: Stored, numbers: Stored, weights: Stored, refused: Stored
) -> tuple[Values, Stored]:
    """Return the flags "thin" and "singles_out", and whether the fit is now refused.

    `numbers` are the numeric columns of other people's rows, and `weights` are those rows'.
    """
    flags = singles_out(engine, design, count, refused)
    if numbers.shape[1]:
        flags |= thin_columns(engine, numbers, weights, refused)
    return flags, any_of(engine, flags | {"refused": refused})
