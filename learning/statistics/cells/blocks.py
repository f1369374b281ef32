"""Runs a function over a long table, a block of rows at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ....sharing import precise
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array

MAX_BLOCK_ROWS = 1 << 15
_BLOCK_WORK = 1 << 19

Function = Callable[..., Mapping[str, Any]]


def _run(
    engine: Engine, function: Function, tables: Sequence[Stored], others: Sequence[Any], work: int
) -> list[Values]:
    step = max(1, min(MAX_BLOCK_ROWS, _BLOCK_WORK // work))
    starts = range(0, len(tables[0]), step)
    return [engine.run(function, *(table[start : start + step] for table in tables), *others) for start in starts]


def map_rows(engine: Engine, function: Function, tables: Sequence[Stored], *others: Any, work: int) -> Values:
    """Return what a function gives for each row. It gets a block of each table, and then the other arguments.

    `work` is roughly the number of products and comparisons for a row.
    """
    results = _run(engine, function, tables, others, work)
    return {name: engine.join([each[name] for each in results], axis=0) for name in results[0]}


def sum_rows(engine: Engine, function: Function, tables: Sequence[Stored], *others: Any, work: int) -> Values:
    """Return the total of the sums that a function gives for each block, as in `map_rows`.

    The caller vouches that the totals can be stored, and nothing is checked.
    """
    results = _run(engine, function, tables, others, work)
    if len(results) == 1:
        return results[0]
    return engine.run(_totals, {name: engine.join([each[name][None] for each in results], 0) for name in results[0]})


def _totals(sums: dict[str, Array]) -> dict[str, Array]:
    return {name: precise.total(each, 0, 2.0**27) for name, each in sums.items()}
