"""Newton's method for logistic regression, and the search for separation.

The method starts from zero, where the loss curves most, so its steps seldom overshoot. One that does is halved, in
secret. A step reads every row once. The workers then open one bit: whether any coefficient of any fold has moved by
more than a small part of its standard error.

A penalty gives separated classes a finite solution, which says more about the penalty than about the data. To find
them, a few more steps are taken with the penalty all but gone, and then thrown away. Where an unpenalised solution
exists, those steps soon vanish. Under separation each adds about 1 to the log-odds of the separated rows, for ever.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ....sharing import logistic, ops
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array, PublicArray
from ...training.class_weights import class_weights
from ...training.folds import Folds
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
    power_of_two_above,
    sum_gain,
)
from .curvature import Curvature
from .design import Design, diagonal, with_constant

if TYPE_CHECKING:
    from ...training.stepping import Stepper

MAX_COEFFICIENT = 1024.0
"""A coefficient that grows beyond this is held there, and ends the job with an error."""

_BLOCK_CELLS = 1 << 20
_CELLS_PER_SCORE = 16  # what a probability costs, in cells of a block

_ROUNDING = 2.0**-15
"""A whitened step this small is rounding, however small the standard errors are."""

_LEVEL = 2.0**-14
"""A fine rise in the loss of less than this is rounding."""

_MOMENTUM = 0.85
_STEPS_WITHOUT_MOMENTUM = 4

_SEARCH_STEPS = 4
_SEARCH_PENALTY = 1 / 64
_MAX_SEARCHED_PENALTY = 2.0
"""In rows. Who asks for a heavier penalty wants no unpenalised slopes, and is too far from them for a few steps."""
_MIN_SQUARED_SHIFT = 0.2
"""Summed over the rows. One separated row is shifted by 1 in each step."""
_MAX_STEP = 16


def _is_refreshed(step: int) -> bool:
    """Return whether a step without the whole Hessian works its blocks out anew. They change most at first."""
    return step in (0, 3) or step % 16 == 8


@dataclass(frozen=True)
class _Pass:
    """Sums the gradient, the loss and the blocks of the Hessian over the rows."""

    curvature: Curvature
    gain: int
    max_class_weight: float | None

    @property
    def block_gain(self) -> float:
        """The factor that keeps a rare outcome's row weights from being rounded away, or heavy ones in range."""
        return 1 / 8 if self.max_class_weight else 4

    def _sums(self, model: dict[str, Array], rows: Array, is_real: PublicArray) -> dict[str, Array]:
        features = self.curvature.columns - 1
        x, y = with_constant(rows[..., :features]), ops.within(rows[..., features:], 1)
        scores = x @ ops.within(model["coefficients"], 2 * MAX_COEFFICIENT)
        if self.curvature.scores == 1:
            p = logistic.probability(scores)
            errors = (y[..., 1:] - p) * is_real
        else:
            p = logistic.softmax(scores)
            errors = (y * p.sum(-1, keepdims=True) - p) * is_real  # a row's errors add up to exactly zero
        errors = ops.within(errors, 2)
        loss = (errors * errors).sum((-2, -1)) * (2 if self.curvature.scores == 1 else 1)
        weights = ops.within(self.curvature.row_weights(p) * is_real * self.block_gain, 4)
        if self.max_class_weight:
            of_class = ops.within(y @ model["class_weights"], self.max_class_weight)
            errors = errors * of_class
            weights = weights * of_class
        by_block = weights.mT.reshape(rows.shape[0], self.curvature.blocks, -1, 1)
        return {"gradient": (x.mT @ errors) * self.gain, "loss": loss, "blocks": (x.mT @ (by_block * x)) * self.gain}

    def add_all(
        self, totals: dict[str, Array], model: dict[str, Array], rows: Array, is_real: PublicArray
    ) -> dict[str, Array]:
        return {name: total + totals.get(name, 0) for name, total in self._sums(model, rows, is_real).items()}

    def add_gradient(
        self, totals: dict[str, Array], model: dict[str, Array], rows: Array, is_real: PublicArray
    ) -> dict[str, Array]:
        return {name: total for name, total in self.add_all(totals, model, rows, is_real).items() if name != "blocks"}

    def run(self, data: Folds, model: Values, with_blocks: bool) -> Values:
        curvature = self.curvature
        # A long product is cut into pieces of 128 rows, each of which leaves a whole block.
        cells = curvature.blocks * curvature.columns * (1 + curvature.columns / 128) if with_blocks else 0
        cells += curvature.columns + curvature.scores * _CELLS_PER_SCORE
        totals: Values = {}
        for rows, is_real in data.blocks(max(128, int(_BLOCK_CELLS / cells / len(data)))):
            totals = data.engine.run(self.add_all if with_blocks else self.add_gradient, totals, model, rows, is_real)
        return totals

    def systems(self, blocks: Array, to_fine_mean: PublicArray) -> dict[str, Array]:
        """Return the fine matrices to solve with. Rounding has left the blocks not quite symmetric."""
        means = (blocks + blocks.mT) * to_fine_mean * np.array(0.5 / self.block_gain)
        return {"systems": self.curvature.systems(means)}


