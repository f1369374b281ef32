"""How much of logistic regression's Hessian a step uses.

Every choice is made of *blocks* X.mT diag(w) X, for some weights w of the rows. Two classes need one block. Several
need one for each pair of classes, and a system as large as all their parameters. Where that costs too much, a step sees
less of the Hessian, and momentum makes up for it. The solution is the same, because the gradient is always exact.

Coefficients and gradients are [folds, 1, columns, scores], and blocks are [folds, blocks, columns, columns].
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ....sharing.ops import Array

_MAX_FULL_CELLS = 40_000
_MAX_FULL_CLASSES = 7
_MAX_BLOCK_CELLS = 250_000


@dataclass(frozen=True)
class Curvature:
    """The whole Hessian for two classes, which have one score."""

    columns: int
    """The features and the constant."""
    scores: int = 1

    is_exact: ClassVar[bool] = True
    step_length: ClassVar[float] = 1.0
    tolerance: ClassVar[float] = 2.0**-5
    """The last step's size in standard errors. What remains after it is about its square, or with less of the Hessian
    many times its size."""

    @property
    def blocks(self) -> int:
        return 1

    @property
    def size(self) -> int:
        """The number of unknowns in each linear system."""
        return self.columns

    def row_weights(self, p: Array) -> Array:
        """Return each row's weight in each block, from its probabilities. None is above 1."""
        return p * (1 - p)

    def systems(self, blocks: Array) -> Array:
        """Return the matrices to solve with."""
        return blocks

    def ridge(self, penalty: float) -> np.ndarray:
        """Return what a penalty on the slopes adds to each system."""
        return np.diag(np.r_[np.full(self.columns - 1, penalty), 0])

    def by_system(self, gradient: Array) -> Array:
        """Return a gradient as the systems' right-hand sides."""
        return gradient

    def by_column(self, solution: Array) -> Array:
        """Undo `by_system`."""
        return solution


def _variances(p: Array) -> Array:
    """Return p (1 - p). On shares the probabilities add up to only about 1, which could make that negative."""
    return p * (p.sum(-1, keepdims=True) - p)


class _Pooled(Curvature):
    """One block for all classes, which is above the Hessian in every direction."""

    is_exact = False
    tolerance = 2.0**-10

    def row_weights(self, p: Array) -> Array:
        return _variances(p).sum(-1, keepdims=True)


class _ByClass(Curvature):
    """Each class's own block, without those between classes."""

    is_exact = False
    step_length = 0.62  # the Hessian is at most twice these blocks, and momentum needs a step below 4/3 of Newton's
    tolerance = 2.0**-8

    @property
    def blocks(self) -> int:
        return self.scores

    def row_weights(self, p: Array) -> Array:
        return _variances(p)

    def by_system(self, gradient: Array) -> Array:
        return gradient.mT.reshape(gradient.shape[0], -1, self.size, 1)

    def by_column(self, solution: Array) -> Array:
        return solution.reshape(solution.shape[0], 1, self.scores, self.columns).mT


class _Full(_ByClass):
    """The whole Hessian for several classes. Between two it is minus their block, and each row of blocks adds to 0."""

    is_exact = True
    step_length = Curvature.step_length
    tolerance = Curvature.tolerance

    @property
    def blocks(self) -> int:
        return self.scores * (self.scores - 1) // 2

    @property
    def size(self) -> int:
        return self.scores * self.columns

    def row_weights(self, p: Array) -> Array:
        first, second = np.triu_indices(self.scores, 1)
        return p[..., first] * p[..., second]

    def systems(self, blocks: Array) -> Array:
        pairs = np.zeros((self.scores, self.scores), np.int64)
        pairs[np.triu_indices(self.scores, 1)] = range(self.blocks)
        is_same_class = np.eye(self.scores, dtype=np.int64)[..., None, None]
        between = blocks[:, pairs + pairs.T] * (1 - is_same_class)
        by_classes = between.sum(2, keepdims=True) * is_same_class - between
        score, column = np.divmod(np.arange(self.size), self.columns)
        return by_classes[:, score[:, None], score, column[:, None], column][:, None]

    def ridge(self, penalty: float) -> np.ndarray:
        # Adding the same to every class changes no probability. The second term makes that direction solvable.
        common_shift = np.full((self.scores, self.scores), 0.25 / self.scores)
        return np.kron(np.eye(self.scores), super().ridge(penalty)) + np.kron(common_shift, np.eye(self.columns))


def affordable_curvature(features: int, classes: int, models: int) -> Curvature:
    """Return the most of the Hessian that a job of this size can afford."""
    columns = features + 1
    if classes == 2:
        return Curvature(columns)
    if classes <= _MAX_FULL_CLASSES and models * (classes * columns) ** 2 <= _MAX_FULL_CELLS:
        return _Full(columns, classes)
    if models * classes * columns**2 <= _MAX_BLOCK_CELLS:
        return _ByClass(columns, classes)
    return _Pooled(columns, classes)
