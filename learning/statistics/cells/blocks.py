"""The blocks of rows in which tables of counts and moments are computed."""

from collections.abc import Sequence
from typing import Any

from ....sharing.blocks import BlockFunction, added_up, equal_blocks, run_on_blocks, stacked
from ....sharing.engine import Engine, Stored, Values

MAX_BLOCK_ROWS = 1 << 15
_BLOCK_WORK = 1 << 19


def _blocks(rows: int, work: int) -> list[slice]:
    return equal_blocks(rows, min(MAX_BLOCK_ROWS, _BLOCK_WORK // work))


def map_rows(engine: Engine, function: BlockFunction, tables: Sequence[Stored], *others: Any, work: int) -> Values:
    """Return what a function gives for each row. It gets a block of each table, and then the other arguments.

    `work` is roughly the number of products and comparisons for a row.
    """
    results = run_on_blocks(engine, function, tables, _blocks(len(tables[0]), work), *others)
    return stacked(engine, results, results[0])


def sum_rows(engine: Engine, function: BlockFunction, tables: Sequence[Stored], *others: Any, work: int) -> Values:
    """Return the total of the sums that a function gives for each block, as in `map_rows`."""
    return added_up(engine, run_on_blocks(engine, function, tables, _blocks(len(tables[0]), work), *others))
