"""Linear regression. The response is whitened as a column of its own, so that its scale does not matter."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .....sharing import precise
from .....sharing.engine import Stored, Values
from .....sharing.ops import Array, PublicArray
from ..blocks import ROWS, over_blocks, sums
from ..estimates import conclude
from ..newton import maximise, scores
from ..terms import Estimates, number
from ..whitening import BASIS_SHIFT, MAX_BASIS, Constant, max_entry, whiten
from .digits import VARIANCE_SHIFT, digit_flags
from .family import Block, Family, Model, RowLikelihood, Summary

_RESIDUAL_BITS = 19
_RESOLUTION = 2.0**-7
"""The residuals may be far smaller than the response, and the standard errors with them."""


@dataclass(frozen=True)
class _Block(Block):
    slack = 1

    @property
    def rounding(self) -> float:
        return 0.0

    def sums(
        self, table: Array, coefficients: Array, damping: PublicArray, fixed: dict[str, Array]
    ) -> dict[str, Array]:
        whitened = self.whitened(table)
        response = precise.fine(table[:, self.size], 0, max_entry(self.rows))
        residuals = precise.rounded(response - scores(whitened, coefficients), _RESIDUAL_BITS)[None]
        # No step overshoots, so the residuals stay as short as the response.
        max_squares = 2 * max_entry(self.rows) ** 2
        return sums(
            value=-precise.shifted(precise.matmul(residuals, residuals.mT, max_squares)[0], -1),
            gradient=precise.matmul(residuals, whitened, max_squares)[0],
            information=precise.matmul(whitened.mT, whitened, max_squares),
        )


@dataclass(frozen=True)
class _Noise:
    rows: int

    def of(self, value: Array, count: Array, response_basis: Array) -> dict[str, Array]:
        """Return what `digit_flags` needs."""
        squares = -2 * precise.from_limbs(value, 2 * self.rows)
        variance = precise.quotient(squares, precise.fine(count, 0, self.rows), 1, self.rows, 4, 30)
        slope = precise.fine(response_basis[0], BASIS_SHIFT, MAX_BASIS)
        return {"variance": precise.shifted(variance, VARIANCE_SHIFT), "slope": slope}


def _difference(response: Array, offset: Array) -> dict[str, Array]:
    return {ROWS: response - offset}


class Gaussian(Family):
    name = "gaussian"
    title = "linear regression"
    ratio_name = None

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        response = model.response
        if model.offset is not None:
            response = over_blocks(model.engine, _difference, [response, model.offset])[ROWS]
        constant = Constant.ABSORBED if model.has_intercept else Constant.ABSENT
        self._response = whiten(model.engine, response, model.weights, model.count, constant)
        flags = self._response.flags
        self.flags = {"constant_response": flags["collinear"], "oversized_response": flags["oversized"]}

    def fit(self, refused: Stored) -> tuple[Values, Values]:
        model, engine = self.model, self.model.engine
        likelihood = RowLikelihood(model, _Block, [self._response.rows], {}, engine.constant(np.array([_RESOLUTION])))
        fit = maximise(engine, model.design, likelihood, refused=refused)
        numbers, flags = conclude(engine, model.design, fit, refused)
        response_basis = self._response.parts["basis"]
        noise = engine.run(_Noise(len(model.weights)).of, fit.last["value"], model.count, response_basis)
        flags |= digit_flags(model, fit, numbers["estimates"], flags["failed"], noise)
        numbers |= {"value": fit.last["value"], "null_value": fit.first["value"], "response_basis": response_basis}
        return numbers | {"response_mean": self._response.parts["means"]}, flags

    @staticmethod
    def read(released: Mapping[str, np.ndarray], estimates: Estimates, rows: int, has_intercept: bool) -> Summary:
        unit = 2**BASIS_SHIFT / released["response_basis"].item()
        deviance, null_deviance = (-2 * number(released[name]) * unit**2 for name in ("value", "null_value"))
        degrees_of_freedom = rows - len(estimates.values)
        values = estimates.values * unit
        values[0] += released["response_mean"].item()  # which is zero without an intercept
        covariance = estimates.covariance * deviance / degrees_of_freedom
        log_likelihood = -rows / 2 * (math.log(math.tau * deviance / rows) + 1)
        return Summary(Estimates(values, covariance), deviance, null_deviance, log_likelihood, None, degrees_of_freedom)
