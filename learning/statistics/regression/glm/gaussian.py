"""Linear regression. The response is whitened as a column of its own, so that its scale does not matter."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .....sharing import ops, precise
from .....sharing.engine import Stored, Values
from .....sharing.ops import Array, PublicArray
from ..blocks import ROWS, over_blocks, sums
from ..estimates import MAX_ESTIMATE, conclude
from ..flags import is_any
from ..newton import maximise, scores, unshifted
from ..terms import Estimates, number
from ..whitening import BASIS_SHIFT, MAX_BASIS, Constant, max_entry, whiten
from .family import Block, Family, Model, RowLikelihood, Summary

_RESIDUAL_BITS = 19
_RESOLUTION = 2.0**-7
"""The residuals may be far smaller than the response, and the standard errors with them."""
_MIN_RESIDUAL_BITS = 12
"""Residuals under 2 to minus this power, in any rounded column's units, are within 40 times the rounding."""


@dataclass(frozen=True)
class _Block(Block):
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
class _Digits:
    rows: int
    is_numeric: tuple[bool, ...]

    def judge(self, fit: dict[str, Array], response_basis: Array, count: Array) -> dict[str, Array]:
        """Find whether the residuals are so small that the rounding of the rows would show in the estimates."""
        stored_slopes = precise.from_limbs(fit["estimates"], MAX_ESTIMATE) * np.array(self.is_numeric, np.int64)
        response_slope = precise.fine(response_basis[0], BASIS_SHIFT, MAX_BASIS)
        slopes = precise.rounded(ops.concatenate([stored_slopes, unshifted(fit["coefficients"]), response_slope]), 3)
        magnification = precise.total(precise.product(slopes, slopes)[None], 1, 2 * MAX_ESTIMATE**2) + 1
        squares = -2 * precise.from_limbs(fit["value"], 2 * self.rows)
        variance = precise.quotient(squares, precise.fine(count, 0, self.rows), 1, self.rows, 4, 30)
        is_blurred = ops.negative(variance - precise.shifted(magnification, -2 * _MIN_RESIDUAL_BITS), 2.0**-28)
        failed = precise.whole(fit["failed"], 1)
        return {"blurred": is_blurred * (1 - failed), "failed": is_any(is_blurred, failed)}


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
        block = _Block(*model.design.rows.shape)
        likelihood = RowLikelihood(model, block.sums, [self._response.rows], {})
        likelihood.rounding = 0
        likelihood.slack = 1
        likelihood.resolution = engine.constant(np.array([_RESOLUTION]))
        fit = maximise(engine, model.design, likelihood, refused=refused)
        numbers, flags = conclude(engine, model.design, fit, refused)
        response_basis = self._response.parts["basis"]
        outcome = {
            "estimates": numbers["estimates"],
            "coefficients": fit.state["coefficients"],
            "value": fit.last["value"],
            "failed": flags["failed"],
        }
        flags |= engine.run(_Digits(block.rows, model.is_numeric).judge, outcome, response_basis, model.count)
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
