"""Finds the rows that each hold much of a column's variance. Which they are, and whether there are any, stays secret.

Such a row deserves a centre of its own, and a sample of a long table would miss it.
"""

import math
from typing import NamedTuple

import numpy as np

from ...sharing import ops
from ...sharing.engine import Stored
from ...sharing.ops import Array, PublicArray, squared_length
from ..training.folds import Folds

_GROUPS = 64
_MAX_SEARCHED_ROWS = 1 << 18
_MAX_SEARCHED_CELLS = 1 << 23
_BLOCK_CELLS = 1 << 20


class FarRows(NamedTuple):
    """One row from each random group of a table's rows: a far one if the group has any."""

    rows: Stored
    """[folds, 1, groups, features]"""
    searched: int

    def weight_beside(self, sample_rows: int) -> float:
        """Return what each counts for. A row of a sample stands for several, and a far row only for itself."""
        return sample_rows / self.searched


def _first_far_row(x: Array, threshold: PublicArray) -> dict[str, Array]:
    """Return each group's first row whose squared length is above the threshold, or else its first row."""
    is_far = ops.negative(threshold - squared_length(x))
    so_far = is_far.cumsum(-2)
    is_first = is_far * ops.negative(so_far - 2)
    has_none = ops.negative(so_far[..., -1:, :] - 1)
    return {"rows": is_first.mT @ x + has_none * x[..., :1, :]}


def far_rows(data: Folds, random: np.random.RandomState) -> FarRows:
    """Search each fold's rows, which have no target."""
    features = data.table.shape[1]
    length = math.ceil(min(data.min_rows, _MAX_SEARCHED_ROWS, _MAX_SEARCHED_CELLS // features) / _GROUPS)
    groups = np.stack([np.resize(random.permutation(rows), (_GROUPS, length)) for rows in data.row_numbers])
    threshold = max(data.min_rows / 16, 8.0 * features)
    at_once = max(1, _BLOCK_CELLS // (len(data) * length * (features + 16)))  # the comparisons cost as much as 16 cells
    found = [
        data.engine.run(_first_far_row, data.table[groups[:, start : start + at_once]], threshold)["rows"]
        for start in range(0, _GROUPS, at_once)
    ]
    return FarRows(data.engine.join(found, axis=1).reshape(len(data), 1, _GROUPS, features), _GROUPS * length)
