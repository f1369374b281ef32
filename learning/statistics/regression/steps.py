"""Solves for one step of Newton's method, (H + ridge) step = g, at whatever scale H and g have.

The ridge is the length of g over the longest step allowed, so it bounds the step and fades away with g. A small fixed
part keeps rounding from making H indefinite. Both sides are divided by a secret power of four near the trace of H.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....sharing import ops, precise, solving
from ....sharing.ops import Array
from .flags import is_beyond
from .whitening import diagonal

MAX_TRACE = 2.0**28
STEP_BITS = 28

_MIN_EIGENVALUE_BITS = 21
"""Once the trace is from 1 to 4, an eigenvalue below 2 to minus this power is out of the solver's range."""
MAX_ROOT = 4 * math.sqrt(2**_MIN_EIGENVALUE_BITS)

_MIN_TRACE = 2.0**-12
_MAX_SCALED_TRACE = 4.2
_TOLERANCE = 1 / 64
_MAX_RIDGE_SHARE = 2.0**-7
_GRADIENT_BITS = 24
_SOLUTION_BITS = 34
_FAINT_BITS = 12
"""A gradient under 2 to minus this power of the residuals' length could owe much to the rounding of the rows."""


class Solution(NamedTuple):
    """A step, and what its system shows."""

    step: Array
    inverse_root: Array
    """Of the information, once it is divided by 2 to the `exponent`."""
    exponent: Array
    inverse_trace: Array
    """The sum of the squares of `inverse_root`."""
    is_long: Array
    """Bits, of which one is set if the step is above its tolerance in standard errors."""
    is_damped: Array
    """Whether the ridge matters."""
    is_weak: Array
    """Two bits, of which one is set if some direction has too little information to be told from rounding."""
    is_faint: Array
    """Whether the gradient is hardly above its rounding."""


@dataclass(frozen=True)
class Solver:
    """Solves systems of one size."""

    size: int
    max_step: float
    """A power of two."""
    rounding: float
    """Of one row's part in an entry of the information."""

    @property
    def max_inverse_trace(self) -> float:
        return self.size * MAX_ROOT**2

    def solve(self, totals: dict[str, Array], root_of_count: Array, resolution: Array) -> Solution:
        """Return the step for a likelihood's totals. `root_of_count` may have four fractional bits."""
        gradient, length = _with_length(precise.from_limbs(totals["gradient"], MAX_TRACE))
        floor = precise.times(root_of_count, max(2 * math.sqrt(self.size) * self.rounding, 2.0**-28), 28)
        ridge = precise.shifted(length, -round(math.log2(self.max_step))) + floor
        information = precise.from_limbs(totals["information"], MAX_TRACE)
        information = precise.fine(information + ridge * np.eye(self.size, dtype=np.int64), 0, MAX_TRACE)
        trace = _magnitude(precise.total(diagonal(information)[None], 1, MAX_TRACE))
        shrink = trace.power(-2)
        scaled = precise.product(information, shrink, _MAX_SCALED_TRACE)
        root = solving.inverse_root(scaled, 2.0**-_MIN_EIGENVALUE_BITS, _MAX_SCALED_TRACE)

        pull = precise.rounded(precise.product(gradient, shrink, _MAX_SCALED_TRACE * self.max_step), _SOLUTION_BITS)
        whitened = precise.rounded(precise.matmul(pull[None], root, 2.1 * self.max_step)[0], _SOLUTION_BITS)
        step = precise.matmul(root, whitened[:, None], 1.01 * self.max_step)[:, 0]
        standard_error = precise.product(resolution, trace.power(-1))
        tolerance = precise.times(standard_error, _TOLERANCE / math.sqrt(self.size), 16)

        rough_root = precise.rounded(root, 8).reshape(1, -1)
        inverse_trace = precise.total(precise.product(rough_root, rough_root), 1, self.max_inverse_trace)
        ridges = precise.rounded(precise.product(ops.concatenate([ridge, floor]), shrink, _MAX_SCALED_TRACE), 32)
        shares = precise.product(ridges, inverse_trace, 1.1 * self.size)
        has_share = ops.negative(_MAX_RIDGE_SHARE - shares, _MAX_RIDGE_SHARE / 32)
        is_out_of_range = ops.negative(1 - precise.shifted(inverse_trace, 1 - _MIN_EIGENVALUE_BITS), 1 / 16)
        # In all directions together, the residuals are about as long as the root of the trace.
        residuals = trace.power(1)
        if "scatter" in totals:
            scatter = _magnitude(precise.from_limbs(totals["scatter"], MAX_TRACE))
            residuals = precise.times(scatter.power(1), math.sqrt(self.size), 4)
        return Solution(
            step=precise.rounded(step, STEP_BITS),
            inverse_root=root,
            exponent=trace.multiple(1, 0),
            inverse_trace=inverse_trace,
            is_long=is_beyond(whitened, tolerance, 2.0**-_SOLUTION_BITS),
            is_damped=has_share[:1],
            is_weak=ops.concatenate([has_share[1:], is_out_of_range]),
            is_faint=ops.negative(length - precise.shifted(residuals, -_FAINT_BITS), 2.0**-_GRADIENT_BITS),
        )


def _with_length(exact: Array) -> tuple[Array, Array]:
    """Return a gradient rounded, and the sum of its elements' sizes."""
    gradient = precise.rounded(exact, _GRADIENT_BITS)
    signs = 1 - 2 * ops.negative(exact, 2.0**-_GRADIENT_BITS)
    return gradient, precise.total(precise.product(gradient, signs, MAX_TRACE)[None], 1, MAX_TRACE)


def _magnitude(trace: Array) -> precise.AnyMagnitude:
    return precise.magnitude(trace + _MIN_TRACE, _MIN_TRACE / 2, MAX_TRACE)
