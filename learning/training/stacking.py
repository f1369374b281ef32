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
    engine: Engine, tables: Sequence[InputTable], features: int = 0, input_limit: float = math.inf
) -> Stored:
    """Return the rows of all tables in the job's scaling. Rescaled `features` are clipped to any `input_limit`."""
    cell_limit = carded_cell_bound(sum(len(table.rows) for table in tables))
    if input_limit < math.inf:
        cell_limit = max(cell_limit, input_limit)
    rescaler = _Rescaler(cell_limit, features, input_limit)
    parts = []
    for rows, rescaling, *_ in tables:
        if rescaling is None:
            parts.append(rows)
            continue
        block_rows = max(1, _BLOCK_CELLS // rows.shape[1])
        for start in range(0, len(rows), block_rows):
            rescaled = engine.run(rescaler.rescale, rows[start : start + block_rows], rescaling)["rows"]
            parts.append(engine.join([rescaled], axis=0, bound=cell_limit * SLACK))
    return engine.join(parts, axis=0)
