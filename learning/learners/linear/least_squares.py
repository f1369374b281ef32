"""Least squares. It solves on the features' covariance, and then again on the residuals until nothing moves."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ....schemas.errors import InputError
from ....schemas.jobs import ReleasePolicy
from ....schemas.wording import phrase
from ....sharing import ops, precise
from ....sharing.engine import Stored, Values
from ....sharing.ops import Array, PublicArray
from ...columns import TableShape, Units
from ...training.folds import Folds
from ..base import Fit
from ..descent import DescentState
from .algebra import (
    FINE,
    MAX_MEAN,
    MAX_SOLUTION,
    Whitener,
    coarse_product,
    exceeds,
    fine_multiple,
    fine_product,
    is_any,
    sum_gain,
)
from .base import Linear, LinearOptions
from .design import Design, dependency_flags, moments_whitener
from .findings import Findings, as_released
from .row_space import LIFT, RowSpace

if TYPE_CHECKING:
    from ...training.stepping import Stepper

_MAX_STEPS = 6
"""Enough wherever the features are not collinear. With more, the slopes of those that are could leave their range."""
_TOLERANCE = 2.0**-14
"""A step that moves the fitted values by less than this many of the target's deviations is rounding."""
_BLOCK_CELLS = 1 << 20
_LAST_PLACE = 2.0**-16
_MIN_MEAN_DEVIATION = 0.4  # it is 0.8 for a normal target, and 2 / sqrt(rows) where one value dwarfs all others
_LARGE_SLOPE = 0.25


