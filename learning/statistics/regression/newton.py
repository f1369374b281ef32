"""Maximises a likelihood by Newton's method, on whitened columns.

A step that lowers the likelihood is halved. After each step from the third on, the servers learn one bit: whether to
take another. The fit has converged when a step is under 1/64 of a standard error, and changes the rows' scores by under
1/2 in all.

Under separation the first comes true and the second does not, since each step moves the separated rows by about 1. The
fit then *stalls*. Left to itself it could even come to rest, where the pull of those rows has sunk to the rounding of
the others. On the way there a faint gradient changes the information much, so that too counts as a stall.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....sharing import ops, precise
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from .flags import is_any, is_beyond
from .steps import MAX_TRACE, STEP_BITS, Solution, Solver
from .whitening import Whitened, max_entry

MAX_STEPS = 40
ROUGH_STEPS = 2
"""So many steps at the start are never the last, so a likelihood may overstate its information in them."""
MAX_SCORE = 1.1 * 2**17
COEFFICIENT_SHIFT = STEP_BITS - 16
"""Coefficients and steps are stored times 2 to this power."""
MAX_COEFFICIENT = 1.3 * 2**10

_MAX_IDLE_STEPS = 5
"""After so many steps that gain nothing or lack information, and yet do not converge, a fit has stalled."""
_MAX_CHANGE = 1.25
_TRACE_SHIFT = 6
_EXPONENTS = 32
_TOTALS = ("value", "gradient", "information", "scatter", "is_setback")


class Likelihood(ABC):
    """A concave log-likelihood, as a function of the coefficients of whitened columns."""

    rounding = 2.0**-20
    """How far rounding may put one row's part in an entry of the information off."""
    slack = 1 / 16
    """How far the value may fall before a step counts as too long. It must be above the value's rounding."""
    resolution: Stored | None = None
    """[1], from 2^-14 to 1. It multiplies the tolerance on the step, as is needed if the likelihood is scaled down."""

    @abstractmethod
    def at(self, coefficients: Stored, step: int) -> Values:
        """Return the "value" [1], the "gradient" and the "information", which is minus the Hessian, all in limbs.

        `scores` applies the coefficients. Whatever they are, the information must have no negative eigenvalue beyond
        its rounding, and a trace below `MAX_TRACE`. If the residuals may be larger than the information suggests, the
        sum of their squares comes as "scatter" [1]. Further results are handed on in `Fit.last`.

        A likelihood that cannot be computed beyond some edge returns the lowest value there. With the bit "is_setback"
        it says that a step has just crossed that edge, which counts as an idle one.
        """


def scores(rows: Array, coefficients: Array) -> Array:
    """Return [rows]: whitened rows times stored coefficients, with 44 fractional bits and within ±`MAX_SCORE`."""
    return precise.matmul(rows, unshifted(coefficients)[:, None], MAX_SCORE)[:, 0]


def unshifted(coefficients: Array) -> Array:
    """Return stored coefficients, or a stored step, at their true size."""
    return precise.fine(coefficients, COEFFICIENT_SHIFT, MAX_COEFFICIENT)


class Fit(NamedTuple):
    """Where Newton's method has ended."""

    state: Values
    """The "coefficients" after the last "step", whether they have "converged" or "stalled", and the information's
    "inverse_root", which is still to be divided by 2 to the "exponent"."""
    first: Values
    """What the likelihood returned at the start."""
    last: Values