def _is_uphill(fine_gradient: Array, stride: Array) -> Array:
    """Return, for each fold, whether the loss rises along a stride. The gradient is that of the log-likelihood."""
    by_score = fine_product(stride.mT[..., None, :], fine_gradient.mT[..., None])
    return ops.negative(by_score.sum(-3) + _LEVEL)


def _at_rest(engine: Engine, coefficients: Stored) -> Values:
    """Return the state from which to take a first step."""
    zeros = engine.constant(np.zeros(coefficients.shape))
    return {"solution": coefficients, "trial": coefficients, "start": coefficients, "start_gradient": zeros}


@dataclass(frozen=True)
class _Update:
    """Takes one step, under one penalty."""

    curvature: Curvature
    whitener: Whitener
    penalty: float

    def step(
        self, state: dict[str, Array], gradient: Array, whitening: Array, numbers: dict[str, PublicArray]
    ) -> dict[str, Array]:
        """Return the next state, given the gradient at its "trial", and what has moved.

        The trial is accepted unless the loss rises there more than half as steeply as it fell at the last accepted
        point, the "start". Otherwise the next trial lies halfway back.
        """
        trial, start = (ops.within(state[name], 2 * MAX_COEFFICIENT) for name in ("trial", "start"))
        gradient = ops.within(gradient * numbers["to_fine_mean"], MAX_MEAN * FINE)
        if self.penalty:
            penalties = np.r_[np.full(self.curvature.columns - 1, self.penalty), 0][:, None]
            gradient = gradient - fine_multiple(trial, penalties)
        overshot = _is_uphill(gradient + state["start_gradient"] * 0.5, trial - start)
        halfway = (trial + start) * np.array(0.5)

        whitening = self.whitener.checked(whitening)
        whitened = fine_product(whitening.mT, self.curvature.by_system(gradient * (1 - overshot)))
        change = self.curvature.by_column(coarse_product(whitening, whitened))
        if not self.curvature.is_exact:
            change = change * self.curvature.step_length
        solution = self._centred(ops.where(overshot, halfway, trial) + change)
        next_trial = solution
        if not self.curvature.is_exact:  # Nesterov's momentum, which starts again whenever it points uphill
            stride = ops.within(solution - state["solution"], MAX_SOLUTION)
            next_trial = solution + (1 - overshot) * (1 - _is_uphill(gradient, stride)) * stride * numbers["momentum"]

        is_moving = self.curvature.by_column(exceeds(whitened, numbers["tolerance"]))
        moved = (is_moving + overshot).sum((0, 1, 3))
        overrun = exceeds(solution, MAX_COEFFICIENT).sum((0, 1, 3))
        return {
            "solution": ops.clip(solution, MAX_COEFFICIENT),
            "trial": ops.clip(next_trial, 2 * MAX_COEFFICIENT - 1),
            "start": ops.where(overshot, start, trial),
            "start_gradient": ops.where(overshot, state["start_gradient"], gradient),
            "change": solution - ops.where(overshot, start, trial),
            "moved": moved,
            "overrun": overrun,
            "goes_on": moved.sum(0, keepdims=True) * (1 - is_any(overrun.sum(0, keepdims=True))),
        }

    def _centred(self, coefficients: Array) -> Array:
        """Return coefficients that add up to zero over the classes, as those of the solution do."""
        if self.curvature.scores == 1:
            return coefficients
        return coefficients - coefficients.sum(-1, keepdims=True) * np.array(1 / self.curvature.scores)


