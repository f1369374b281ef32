"""Stacks a job's tables into one, after bringing each from its owner's scaling to the job's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from ...sharing import ops
from ...sharing.engine import Engine, Stored
from ...sharing.ops import Array, ArrayT
from ...sharing.tracing.range_checks import SLACK

MAX_CARDED_RMS = 1.5
"""No column that a card describes has a larger root mean square."""

_MAX_BOUND = 4096.0
_BLOCK_CELLS = 1 << 17


class InputTable(NamedTuple):
    """One of a job's tables."""

    rows: Stored
    rescaling: Stored | None = None
    """The argument of `apply_rescaling`, or None if the rows are in the job's scaling already."""
    bound: float = 4096.0
    """What its owner claims of its numbers."""
    weights: Stored | None = None
    """In a private job, the rows' weights as [rows, 1], if a person may have several."""
    is_foreign: bool = False
    """Whether it belongs to someone other than the submitter."""
    sources: Stored | None = None
    """The further columns that the job's recipes read."""
    factors: Stored | None = None
    """The recipes' secret for this table."""
    side: int = 0
    """As in `TableUse`."""
    keys: Stored | None = None
    """In a job with a join, the hash of each row's key."""
    linked_owners: frozenset[bool] = frozenset()
    """Once it has joined columns: True if some are other people's, and False if some are the submitter's."""


def guarded_rows(tables: Sequence[InputTable]) -> list[np.ndarray]:
    """Return the sets of rows that the disclosure limits count, each as a bit for every row. The first has the others.

    One is other people's rows. With columns from a table of theirs, all rows are another.
    """
    is_foreign = np.repeat([table.is_foreign for table in tables], [len(table.rows) for table in tables])
    if True not in tables[0].linked_owners or is_foreign.all():
        return [is_foreign]
    return [np.ones_like(is_foreign), *([is_foreign] if is_foreign.any() else [])]


def cell_bound(rows: int) -> float:
    """Return a power of two that no number exceeds in a standardised column of this many rows."""
    return 2.0 ** math.ceil(math.log2(rows) / 2)


def carded_cell_bound(rows: int) -> float:
    """Return a bound like `cell_bound`, for a column that is scaled by the coarse figures of a card."""
    return min(cell_bound(math.ceil(MAX_CARDED_RMS**2 * rows)), _MAX_BOUND)


def apply_rescaling(rows: ArrayT, rescaling: ArrayT, targets: int = 0) -> ArrayT:
    """Return each column times a factor, plus a shift, plus a multiple of the next column.

    `rescaling` is [3, columns], with those three in this order.
    """
    following = rows[:, next_columns(rows.shape[1], targets)]
    return cast(ArrayT, rows * rescaling[0] + rescaling[1] + following * rescaling[2])


def next_columns(width: int, targets: int) -> np.ndarray:
    """Return each column's next one. The last and the targets are their own, so no feature can be made a target."""
    columns = np.arange(width)
    return np.where(columns < width - max(1, targets), columns + 1, columns)


@dataclass(frozen=True)
class _Rescaler:
    cell_limit: float
    features: int
    input_limit: float

    def rescale(self, rows: Array, rescaling: Array) -> dict[str, Array]:
        rows = apply_rescaling(rows, rescaling, rows.shape[1] - self.features if self.features else 0)
        if self.input_limit < math.inf:  # a card's range leaves out the outermost values
            clipped = ops.clip(rows[:, : self.features], self.input_limit)
            rows = ops.concatenate([clipped, rows[:, self.features :]])
        return {"rows": ops.within(rows, self.cell_limit)}


def stack_tables(
    engine: Engine, tables: Sequence[InputTable], features: int = 0, input_limit: float = math.inf, rows: int = 0
) -> Stored:
    """Return the rows of all tables in the job's scaling. Rescaled `features` are clipped to any `input_limit`.

    The cells are checked against the bound for so many `rows`, if those are more than the tables have.
    """
    cell_limit = carded_cell_bound(max(rows, sum(len(table.rows) for table in tables)))
    if input_limit < math.inf:
        cell_limit = max(cell_limit, input_limit)
    rescaler = _Rescaler(cell_limit, features, input_limit)
    parts = []
    for cells, rescaling, *_ in tables:
        if rescaling is None:
            parts.append(cells)
            continue
        block_rows = max(1, _BLOCK_CELLS // cells.shape[1])
        for start in range(0, len(cells), block_rows):
            rescaled = engine.run(rescaler.rescale, cells[start : start + block_rows], rescaling)["rows"]
            parts.append(engine.join([rescaled], axis=0, bound=cell_limit * SLACK))
    return engine.join(parts, axis=0)
