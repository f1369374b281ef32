"""Gives each of a job's stacked rows the columns of its match in each joined table.

No row is dropped. An inner join is a filter on a link's flag, so the servers never learn how many rows match.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...sharing import ops, precise
from ...sharing.blocks import map_rows
from ...sharing.engine import Engine, Stored
from ...sharing.linking import Giver, Runs
from ...sharing.ops import Array, PublicArray
from ...sharing.tracing.range_checks import SLACK
from ..privacy.gate import Gate
from ..privacy.mechanisms.rows import CELL_LIMIT, clipped_cells
from ..statistics.recipes import Recipe
from ..training.stacking import InputTable, carded_cell_bound, stack_tables
from . import limits
from .layout import Linkage, Origins

_FILL_BYTES = 16


def joined(
    gate: Gate, tables: list[InputTable], linkage: Linkage, recipes: Sequence[Recipe], targets: int = 0
) -> list[InputTable] | None:
    """Return the stacked tables with the links' columns, or end the job and return None. It uses `tables` up."""
    if not linkage:
        return tables
    engine = gate.engine
    links = sorted((table for table in tables if table.side), key=lambda table: table.side)
    # Other people's rows go first, so that one of the submitter's is never taken for the first with its key.
    stacked = sorted((table for table in tables if not table.side), key=lambda table: not table.is_foreign)
    tables.clear()
    runs = Runs(engine, [table.keys for table in (*links, *stacked) if table.keys is not None])
    givers = [runs.giver(number, len(links)) for number in range(len(links))]
    matches = limits.Matches(runs, stacked, links, engine.join([each.matched for each in givers], 1), linkage)
    weights = None
    if gate.policy.is_private:
        weights = matches.admit_private(gate)
    elif not matches.admit_exact(gate):
        return None

    sides = [stacked, *([link] for link in links)]
    rows = sum(len(table.rows) for table in stacked)
    rescaler = _Rescaler(gate, linkage.columns, targets, max(sum(len(each.rows) for each in side) for side in sides))
    cells = [rescaler.cells(side) for side in sides]
    columns = _side_by_side(engine, linkage.columns, cells, givers, rescaler.bound, rows)
    del cells
    bound = max(table.bound for table in (*stacked, *links))
    of_sides = [[table.sources for table in side if table.sources is not None] for side in sides]
    sources = _side_by_side(engine, linkage.sources, of_sides, givers, bound, rows)

    factor_sides = np.array([side for recipe in recipes for side in recipe.factor_sides(linkage.sources.sides)])
    picked = factor_sides * len(factor_sides) + np.arange(len(factor_sides))
    width = len(linkage.columns.sides)
    unchanged = engine.constant(np.outer([1, 0, 0], np.ones(width)))
    result = []
    ends = np.cumsum([len(table.rows) for table in stacked]).tolist()
    for table, end in zip(stacked, ends, strict=True):
        own = slice(end - len(table.rows), end)
        wide = InputTable(
            rows=columns[own],
            rescaling=unchanged if width else None,
            bound=rescaler.bound,
            weights=None if weights is None else weights[own],
            is_foreign=table.is_foreign,
            sources=sources[own],
            factors=engine.join([each.factors for each in (table, *links)], 0)[picked],
            linked_owners=frozenset(link.is_foreign for link in links),
        )
        result.append(wide)
    return result


@dataclass(frozen=True)
class _Rescaler:
    """Brings each table to the job's scaling before it is linked. Then no failure can depend on a match."""

    gate: Gate
    columns: Origins
    targets: int
    most_rows: int

    @property
    def bound(self) -> float:
        return 2 * CELL_LIMIT if self.gate.policy.is_private else SLACK * carded_cell_bound(self.most_rows)

    def cells(self, tables: Sequence[InputTable]) -> list[Stored]:
        """Return the rescaled columns of one side's tables, or nothing if it has none."""
        places = self.columns.stored_at(tables[0].side)
        targets = self.columns.targets_at(tables[0].side, self.targets)
        if not places:
            return []
        if self.gate.policy.is_private:
            return [clipped_cells(self.gate.engine, table, targets) for table in tables]
        return [stack_tables(self.gate.engine, tables, len(places) - targets, rows=self.most_rows)]


def _side_by_side(
    engine: Engine, origins: Origins, sides: Sequence[list[Stored]], givers: Sequence[Giver], bound: float, rows: int
) -> Stored:
    """Return the job's columns, given those that each side's tables store."""
    parts = [engine.constant(np.zeros((rows, 0)))]
    places: list[int] = []
    for side, stored in enumerate(sides):
        flags = [place for place in origins.flags if origins.sides[place] == side]
        own = [*origins.stored_at(side), *flags]
        if not own:
            continue
        if side:
            giver = givers[side - 1]
            given = [giver.give(each, bound) for each in stored if each.shape[1]]
            block = {"values": engine.join([*given, giver.matched[:, [0] * len(flags)]], 1), "matched": giver.matched}
            is_filled = np.isin(own, origins.fills).astype(np.int64)
            is_kept = 1 - is_filled * np.isin(own, flags)
            filled = map_rows(engine, _Filler(bound).fill, block, is_kept, is_filled, row_bytes=_FILL_BYTES * len(own))
            parts.append(filled["values"])
        else:
            parts.append(engine.join(stored, 0))
        places += own
    return engine.join(parts, 1, bound)[:, np.argsort(places).astype(np.intp)]


@dataclass(frozen=True)
class _Filler:
    bound: float

    def fill(self, block: dict[str, Array], is_kept: PublicArray, is_filled: PublicArray) -> dict[str, Array]:
        ops.forbid_range_checks(block["values"])
        values = precise.fine(block["values"], 0, self.bound)
        return {"values": values * is_kept + (1 - block["matched"]) * is_filled}
