"""Takes long arrays through a circuit a block of rows at a time, since a circuit's size is limited."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from . import precise
from .engine import Engine, Stored, Values
from .ops import Array
from .tracing.circuits import STORED_LIMIT

BLOCK_BYTES = 64 << 20
"""About how much is dealt for one block."""

BlockFunction = Callable[..., Mapping[str, Any]]
Tables = Mapping[str, "Stored | Tables"]
"""Named arrays that all have a line for each row."""


def rows_of(tables: Tables) -> int:
    """Return the number of rows."""
    first = next(iter(tables.values()))
    return rows_of(first) if isinstance(first, Mapping) else len(first)


def cut(tables: Tables, rows: slice) -> dict[str, Any]:
    """Return some rows of each array."""
    return {name: cut(each, rows) if isinstance(each, Mapping) else each[rows] for name, each in tables.items()}


def equal_blocks(rows: int, max_rows: int) -> list[slice]:
    """Cut rows into blocks of nearly one size, which therefore need two circuits at most."""
    count = math.ceil(rows / max(1, max_rows))
    ends = [rows * number // count for number in range(count + 1)]
    return [slice(start, end) for start, end in itertools.pairwise(ends)]


def row_blocks(rows: int, row_bytes: int) -> list[slice]:
    """Cut rows into blocks, given about how many bytes are dealt for each."""
    return equal_blocks(rows, BLOCK_BYTES // row_bytes)


def run_on_blocks(
    engine: Engine, function: BlockFunction, tables: Sequence["Stored | Tables"], blocks: list[slice], *arguments: Any
) -> list[Values]:
    """Return function(*a block of each table, *arguments) for each block."""
    engine.expect_runs(len(blocks))
    return [
        engine.run(
            function, *(cut(each, block) if isinstance(each, Mapping) else each[block] for each in tables), *arguments
        )
        for block in blocks
    ]


def stacked(engine: Engine, results: list[Values], names: Iterable[str]) -> Values:
    """Take some of the blocks' results out of them, and join each along the first axis."""
    return {name: engine.merge([each.pop(name) for each in results]) for name in list(names)}


def added_up(engine: Engine, results: list[Values]) -> Values:
    """Return the totals of the blocks' results. The caller vouches that they can be stored, and nothing is checked."""
    if len(results) == 1 or not results[0]:
        return results[0]
    return engine.run(_totals, {name: engine.join([each[name][None] for each in results], 0) for name in results[0]})


def _totals(sums: dict[str, Array]) -> dict[str, Array]:
    return {name: precise.total(each, 0, STORED_LIMIT) for name, each in sums.items()}


def map_rows(engine: Engine, function: BlockFunction, tables: Tables, *arguments: Any, row_bytes: int) -> Values:
    """Call function(a block of the tables, *arguments) for each block, and join the results along the first axis."""
    results = run_on_blocks(engine, function, [tables], row_blocks(rows_of(tables), row_bytes), *arguments)
    return stacked(engine, results, results[0])