@dataclass(frozen=True)
class _Stepper:
    rows: int
    size: int
    rounding: float
    slack: float

    @property
    def _max_length(self) -> float:
        """Of the coefficients. It keeps the scores within their bound."""
        return min(2.0**10, 2.0 ** (17 - math.ceil((self.rows - 1).bit_length() / 2)))

    @property
    def _solver(self) -> Solver:
        return Solver(self.size, self._max_length / 4, self.rounding)

    def advance(self, state: dict[str, Array], totals: dict[str, Array], fixed: dict[str, Array]) -> dict[str, Array]:
        """Judge the coefficients at which `totals` were taken, and return the next ones to try."""
        root_of_count = precise.rounded(precise.fine(fixed["root_of_count"], 0, max_entry(self.rows)), 4)
        solution = self._solver.solve(totals, root_of_count, precise.fine(fixed["resolution"], 0, 1))
        value, best_value = (precise.from_limbs(each["value"], MAX_TRACE) for each in (totals, state))
        is_worse = ops.negative(value - best_value + self.slack, 2.0**-18)
        is_accepted = 1 - is_worse
        tried, last_step = unshifted(state["coefficients"]), unshifted(state["step"])
        half = precise.rounded(precise.shifted(last_step, -1), STEP_BITS)
        forward = precise.product(solution.step, is_accepted)
        coefficients = tried + forward - precise.product(last_step - half, is_worse)

        moves_scores = is_beyond(precise.product(solution.step, root_of_count), 0.5 / math.sqrt(self.size), 2.0**-8)
        is_fragile = self._is_fragile(state, solution)
        unsettled = is_any(solution.is_long, moves_scores, solution.is_damped, solution.is_weak, is_worse, is_fragile)
        idle_steps = precise.whole(state["idle_steps"], 2 * MAX_STEPS)
        if "is_setback" in totals:
            idle_steps = idle_steps + precise.whole(totals["is_setback"], 1)
        is_idle = 1 - is_any(solution.is_long) + is_any(solution.is_weak)
        stalls = [is_fragile, ops.negative(_MAX_IDLE_STEPS - 0.5 - idle_steps, 0.25), self._runs_away(tried)]
        return {
            "coefficients": precise.shifted(precise.fine(coefficients, 0, MAX_COEFFICIENT), COEFFICIENT_SHIFT),
            "step": precise.shifted(forward + precise.product(half, is_worse), COEFFICIENT_SHIFT),
            "value": precise.to_limbs(value + precise.product(best_value - value, is_worse)),
            "idle_steps": idle_steps + is_accepted * is_idle,
            "was_faint": solution.is_faint * (is_accepted * precise.whole(fixed["is_exact"], 1)),
            "inverse_root": solution.inverse_root,
            "inverse_trace": precise.shifted(solution.inverse_trace, -_TRACE_SHIFT),
            "exponent": solution.exponent,
            "converged": 1 - unsettled,
            "stalled": is_any(*stalls),
            "goes_on": unsettled * (1 - is_any(*stalls, precise.whole(fixed["refused"], 1))),
        }

    def _is_fragile(self, state: dict[str, Array], solution: Solution) -> Array:
        """Return bits, of which one is set if the last gradient was faint and its step has changed the variances."""
        fall = precise.whole(state["exponent"], _EXPONENTS) - solution.exponent
        factors = np.ldexp(1.0, 2 * np.arange(-_EXPONENTS, _EXPONENTS).clip(-2, 2))
        new = precise.product(solution.inverse_trace, ops.lookup((16 * factors).astype(np.int64), fall + _EXPONENTS))
        old = 16 * precise.fine(state["inverse_trace"], -_TRACE_SHIFT, self._solver.max_inverse_trace)
        margins = ops.concatenate(
            [precise.times(old, _MAX_CHANGE, 4) - new, new - precise.times(old, 1 / _MAX_CHANGE, 4)]
        )
        return ops.negative(precise.shifted(margins, -8), 2.0**-12) * precise.whole(state["was_faint"], 1)

    def _runs_away(self, coefficients: Array) -> Array:
        rough = precise.rounded(coefficients, 4)[None]
        squared_length = precise.total(precise.product(rough, rough), 1, MAX_COEFFICIENT**2)
        return ops.negative((self._max_length - self._solver.max_step) ** 2 - squared_length, 1)


def maximise(
    engine: Engine, design: Whitened, likelihood: Likelihood, start: Stored | None = None, refused: Stored | None = None
) -> Fit:
    """Take steps from `start`, or from zero, until the fit converges or fails.

    The bit `refused` stops it as early as can be. It must be set if the design is unusable, which is its default.
    """
    rows, size = design.rows.shape
    stepper = _Stepper(rows, size, likelihood.rounding, likelihood.slack)
    resolution = likelihood.resolution
    fixed = {
        "root_of_count": design.parts["root_of_count"],
        "resolution": engine.constant(np.ones(1)) if resolution is None else resolution,
        "refused": design.flags["unusable"] if refused is None else refused,
    }
    state = {
        "coefficients": engine.constant(np.zeros(size)) if start is None else start,
        "step": engine.constant(np.zeros(size)),
        "value": engine.constant(np.asarray(precise.to_limbs(np.array([-MAX_TRACE])))),
    }
    state |= {name: engine.constant(np.zeros(1)) for name in ("idle_steps", "was_faint", "inverse_trace", "exponent")}
    carried = list(state)
    first = totals = likelihood.at(state["coefficients"], 0)
    for step in range(1, MAX_STEPS + 1):
        needed = {name: totals[name] for name in _TOTALS if name in totals}
        fixed["is_exact"] = engine.constant(np.array([float(step > ROUGH_STEPS)]))
        state = engine.run(stepper.advance, {name: state[name] for name in carried}, needed, fixed)
        if step == MAX_STEPS or (step > ROUGH_STEPS and not engine.decide(state["goes_on"])):
            break
        totals = likelihood.at(state["coefficients"], step)
    return Fit(state, first, totals)
