"""Takes a table through a circuit block by block, so that a million rows need no more working memory than a few."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ....sharing import precise
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array

MAX_BLOCK_ROWS = 1 << 14
ROWS = "rows"
"""The name of a block's result that has a line for each row. Any other is a sum, in limbs."""

_BLOCK_CELLS = 5 << 16

BlockFunction = Callable[..., Mapping[str, Array]]


def blocks_of(rows: int, width: int) -> list[slice]:
    """Cut rows into blocks of nearly one size, which therefore need two circuits at most."""
    count = math.ceil(rows / min(MAX_BLOCK_ROWS, _BLOCK_CELLS // width))
    ends = [rows * number // count for number in range(count + 1)]
    return [slice(start, end) for start, end in itertools.pairwise(ends)]


def over_blocks(
    engine: Engine, function: BlockFunction, tables: Sequence[Stored], *arguments: Any, width: int | None = None
) -> Values:
    """Call function(*a block of each table, *arguments) for all blocks. Stack its `ROWS`, and add up the rest.

    A row counts as `width` cells, or else as many as the first table has.
    """
    blocks = blocks_of(len(tables[0]), width or max(1, tables[0].shape[1]))
    engine.expect_runs(len(blocks))
    results = [engine.run(function, *(table[block] for table in tables), *arguments) for block in blocks]
    if len(results) == 1:
        return results[0]
    sums = {name: engine.join([each[name][None] for each in results], 0) for name in results[0] if name != ROWS}
    totals = engine.run(_totals, sums) if sums else {}
    if ROWS in results[0]:
        totals[ROWS] = engine.join([each[ROWS] for each in results], 0)
    return totals


def _totals(sums: dict[str, Array]) -> dict[str, Array]:
    return {name: precise.total(limbs, 0, precise.MAX_LIMB) for name, limbs in sums.items()}


def sums(**values: Array) -> dict[str, Array]:
    """Return a block's sums as `over_blocks` needs them."""
    return {name: precise.to_limbs(value) for name, value in values.items()}
