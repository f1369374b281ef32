"""Moves and adds up several named arrays at once, which all have a line for each row."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from ....sharing import ops, precise
from ....sharing.blocks import cut, map_rows, row_blocks, rows_of
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from ....sharing.sorting import Order, arrange
from ....sharing.tracing.circuits import STORED_LIMIT

Block = dict[str, Array]

MAX_SUM = 2.0**26
"""No running sum may be larger."""
CELL_BYTES = 64
"""What a cell counts for in a block that takes a product or two of it."""

_SUMMED_ROW_BYTES = 512  # keeps a block so short that adding it up needs no range check


def width_of(tables: Values) -> int:
    """Return how many cells the tables have in a row."""
    return sum(math.prod(table.shape[1:]) for table in tables.values())


def moved(
    engine: Engine, order: Order, tables: Values, move: Callable[[Engine, Order, Stored], Stored] = arrange
) -> Values:
    """Put the tables into an order in one shuffle, or with `restore` take them back out of it."""
    rows = order.places.shape
    flat = [table.reshape(*rows, -1) for table in tables.values()]
    ends = list(itertools.accumulate(each.shape[-1] for each in flat))
    together = move(engine, order, engine.join(flat, -1))
    parts = (together[..., start:end] for start, end in zip([0, *ends], ends, strict=False))
    return {name: part.reshape(*table.shape) for (name, table), part in zip(tables.items(), parts, strict=True)}


def padded(engine: Engine, tables: Values, before: int = 0, after: int = 0) -> Values:
    """Return the tables with rows of zeros before and after them."""

    def zeros(rows: int, like: Stored) -> Stored:
        return engine.constant(np.zeros((rows, *like.shape[1:])))

    return {name: engine.join([zeros(before, each), each, zeros(after, each)], 0) for name, each in tables.items()}


def _running(block: Block, carried: Block) -> Block:
    sums = {name: precise.fine(table, 0, MAX_SUM).cumsum(0) + carried[name] for name, table in block.items()}
    return {name: precise.fine(each, 0, MAX_SUM) for name, each in sums.items()}


def sums_so_far(engine: Engine, tables: Values) -> Values:
    """Return the sums of all rows up to and including each. It takes no round."""
    carried = {name: engine.constant(np.zeros((1, *table.shape[1:]))) for name, table in tables.items()}
    results = []
    for block in row_blocks(rows_of(tables), _SUMMED_ROW_BYTES + CELL_BYTES * width_of(tables)):
        results.append(engine.run(_running, cut(tables, block), carried))
        carried = cut(results[-1], slice(-1, None))
    return {name: engine.merge([each.pop(name) for each in results]) for name in tables}


def sums_ahead(engine: Engine, tables: Values) -> Values:
    """Return the sums of all rows from each on. It takes no round."""
    backwards = slice(None, None, -1)
    return cut(sums_so_far(engine, cut(tables, backwards)), backwards)


def _differences(block: dict[str, Block]) -> Block:
    ones, others = block["ones"], block["others"]
    return {name: precise.fine(ones[name] - others[name], 0, 2 * MAX_SUM) for name in ones}


def differences(engine: Engine, ones: Values, others: Values) -> Values:
    """Subtract tables of the same names. It takes no round."""
    return map_rows(engine, _differences, {"ones": ones, "others": others}, row_bytes=CELL_BYTES * width_of(ones))


def masked(block: Block, bits: Array) -> Block:
    """Return stored arrays with zeros in the rows whose bit is 0. The bits have no fractional bits."""
    results = {}
    for name, array in block.items():
        further_axes = (1,) * (len(array.shape) - len(bits.shape))
        results[name] = precise.product(bits.reshape(*bits.shape, *further_axes), array, STORED_LIMIT)
    return results


def is_positive(counts: Array, bound: float) -> Array:
    """Return 1 for each stored whole number that is at least 1."""
    return ops.negative(0.5 - precise.fine(counts, 0, bound), 0.25)
