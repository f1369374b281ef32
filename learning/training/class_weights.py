"""Weights under which each class counts as much as any other. The classes' counts stay secret."""

from dataclasses import dataclass

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored
from ...sharing.ops import Array, PublicArray
from .folds import Folds
from .ranking import count_unit

_BLOCK_CELLS = 1 << 22


def _add_counts(counts: Array, y: Array, is_real: Array) -> dict[str, Array]:
    return {"counts": counts + (y * is_real).sum(-2)}


@dataclass(frozen=True)
class _Balancer:
    max_rows: int

    @property
    def unit(self) -> float:
        return count_unit(self.max_rows)

    def weigh(self, counts: Array, even_counts: PublicArray) -> dict[str, Array]:
        is_absent = ops.negative(counts - 0.5)
        scaled = (counts + is_absent) / self.unit
        return {"weights": ops.reciprocal(scaled, 1 / self.unit, self.max_rows / self.unit) * even_counts}


def class_counts(data: Folds, classes: int) -> Stored:
    """Return each fold's number of rows in each class, as [folds, 1, classes]."""
    counts = data.engine.constant(np.zeros((len(data), 1, classes)))
    for rows, is_real in data.blocks(max(1, _BLOCK_CELLS // (len(data) * data.table.shape[1]))):
        counts = data.engine.run(_add_counts, counts, rows[..., -classes:], is_real)["counts"]
    return counts


def class_weights(data: Folds, classes: int) -> Stored:
    """Return each fold's rows / (classes * a class's rows), as scikit-learn's "balanced" does.

    The result is [folds, 1, classes, 1], so `y @ weights` is each row's weight. A fold's rows weigh 1 on average, and
    one row at most rows / classes. A class that a fold lacks is counted as one row.
    """
    balancer = _Balancer(int(data.sizes.max()))
    even_counts = data.sizes[..., None] / (classes * balancer.unit)
    counts = data.in_full({"counts": class_counts(data, classes)})["counts"]
    return data.engine.run(balancer.weigh, counts, even_counts)["weights"][..., None]
