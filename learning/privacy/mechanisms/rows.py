"""A private job's rows, and sums over them.

Nothing that depends on a row may fail a range check, because the failure would be an answer without noise. So all
inputs are checked first, against bounds that an honest owner's table always keeps. From there on the values are held
within bounds by clipping, and each function that reads rows forbids further checks.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ....schemas.jobs import MAX_ROWS_PER_PERSON
from ....sharing import ops
from ....sharing.blocks import BLOCK_BYTES, map_rows
from ....sharing.engine import Engine, Stored
from ....sharing.ops import Array, squared_length
from ....sharing.ring import PRECISION
from ....sharing.tracing.circuits import STORED_BOUND
from ...training.loop import REUSED_CELLS
from ...training.stacking import InputTable, apply_rescaling

CELL_LIMIT = 16.0
"""A value further than this many standard deviations from the mean is taken as this far."""
MAX_RESCALING = 1024.0
MAX_LENGTH = 64.0
"""No row's scaled features are longer than this."""
LAST_PLACE = 2.0**-PRECISION

_PREPARED_CELLS = 1 << 16
_BLOCK_WORK = 200_000
_MAX_BLOCK_ROWS = 8192
_MAX_BLOCK_CELLS = 1 << 21
_ROUNDING_MARGIN = 1.02
"""Covers the rounding within each row's contribution."""
_LENGTH_MARGIN = 0.98


def input_scale(columns: int, features: int) -> float:
    """Return the factor that gives a typical row's features a length of about 1."""
    return min(1 / math.sqrt(max(1, columns)), max_input_scale(features))


def max_input_scale(features: int) -> float:
    """Return the largest factor under which no row is longer than `MAX_LENGTH`."""
    return min(1.0, _LENGTH_MARGIN * MAX_LENGTH / CELL_LIMIT / math.sqrt(features))


class Row(NamedTuple):
    """The parts of a block of prepared rows, each as [rows, n]."""

    x: Array
    """The scaled features."""
    y: Array
    squared_length: Array
    """That of x, or a little more."""
    weight: Array | None
    """From 0 to 1. None where each row is a person."""

    def weighted(self, values: Array) -> Array:
        return values if self.weight is None else values * self.weight


def _within_unit(values: Array) -> Array:
    """Return values brought between 0 and 1."""
    return ops.clip(values - 0.5, 0.5) + 0.5


@dataclass(frozen=True)
class RowLayout:
    """How a job's rows are prepared. A prepared row is its scaled features, its targets, a length and any weight."""

    features: int
    outputs: int
    scale: float
    weighted: bool

    @property
    def has_classes(self) -> bool:
        return self.outputs > 1

    def prepare(self, cells: Array, weights: Array | None) -> Array:
        """Return prepared rows, from any values in the job's scaling."""
        cells = ops.known_within(ops.clip(cells, CELL_LIMIT), 1.001 * CELL_LIMIT)
        x = ops.rounded(cells[:, : self.features] * np.array(self.scale))
        length = ops.known_within(ops.rounded(squared_length(x)) + LAST_PLACE, MAX_LENGTH**2)
        y = cells[:, self.features :]
        parts = [x, _within_unit(y) if self.has_classes else y, length]
        if self.weighted:
            parts.append(length * 0 + 1 if weights is None else _within_unit(weights))
        return ops.concatenate(parts)

    def split(self, rows: Array) -> Row:
        """Cut prepared rows into their parts. Call it last of all that needs a range check."""
        ops.forbid_range_checks(rows)
        end = self.features + self.outputs
        return Row(
            x=ops.known_within(rows[:, : self.features], 1.002 * CELL_LIMIT * self.scale + LAST_PLACE),
            y=ops.known_within(rows[:, self.features : end], 1 if self.has_classes else 1.002 * CELL_LIMIT),
            squared_length=ops.known_within(rows[:, end : end + 1], MAX_LENGTH**2),
            weight=ops.known_within(rows[:, end + 1 :], 1) if self.weighted else None,
        )


def _checked(inputs: dict[str, Array], bound: float, targets: int) -> dict[str, Array]:
    """Return a block of one table after its range checks, with its cells in the job's scaling."""
    checked = {
        name: ops.within(values, MAX_RESCALING if name == "rescaling" else bound) for name, values in inputs.items()
    }
    ops.forbid_range_checks(checked["cells"])
    if "rescaling" in checked:
        checked["cells"] = ops.rounded(apply_rescaling(checked["cells"], checked["rescaling"], targets))
    return checked


def _claimed_bound(table: InputTable) -> float:
    return 2.0 ** math.ceil(math.log2(table.bound))


@dataclass(frozen=True)
class _Clipper:
    bound: float
    targets: int

    def clip(self, block: dict[str, Array], rescaling: Array) -> dict[str, Array]:
        cells = _checked(block | {"rescaling": rescaling}, self.bound, self.targets)["cells"]
        return {"cells": ops.known_within(ops.clip(cells, CELL_LIMIT), 1.001 * CELL_LIMIT)}


