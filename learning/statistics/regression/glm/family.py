"""What the three families of `glm` have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from .....sharing import ops, precise
from .....sharing.engine import Engine, Stored, Values
from .....sharing.ops import Array, PublicArray
from ...language.columns import Measure
from ..blocks import ROWS, over_blocks, sums
from ..flags import is_beyond
from ..newton import COEFFICIENT_SHIFT, MAX_TRACE, Likelihood
from ..terms import Estimates
from ..whitening import Whitened, column_means, max_entry

MAX_OFFSET = 64
RESIDUAL_BITS = 28

_EXCLUDED_SCORE = -64
"""A row outside the cohort is given this score, at which it adds nothing to any sum."""
_DAMPING = (1 / 4, 1 / 16)
"""In the first steps, this much of each event counts as further information.

Where events are rare, the likelihood is nearly flat at the start, and Newton's step would overshoot a hundredfold.
"""
_MAX_WEIGHT_BITS = 26


@dataclass(frozen=True)
class Model:
    """A regression's rows. Each array is zero outside the cohort."""

    engine: Engine
    design: Whitened
    has_intercept: bool
    is_numeric: tuple[bool, ...]
    """For each coefficient, whether its column holds numbers that were rounded."""
    has_large_counts: bool
    """Whether the response comes divided, as `counts.COUNT_SHIFT` says."""
    response: Stored
    """[rows, 1], as are the next two."""
    weights: Stored
    offset: Stored | None
    count: Stored


class Summary(NamedTuple):
    """What a family reads from its released numbers."""

    estimates: Estimates
    deviance: float
    null_deviance: float
    log_likelihood: float
    events: int | None = None
    degrees_of_freedom: int | None = None
    """Of the residuals, if the dispersion was estimated from them."""

    def in_units(self, response: Measure, rows: int) -> "Summary":
        """Return the same for the response in the user's units. Its origin is zero unless there is an intercept."""
        values = self.estimates.values * response.unit
        values[0] += response.origin
        return self._replace(
            estimates=Estimates(values, self.estimates.covariance * response.unit**2),
            deviance=self.deviance * response.unit**2,
            null_deviance=self.null_deviance * response.unit**2,
            log_likelihood=self.log_likelihood - rows * math.log(abs(response.unit)),
        )


class Family(ABC):
    """One fit of one family. Its constructor reads the response."""

    name: ClassVar[str]
    title: ClassVar[str]
    ratio_name: ClassVar[str | None]
    """What the exponential of a coefficient is."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.flags: Values = {}
        """Bits that say why the response cannot be fitted."""

    @property
    def events(self) -> Stored | None:
        """[rows, 1]: which rows have an event, if the family has events."""
        return None

    @abstractmethod
    def fit(self, refused: Stored) -> tuple[Values, Values]:
        """Return the numbers and the flags, as `estimates.conclude` does."""

    @staticmethod
    @abstractmethod
    def read(released: Mapping[str, np.ndarray], estimates: Estimates, rows: int, has_intercept: bool) -> Summary:
        """Finish a fit on the submitter's side."""


@dataclass(frozen=True)
class Block(ABC):
    """A family's likelihood on a block of rows, for a table of this size."""

    rows: int
    size: int

    max_weight: ClassVar[float] = 1
    """Of a row in the information."""
    slack: ClassVar[float] = Likelihood.slack

    @abstractmethod
    def sums(
        self, table: Array, coefficients: Array, damping: PublicArray, fixed: dict[str, Array]
    ) -> dict[str, Array]:
        """Return the block's part of what `Likelihood.at` does. `table` has the response after the whitened rows."""

    @property
    def bits(self) -> int:
        """The fractional bits that a weighted row may have, if the information is to fit."""
        return 45 - math.ceil(math.log2(self.max_weight * max_entry(self.rows) ** 2))

    @property
    def rounding(self) -> float:
        return 2.0 ** -min(self.bits, _MAX_WEIGHT_BITS + 6)

    def whitened(self, table: Array) -> Array:
        return precise.fine(table[:, : self.size], 0, max_entry(self.rows))

    def offset(self, table: Array) -> Array:
        """Return what is added to the scores. The columns after the response's are the weights, and any offset."""
        excluded = _EXCLUDED_SCORE * (1 - precise.fine(table[:, self.size + 1], 0, 1))
        if table.shape[1] == self.size + 2:
            return excluded
        return excluded + precise.fine(table[:, self.size + 2], 0, MAX_OFFSET + 1)

    def derivatives(self, whitened: Array, residuals: Array, weights: Array) -> dict[str, Array]:
        """Return a block's gradient and information, in limbs."""
        weights = precise.rounded(weights, min(self.bits, _MAX_WEIGHT_BITS))
        weighted = precise.rounded(precise.product(weights[:, None], whitened), self.bits)
        max_information = min(MAX_TRACE, self.max_weight * max_entry(self.rows) ** 2)
        return sums(
            gradient=precise.matmul(residuals[None], whitened, 0.99 * 2**18)[0],
            information=precise.matmul(whitened.mT, weighted, max_information),
        )


class RowLikelihood(Likelihood):
    """A likelihood that is a sum over the rows."""

    def __init__(
        self, model: Model, kind: type[Block], columns: list[Stored], fixed: Values, resolution: Stored | None = None
    ) -> None:
        """Each block gets its part of the further `columns`, and all that is `fixed`."""
        self._engine = model.engine
        self._block = kind(*model.design.rows.shape)
        self._fixed = fixed
        self._table = model.engine.for_reuse(model.engine.join([model.design.rows, *columns], 1))
        self.rounding = self._block.rounding
        self.slack = kind.slack
        self.resolution = resolution

    def at(self, coefficients: Stored, step: int) -> Values:
        damping = _DAMPING[step] if step < len(_DAMPING) else 0.0
        return over_blocks(self._engine, self._block.sums, [self._table], coefficients, damping, self._fixed)


def _bounded_offset(offset: Array) -> dict[str, Array]:
    is_far = is_beyond(offset, MAX_OFFSET, 0.5).reshape(2, *offset.shape).sum(0)
    return {ROWS: precise.product(offset, 1 - is_far, MAX_OFFSET + 1), **sums(far=is_far.sum(0))}


def _offset_summary(offset: Array, count: Array, far: Array) -> dict[str, Array]:
    is_far = ops.negative(0.5 - precise.from_limbs(far, offset.shape[0]), 0.25)
    return {"mean": column_means(offset, count)["means"], "far": is_far}


def bounded_offset(model: Model) -> Values:
    """Return the offset's `ROWS` with zero for any beyond its limit, whether any is that "far", and the "mean"."""
    if model.offset is None:
        return {name: model.engine.constant(np.zeros(1)) for name in ("mean", "far")}
    bounded = over_blocks(model.engine, _bounded_offset, [model.offset])
    return model.engine.run(_offset_summary, bounded[ROWS], model.count, bounded["far"]) | {ROWS: bounded[ROWS]}


def _multiple(means: Array, score: Array) -> dict[str, Array]:
    coefficients = precise.product(precise.fine(means, 0, 1.01), precise.fine(score, 0, 2 * MAX_OFFSET))
    return {"coefficients": precise.shifted(coefficients, COEFFICIENT_SHIFT)}


def constant_scores(model: Model, score: Stored) -> Stored:
    """Return the coefficients that come nearest to giving every row this score."""
    engine = model.engine
    if model.has_intercept:
        means = engine.constant(np.eye(model.design.rows.shape[1])[0])
    else:
        means = engine.run(column_means, model.design.rows, model.count)["means"]
    return engine.run(_multiple, means, score)["coefficients"]
