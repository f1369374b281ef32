"""One step of Newton's method for logistic regression: a pass over the rows, a whitening, and an update.

A step that overshoots is halved, in secret. Each step also says whether any coefficient of any fold has moved by more
than a small part of its standard error.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ....sharing import logistic, ops
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array, PublicArray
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
from .design import with_constant

MAX_COEFFICIENT = 1024.0
"""A coefficient that grows beyond this is held there, and ends the job with an error."""

_BLOCK_CELLS = 1 << 20
_CELLS_PER_SCORE = 16  # what a probability costs, in cells of a block

_ROUNDING = 2.0**-15
"""A whitened step this small is rounding, however small the standard errors are."""

_LEVEL = 2.0**-14
"""A fine rise in the loss of less than this is rounding."""

_STALE_TOLERANCE = 2.0**-7
"""After a step of this many standard errors on an earlier Hessian, as little remains as after one of Newton's own."""

_POSITION = ("solution", "trial", "start", "start_gradient", "overrun")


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

    def _sums(self, model: dict[str, Array], rows: Array, is_real: Array) -> dict[str, Array]:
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
        self, totals: dict[str, Array], model: dict[str, Array], rows: Array, is_real: Array
    ) -> dict[str, Array]:
        return {name: total + totals.get(name, 0) for name, total in self._sums(model, rows, is_real).items()}

    def add_gradient(
        self, totals: dict[str, Array], model: dict[str, Array], rows: Array, is_real: Array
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

    def systems(self, blocks: Array, factor: PublicArray) -> dict[str, Array]:
        """Return the fine matrices to solve with. Rounding has left the blocks not quite symmetric."""
        return {"systems": self.curvature.systems((blocks + blocks.mT) * factor)}


def _is_uphill(fine_gradient: Array, stride: Array) -> Array:
    """Return, for each fold, whether the loss rises along a stride. The gradient is that of the log-likelihood."""
    by_score = fine_product(stride.mT[..., None, :], fine_gradient.mT[..., None])
    return ops.negative(by_score.sum(-3) + _LEVEL)


def at_rest(engine: Engine, coefficients: Stored) -> Values:
    """Return the state from which to take a first step."""
    return {"trial": coefficients, "overrun": engine.constant(np.zeros(coefficients.shape[-2]))}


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
        trial = ops.within(state["trial"], 2 * MAX_COEFFICIENT)
        gradient = ops.within(gradient * numbers["to_fine_mean"], MAX_MEAN * FINE)
        if self.penalty:
            gradient = gradient - self._pull(trial)
        if "start" not in state:
            whitened, change = self._solve(gradient, whitening)
            accepted = {"start": trial, "start_gradient": gradient}
            return accepted | self._moved_to(trial + change, None, whitened, 0, state, numbers) | {"change": change}

        start = ops.within(state["start"], 2 * MAX_COEFFICIENT)
        overshot = _is_uphill(gradient + state["start_gradient"] * 0.5, trial - start)
        # Where a step has overshot, the loss may curve too little for a solution to fit the ring.
        whitened, change = self._solve(gradient * (1 - overshot), whitening)
        solution = ops.where(overshot, (trial + start) * np.array(0.5), trial) + change
        push = None
        if not self.curvature.is_exact:  # Nesterov's momentum, which starts again whenever it points uphill
            keeps_on = (1 - overshot) * (1 - _is_uphill(gradient, trial - start))
            push = keeps_on * ops.within(solution - state["solution"], MAX_SOLUTION) * numbers["momentum"]
        accepted = {
            "start": ops.where(overshot, start, trial),
            "start_gradient": ops.where(overshot, state["start_gradient"], gradient),
        }
        moved = self._moved_to(solution, push, whitened, overshot, state, numbers)
        return accepted | moved | {"change": solution - accepted["start"]}

    def _moved_to(
        self,
        solution: Array,
        push: Array | None,
        whitened: Array,
        overshot: Array | int,
        state: dict[str, Array],
        numbers: dict[str, PublicArray],
    ) -> dict[str, Array]:
        """Return the new solution and the next trial within their limits, and whether to take another step."""
        solution = self._centred(solution)
        held = ops.clip(solution, MAX_COEFFICIENT)
        is_moving = self.curvature.by_column(exceeds(whitened, numbers["tolerance"]))
        moved = (is_moving + overshot).sum((0, 1, 3))
        # To wait for this step's own overruns would cost three rounds in every step.
        had_overrun = is_any(state["overrun"].sum(0, keepdims=True))
        return {
            "solution": held,
            "trial": held if push is None else ops.clip(solution + push, 2 * MAX_COEFFICIENT - 1),
            "moved": moved,
            "overrun": state["overrun"] + exceeds(solution, MAX_COEFFICIENT).sum((0, 1, 3)),
            "goes_on": moved.sum(0, keepdims=True) * (1 - had_overrun),
        }

    def without_penalty(self, start: Array, change: Array, whitening: Array) -> dict[str, Array]:
        """Return the change that a step from `start` would have made if the penalty had not pulled."""
        _, released = self._solve(self._pull(ops.within(start, 2 * MAX_COEFFICIENT)), whitening)
        return {"change": change + released}

    def _pull(self, coefficients: Array) -> Array:
        """Return the penalty's fine gradient."""
        penalties = np.r_[np.full(self.curvature.columns - 1, self.penalty), 0]
        return fine_multiple(coefficients, penalties[:, None])

    def _solve(self, gradient: Array, whitening: Array) -> tuple[Array, Array]:
        """Return a fine gradient whitened, and the step that it asks for."""
        whitening = self.whitener.checked(whitening)
        whitened = fine_product(whitening.mT, self.curvature.by_system(gradient))
        change = self.curvature.by_column(coarse_product(whitening, whitened))
        return whitened, change if self.curvature.is_exact else change * self.curvature.step_length

    def _centred(self, coefficients: Array) -> Array:
        """Return coefficients that add up to zero over the classes, as those of the solution do."""
        if self.curvature.scores == 1:
            return coefficients
        return coefficients - coefficients.sum(-1, keepdims=True) * np.array(1 / self.curvature.scores)


class Solver:
    """Takes steps on some folds, under one penalty."""

    def __init__(self, data: Folds, curvature: Curvature, penalty: float, weights: Values, follows_rows: bool) -> None:
        """If the penalty `follows_rows`, a cohort's sums are not scaled up, so it weighs more beside them."""
        self._data = data
        self._follows_rows = follows_rows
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

    def step(self, state: Values, refresh: bool, momentum: float = 0.0) -> Values:
        """Return the state after a step, with the loss before it. Without `refresh` it uses the last Hessian."""
        data, curvature = self._data, self._update.curvature
        sizes = data.sizes[..., None, None]
        to_fine_mean = FINE / self._pass.gain / sizes
        totals = self._pass.run(data, {"coefficients": state["trial"]} | self._weights, refresh)
        totals |= data.in_full({"loss": totals["loss"]} if self._follows_rows else totals)
        if refresh:
            halved = to_fine_mean / (2 * self._pass.block_gain)
            systems = data.engine.run(self._pass.systems, totals["blocks"], halved)["systems"]
            self._whitening = self._update.whitener.whiten(data.engine, systems, self._ridge)
        rounding = _ROUNDING * math.sqrt(1 + 4 * self._update.penalty)  # a penalty magnifies it
        tolerance = curvature.tolerance if refresh else min(curvature.tolerance, _STALE_TOLERANCE)
        numbers = {
            "to_fine_mean": to_fine_mean,
            "tolerance": FINE * (tolerance / np.sqrt(sizes) + rounding),
            "momentum": momentum,
        }
        position = {name: state[name] for name in _POSITION if name in state}
        state = data.engine.run(self._update.step, position, totals["gradient"], self._whitening, numbers)
        return state | {"loss": totals["loss"]}

    def change_without_penalty(self, state: Values) -> Stored:
        """Return the change that the first fold's last step would have made without the penalty's pull."""
        assert self._whitening is not None
        start, change, whitening = state["start"][:1], state["change"][:1], self._whitening[:1]
        if not self._update.penalty:
            return change
        return self._data.engine.run(self._update.without_penalty, start, change, whitening)["change"]
