"""Poisson regression.

Counts may be 0 and 1, or in the millions. So they are divided by a secret *unit*, a power of two just above the root of
their sum of squares. No fitted mean is then much above 1, and a small one keeps its digits. That scales the likelihood
by the same unit, which is undone at the end.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .....sharing import ops, precise
from .....sharing.engine import Stored, Values
from .....sharing.ops import Array, PublicArray
from ..blocks import ROWS, over_blocks, sums
from ..estimates import conclude
from ..flags import is_any
from ..newton import MAX_SCORE, MAX_TRACE, maximise, scores
from ..terms import Estimates, number
from .counts import MAX_TOTAL, SQUARES_SHIFT, SUM_SHIFT, read_counts
from .digits import VARIANCE_SHIFT, digit_flags
from .family import (
    MAX_OFFSET,
    RESIDUAL_BITS,
    Block,
    Family,
    Model,
    RowLikelihood,
    Summary,
    bounded_offset,
    constant_scores,
)

_FINE_BITS = 12
_LOG_OF_TWO = 0.6931471805599453
_HIGHEST_SCORE = 1
_EDGE = 1.125
"""Where the exponential's window for that score ends."""
_MEAN_AT_EDGE = 3.080216848918031
_MAX_SPREAD = 14
"""How far an offset may lie above their mean."""
_EXPOSURE_SHIFT = 14
_MAX_LOG = 64


@dataclass(frozen=True)
class _Block(Block):
    max_weight = 3.8
    slack = 2.0**-10

    def sums(
        self, table: Array, coefficients: Array, damping: PublicArray, fixed: dict[str, Array]
    ) -> dict[str, Array]:
        whitened = self.whitened(table)
        counts = precise.fine(table[:, self.size], _FINE_BITS, 1.1)
        log_unit = precise.fine(fixed["log_unit"], _FINE_BITS, _MAX_LOG)
        log_means = precise.rounded(scores(whitened, coefficients) + self.offset(table) - log_unit, 16)
        # Above its window the exponential goes on as a line, so that a step that overshoots is no fault.
        exponential = precise.windowed_exp(log_means, _HIGHEST_SCORE, RESIDUAL_BITS)
        means = exponential.value + precise.times(exponential.above, _MEAN_AT_EDGE, 16)
        excess = precise.total(precise.product(exponential.above, log_means - _EDGE)[None], 1, MAX_TRACE / 8)
        gain = precise.matmul(counts[None], log_means[:, None], 1.1 * MAX_SCORE)[0]
        loss = precise.total(means[None], 1, 4 * self.rows) + precise.times(excess, _MEAN_AT_EDGE, 12)
        caution = precise.fine(table[:, self.size] * damping, _FINE_BITS, 0.28)
        residuals = counts - means
        derivatives = self.derivatives(whitened, residuals, precise.fine(means + caution, 0, self.max_weight))
        value = precise.rounded(gain, precise.LIMB_BITS) - loss
        rough = precise.rounded(residuals, 16)[None]
        scatter = precise.matmul(rough, rough.mT, MAX_TRACE)[0]
        return derivatives | sums(value=value, scatter=scatter, above=exponential.above.sum(0, keepdims=True))


def _exposures(offset: Array, weights: Array, counts: Array, mean_offset: Array) -> dict[str, Array]:
    """Return the sums that give the model with only an intercept."""
    deviations = precise.fine(offset, 0, MAX_OFFSET + 1) - precise.fine(mean_offset, 0, MAX_OFFSET + 1)
    in_cohort = deviations + 4 * MAX_OFFSET * (weights - 1)
    # One window for all would leave the ordinary rows too few digits.
    ordinary, large = (precise.windowed_exp(in_cohort, high, 24) for high in (_MAX_SPREAD / 2, _MAX_SPREAD))
    exposures = ordinary.value + precise.product(ordinary.above, large.value)
    weighted = precise.matmul(precise.whole(counts, MAX_TOTAL).mT, deviations, 256 * MAX_TOTAL)[0]
    return sums(
        exposure=precise.shifted(precise.total(exposures, 0, 2.0**35), -_EXPOSURE_SHIFT),
        weighted=precise.shifted(weighted, -SUM_SHIFT),
        far=large.above.sum(0),
    )


