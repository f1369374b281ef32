"""Takes a table through a circuit block by block, so that a million rows need no more working memory than a few."""

from collections.abc import Sequence
from typing import Any

from ....sharing import precise
from ....sharing.blocks import BlockFunction, added_up, equal_blocks, run_on_blocks, stacked
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array

MAX_BLOCK_ROWS = 1 << 14
ROWS = "rows"
"""The name of a block's result that has a line for each row. Any other is a sum, in limbs."""

_BLOCK_CELLS = 5 << 16


def blocks_of(rows: int, width: int) -> list[slice]:
    return equal_blocks(rows, min(MAX_BLOCK_ROWS, _BLOCK_CELLS // width))


def over_blocks(
    engine: Engine, function: BlockFunction, tables: Sequence[Stored], *arguments: Any, width: int | None = None
) -> Values:
    """Call function(*a block of each table, *arguments) for all blocks. Stack its `ROWS`, and add up the rest.

    A row counts as `width` cells, or else as many as the first table has.
    """
    blocks = blocks_of(len(tables[0]), width or max(1, tables[0].shape[1]))
    results = run_on_blocks(engine, function, tables, blocks, *arguments)
    rows = stacked(engine, results, results[0].keys() & {ROWS})
    return added_up(engine, results) | rows


def sums(**values: Array) -> dict[str, Array]:
    """Return a block's sums as `over_blocks` needs them."""
    return {name: precise.to_limbs(value) for name, value in values.items()}
