"""A job's table, and the public choice of which rows each model sees."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from ...sharing.engine import Engine, Stored, Values
from ...sharing.ops import Array
from ...sharing.ring import Shape
from .cohorts.size import SecretSize

HELD_OUT_FRACTION = 0.15
"""The part of the rows that early stopping holds out."""
_HELD_OUT_TURNS = 7  # of a cohort's rows, each seventh is held out


def min_training_rows(rows: int, folds: int | None, patience: int) -> int:
    """Return the fewest rows that any model of a job trains on."""
    if folds:
        rows -= math.ceil(rows / folds)
    if patience:
        rows -= math.ceil(HELD_OUT_FRACTION * rows)
    return rows


def strand_count(folds: int | None, patience: int) -> int:
    """Return how many strands a cohort needs, for its folds and held-out rows. See `cohorts/gathering.py`."""
    return (folds or 1) * (_HELD_OUT_TURNS if patience else 1)


def counted_rows(engine: Engine, rows: int, foreign_rows: np.ndarray) -> Stored | None:
    """Return `Folds.counted` for a table in which these rows are other people's."""
    if len(foreign_rows) in (0, rows):
        return None
    return engine.join([engine.constant(np.isin(np.arange(rows), foreign_rows)[:, None])], 0, bound=1)


def joined(engine: Engine, groups: Sequence[Values]) -> Values:
    """Join the values of several groups of folds along their first axis."""
    return {name: engine.join([group[name] for group in groups], axis=0) for name in groups[0]}


class Copies(NamedTuple):
    """What a table that is filled with copies of a cohort's rows was made from."""

    originals: Stored
    """A table of the same shape, with each of the cohort's rows once, and then zeros."""
    weights: Stored
    """[rows, 1]: 1 for the cohort's rows in it."""
    folds: int
    """A row's fold is its number modulo this."""


def _count(weights: Array) -> dict[str, Array]:
    return {"count": weights.sum(1)}


@dataclass(frozen=True)
class Folds:
    """A secret table, with the public numbers of the rows that each fold's models may use.

    Under a filter the table holds copies of the cohort's rows, which suit batches and samples. Whatever must count each
    row exactly once reads the `blocks` of the `originals`, and takes its sums `in_full` before it divides by `sizes`.
    """

    engine: Engine
    table: Stored
    row_numbers: list[np.ndarray]
    others_random: np.random.RandomState | None = None
    """Set where the first fold's model is the one returned. The others draw from this, and so cannot change it."""
    class_weights: Stored | None = None
    """If set, losses on these rows are weighted by class."""
    copies: Copies | None = None
    weights: Stored | None = None
    """If set, [rows, 1]: only the rows with a 1 count."""
    counted: Stored | None = None
    """[rows, 1]: which of the `originals` are other people's. Set only if the submitter has rows too."""
    others: "Folds | None" = None
    """Other people's rows alone, for a learner that `has_quantiles`. Beside a known row, a quantile shows a value."""
    _counted: list[SecretSize] = field(default_factory=list, init=False, repr=False)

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

    def originals(self) -> Self:
        """Return the same folds without any copies of rows."""
        if self.copies is None:
            return self
        return replace(self, table=self.copies.originals, weights=self.copies.weights, copies=None)

    def _weights_at(self, weights: Stored, numbers: np.ndarray, is_real: np.ndarray) -> Stored:
        with_zero = self.engine.join([weights, self.engine.constant(np.zeros((1, 1)))], axis=0, bound=1)
        return with_zero[np.where(is_real, numbers, -1)]

    @property
    def secret_size(self) -> SecretSize | None:
        """How many of each fold's rows are a cohort's own, or None if there is no filter."""
        weights = self.originals().weights
        if weights is None:
            return None
        # `cached_property` holds one lock for all objects, on which parties that share a process would deadlock.
        if not self._counted:
            in_folds = self._weights_at(weights, *self._padded(int(self.sizes.max())))
            self._counted.append(SecretSize.of(self.engine, self.engine.run(_count, in_folds)["count"], self.sizes))
        return self._counted[0]

    def counts(self) -> Stored:
        """Return each fold's number of rows that count, as [folds, 1]."""
        return self.secret_size.count if self.secret_size else self.engine.constant(self.sizes.astype(np.float64))

    def in_full(self, sums: Values) -> Values:
        """Return sums over `blocks` as if every row counted, so that `sizes` turns them into means."""
        if self.weights is None:
            return sums
        assert self.secret_size
        return self.secret_size.in_full(sums)

    def with_rows(self, row_numbers: list[np.ndarray], others_random: np.random.RandomState | None = None) -> Self:
        """Return other folds of the same table."""
        return replace(self, row_numbers=row_numbers, others_random=others_random)

    def cut(self, count: int, random: np.random.RandomState) -> list[np.ndarray]:
        """Return the numbers of the first fold's rows in this many random parts."""
        rows = self.row_numbers[0]
        if self.copies:
            return [rows[rows % self.copies.folds == part] for part in range(count)]
        return np.array_split(random.permutation(rows), count)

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

    def hold_out(self, max_rows: int, random: np.random.RandomState, as_originals: bool = False) -> tuple[Self, Self]:
        """Return the rows of each fold that early stopping holds out, and the rest. The former may be `originals`."""
        as_originals = as_originals and self.copies is not None
        taken = []
        rest = []
        for rows, stream in zip(self.row_numbers, self._streams(random), strict=True):
            shuffled = stream.permutation(rows)
            if self.copies:
                is_held_out = shuffled // self.copies.folds % _HELD_OUT_TURNS == 0
            else:
                is_held_out = np.arange(len(rows)) < min(max_rows, math.ceil(HELD_OUT_FRACTION * len(rows)))
            # Among the originals, the cohort's rows come first.
            taken.append((np.sort(shuffled[is_held_out]) if as_originals else shuffled[is_held_out])[:max_rows])
            rest.append(shuffled[~is_held_out])
        return replace(self.originals() if as_originals else self, row_numbers=taken), replace(self, row_numbers=rest)

    def sample(self, max_rows: int, random: np.random.RandomState) -> Self:
        """Return up to `max_rows` random rows of each fold. Of rows with weights, those that count come first."""
        if self.weights is not None:
            return replace(self, row_numbers=[np.sort(rows)[:max_rows] for rows in self.row_numbers])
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

    def _padded(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each fold's numbers repeated to one length, and 1 for those that are no repeats."""
        numbers = np.stack([np.resize(rows, length) for rows in self.row_numbers])
        return numbers, (np.arange(length) < self.sizes).astype(np.int64)

    def blocks(self, max_rows: int) -> Iterator[tuple[Stored, Stored]]:
        """Yield every row once, in blocks of one shape. Beside each is a column of 1 for a row that counts, or 0."""
        longest = max(map(len, self.row_numbers))
        count = math.ceil(longest / max_rows)
        length = math.ceil(longest / count)
        numbers, is_real = self._padded(count * length)
        flags = is_real[..., None] if self.weights is None else self._weights_at(self.weights, numbers, is_real)
        for start in range(0, count * length, length):
            block = slice(start, start + length)
            yield self.table[numbers[:, None, block]], flags[:, None, block]