@dataclass(frozen=True)
class _Scaling:
    rows: int

    def unit(self, tally: dict[str, Array], is_excessive: Array) -> dict[str, Array]:
        """Return the unit in each form that is needed."""
        is_usable = 1 - precise.whole(is_excessive, 1)
        squares = precise.shifted(precise.from_limbs(tally["squares"], 2.0**24), SQUARES_SHIFT)
        size = precise.magnitude(precise.product(squares, is_usable) + 1, 1, 2 * MAX_TOTAL**2)
        exponent = size.multiple(1, 0) + 1  # a power of four in the squares is a power of two in their root
        return {
            "exponent": exponent,
            "unit": precise.shifted(size.power(1), 1 - _FINE_BITS),
            "inverse": precise.shifted(precise.product(size.power(-1), is_usable), _FINE_BITS - 1),
            "log": precise.shifted(precise.times(exponent, _LOG_OF_TWO, 16 + _FINE_BITS), _FINE_BITS),
            "resolution": ops.lookup(np.sqrt(np.ldexp(1.0, -np.arange(32))), exponent),
        }

    def null(
        self, total: Array, count: Array, exposures: dict[str, Array], offset: dict[str, Array]
    ) -> dict[str, Array]:
        """Return the intercept of the null model, and that part of its likelihood which the client cannot work out."""
        total = precise.whole(total, MAX_TOTAL)
        is_far = precise.whole(offset["far"], 1)
        if exposures:
            is_far = is_any(is_far, ops.negative(0.5 - precise.from_limbs(exposures["far"], self.rows), 0.25))
            # Their mean is at least 1, unless the far ones have been left out.
            exposure = precise.rounded(precise.from_limbs(exposures["exposure"], 2.0**28.6), 30) + is_far
            log_exposure = precise.log(exposure, 2.0**-15, 2.0**29, 24) + _EXPOSURE_SHIFT * _LOG_OF_TWO
        else:
            log_exposure = precise.log(precise.fine(count, 0, self.rows), 1, self.rows, 24)
        part = -precise.shifted(precise.product(total, log_exposure, 32 * MAX_TOTAL), -SUM_SHIFT)
        if exposures:
            part = part + precise.from_limbs(exposures["weighted"], 2.0**28)
        start = precise.log(total + 0.5, 0.5, 2 * MAX_TOTAL, 16) - log_exposure - precise.fine(offset["mean"], 0, 128)
        return {"start": start, "null_part": precise.to_limbs(part), "far": is_far}

    def unscaled(self, fit: dict[str, Array], unit: dict[str, Array], total: Array) -> dict[str, Array]:
        """Return the likelihood and the covariance's exponents for the counts themselves."""
        value = precise.rounded(precise.from_limbs(fit["value"], MAX_TRACE), 26)
        whole_unit = precise.whole(precise.shifted(unit["unit"], _FINE_BITS), 2 * MAX_TOTAL)
        log_unit = precise.rounded(precise.fine(unit["log"], _FINE_BITS, _MAX_LOG), 26)
        whole_total = precise.whole(total, MAX_TOTAL)
        shift = precise.product(whole_total, log_unit)
        value = precise.product(value, whole_unit, _MAX_LOG * MAX_TOTAL) + shift
        failed = precise.whole(fit["failed"], 1)
        is_capped = ops.negative(0.5 - precise.from_limbs(fit["above"], self.rows), 0.25)
        # The log of a count y has the variance 1 / y, and the large counts weigh most.
        inverse = precise.fine(unit["inverse"], _FINE_BITS, 1)
        scaled_total = precise.rounded(precise.product(whole_total, inverse, self.rows), 20)
        return {
            "variance": precise.shifted(precise.product(scaled_total, inverse, 1.1), 1 + VARIANCE_SHIFT),
            "value": precise.to_limbs(precise.shifted(value, -SUM_SHIFT)),
            "exponents": precise.fine(fit["exponents"], 0, 256)
            - precise.shifted(precise.fine(unit["exponent"], 0, 32), -1),
            "capped": is_capped * (1 - failed),
            "failed": is_any(is_capped, failed),
        }


def _in_units(counts: Array, inverse_unit: Array) -> dict[str, Array]:
    return {ROWS: precise.product(counts, inverse_unit, 1.1 * 2**_FINE_BITS)}


class Poisson(Family):
    name = "poisson"
    title = "Poisson regression"
    ratio_name = "rate ratio"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        engine = model.engine
        self._scaling = _Scaling(len(model.response))
        self._tally = tally = read_counts(engine, model.response, model.has_large_counts)
        self._counts = tally[ROWS][:, :1]
        self._unit = engine.run(self._scaling.unit, {"squares": tally["squares"]}, tally["excessive"])
        offset = bounded_offset(model)
        self._offsets = [offset.pop(ROWS)] if ROWS in offset else []
        exposures = {}
        if self._offsets:
            exposures = over_blocks(engine, _exposures, [*self._offsets, model.weights, self._counts], offset["mean"])
        self._null = engine.run(self._scaling.null, tally["total"], model.count, exposures, offset)
        self.flags = {
            "fractional": tally["fractional"],
            "excessive": tally["excessive"],
            "far_offset": self._null["far"],
        }

    @property
    def events(self) -> Stored:
        return self._tally[ROWS][:, 1:]

    def fit(self, refused: Stored) -> tuple[Values, Values]:
        model, engine = self.model, self.model.engine
        counts = over_blocks(engine, _in_units, [self._counts], self._unit["inverse"])[ROWS]
        columns = [counts, model.weights, *self._offsets]
        likelihood = RowLikelihood(model, _Block, columns, {"log_unit": self._unit["log"]}, self._unit["resolution"])
        fit = maximise(engine, model.design, likelihood, constant_scores(model, self._null["start"]), refused)
        numbers, flags = conclude(engine, model.design, fit, refused)
        outcome = {"value": fit.last["value"], "above": fit.last["above"]}
        outcome |= {"exponents": numbers["exponents"], "failed": flags["failed"]}
        unscaled = engine.run(self._scaling.unscaled, outcome, self._unit, self._tally["total"])
        noise = {"variance": unscaled.pop("variance"), "slope": engine.constant(np.ones(1))}
        flags |= {"capped": unscaled.pop("capped")}
        flags |= digit_flags(model, fit, numbers["estimates"], unscaled.pop("failed"), noise)
        numbers |= unscaled | {name: self._tally[name] for name in ("total", "entropy", "saturated")}
        return numbers | ({"null_part": self._null["null_part"]} if model.has_intercept else {}), flags

    @staticmethod
    def read(released: Mapping[str, np.ndarray], estimates: Estimates, rows: int, has_intercept: bool) -> Summary:
        total = round(released["total"].item())
        value, entropy = (math.ldexp(number(released[name]), SUM_SHIFT) for name in ("value", "entropy"))
        deviance = max(0.0, 2 * (entropy - total - value))
        null_deviance = math.nan
        if has_intercept:
            null_part = math.ldexp(number(released["null_part"]), SUM_SHIFT)
            null_deviance = max(0.0, 2 * (entropy - total * math.log(total) - null_part))
        return Summary(estimates, deviance, null_deviance, number(released["saturated"]) - deviance / 2, total)
