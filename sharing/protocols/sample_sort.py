"""Sorts shuffled rows with a number of comparisons that is fixed in advance.

After a shuffle, and with no two keys equal, the order of the rows is uniformly random. So the workers may open the
verdict of any comparison (Hamada and others, 2012). But the dealer, who knows the shuffle, must learn nothing of the
verdicts, not even how many were needed. So the sort follows a plan that depends on sizes alone.

The first rows are a random sample of the rest. Once 2^k - 1 of them are sorted, a *stage* adds some more:

1. Each new row finds its bucket between two sorted rows, by a binary search of exactly k comparisons.
2. All pairs of new rows that share a bucket are compared at once.

Only the number of those pairs is random. It is padded to a budget, which it exceeds with a chance below 2^-40. In all,
n rows take little more than n log2(n) comparisons.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...schemas.errors import WarifuError
from ..tracing.shares import ROUND_BYTES

IsBefore = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Compares rows in pairs. It takes their numbers, counted through all lists, and returns 1 where the first is lower."""

_COMPARISON_BYTES = 128
_COMPARISON_ROUNDS = 4
_BATCH_COST = _COMPARISON_ROUNDS * ROUND_BYTES // _COMPARISON_BYTES
"""The comparisons that are worth making to save a batch."""


class Stage(NamedTuple):
    """How each of some lists grows from 2^depth - 1 sorted rows to `end` of them."""

    lists: int
    depth: int
    end: int

    @property
    def buckets(self) -> int:
        return 1 << self.depth

    @property
    def new_rows(self) -> int:
        return self.end - (self.buckets - 1)

    @property
    def pair_budget(self) -> int:
        """How many pairs are compared inside the buckets of all lists.

        The size of a bucket is nearly geometric. The budget has room for the mean number of pairs, eight standard
        deviations, and one very large bucket. It uses only arithmetic that gives the same bits on every machine.
        """
        ordered_pairs = self.lists * self.new_rows * (self.new_rows - 1)
        all_buckets = self.lists * self.buckets
        size = self.new_rows / self.buckets
        deviation = size * math.sqrt(all_buckets * (5 * size + 1) * (size + 1))
        largest = (size + 0.5) * (30 + 0.7 * all_buckets.bit_length())
        budget = ordered_pairs / (self.buckets + 1) + 8 * deviation + largest * largest / 2
        return min(ordered_pairs // 2, math.ceil(budget))

    @property
    def batches(self) -> list[int]:
        """How many comparisons it makes at a time."""
        searches = [self.lists * self.new_rows] * self.depth
        return [*searches, self.pair_budget] if self.pair_budget else searches


@lru_cache(maxsize=256)
def plan(lists: int, rows: int) -> tuple[Stage, ...]:
    """Return the stages that sort some lists for the least traffic and rounds."""
    candidates: list[tuple[Stage, ...]] = [(Stage(lists, 0, rows),)]
    for depth in range(1, rows.bit_length()):
        candidates.append((*plan(lists, (1 << depth) - 1), Stage(lists, depth, rows)))
    return min(candidates, key=_cost)


def _cost(stages: tuple[Stage, ...]) -> int:
    return sum(count + _BATCH_COST for stage in stages for count in stage.batches)


def sorted_rows(lists: int, rows: int, is_before: IsBefore) -> np.ndarray:
    """Return the numbers of all rows, counted through all lists, with each list in ascending order."""
    numbers = np.arange(lists * rows).reshape(lists, rows)
    in_order = numbers[:, :0].ravel()
    for stage in plan(lists, rows):
        new = numbers[:, stage.buckets - 1 : stage.end].ravel()
        in_order = _grown(stage, in_order, new, is_before)
    return in_order


def _grown(stage: Stage, in_order: np.ndarray, new: np.ndarray, is_before: IsBefore) -> np.ndarray:
    """Return the sorted rows with the new ones among them."""
    own_list = np.arange(stage.lists).repeat(stage.new_rows)
    sorted_before = own_list * (stage.buckets - 1)
    for level in reversed(range(stage.depth)):
        step = 1 << level
        sorted_before += step * is_before(in_order[sorted_before + (step - 1)], new)

    buckets = sorted_before + own_list
    by_bucket = buckets.argsort(kind="stable")
    new = new[by_bucket]
    places = sorted_before[by_bucket] + _places_among_new(new, buckets[by_bucket], stage.pair_budget, is_before)

    grown = np.full(stage.lists * stage.end, -1)
    grown[places] = new
    grown[grown < 0] = in_order
    return grown


def _places_among_new(new: np.ndarray, buckets: np.ndarray, budget: int, is_before: IsBefore) -> np.ndarray:
    """Return the place of each new row among all of them, given that they are listed by bucket."""
    positions = np.arange(len(new))
    followers = np.bincount(buckets).cumsum()[buckets] - positions - 1
    pair_ends = followers.cumsum()
    pairs = int(pair_ends[-1])
    if pairs > budget:
        raise WarifuError("A sort met an order that comes once in a trillion.", remedy="Submit the job again.")
    if budget == 0:
        return positions
    earlier = positions.repeat(followers)
    later = np.arange(pairs) + (positions + 1 + followers - pair_ends).repeat(followers)
    # The padding compares the first row with itself.
    padding = (0, budget - pairs)
    overtakes = is_before(np.pad(new[later], padding), np.pad(new[earlier], padding))[:pairs].astype(bool)
    moved_back, moved_forward = (np.bincount(each[overtakes], minlength=len(new)) for each in (earlier, later))
    return positions + moved_back - moved_forward
