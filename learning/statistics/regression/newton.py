"""Maximises a likelihood by Newton's method, on whitened columns.

A step solves (H + ridge) step = g. The ridge is the length of g over the longest step allowed, so it bounds the step
and fades away with g. A step that lowers the likelihood is halved. After each step from the third on, the servers learn
one bit: whether to take another.

The fit has converged when the step is under 1/64 of a standard error, and changes the rows' scores by under 1/2 in all.
Under separation the first comes true and the second never does: each step moves the separated rows by about 1.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....sharing import ops, precise, solving
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from .flags import is_any, is_beyond
from .whitening import Whitened, diagonal, max_entry

MAX_STEPS = 40
ROUGH_STEPS = 2
"""So many steps at the start are never the last, so a likelihood may overstate its information in them."""
MAX_SCORE = 1.1 * 2**17
COEFFICIENT_SHIFT = 12
"""Coefficients and steps are stored times 2 to this power."""
MAX_COEFFICIENT = 1.3 * 2**10
MIN_EIGENVALUE = 2.0**-21
"""Of the information, once its trace is from 1 to 4."""
MAX_ROOT = 4 / math.sqrt(MIN_EIGENVALUE)
MAX_TRACE = 2.0**28

_MIN_TRACE = 2.0**-12
_STEP_TOLERANCE = 1 / 64
_MAX_STALLS = 4
_RIDGE_SHARE_BITS = 7  # the ridge may make up 2 to minus this power of the information
_GRADIENT_BITS = 24
_SOLUTION_BITS = 34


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
        its rounding, and a trace below `MAX_TRACE`. Further results are handed on in `Fit.last`.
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


class _Solution(NamedTuple):
    step: Array
    inverse_root: Array
    exponent: Array
    is_long: Array
    """Bits, of which one is set if the step is above its tolerance in standard errors."""
    is_damped: Array
    """Whether the ridge matters."""
    is_weak: Array
    """Whether some direction has too little information to be told from rounding."""


@dataclass(frozen=True)
class _Stepper:
    rows: int
    size: int
    rounding: float
    slack: float

    @property
    def _max_length(self) -> float:
        """Of the coefficients. It keeps the scores within their bound."""
        return min(2.0**10, 2.0 ** math.floor(math.log2(2**17 / math.sqrt(self.rows))))

    @property
    def _max_step(self) -> float:
        return self._max_length / 4

    def _solve(self, totals: dict[str, Array], root_of_count: Array, resolution: Array) -> _Solution:
        exact_gradient = precise.from_limbs(totals["gradient"], MAX_TRACE)
        gradient = precise.rounded(exact_gradient, _GRADIENT_BITS)
        signs = 1 - 2 * ops.negative(exact_gradient, 2.0**-_GRADIENT_BITS)
        length = precise.total(precise.product(gradient, signs, MAX_TRACE)[None], 1, MAX_TRACE)
        floor = precise.times(root_of_count, max(2 * math.sqrt(self.size) * self.rounding, 2.0**-26), 28)
        ridge = precise.shifted(length, -round(math.log2(self._max_step))) + floor
        information = precise.from_limbs(totals["information"], MAX_TRACE)
        information = precise.fine(information + ridge * np.eye(self.size, dtype=np.int64), 0, MAX_TRACE)
        trace = precise.total(diagonal(information)[None], 1, MAX_TRACE)
        size = precise.magnitude(trace + _MIN_TRACE, _MIN_TRACE / 2, MAX_TRACE)
        shrink = size.power(-2)
        root = solving.inverse_root(precise.product(information, shrink, 4.2), MIN_EIGENVALUE, 4.2)

        pull = precise.rounded(precise.product(gradient, shrink, 4.2 * self._max_step), _SOLUTION_BITS)
        whitened = precise.rounded(precise.matmul(pull[None], root, 2.1 * self._max_step)[0], _SOLUTION_BITS)
        step = precise.matmul(root, whitened[:, None], 1.01 * self._max_step)[:, 0]
        tolerance = precise.times(
            precise.product(resolution, size.power(-1)), _STEP_TOLERANCE / math.sqrt(self.size), 16
        )

        rough_root = precise.rounded(root, 8)
        inverse_trace = precise.total(
            precise.product(rough_root, rough_root).reshape(1, -1), 1, self.size * MAX_ROOT**2
        )
        ridges = precise.rounded(precise.product(ops.concatenate([ridge, floor]), shrink, 4.2), 32)
        shares = precise.product(ridges, inverse_trace, 1.1 * self.size)
        has_share = ops.negative(2.0**-_RIDGE_SHARE_BITS - shares, 2.0**-12)
        is_out_of_range = ops.negative(1 - precise.shifted(inverse_trace, round(math.log2(MIN_EIGENVALUE)) + 1), 1 / 16)
        return _Solution(
            step=precise.rounded(step, 16 + COEFFICIENT_SHIFT),
            inverse_root=root,
            exponent=size.multiple(1, 0),
            is_long=is_beyond(whitened, tolerance, 2.0**-_SOLUTION_BITS),
            is_damped=has_share[:1],
            is_weak=is_any(has_share[1:], is_out_of_range),
        )

    def advance(self, state: dict[str, Array], totals: dict[str, Array], fixed: dict[str, Array]) -> dict[str, Array]:
        """Judge the coefficients at which `totals` were taken, and return the next ones to try."""
        root_of_count = precise.rounded(precise.fine(fixed["root_of_count"], 0, max_entry(self.rows)), 4)
        resolution = precise.fine(fixed["resolution"], 0, 1)
        solution = self._solve(totals, root_of_count, resolution)

        value, best_value = (precise.from_limbs(each["value"], MAX_TRACE) for each in (totals, state))
        is_worse = ops.negative(value - best_value + self.slack, 2.0**-18)
        is_accepted = 1 - is_worse
        tried, last_step = unshifted(state["coefficients"]), unshifted(state["step"])
        half = precise.rounded(precise.shifted(last_step, -1), 16 + COEFFICIENT_SHIFT)
        forward = precise.product(solution.step, is_accepted)
        coefficients = tried + forward - precise.product(last_step - half, is_worse)

        moves_scores = is_beyond(precise.product(solution.step, root_of_count), 0.5 / math.sqrt(self.size), 2.0**-8)
        converged = 1 - is_any(solution.is_long, moves_scores, solution.is_damped, solution.is_weak, is_worse)
        is_quiet = 1 - is_any(solution.is_long)
        stalls = precise.whole(state["stalls"], MAX_STEPS)
        is_stalling = is_accepted * (is_quiet + solution.is_weak - is_quiet * solution.is_weak)
        is_last_stall = ops.negative(_MAX_STALLS - 1.5 - stalls, 0.25)
        rough = precise.rounded(tried, 4)
        squared_length = precise.total(precise.product(rough, rough)[None], 1, MAX_COEFFICIENT**2)
        runs_away = ops.negative((self._max_length - self._max_step) ** 2 - squared_length, 1)
        stalled = is_any(is_stalling * is_last_stall, runs_away)
        return {
            "coefficients": precise.shifted(precise.fine(coefficients, 0, MAX_COEFFICIENT), COEFFICIENT_SHIFT),
            "step": precise.shifted(forward + precise.product(half, is_worse), COEFFICIENT_SHIFT),
            "value": precise.to_limbs(value + precise.product(best_value - value, is_worse)),
            "stalls": stalls + is_stalling,
            "inverse_root": solution.inverse_root,
            "exponent": solution.exponent,
            "converged": converged,
            "stalled": stalled,
            "goes_on": (1 - converged) * (1 - stalled) * (1 - precise.whole(fixed["refused"], 1)),
        }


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
        "stalls": engine.constant(np.zeros(1)),
    }
    carried = list(state)
    first = totals = likelihood.at(state["coefficients"], 0)
    for step in range(1, MAX_STEPS + 1):
        needed = {name: totals[name] for name in ("value", "gradient", "information")}
        state = engine.run(stepper.advance, {name: state[name] for name in carried}, needed, fixed)
        if step == MAX_STEPS or (step > ROUGH_STEPS and not engine.decide(state["goes_on"])):
            break
        totals = likelihood.at(state["coefficients"], step)
    return Fit(state, first, totals)
