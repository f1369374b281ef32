"""Takes long arrays through a circuit a block of rows at a time, since a circuit's size is limited."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

from .engine import Engine, Stored, Values

BLOCK_BYTES = 64 << 20
"""About how much is dealt for one block."""

Tables = Mapping[str, "Stored | Tables"]
"""Named arrays that all have a line for each row."""


def rows_of(tables: Tables) -> int:
    """Return the number of rows."""
    first = next(iter(tables.values()))
    return rows_of(first) if isinstance(first, Mapping) else len(first)


def cut(tables: Tables, rows: slice) -> dict[str, Any]:
    """Return some rows of each array."""
    return {name: cut(each, rows) if isinstance(each, Mapping) else each[rows] for name, each in tables.items()}


def row_blocks(rows: int, row_bytes: int) -> list[slice]:
    """Cut rows into blocks of nearly one size, given about how many bytes are dealt for each."""
    count = math.ceil(rows / max(1, BLOCK_BYTES // row_bytes))
    ends = [rows * number // count for number in range(count + 1)]
    return [slice(start, end) for start, end in itertools.pairwise(ends)]


def map_rows(
    engine: Engine, function: Callable[..., Mapping[str, Any]], tables: Tables, *arguments: Any, row_bytes: int
) -> Values:
    """Call function(a block of the tables, *arguments) for each block, and join the results along the first axis."""
    blocks = row_blocks(rows_of(tables), row_bytes)
    engine.expect_runs(len(blocks))
    results = [engine.run(function, cut(tables, block), *arguments) for block in blocks]
    return {name: engine.merge([each.pop(name) for each in results]) for name in list(results[0])}
