"""Histograms for decision trees: sums over groups of rows, in each column of a large table of bits.

    table = engine.bit_table(is_below_edges, rows, edges, columns=310)

    def grow(table, values):                 # a traced function
        groups = one_group(table, values, bits=12, bound=2.0**16)
        choice = best_column(groups.histograms())
        groups.split(choice)
        ...

Several *lanes* go through the same rounds, each with its own values and splits. `protocols/histograms.py` has the
protocol. No server learns a split, or which rows are in a group.
"""

from typing import Any, Protocol, cast

import numpy as np

from .ops import Array
from .protocols.histograms import MAX_SUM_BITS as MAX_SUM_BITS
from .protocols.histograms import SecretGroups
from .tracing.bit_tables import TracedBits
from .tracing.secret import Secret

Bits = np.ndarray | TracedBits
"""What a function gets for the result of `Engine.bit_table`."""


class Groups(Protocol):
    """The rows of each lane, in groups. Split number d adds 2^d to the group's number of each row whose bit is 1."""

    def histograms(self) -> Array:
        """Return the sums that the groups would have after a split on each column.

        They are [lanes, twice the groups, channels, columns]. Round them to the values' bits before multiplying.
        """
        ...

    def split(self, choice: Any) -> None:
        """Split all groups of each lane on one column. `choice` is [lanes, columns], with one bit set in each lane."""
        ...

    def spread(self, values: Any) -> Array:
        """Return [lanes, rows], in which each row has its group's entry of `values`. It comes after the last split."""
        ...


def one_group(table: Bits, values: Array, bits: int, bound: float) -> Groups:
    """Return all rows as one group.

    `values` are [lanes, channels, rows], with at most this many fractional bits. The caller vouches that no sum over
    any rows is beyond ±bound, which in last places must fit `MAX_SUM_BITS`.
    """
    if isinstance(table, TracedBits):
        return SecretGroups(table, cast(Secret, values), bits, bound)
    return _FloatGroups(table, cast(np.ndarray, values))


class _FloatGroups:
    """The `Groups` on floats."""

    def __init__(self, table: np.ndarray, values: np.ndarray) -> None:
        self._table = table
        self._values = values.astype(table.dtype)
        self._numbers = np.zeros(values[:, 0].shape, np.intp)
        self._count = 1
        self._sums = np.empty(0)

    def _sums_of(self, groups: range) -> np.ndarray:
        """Return the sums in each column and then the totals, as [lanes, groups, channels, columns + 1]."""
        is_member = self._numbers[:, None, None] == np.array(groups)[:, None, None]
        values = self._values[:, None] * is_member
        sums = (values.reshape(-1, len(self._table)) @ self._table).reshape(*values.shape[:-1], -1)
        return np.concatenate([sums, values.sum(-1, np.float64, keepdims=True)], -1)

    def histograms(self) -> np.ndarray:
        part = self._sums_of(range(self._count // 2, self._count))
        self._sums = np.concatenate([self._sums - part, part], 1) if self._count > 1 else part
        sums, totals = self._sums[..., :-1], self._sums[..., -1:]
        return np.concatenate([totals - sums, sums], 1)

    def split(self, choice: np.ndarray) -> None:
        self._numbers += self._count * self._table[:, choice.argmax(-1)].T.astype(np.intp)
        self._count *= 2

    def spread(self, values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, self._numbers, -1)
