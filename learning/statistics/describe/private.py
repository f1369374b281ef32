"""The private Table 1, from noisy counts, clipped sums and histograms.

A row is in one group, so the groups cost nothing. It adds 1 to a cell of each column, and for each number also 1 to a
bin, and its value x and 2x^2 - 1 to two sums. That value is clipped to ±1, which is the range on the tables' cards.
"""

import math
from functools import partial

import numpy as np

from ....schemas.errors import InputError
from ....sharing import ops
from ....sharing.engine import Values
from ....sharing.ops import Array
from ..base import Cohort, Planned
from ..cells.bits import increments
from ..cells.blocks import MAX_BLOCK_ROWS, sum_rows
from ..cells.noise import OWN_BIT, clipped, person_weights, weighted, with_noise
from ..language.columns import Columns, Factor
from .estimating import EDGES, PrivateNumber, read_private
from .exact import MAX_GROUPS, Tabulation, in_words
from .options import DescribeOptions, chosen_columns, groups_of

_BEYOND_EDGES = 32
_TOLERANCE = 2.0**-8
_MAX_SUM = 16.0 * MAX_BLOCK_ROWS


class PrivateDescribe(Tabulation, tag="private-describe/1"):
    """Describe a cohort's columns with differential privacy."""

    is_private = True

    @classmethod
    def plan(cls, options: DescribeOptions, columns: Columns) -> Planned:
        groups = groups_of(options.by, columns, MAX_GROUPS)
        chosen = chosen_columns(options, columns, PrivateNumber.of)
        statistic = cls(
            groups=groups.places if groups else (),
            factors=tuple(each.places for each in chosen.values() if isinstance(each, Factor)),
            numbers=tuple(each.places for each in chosen.values() if isinstance(each, PrivateNumber)),
        )
        read = partial(read_private, chosen, groups)
        return Planned(statistic, read, in_words(list(chosen), groups), "counts, sums and histograms, all with noise")

    def check(self, width: int, rows: int) -> None:
        super().check(width, rows)
        if any(len(number) != 3 for number in self.numbers):
            raise InputError("The table does not fit its recipe.")

    @property
    def reaches(self) -> dict[str, float]:
        """The longest vector that a row adds to each kind of sums."""
        numbers = len(self.numbers)
        return {"cells": math.sqrt(len(self.tables)), "powers": math.sqrt(2 * numbers), "bins": math.sqrt(numbers)}

    def sums(self, cohort: Cohort) -> Values:
        """Return the exact sums, which may leave only with noise."""
        members = self.members(cohort)
        work = sum(map(len, self.tables)) + members.shape[1] + len(self.numbers) * len(EDGES)
        return sum_rows(cohort.engine, self._sums, [cohort.values, members, *person_weights(cohort)], work=work)

    def compute(self, cohort: Cohort) -> Values:
        shares = {"cells": len(self.tables), "powers": 2 * len(self.numbers), "bins": len(self.numbers)}
        return with_noise(cohort, self.sums(cohort), self.reaches, shares)

    def _sums(self, values: Array, members: Array, *weights: Array) -> dict[str, Array]:
        members = weighted(members, *weights)
        # The submitter's own rows can make these larger, but nothing is done with them but to add.
        sums = {"cells": ops.known_within(self.counts(values, members), _MAX_SUM)}
        if not self.numbers:
            return sums
        known, in_range, in_bins = (values[:, list(places)] for places in zip(*self.numbers, strict=True))
        known = ops.known_within(known, OWN_BIT)
        x = ops.rounded(clipped(in_range, 1) * known)
        powers = ops.concatenate([x[..., None], ops.rounded(2 * x * x - known)[..., None]])
        # A missing value is moved beyond the last edge.
        binned = clipped(in_bins, _BEYOND_EDGES) + (1 - known) * (4 * _BEYOND_EDGES)
        below = ops.negative(binned[..., None] - np.append(EDGES, 2 * _BEYOND_EDGES), _TOLERANCE)

        def by_group(columns: Array) -> Array:
            totals = members.mT @ columns.reshape(columns.shape[0], -1)
            return totals.reshape(members.shape[1], len(self.numbers), -1)

        return sums | {"powers": by_group(powers), "bins": increments(by_group(below))}
