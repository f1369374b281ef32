"""Newton's method for logistic regression.

Two classes start from a cheap guess. Other models start from zero, where the loss curves most, so that their steps
seldom overshoot. A step reads every row once. The workers then open one bit: whether to take another.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ....sharing import ops
from ....sharing.engine import Stored, Values
from ....sharing.ops import Array
from ...training.class_weights import class_weights
from ...training.folds import Folds
from . import first_guess, separation
from .algebra import is_any
from .curvature import Curvature
from .design import Design, dependency_flags
from .newton_steps import Solver, at_rest

if TYPE_CHECKING:
    from ...training.stepping import Stepper

_MOMENTUM = 0.85
_STEPS_WITHOUT_MOMENTUM = 4
_MAX_CHEAP_SYSTEM = 128
"""Whitening a larger system costs far more than the rest of a step."""


def _as_flags(moved: Array, overrun: Array) -> dict[str, Array]:
    return {"unsettled": is_any(moved), "overrun": is_any(overrun)}


def _as_parameters(solution: Array) -> dict[str, Array]:
    """Return flat parameters. Of two classes, the first has minus the second's."""
    if solution.shape[-1] == 1:
        solution = ops.concatenate([-solution, solution])
    return {"parameters": solution.reshape(*solution.shape[:2], -1)}


@dataclass(frozen=True)
class Newton:
    """Fits a logistic regression with a ridge penalty on its slopes."""

    curvature: Curvature
    penalty: float
    max_steps: int
    balanced_classes: int
    """The number of classes if they are to weigh the same, and otherwise 0."""
    follows_rows: bool = False
    """Whether the penalty is one over the rows, and so must be one over a cohort's."""

    @property
    def _starts_from_guess(self) -> bool:
        return self.curvature.scores == 1 and not self.balanced_classes and self.penalty <= first_guess.MAX_PENALTY

    def _is_refreshed(self, step: int) -> bool:
        """Return whether a step works the Hessian out anew."""
        if not self.curvature.is_exact:  # its blocks change most at first
            return step in (0, 3) or step % 16 == 8
        if self.curvature.size > _MAX_CHEAP_SYSTEM:
            return step % 2 == 0
        # From a good guess, the first Hessian is nearly the last, and a step without one costs under half as much.
        return step not in (1, 2) or not self._starts_from_guess

    def fit(
        self, stepper: "Stepper", data: Folds, should_stop: Callable[[Stored], bool], diagnose: bool
    ) -> tuple[Stored, Values]:
        """Return the parameters, and flags for `Findings`. `diagnose` adds those of collinearity and separation."""
        engine = data.engine
        rows = int(data.sizes[0, 0])
        weights = {"class_weights": class_weights(data, self.balanced_classes)} if self.balanced_classes else {}
        design = self._design(data, diagnose)
        parameters = engine.constant(np.zeros((len(data), 1, self.curvature.columns, self.curvature.scores)))
        if design and self._starts_from_guess:
            parameters = first_guess.first_guess(data, design, self.penalty)
        solver = Solver(data, self.curvature, self.penalty, weights, self.follows_rows)
        state = at_rest(engine, parameters)
        stopped = False
        steps = 0
        while steps < self.max_steps:
            state = solver.step(
                state, self._is_refreshed(steps), _MOMENTUM if steps >= _STEPS_WITHOUT_MOMENTUM else 0.0
            )
            steps += 1
            stepper.report(1, state["loss"], rows)
            parameters = engine.run(_as_parameters, state["solution"])["parameters"]
            stopped = should_stop(parameters)
            # The first step is hardly ever the last, and a decision makes the dealer wait.
            if stopped or (steps > 1 and not engine.decide(state["goes_on"])):
                break

        flags = engine.run(_as_flags, state["moved"], state["overrun"])
        flags["stopped"] = engine.constant(np.array([float(stopped)]))
        if not (design and diagnose):
            return parameters, flags
        flags |= dependency_flags(engine, design.projection(engine))
        search_steps = min(separation.SEARCH_STEPS if self.penalty else 1, self.max_steps - steps)
        if search_steps and not stopped and self._needs_search(data.first(), solver, state):
            first_weights = {name: values[:1] for name, values in weights.items()}
            penalty = self.penalty * separation.SEARCH_PENALTY
            searcher = Solver(data.first(), self.curvature, penalty, first_weights, self.follows_rows)
            refreshes = [step == 0 or self.curvature.is_exact for step in range(search_steps)]
            for found in separation.search(data.first(), searcher, state["solution"], design.covariance, refreshes):
                stepper.report(1, state["loss"], rows)
                flags |= found
        return parameters, flags

    def _design(self, data: Folds, diagnose: bool) -> Design | None:
        """Return what the diagnosis and the first guess need to know of the features, if there is either."""
        # Where the data curve this much less than the usual penalty, it is the penalty that sets a slope.
        ridges = [min(self.penalty, 1 / int(data.sizes[0, 0])) / 32] if diagnose else []
        if self._starts_from_guess:
            ridges.append(first_guess.guess_ridge(self.penalty))
        return Design.of(data, self.curvature.columns - 1, ridges) if ridges else None

    def _needs_search(self, data: Folds, solver: Solver, state: Values) -> bool:
        """Return whether to search one fold for separation."""
        if self.penalty * data.min_rows > separation.MAX_SEARCHED_PENALTY:
            return False
        if not self.curvature.is_exact:
            return True
        return separation.may_be_separated(data, solver.change_without_penalty(state))