@dataclass(frozen=True)
class _Residuals:
    gain: int
    lift: int = 1
    """The power of two that the table has been multiplied by. It divides the gain."""

    def add(self, totals: dict[str, Array], weights: Array, rows: Array, is_real: Array) -> dict[str, Array]:
        x = ops.concatenate([rows[..., :-1], rows[..., :1] * 0 + self.lift])
        residuals = (rows[..., -1:] - x @ ops.within(weights, MAX_SOLUTION)) * is_real
        residuals = ops.within(precise.shifted(residuals, 1 - self.lift.bit_length()), MAX_SOLUTION)
        return {
            "gradient": totals["gradient"] + (x.mT @ residuals) * (self.gain // self.lift),
            "squares": totals["squares"] + ops.gram(residuals)[..., 0, 0] * self.gain,
        }

    def sums(self, data: Folds, weights: Stored) -> Values:
        """Return the sums of each column times the residuals, and of their squares, both times the gain."""
        engine = data.engine
        totals = {
            "gradient": engine.constant(np.zeros(weights.shape)),
            "squares": engine.constant(np.zeros((len(data), 1))),
        }
        for rows, is_real in data.blocks(max(128, _BLOCK_CELLS // (len(data) * data.table.shape[1]))):
            totals = engine.run(self.add, totals, weights, rows, is_real)
        return data.in_full(totals)


@dataclass(frozen=True)
class _Refinement:
    whitener: Whitener
    decay: float
    gain: int

    def step(
        self, weights: Array, totals: dict[str, Array], design: dict[str, Array], to_fine_mean: PublicArray
    ) -> dict[str, Array]:
        """Return the next weights, and whether each has moved. The slopes are solved for centred features."""
        whitening = self.whitener.checked(design["whitening"])
        means = ops.within(design["means"], MAX_MEAN)
        gradient = ops.within(totals["gradient"] * to_fine_mean, MAX_MEAN * FINE)
        mean_residual = gradient[..., -1:, :]
        centred = gradient[..., :-1, :] - means * mean_residual
        if self.decay:
            centred = centred - fine_multiple(weights[..., :-1, :], np.array(self.decay))
        whitened = fine_product(whitening.mT, centred)
        slopes = coarse_product(whitening, whitened)
        if not self.decay:  # along a dependency, as among one column's categories, a step is only magnified rounding
            projection = ops.within(design["projection"], 2)
            slopes = slopes - projection @ slopes
            # P is only within 0.5% of a projection. Its square takes the rest, and spares the merely weak directions.
            slopes = slopes - projection @ ops.within(projection @ slopes, MAX_SOLUTION)
        intercept = mean_residual * np.array(1 / FINE) - means.mT @ slopes
        tolerance = _TOLERANCE * FINE * math.sqrt(1 + self.decay)  # a penalty magnifies the slopes' rounding
        moved = exceeds(ops.concatenate([whitened, mean_residual], -2), tolerance).sum((0, 1, 3))
        return {
            "weights": weights + ops.concatenate([slopes, intercept], -2),
            "loss": totals["squares"] * np.array(1 / self.gain),
            "fine_variance": totals["squares"][..., None, None] * to_fine_mean,
            "unsettled": is_any(moved),
            "any_moved": moved.sum(0, keepdims=True),
        }


def _add_sizes(total: Array, y: Array, is_real: Array) -> dict[str, Array]:
    return {"total": total + ((y - 2 * ops.negative(y) * y) * is_real).sum((0, 1, 2))}


@dataclass(frozen=True)
class _Rounding:
    rows: int

    def flags(self, data: Folds, state: Values) -> Values:
        """Return the flags of the one model that was fitted to `data`."""
        target_sizes = data.engine.constant(np.zeros(1))
        for rows, is_real in data.blocks(_BLOCK_CELLS // 16):
            target_sizes = data.engine.run(_add_sizes, target_sizes, rows[..., -1:], is_real)["total"]
        target_sizes = data.in_full({"total": target_sizes})["total"]
        return data.engine.run(self._flag, state["weights"][0, 0, :-1], state["fine_variance"][0, 0, 0], target_sizes)

    def _flag(self, slopes: Array, fine_variance: Array, target_sizes: Array) -> dict[str, Array]:
        """Flag the slopes that rounding can have moved by over 1%, and by over a quarter of their standard error.

        A slope is rounded to a last place. So is each cell, which adds noise that grows with the slopes.
        """
        slopes = ops.within(slopes, MAX_SOLUTION)
        noise = self.rows + ops.gram(slopes)[0]
        is_close_fit = ops.negative(fine_variance * 256 - noise * np.array(256 * FINE * (4 * _LAST_PLACE) ** 2))
        is_small = 1 - exceeds(slopes[:, 0], 100 * _LAST_PLACE)
        is_dominated = is_close_fit * ops.negative(target_sizes - _MIN_MEAN_DEVIATION * self.rows)
        return {
            "rounded": is_close_fit * is_small,
            "extreme": is_dominated * ops.concatenate([exceeds(slopes[:, 0], _LARGE_SLOPE), is_dominated]),
        }


class LeastSquares(Linear[DescentState]):
    """Linear regression, with a ridge penalty only if one is asked for."""

    @classmethod
    def own_settings(cls, options: LinearOptions, shape: TableShape, policy: ReleasePolicy) -> dict[str, Any]:
        if options.batch_size:
            raise InputError(
                "Least squares uses all rows in every step.",
                field="batch_size",
                remedy=phrase("Leave out {batch_size}."),
            )
        return {"decay": options.decay or 0.0}

    def default_steps(self) -> int:
        return _MAX_STEPS

    @property
    def max_steps(self) -> int:
        return min(self.steps, _MAX_STEPS)

    @property
    def parameter_limit(self) -> float:
        """Nearly collinear features, such as a year and its square, have large slopes that offset each other."""
        return MAX_SOLUTION

    def optimise(self, stepper: "Stepper", should_stop: Callable[[Stored], bool]) -> Values:
        data = stepper.data.originals()
        if self.works_in_row_space:
            space = RowSpace.of(data, self.features)
            state, flags = self.in_row_space(space)._solve(
                stepper,
                space.data,
                lambda reduced: should_stop(space.expand(reduced)),
                diagnose=False,
                lifted=space.lifted,
            )
            state["weights"] = space.expand(state["weights"][..., 0])[..., None]
            flags = space.flags(flags)
        else:
            state, flags = self._solve(stepper, data, should_stop, diagnose=self.is_returned)
        if self.is_returned:
            flags |= _Rounding(int(data.sizes[0, 0])).flags(data.first(), state)
        return {"parameters": state["weights"][..., 0]} | as_released(data.engine, self.features, flags)

    def _solve(
        self,
        stepper: "Stepper",
        data: Folds,
        should_stop: Callable[[Stored], bool],
        diagnose: bool,
        lifted: Folds | None = None,
    ) -> tuple[Values, Values]:
        """Return the last step's state, and flags for `Findings`. `diagnose` adds those of collinearity.

        The residuals come from `lifted`, if there is such a finer copy of the table.
        """
        engine = data.engine
        needs_projection = diagnose or not self.decay
        design = Design.of(data, self.features, [0.0 if needs_projection else self.decay])
        whitener = design.whitener
        solved = {"whitening": design.whitenings, "means": design.means}
        projection = design.projection(engine) if needs_projection else None
        if projection is not None and self.decay:
            whitener = moments_whitener(self.features, self.decay)
            ridge = np.eye(self.features) * whitener.min_eigenvalue
            solved["whitening"] = whitener.whiten(engine, design.covariance, ridge)
        elif projection is not None:
            solved["projection"] = projection

        rows = int(data.sizes[0, 0])
        gain = sum_gain(rows)
        refinement = _Refinement(whitener, self.decay, gain)
        state = {"weights": engine.constant(np.zeros((len(data), 1, self.size, 1)))}
        stopped = False
        for step in range(self.max_steps):
            totals = _Residuals(gain, LIFT if lifted else 1).sums(lifted or data, state["weights"])
            to_fine_mean = FINE / gain / data.sizes[..., None, None]
            state = engine.run(refinement.step, state["weights"], totals, solved, to_fine_mean)
            stepper.report(1, state["loss"], rows)
            stopped = should_stop(state["weights"][..., 0])
            # The first step is hardly ever the last, and a decision makes the dealer wait.
            if stopped or (step > 0 and not engine.decide(state["any_moved"])):
                break

        flags = {"unsettled": state["unsettled"], "stopped": engine.constant(np.array([float(stopped)]))}
        if diagnose and projection is not None:
            flags |= dependency_flags(engine, projection)
        return state, flags

    def amend(self, fit: Fit, released: Mapping[str, np.ndarray], units: Units) -> Fit:
        findings = Findings(released, units)
        warnings = [
            *findings.collinearity(is_penalised=bool(self.decay)),
            *findings.rounding(_LAST_PLACE),
            *findings.convergence(was_cut_short=self.steps < self.default_steps()),
        ]
        return replace(fit, warnings=(*fit.warnings, *warnings))
