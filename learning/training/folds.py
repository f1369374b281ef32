"""A job's table, and the public choice of which rows each model sees."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...sharing.engine import Engine, Stored

HELD_OUT_FRACTION = 0.15
"""The part of the rows that early stopping holds out."""


def min_training_rows(rows: int, folds: int | None, patience: int) -> int:
    """Return the fewest rows that any model of a job trains on."""
    if folds:
        rows -= math.ceil(rows / folds)
    if patience:
        rows -= math.ceil(HELD_OUT_FRACTION * rows)
    return rows


@dataclass(frozen=True)
class Folds:
    """A secret table, with the public numbers of the rows that each fold's models may use."""

    engine: Engine
    table: Stored
    row_numbers: list[np.ndarray]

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

    def first(self) -> Self:
        """Return the first fold alone."""
        return replace(self, row_numbers=self.row_numbers[:1])

    def split(self, fraction: float, max_rows: int, random: np.random.RandomState) -> tuple[Self, Self]:
        """Return a random fraction of each fold's rows, and the rest."""
        taken = []
        rest = []
        for rows in self.row_numbers:
            shuffled = random.permutation(rows)
            count = min(max_rows, math.ceil(fraction * len(rows)))
            taken.append(shuffled[:count])
            rest.append(shuffled[count:])
        return replace(self, row_numbers=taken), replace(self, row_numbers=rest)

    def sample(self, max_rows: int, random: np.random.RandomState) -> Self:
        """Return up to `max_rows` random rows of each fold."""
        samples = [random.permutation(rows)[:max_rows] if len(rows) > max_rows else rows for rows in self.row_numbers]
        return replace(self, row_numbers=samples)

    def batches(self, size: int, random: np.random.RandomState) -> Iterator[Stored]:
        """Yield batches without end. Each pass has a new order, and leaves out an incomplete last batch."""

        def batches_of_fold(rows: np.ndarray) -> Iterator[np.ndarray]:
            while True:
                yield from random.permutation(rows)[: len(rows) - len(rows) % size].reshape(-1, size)

        for numbers in zip(*map(batches_of_fold, self.row_numbers), strict=True):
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
