"""A job's rows, and the public choice of which rows each model sees."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...sharing import ops
from ...sharing.engine import Engine, Stored
from ...sharing.ops import Array
from ...sharing.tracing.range_checks import SLACK

HELD_OUT_FRACTION = 0.15
_RESCALED_CELLS = 1 << 17


def cell_bound(rows: int) -> float:
    """No number in a standardised column of this many rows is larger."""
    return 2.0 ** math.ceil(math.log2(rows) / 2)


def moved(rows: Array, moves: Array) -> Array:
    """Each column times a factor, plus a shift, plus a multiple of the next column."""
    return rows * moves[0] + moves[1] + rows[:, np.roll(np.arange(rows.shape[1]), -1)] * moves[2]


@dataclass(frozen=True)
class _Rescaler:
    limit: float
    features: int
    reach: float

    def rescale(self, rows: Array, rescaling: Array) -> dict[str, Array]:
        rows = moved(rows, rescaling)
        if self.reach < math.inf:  # a card's range leaves out the outermost values
            rows = ops.concatenate([ops.clip(rows[:, : self.features], self.reach), rows[:, self.features :]])
        return {"rows": ops.within(rows, self.limit)}


def assemble(engine: Engine, tables: Sequence[tuple[Stored, Stored | None]], features: int, reach: float) -> Stored:
    """One table from stored ones, each with the moves that bring it to the job's scaling."""
    parts, limit = [], cell_bound(sum(len(rows) for rows, _ in tables))
    limit = max(limit, reach) if reach < math.inf else limit
    for rows, rescaling in tables:
        if rescaling is None:
            parts.append(rows)
            continue
        block = max(1, _RESCALED_CELLS // rows.shape[1])
        for at in range(0, len(rows), block):
            rescaled = engine.run(_Rescaler(limit, features, reach).rescale, rows[at : at + block], rescaling)["rows"]
            parts.append(engine.join([rescaled], axis=0, bound=limit * SLACK))
    return engine.join(parts, axis=0)


@dataclass(frozen=True)
class Folds:
    engine: Engine
    table: Stored
    folds: list[np.ndarray]
    """The row numbers that each fold's models may use."""

    @property
    def fewest_rows(self) -> int:
        return min(map(len, self.folds))

    @property
    def sizes(self) -> np.ndarray:
        return np.array([[len(rows)] for rows in self.folds])

    def split(self, share: float, most: int, random: np.random.RandomState) -> tuple["Folds", "Folds"]:
        """A random share of each fold's rows, and the rest."""
        parts = [np.split(random.permutation(rows), [min(most, math.ceil(share * len(rows)))]) for rows in self.folds]
        taken, rest = zip(*parts, strict=True)
        return Folds(self.engine, self.table, list(taken)), Folds(self.engine, self.table, list(rest))

    def sample(self, most: int, random: np.random.RandomState) -> "Folds":
        folds = [random.permutation(rows)[:most] if len(rows) > most else rows for rows in self.folds]
        return Folds(self.engine, self.table, folds)

    def batches(self, size: int, random: np.random.RandomState) -> Iterator[Stored]:
        """Without end. Each pass over a fold's rows has a new order, and leaves out an incomplete last batch."""

        def row_numbers(rows: np.ndarray) -> Iterator[np.ndarray]:
            while True:
                yield from random.permutation(rows)[: len(rows) - len(rows) % size].reshape(-1, size)

        for numbers in zip(*map(row_numbers, self.folds), strict=True):
            yield self.table[np.stack(numbers)[:, None]]

    def blocks(self, most: int) -> Iterator[tuple[Stored, np.ndarray]]:
        """Every row once, in blocks of one shape, with 1 for each real row and 0 for padding."""
        longest = max(map(len, self.folds))
        count = math.ceil(longest / most)
        width = count * math.ceil(longest / count)
        numbers = np.stack([np.resize(rows, width) for rows in self.folds])[:, None]
        real = np.stack([np.arange(width) < len(rows) for rows in self.folds])[:, None].astype(np.int64)
        for block, flags in zip(np.split(numbers, count, -1), np.split(real, count, -1), strict=True):
            yield self.table[block], flags
