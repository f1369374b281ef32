"""A secret number of rows, among a public number of them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ....sharing import ops, precise
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array, PublicArray
from ....sharing.ring import PRECISION

Settings = Mapping[str, float | np.ndarray]

_MAX_PRODUCT = 2.0**29
_WORD_BITS = 59
_RUNG_GROWTH = 9 / 8


@dataclass(frozen=True)
class _Divider:
    max_count: int

    def ratio(self, count: Array, rows: PublicArray) -> dict[str, Array]:
        bits = _WORD_BITS - self.max_count.bit_length()
        at_least_one = count + ops.negative(count - 0.5, 0.25)
        return {"ratio": precise.reciprocal(at_least_one, 0.5, 2 * self.max_count, min(bits, 40) - 2) * rows}


def _scaled_up(sums: dict[str, Array], ratio: Array) -> dict[str, Array]:
    def along(values: Array) -> Array:
        return ratio.reshape(-1, *[1] * (len(values.shape) - 1))

    # A large ratio comes with small sums, so the product is no larger than a sum over all rows.
    return {name: precise.product(values, along(values), _MAX_PRODUCT) for name, values in sums.items()}


def _on_rung(count: Array, edges: PublicArray, tables: dict[str, PublicArray]) -> dict[str, Array]:
    """Return each table's entry for the interval that the count lies in."""
    is_below = ops.negative(count - edges)
    rung = ops.concatenate([is_below[:1], is_below[1:] - is_below[:-1], 1 - is_below[-1:]])
    return {name: precise.shifted((rung * table).sum(-1), -PRECISION) for name, table in tables.items()}


@dataclass(frozen=True)
class SecretSize:
    """How many of each fold's rows are in the cohort."""

    engine: Engine
    count: Stored
    """[folds, 1], from 0 to twice `rows`."""
    rows: np.ndarray
    """[folds, 1]: the public numbers of all rows."""
    ratio: Stored
    """`rows` over `count`."""

    @classmethod
    def of(cls, engine: Engine, count: Stored, rows: np.ndarray) -> Self:
        return cls(engine, count, rows, engine.run(_Divider(int(rows.max())).ratio, count, rows)["ratio"])

    def in_full(self, sums: Values) -> Values:
        """Scale sums over the cohort up to all rows, so that dividing by the public size gives the cohort's means.

        Their first axis is that of the folds. The factor is within 2e-5 of the true one, and the same for all.
        """
        return self.engine.run(_scaled_up, sums, self.ratio)

    def settings(self, for_rows: Callable[[int], Settings]) -> Values:
        """Return the settings that suit the first fold's count, to within 6% of it. The choice stays secret."""
        sizes = [1]
        while sizes[-1] < self.rows[0, 0] or len(sizes) < 3:
            sizes.append(math.ceil(sizes[-1] * _RUNG_GROWTH))
        by_size = [for_rows(min(size, int(self.rows[0, 0]))) for size in sizes]
        tables = {name: np.stack([np.atleast_1d(each[name]) for each in by_size], -1) for name in by_size[0]}
        if not tables:
            return {}
        edges = (np.array(sizes[:-1]) + sizes[1:]) / 2
        words = {name: np.rint(np.ldexp(table, PRECISION)).astype(np.int64) for name, table in tables.items()}
        return self.engine.run(_on_rung, self.count[0], edges, words)