def _shifting(change: Array, covariance: Array, min_part: PublicArray) -> dict[str, Array]:
    """Flag the features through which a step still shifts the rows' scores.

    With d for the slopes' step and C for the covariance, the mean squared shift is d.mT C d. A feature's part of that
    is d_j (C d)_j. So a step along a dependency, which shifts no score, flags nothing.
    """
    steps = ops.within(change[:-1].mT, MAX_SOLUTION)
    pulls = fine_product(ops.within(steps * np.array(1 / _MAX_STEP), MAX_SOLUTION / _MAX_STEP), covariance)
    pulls = ops.within(ops.clip(pulls, FINE), FINE * 2)
    steps = ops.within(ops.clip(steps, _MAX_STEP), _MAX_STEP * 2)
    is_shifting = ops.negative(min_part - steps * pulls)
    # When one category's slope grows, its column's others give way, since they add up to zero. They shift little.
    own_pulls = steps * ops.within(diagonal(covariance), MAX_MEAN * FINE) * np.array(1 / _MAX_STEP)
    is_leading = ops.negative((1 - 2 * ops.negative(steps)) * (own_pulls - 2 * pulls))
    shifting, leading = is_any(is_shifting.sum(0)), is_any((is_shifting * is_leading).sum(0))
    separated = ops.where(is_any(leading.sum(0, keepdims=True)), leading, shifting)
    return {"separated": separated, "goes_on": shifting.sum(0, keepdims=True)}


def _as_flags(moved: Array, overrun: Array) -> dict[str, Array]:
    return {"unsettled": is_any(moved), "overrun": is_any(overrun)}


def _as_parameters(solution: Array) -> dict[str, Array]:
    """Return flat parameters. Of two classes, the first has minus the second's."""
    if solution.shape[-1] == 1:
        solution = ops.concatenate([-solution, solution])
    return {"parameters": solution.reshape(*solution.shape[:2], -1)}


