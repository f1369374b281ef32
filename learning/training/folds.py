"""A job's table, and the public choice of which rows each model sees."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...sharing.engine import Engine, Stored, Values
from ...sharing.ring import Shape

HELD_OUT_FRACTION = 0.15
"""The part of the rows that early stopping holds out."""


def min_training_rows(rows: int, folds: int | None, patience: int) -> int:
    """Return the fewest rows that any model of a job trains on."""
    if folds:
        rows -= math.ceil(rows / folds)
    if patience:
        rows -= math.ceil(HELD_OUT_FRACTION * rows)
    return rows


def joined(engine: Engine, groups: Sequence[Values]) -> Values:
    """Join the values of several groups of folds along their first axis."""
    return {name: engine.join([group[name] for group in groups], axis=0) for name in groups[0]}


@dataclass(frozen=True)
class Folds:
    """A secret table, with the public numbers of the rows that each fold's models may use."""

    engine: Engine
    table: Stored
    row_numbers: list[np.ndarray]
    others_random: np.random.RandomState | None = None
    """Set where the first fold's model is the one returned. The others draw from this, and so cannot change it."""
    class_weights: Stored | None = None
    """If set, losses on these rows are weighted by class."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def min_rows(self) -> int:
        """The size of the smallest fold."""
        return min(map(len, self.row_numbers))

    @property
    def sizes(self) -> np.ndarray:
        """Each fold's number of rows, as [folds, 1]."""
        return np.array([[len(rows)] for rows in self.row_numbers])

    @property
    def max_batch_rows(self) -> int:
        """The most rows that a batch may have. The returned model's batches must not shrink for the others' sake."""
        return len(self.row_numbers[0]) if self.others_random else self.min_rows

    def _streams(self, random: np.random.RandomState) -> list[np.random.RandomState]:
        return [random, *[self.others_random or random] * (len(self) - 1)]

    def normal(self, random: np.random.RandomState, deviation: float, shape: Shape) -> np.ndarray:
        """Draw public numbers around zero, as [folds, *shape]."""
        return np.stack([stream.normal(0, deviation, shape) for stream in self._streams(random)])

    def uniform(self, random: np.random.RandomState, shape: Shape) -> np.ndarray:
        """Draw public numbers from 0 to 1, as [folds, *shape]."""
        return np.stack([stream.uniform(size=shape) for stream in self._streams(random)])

    def first(self) -> Self:
        """Return the first fold alone."""
        return replace(self, row_numbers=self.row_numbers[:1])

    def split(self, fraction: float, max_rows: int, random: np.random.RandomState) -> tuple[Self, Self]:
        """Return a random fraction of each fold's rows, and the rest."""
        taken = []
        rest = []
        for rows, stream in zip(self.row_numbers, self._streams(random), strict=True):
            shuffled = stream.permutation(rows)
            count = min(max_rows, math.ceil(fraction * len(rows)))
            taken.append(shuffled[:count])
            rest.append(shuffled[count:])
        return replace(self, row_numbers=taken), replace(self, row_numbers=rest)

    def sample(self, max_rows: int, random: np.random.RandomState) -> Self:
        """Return up to `max_rows` random rows of each fold."""
        samples = [
            stream.permutation(rows)[:max_rows] if len(rows) > max_rows else rows
            for rows, stream in zip(self.row_numbers, self._streams(random), strict=True)
        ]
        return replace(self, row_numbers=samples)

    def batches(self, size: int, random: np.random.RandomState) -> Iterator[Stored]:
        """Yield batches without end. Each pass has a new order, and leaves out an incomplete last batch.

        A fold with fewer rows than a batch fills it with some of them twice.
        """

        def batches_of_fold(rows: np.ndarray, stream: np.random.RandomState) -> Iterator[np.ndarray]:
            shape = (max(1, len(rows) // size), size)
            while True:
                yield from np.resize(stream.permutation(rows), shape)

        for numbers in zip(*map(batches_of_fold, self.row_numbers, self._streams(random)), strict=True):
            yield self.table[np.stack(numbers)[:, None]]

    def blocks(self, max_rows: int) -> Iterator[tuple[Stored, np.ndarray]]:
        """Yield every row once, in blocks of one shape. Beside each is a column of 1 for a real row, 0 for padding."""
        longest = max(map(len, self.row_numbers))
        count = math.ceil(longest / max_rows)
        padded_length = count * math.ceil(longest / count)
        numbers = np.stack([np.resize(rows, padded_length) for rows in self.row_numbers])[:, None]
        is_real = (np.arange(padded_length) < self.sizes)[:, None].astype(np.int64)
        for block, flags in zip(np.split(numbers, count, -1), np.split(is_real, count, -1), strict=True):
            yield self.table[block], flags[..., None]
