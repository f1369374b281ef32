"""Finds the rows that have the same key, and copies values between them. Nothing is opened but what a sort opens.

All tables are stacked and sorted by key, so the rows of one key stand together as a *run*, in the order of their
tables. A row's value reaches the later rows of its run in three steps:

1. Each row of the giving table takes its difference from the one before it in that table, by key.
2. All other rows take zero, and a running sum goes down the sorted stack. Each row then has the last giver's value.
3. The runs are numbered, and that number is given along. A row keeps what it got only if the number is its own.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from . import ops, precise
from .blocks import map_rows
from .engine import Engine, Stored
from .ops import Array
from .protocols.comparison import EXACT
from .sorting import Order, arrange, order_among, partition_order, restore, sort_order_by_columns
from .tracing.circuits import STORED_BOUND
from .tracing.range_checks import SLACK

KEY_BOUND = 2.0**26
"""A key is a few numbers within this, so each has 43 bits."""

_BLOCK_WORDS = 1 << 22
_COMPARISON_BYTES = 200
_PRODUCT_BYTES = 32


class Runs:
    """The runs of some tables' keys. Each table's are [rows, numbers], and a table that gives comes before its takers.

    What the methods return about "all rows" is in the order of the stacked tables.
    """

    def __init__(self, engine: Engine, keys: Sequence[Stored]) -> None:
        self._engine = engine
        ends = list(itertools.accumulate(map(len, keys)))
        self._spans = [slice(start, end) for start, end in itertools.pairwise([0, *ends])]
        self._rows = ends[-1]
        stacked = engine.join(keys, 0, STORED_BOUND)
        self._order = sort_order_by_columns(engine, stacked, KEY_BOUND)
        in_order = arrange(engine, self._order, engine.join([stacked], 0, KEY_BOUND * SLACK))
        del stacked
        neighbours = {"earlier": in_order[:-1], "later": in_order[1:]}
        follows = map_rows(engine, _are_equal, neighbours, row_bytes=_COMPARISON_BYTES * in_order.shape[1])["bits"]
        self._follows = engine.join([engine.constant(np.zeros((1, 1))), follows], 0, bound=1)
        """In sorted order, 1 for each row that is not the first of its run."""
        self._numbers = restore(engine, self._order, engine.run(_run_numbers, self._follows)["numbers"])

    def repeats(self, first_table: int) -> Stored:
        """Return [rows, 1] for the tables from this one on: 1 where an earlier row of theirs has the same key."""
        engine, start = self._engine, self._spans[first_table].start
        is_theirs = arrange(engine, self._order, engine.constant((np.arange(self._rows) >= start)[:, None]))
        bits = {"bits": self._follows, "values": engine.join([is_theirs[:1], is_theirs[:-1]], 0, bound=1)}
        return restore(engine, self._order, self._masked(bits, bound=1))[start:]

    def giver(self, table: int, first_taker: int) -> "Giver":
        """Return what copies from a table to the rows of those from `first_taker` on."""
        givers, takers = self._spans[table], slice(self._spans[first_taker].start, self._rows)
        carrier = _Carrier(self._engine, self._order, order_among(self._engine, self._order, givers), givers, takers)
        numbers = {"later": self._numbers[takers], "earlier": carrier.carry(self._numbers[givers], self._rows)}
        matched = map_rows(self._engine, _are_one_run, numbers, row_bytes=_COMPARISON_BYTES)["bits"]
        return Giver(carrier, self._engine.join([matched], 0, bound=1))

    def totals(self, values: Stored, first_table: int) -> Stored:
        """Return, for each row from this table on, the sums of [rows, n] over its run. Values must be from 0 to 1."""
        engine, start = self._engine, self._spans[first_table].start
        padded = engine.join([engine.constant(np.zeros((start, values.shape[1]))), values], 0, bound=1)
        sums = engine.run(_sums_before, arrange(engine, self._order, padded))
        # The first rows of the runs are moved together, where each has the next beside it.
        heads_first = partition_order(engine, self._follows[:, 0])
        at_heads = self._masked({"bits": self._follows, "values": sums["rest"]}, self._rows, is_inverted=True)
        steps = engine.run(_steps_of_totals, arrange(engine, heads_first, at_heads))["steps"]
        steps = restore(engine, heads_first, steps)
        steps = self._masked({"bits": self._follows, "values": steps}, 2 * self._rows, is_inverted=True)
        totals = engine.run(_RunningSum(self._rows).compute, steps)["sums"]
        return restore(engine, self._order, totals)[start:]

    def _masked(self, block: dict[str, Stored], bound: float, is_inverted: bool = False) -> Stored:
        return _masked(self._engine, block["values"], block["bits"], bound, is_inverted)


@dataclass(frozen=True)
class _Carrier:
    engine: Engine
    order: Order
    among_givers: Order
    givers: slice
    takers: slice

    def carry(self, values: Stored, bound: float) -> Stored:
        """Return, for each taker, the values of the last giver whose key is not above its own, or zeros."""
        engine = self.engine
        steps = engine.run(_Differences(bound).compute, arrange(engine, self.among_givers, values))["steps"]
        before, after = (
            engine.constant(np.zeros((rows, values.shape[1])))
            for rows in (self.givers.start, self.takers.stop - self.givers.stop)
        )
        steps = engine.join([before, restore(engine, self.among_givers, steps), after], 0, 2 * bound)
        sums = engine.run(_RunningSum(bound).compute, arrange(engine, self.order, steps))["sums"]
        return restore(engine, self.order, sums)[self.takers]


@dataclass(frozen=True)
class Giver:
    """Copies values from one table's rows to the later rows of their runs. Of two rows with one key, the last gives."""

    _carrier: _Carrier
    matched: Stored
    """[takers, 1]: 1 for each row whose key the table has."""

    def give(self, values: Stored, bound: float) -> Stored:
        """Return each taker's copy of [givers, n], or zeros. No value can make it fail, even one beyond `bound`."""
        engine = self._carrier.engine
        width = max(1, _BLOCK_WORDS // self._carrier.takers.stop)
        parts = [
            _masked(engine, self._carrier.carry(values[:, start : start + width], bound), self.matched, bound)
            for start in range(0, values.shape[1], width)
        ]
        return engine.join(parts, 1, bound)


def _masked(engine: Engine, values: Stored, bits: Stored, bound: float, is_inverted: bool = False) -> Stored:
    """Return [rows, n] with zeros in the rows whose bit is 0, or with `is_inverted` in those whose bit is 1."""
    block = {"values": engine.join([values], 0, bound), "bits": bits}
    function = _Mask(is_inverted).apply
    masked = map_rows(engine, function, block, row_bytes=_PRODUCT_BYTES * (1 + values.shape[1]))["values"]
    return engine.join([masked], 0, bound)


@dataclass(frozen=True)
class _Mask:
    is_inverted: bool

    def apply(self, block: dict[str, Array]) -> dict[str, Array]:
        ops.forbid_range_checks(block["values"])
        bits = precise.whole(block["bits"], 1)
        kept = 1 - bits if self.is_inverted else bits
        return {"values": precise.product(block["values"], kept, precise.bound_of(block["values"]))}


def _are_equal(block: dict[str, Array]) -> dict[str, Array]:
    """Compare sorted keys. A number can fall only after an earlier one has risen."""
    rises = 1 - ops.negative(block["later"] - block["earlier"] - EXACT)
    return {"bits": ops.negative(rises.sum(1, keepdims=True) - 0.5, 0.25)}


def _are_one_run(block: dict[str, Array]) -> dict[str, Array]:
    return {"bits": ops.negative(block["later"] - block["earlier"] - 0.5, 0.25)}


def _run_numbers(follows: Array) -> dict[str, Array]:
    return {"numbers": precise.running_total(1 - follows, follows.shape[0])}


def _less_earlier(values: Array) -> Array:
    return ops.concatenate([values[:1], values[1:] - values[:-1]], 0)


def _sums_before(values: Array) -> dict[str, Array]:
    """Return the sums from each row to the last."""
    rows = values.shape[0]
    so_far = precise.running_total(values, rows)
    return {"rest": ops.known_within(so_far[-1:] - so_far + values, rows + 1)}


def _steps_of_totals(rest: Array) -> dict[str, Array]:
    """Return how each run's totals differ from the run's before, given the sums from each run to the last."""
    totals = ops.concatenate([rest[:-1] - rest[1:], rest[-1:]], 0)
    return {"steps": _less_earlier(totals)}


@dataclass(frozen=True)
class _Differences:
    bound: float

    def compute(self, values: Array) -> dict[str, Array]:
        ops.forbid_range_checks(values)
        return {"steps": _less_earlier(precise.fine(values, 0, self.bound))}


@dataclass(frozen=True)
class _RunningSum:
    bound: float

    def compute(self, steps: Array) -> dict[str, Array]:
        ops.forbid_range_checks(steps)
        return {"sums": precise.running_total(steps, self.bound)}
