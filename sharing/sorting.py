"""Sorting, for programs: find the order of some rows once, and put any table into it or back out of it.

An order is each row's place, held like any other stored value. So nobody learns it, and it outlasts a checkpoint.
Several lists of one length, as [lists, rows], are sorted in the same rounds and each by itself.

    order = sort_order(engine, times, bound=2.0**20)
    by_time = arrange(engine, order, table)
    as_before = restore(engine, order, by_time)

`runtime/shuffling.py` and `protocols/sample_sort.py` have the protocols.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import ops
from .blocks import map_rows
from .engine import Engine, Stored, Values
from .ops import Array
from .protocols.comparison import EXACT
from .tracing.range_checks import SLACK

_ELEMENT_BYTES = 128


@dataclass(frozen=True)
class Order:
    """A secret order of rows. Only this module may make one, since anything but a permutation is unsafe to apply."""

    places: Stored
    """[rows] or [lists, rows]: where each row goes, counted from 0."""


def sort_order(
    engine: Engine,
    keys: Stored,
    bound: float,
    tolerance: float = EXACT,
    groups: Stored | None = None,
    group_count: int = 1,
) -> Order:
    """Return the ascending order of the last axis. Rows with the same key keep the order that they have.

    A key beyond ±`bound` fails a range check. A lower bound costs less, and so does a larger `tolerance`, which is a
    power of two. Keys that are multiples of it are still sorted exactly. Others may be swapped if they are less than
    twice that apart. With `groups`, which are whole numbers below `group_count`, the rows go by group first.
    """
    columns = [_in_last_places(engine, keys, bound, tolerance)]
    if groups is not None:
        columns.insert(0, _in_last_places(engine, groups, group_count, 1.0))
    return Order(engine.sorted_places(columns))


def sort_order_by_columns(engine: Engine, keys: Stored, bound: float) -> Order:
    """Return the order of [rows, n] by its first column, then by the next, as `sort_order` does by one."""
    columns = [_in_last_places(engine, keys[:, number], bound, EXACT) for number in range(keys.shape[1])]
    return Order(engine.sorted_places(columns))


def order_among(engine: Engine, order: Order, rows: slice) -> Order:
    """Return the order that some neighbouring rows of one list have among themselves."""
    is_chosen = np.zeros(len(order.places))
    is_chosen[rows] = 1
    in_order = engine.join([arrange(engine, order, engine.constant(is_chosen))], 0, bound=1)
    return Order(restore(engine, order, engine.run(_set_before, in_order)["counts"])[rows])


def partition_order(engine: Engine, bits: Stored) -> Order:
    """Return the order that puts rows whose bit is 0 before those whose bit is 1, and keeps the order within both.

    It takes about seven rounds, and a tenth of a sort's traffic.
    """
    rows = bits.shape[-1]
    is_set = _elementwise(engine, _is_set, {"bits": bits}, bound=1)
    moves = {name: engine.join([move], 0, bound=rows) for name, move in engine.run(_moves, is_set).items()}
    return Order(_elementwise(engine, _partition_places, moves | {"is_set": is_set}, bound=rows))


def arrange(engine: Engine, order: Order, table: Stored) -> Stored:
    """Return a table with its rows in this order. Its shape begins with that of the order, and it keeps its bound."""
    _check_fit(order, table)
    return engine.move_rows(order.places, table, backwards=False)


def restore(engine: Engine, order: Order, table: Stored) -> Stored:
    """Undo `arrange`: return the rows of a table that is in this order to where they came from."""
    _check_fit(order, table)
    return engine.move_rows(order.places, table, backwards=True)


def sort_rows(engine: Engine, keys: Stored, table: Stored, bound: float, tolerance: float = EXACT) -> Stored:
    """Return a table with its rows in ascending order of the keys. See `sort_order`."""
    return arrange(engine, sort_order(engine, keys, bound, tolerance), table)


def _check_fit(order: Order, table: Stored) -> None:
    if table.shape[: len(order.places.shape)] != order.places.shape:
        raise ValueError("the shape of a table must begin with that of its order")


@dataclass(frozen=True)
class _Rescaling:
    """Checks keys against a limit, and makes one last place of each `tolerance`."""

    limit: float
    tolerance: float

    def apply(self, block: dict[str, Array]) -> dict[str, Array]:
        checked = ops.within(block["keys"], self.limit)
        return {"values": checked * (EXACT / self.tolerance) if self.tolerance > EXACT else checked}


def _in_last_places(engine: Engine, keys: Stored, bound: float, tolerance: float) -> Stored:
    """Return keys in as few bits as tell them apart, with a bound that a range check vouches for."""
    if math.frexp(tolerance)[0] != 0.5 or tolerance < EXACT:
        raise ValueError("a tolerance must be a power of two, and at least a last place")
    limit = 2.0 ** math.ceil(math.log2(bound))
    new_bound = limit * SLACK * EXACT / tolerance + EXACT
    return _elementwise(engine, _Rescaling(limit, tolerance).apply, {"keys": keys}, new_bound)


def _elementwise(
    engine: Engine, function: Callable[[dict[str, Array]], dict[str, Array]], arrays: Values, bound: float
) -> Stored:
    """Run an elementwise function in blocks, and return its `values`, for whose bound the caller vouches."""
    shape = next(iter(arrays.values())).shape
    flat = {name: array.reshape(-1) for name, array in arrays.items()}
    values = map_rows(engine, function, flat, row_bytes=_ELEMENT_BYTES)["values"]
    return engine.join([values.reshape(*shape)], 0, bound)


def _is_set(block: dict[str, Array]) -> dict[str, Array]:
    # A comparison gives true bits whatever the caller passed, so that the places are sure to be a permutation.
    return {"values": ops.negative(0.5 - ops.within(block["bits"], 1.0), tolerance=0.25)}


def _set_before(bits: Array) -> dict[str, Array]:
    return {"counts": bits.cumsum(0) - bits}


def _moves(is_set: Array) -> dict[str, Array]:
    """Return each row's place if its bit is 0, and how much further back it goes if its bit is 1."""
    rows = is_set.shape[-1]
    set_so_far = is_set.cumsum(-1)
    if_clear = np.arange(rows) - set_so_far
    if_set = set_so_far - set_so_far[..., -1:] + (rows - 1)
    return {"ahead": if_clear, "behind": if_set - if_clear}


def _partition_places(block: dict[str, Array]) -> dict[str, Array]:
    return {"values": block["ahead"] + block["is_set"] * block["behind"]}
