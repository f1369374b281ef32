"""Runs of neighbouring rows that belong together, such as the rows of one time or of one stratum.

Nobody knows where a run ends, or how many there are. So a secret order brings the last row of each run to the front
(after Attrapadung and others, 2022). There a run's total is a difference of neighbouring running sums. The other way
round, differences are taken back to the runs' last rows, and a running sum spreads each run's value over its rows.
"""

from dataclasses import dataclass

from ....sharing import ops, precise
from ....sharing.blocks import cut, map_rows
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from ....sharing.protocols.comparison import EXACT
from ....sharing.sorting import arrange, partition_order, restore
from . import columns
from .columns import CELL_BYTES, Block, differences, moved, padded, width_of

_COMPARISON_BYTES = 128


@dataclass(frozen=True)
class Key:
    """A column in ascending order, in which a rise of more than `tolerance` begins a new run."""

    values: Stored
    bound: float
    tolerance: float = 0.5


@dataclass(frozen=True)
class _Neighbours:
    limits: tuple[tuple[float, float], ...]
    """Each key's bound and tolerance."""

    def compare(self, block: dict[str, Block]) -> Block:
        continues: Array | None = None
        for number, (bound, tolerance) in enumerate(self.limits):
            rise = precise.fine(block["next"][str(number)] - block["own"][str(number)], 0, 2 * bound)
            is_level = 1 - ops.negative(tolerance - rise, max(tolerance / 8, EXACT))
            continues = is_level if continues is None else continues * is_level
        assert continues is not None
        return {"continues": continues}


def _of_runs(block: dict[str, Block]) -> Block:
    return columns.masked(block["tables"], 1 - precise.whole(block["bits"]["is_padding"], 1))


class Runs:
    """The runs of some sorted rows. An array *by run* has a line for each run, in order, and then padding."""

    def __init__(self, engine: Engine, keys: list[Key], most: int | None = None) -> None:
        """A run ends wherever any key rises. The caller vouches that there are no more runs than `most`."""
        self._engine = engine
        self._rows = len(keys[0].values)
        self._most = min(most or self._rows, self._rows)
        self.continues = self._continuing(keys)
        """Whether each row's run goes on after it."""
        self._order = partition_order(engine, self.continues)
        self.is_padding = arrange(engine, self._order, self.continues)[: self._most]
        """By run."""

    def _continuing(self, keys: list[Key]) -> Stored:
        # The last row is compared with the first, and its verdict is dropped.
        own = {str(number): key.values for number, key in enumerate(keys)}
        following = {name: self._engine.join([each[1:], each[:1]], 0) for name, each in own.items()}
        neighbours = _Neighbours(tuple((key.bound, key.tolerance) for key in keys))
        row_bytes = _COMPARISON_BYTES * len(keys)
        compared = map_rows(self._engine, neighbours.compare, {"own": own, "next": following}, row_bytes=row_bytes)
        return padded(self._engine, cut(compared, slice(-1)), after=1)["continues"]

    def at_ends(self, tables: Values) -> Values:
        """Return each run's last row, by run. The padding holds other rows."""
        return cut(moved(self._engine, self._order, tables), slice(self._most))

    def without_padding(self, by_run: Values) -> Values:
        """Return arrays by run with zeros in their padding."""
        both = {"tables": by_run, "bits": {"is_padding": self.is_padding}}
        return map_rows(self._engine, _of_runs, both, row_bytes=CELL_BYTES * (1 + width_of(by_run)))

    def rough_totals(self, tables: Values) -> Values:
        """Return each run's sums, by run. The padding means nothing."""
        ends = self.at_ends(columns.sums_so_far(self._engine, tables))
        return differences(self._engine, ends, self._of_previous(ends))

    def totals(self, tables: Values) -> Values:
        """Return each run's sums, by run, and zeros in the padding."""
        return self.without_padding(self.rough_totals(tables))

    def spread(self, by_run: Values) -> Values:
        """Give each row the values of its run. Their padding must be zero."""
        steps = differences(self._engine, by_run, self._of_next(by_run))
        if self._most < self._rows:
            steps = padded(self._engine, steps, after=self._rows - self._most)
        return columns.sums_ahead(self._engine, moved(self._engine, self._order, steps, restore))

    def sums_so_far(self, tables: Values) -> Values:
        """Return the sums of each run's rows up to and including each row."""
        sums = columns.sums_so_far(self._engine, tables)
        before = self.without_padding(self._of_previous(self.at_ends(sums)))
        return differences(self._engine, sums, self.spread(before))

    def sums_ahead(self, tables: Values) -> Values:
        """Return the sums of each run's rows from each row on."""
        sums = columns.sums_ahead(self._engine, tables)
        after = self.without_padding(self.at_ends(self._of_next(sums)))
        return differences(self._engine, sums, self.spread(after))

    def _of_previous(self, tables: Values) -> Values:
        return padded(self._engine, cut(tables, slice(-1)), before=1)

    def _of_next(self, tables: Values) -> Values:
        return padded(self._engine, cut(tables, slice(1, None)), after=1)