class _Solver:
    """Takes steps on some folds, under one penalty."""

    def __init__(self, data: Folds, curvature: Curvature, penalty: float, weights: Values) -> None:
        self._data = data
        self._weights = weights
        rows = int(data.sizes.max())
        if weights:  # those of a rare class can raise a feature's moments a lot
            self._pass = _Pass(curvature, max(1, sum_gain(rows) // 4), power_of_two_above(rows))
            max_entry = 32 * MAX_MEAN
        else:
            self._pass = _Pass(curvature, sum_gain(rows), None)
            max_entry = MAX_MEAN / 2
        whitener = Whitener(curvature.size, max_entry + penalty, (1 + curvature.size / 4) * max_entry + penalty)
        ridge = max(penalty, whitener.min_ridge)
        self._ridge = curvature.ridge(ridge)
        # The intercept has no penalty, so it can curve less than any slope.
        whitener = replace(whitener, min_eigenvalue=min(ridge, 1 / rows) / 16)
        self._update = _Update(curvature, whitener, penalty)
        self._whitening: Stored | None = None

    def step(self, state: Values, refresh: bool, momentum: float) -> Values:
        """Return the state after a step, with the loss before it."""
        data, curvature = self._data, self._update.curvature
        sizes = data.sizes[..., None, None]
        to_fine_mean = FINE / self._pass.gain / sizes
        refresh = refresh or curvature.is_exact
        totals = self._pass.run(data, {"coefficients": state["trial"]} | self._weights, refresh)
        if refresh:
            systems = data.engine.run(self._pass.systems, totals["blocks"], to_fine_mean)["systems"]
            self._whitening = self._update.whitener.whiten(data.engine, systems, self._ridge)
        rounding = _ROUNDING * math.sqrt(1 + 4 * self._update.penalty)  # a penalty magnifies it
        numbers = {
            "to_fine_mean": to_fine_mean,
            "tolerance": FINE * (curvature.tolerance / np.sqrt(sizes) + rounding),
            "momentum": momentum,
        }
        position = {name: state[name] for name in ("solution", "trial", "start", "start_gradient")}
        state = data.engine.run(self._update.step, position, totals["gradient"], self._whitening, numbers)
        return state | {"loss": totals["loss"]}


@dataclass(frozen=True)
class Newton:
    """Fits a logistic regression with a ridge penalty on its slopes."""

    curvature: Curvature
    penalty: float
    max_steps: int
    balanced_classes: int
    """The number of classes if they are to weigh the same, and otherwise 0."""

    def fit(self, stepper: "Stepper", should_stop: Callable[[Stored], bool], diagnose: bool) -> tuple[Stored, Values]:
        """Return the parameters, and flags for `Findings`. `diagnose` adds those of collinearity and separation."""
        data = stepper.data
        engine = data.engine
        rows = int(data.sizes[0, 0])
        weights = {"class_weights": class_weights(data, self.balanced_classes)} if self.balanced_classes else {}
        solver = _Solver(data, self.curvature, self.penalty, weights)
        zeros = engine.constant(np.zeros((len(data), 1, self.curvature.columns, self.curvature.scores)))
        state = _at_rest(engine, zeros)
        parameters = zeros
        stopped = False
        steps = 0
        while steps < self.max_steps:
            state = solver.step(state, _is_refreshed(steps), _MOMENTUM if steps >= _STEPS_WITHOUT_MOMENTUM else 0.0)
            steps += 1
            stepper.report(1, state["loss"], rows)
            parameters = engine.run(_as_parameters, state["solution"])["parameters"]
            stopped = should_stop(parameters)
            if stopped or not engine.decide(state["goes_on"]):
                break

        flags = engine.run(_as_flags, state["moved"], state["overrun"])
        flags["stopped"] = engine.constant(np.array([float(stopped)]))
        if diagnose:
            # Where the data curve this much less than the usual penalty, it is the penalty that sets a slope.
            design = Design.of(data.first(), self.curvature.columns - 1, ridge=min(self.penalty, 1 / rows) / 32)
            flags |= design.flags(data)
            search_steps = min(_SEARCH_STEPS, self.max_steps - steps)
            if search_steps and not stopped and self.penalty * rows <= _MAX_SEARCHED_PENALTY:
                first_weights = {name: values[:1] for name, values in weights.items()}
                flags["separated"] = self._separated(stepper, state, design, first_weights, search_steps)
        return parameters, flags

    def _separated(self, stepper: "Stepper", fitted: Values, design: Design, weights: Values, steps: int) -> Stored:
        """Return a flag for each feature whose slope keeps growing without the penalty."""
        data = stepper.data.first()
        rows = int(data.sizes[0, 0])
        solver = _Solver(data, self.curvature, self.penalty * _SEARCH_PENALTY, weights)
        # In a long table, rounding alone shifts every row a little.
        min_squared_shift = max(_MIN_SQUARED_SHIFT / rows, 2.0**-18)
        min_part = min_squared_shift * FINE / _MAX_STEP
        state = _at_rest(data.engine, fitted["solution"][:1])
        flags: Values = {}
        for number in range(steps if self.penalty else 1):
            state = solver.step(state, refresh=number == 0, momentum=0.0)
            stepper.report(1, fitted["loss"], rows)
            flags = data.engine.run(_shifting, state["change"][0, 0], design.covariance[0, 0], min_part)
            if not data.engine.decide(flags["goes_on"]):
                break
        return flags["separated"]
