"""Finds the columns that rest on under five of other people's rows, which an exact result would give away.

Let d be a column less its mean. If k of n rows differ from all the others, as with a rare category, then

    (sum of |d|)^2 / sum of d^2 = 4 k (1 - k / n)

The ratio is as small where a few values dwarf the rest. For an ordinary column it is a third of n or more.
"""

from dataclasses import dataclass

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored, Values
from ...sharing.ops import Array, PublicArray
from ..training.folds import Folds
from .disclosure import MIN_GROUP_ROWS

_BLOCK_CELLS = 1 << 17
_LIFT = 16
_MIN_SQUARES = 2.0**-8
"""A column that varies less than this in all is constant."""
_MAX_RATIO_PER_ROW = 0.3
"""Keeps the ordinary columns of a table of under 60 rows from being taken for thin."""
_MAX_SIZES = 2.0**12


def _min_ratio(rows: int) -> float:
    few = MIN_GROUP_ROWS - 0.5
    return min(4 * few * (1 - few / rows), _MAX_RATIO_PER_ROW * rows)


@dataclass(frozen=True)
class TermCheck:
    """The columns to judge: a job's from `first` on, and then, for each of `levels`, the rows that are in none."""

    first: int
    levels: tuple[tuple[int, int], ...]

    def _columns(self, rows: Array) -> Array:
        in_any = [rows[..., start:end].sum(-1, keepdims=True) for start, end in self.levels]
        return ops.concatenate([rows[..., self.first :], *in_any])

    def _add_sums(self, totals: dict[str, Array], rows: Array, is_real: Array) -> dict[str, Array]:
        return {"sums": (self._columns(rows) * is_real).sum(-2) + totals.get("sums", 0)}

    def _add_deviations(
        self, totals: dict[str, Array], rows: Array, is_real: Array, sums: Array, to_lifted_mean: PublicArray
    ) -> dict[str, Array]:
        lifted = (self._columns(rows) * _LIFT - (sums * to_lifted_mean)[..., None, :]) * is_real
        is_below = ops.negative(lifted)
        sizes = (lifted - 2 * is_below * lifted).sum(-2) * np.array(1 / _LIFT)
        squares = (lifted * lifted).sum(-2) * np.array(1 / _LIFT**2)
        sums_of_block = {"sizes": sizes, "squares": squares, "below": is_below.sum(-2)}
        return {name: total + totals.get(name, 0) for name, total in sums_of_block.items()}

    def _flag(self, totals: dict[str, Array], min_ratio: Array | float, cohort: dict[str, Array]) -> dict[str, Array]:
        sizes = ops.known_within(ops.clip(totals["sizes"], _MAX_SIZES), 2 * _MAX_SIZES)
        is_low = ops.negative(sizes * sizes * np.array(1 / 32) - totals["squares"] * min_ratio)
        varies = ops.negative(_MIN_SQUARES - totals["squares"])
        is_thin = is_low * varies * ops.negative(sizes - (_MAX_SIZES - 1))
        if cohort:  # no card has vouched for its categories, and the ratio lets a rare one pass among a few rows
            sides = ops.concatenate([totals["below"], cohort["count"] - totals["below"]], 1)
            has_few = ops.negative(sides - (MIN_GROUP_ROWS - 0.5)).sum(1, keepdims=True) * varies
            is_thin = ops.negative(0.5 - is_thin - has_few) * ops.within(cohort["judged"], 1)
        return {"thin": is_thin[0, 0], "count": is_thin.sum((0, 1, 2), keepdims=True)[0, 0]}

    def thin(self, data: Folds, judged: Stored | None = None) -> Stored | None:
        """Return 1 for each column that is thin in these rows, or None if none is. Servers learn only which.

        Rows with weights come with `judged`, which is 1 for each column that must not be thin.
        """
        engine = data.engine
        rows = data.min_rows
        block_rows = max(1, _BLOCK_CELLS // data.table.shape[1])
        sums: Values = {}
        for block, is_real in data.blocks(block_rows):
            sums = engine.run(self._add_sums, sums, block, is_real)
        sums = data.in_full(sums)
        totals: Values = {}
        for block, is_real in data.blocks(block_rows):
            totals = engine.run(self._add_deviations, totals, block, is_real, sums["sums"], _LIFT / rows)
        if size := data.secret_size:
            min_ratio = size.settings(lambda count: {"ratio": _min_ratio(count) / 32})["ratio"]
            flags = engine.run(self._flag, totals, min_ratio, {"count": size.count, "judged": judged})
        else:
            flags = engine.run(self._flag, totals, _min_ratio(rows) / 32, {})
        return flags["thin"] if engine.decide(flags["count"]) else None