def clipped_cells(engine: Engine, table: InputTable, targets: int) -> Stored:
    """Return a table's rows in the job's scaling, and within `CELL_LIMIT`. Only the table itself can fail a check."""
    clipper = _Clipper(_claimed_bound(table), targets)
    row_bytes = BLOCK_BYTES // _PREPARED_CELLS * table.rows.shape[1]
    cells = {"cells": _unchecked(engine, table.rows)}
    return map_rows(engine, clipper.clip, cells, table.rescaling, row_bytes=row_bytes)["cells"]


@dataclass(frozen=True)
class _Preparer:
    layout: RowLayout
    bound: float
    """What the table's owner claims of its numbers."""

    def prepare(self, inputs: dict[str, Array]) -> dict[str, Array]:
        checked = _checked(inputs, self.bound, self.layout.outputs)
        cells = checked["cells"]
        weights = checked.get("weights")
        if "selected" in checked:
            is_selected = ops.negative(0.5 - checked["selected"], 0.25)
            weights = is_selected * (cells[:, :1] * 0 + 1 if weights is None else weights)
        return {"rows": self.layout.prepare(cells, weights)}


def _unchecked(engine: Engine, values: Stored) -> Stored:
    """Return uploaded values without the bound that their owner claims, so that a range check is really made."""
    return engine.join([values], axis=0, bound=STORED_BOUND)


class Sums(NamedTuple):
    """Exact sums over the rows, which only `Gate.noisy` may be given."""

    values: Stored
    sensitivity: float


@dataclass(frozen=True)
class _Adder:
    contribute: Callable[..., Array]
    bound: float

    def add(self, total: Array, rows: Array, *arguments: Any) -> dict[str, Array]:
        return {"total": ops.known_within(total + self.contribute(rows, *arguments), self.bound)}


@dataclass(frozen=True)
class PrivateRows:
    """All of a job's prepared rows."""

    engine: Engine
    layout: RowLayout
    table: Stored

    @classmethod
    def of(
        cls, engine: Engine, tables: Sequence[InputTable], features: int, scale: float, selected: Stored | None = None
    ) -> Self:
        """Prepare and stack a job's tables. Call it before checkpoints begin.

        Under a filter, `selected` is 1 for each row that passes it, and the others get no weight.
        """
        columns = tables[0].rows.shape[1]
        is_weighted = selected is not None or any(each.weights is not None for each in tables)
        layout = RowLayout(features, columns - features, scale, is_weighted)
        block_rows = max(1, _PREPARED_CELLS // columns)
        parts = []
        first_rows = np.cumsum([0, *(len(table.rows) for table in tables)]).tolist()
        for table, (first, end) in zip(tables, itertools.pairwise(first_rows), strict=True):
            preparer = _Preparer(layout, _claimed_bound(table))
            for start in range(0, len(table.rows), block_rows):
                block = slice(start, start + block_rows)
                inputs = {"cells": _unchecked(engine, table.rows[block])}
                if table.rescaling is not None:
                    inputs["rescaling"] = table.rescaling
                if table.weights is not None:
                    inputs["weights"] = _unchecked(engine, table.weights[block])
                if selected is not None:
                    inputs["selected"] = _unchecked(engine, selected[first:end][block])
                parts.append(engine.run(preparer.prepare, inputs)["rows"])
        stacked = engine.join(parts, axis=0)
        del parts
        return cls(engine, layout, engine.for_reuse(stacked) if math.prod(stacked.shape) in REUSED_CELLS else stacked)

    def __len__(self) -> int:
        return len(self.table)

    def add_up(
        self, contribute: Callable[..., Array], *arguments: Any, size: int, reach: float, work_per_row: int
    ) -> Sums:
        """Return the sum over all rows of a vector, whose length is at most `reach` times the row's weight.

        `contribute` is given a block of prepared rows and the arguments, and returns the block's sum.
        """
        max_rows = min(_MAX_BLOCK_ROWS, max(1, _BLOCK_WORK // work_per_row), _MAX_BLOCK_CELLS // self.table.shape[1])
        blocks = math.ceil(len(self) / max_rows)
        block_rows = math.ceil(len(self) / blocks)
        adder = _Adder(contribute, bound=2 * reach * len(self) + 1)
        total = self.engine.constant(np.zeros(size))
        for start in range(0, len(self), block_rows):
            total = self.engine.run(adder.add, total, self.table[start : start + block_rows], *arguments)["total"]
        # Each block's sum is rounded, by up to a last place either way.
        blocks_of_a_person = min(blocks, MAX_ROWS_PER_PERSON) if self.layout.weighted else 1
        return Sums(total, _ROUNDING_MARGIN * reach + 4 * LAST_PLACE * math.sqrt(size) * blocks_of_a_person)
