"""Takes a fit back from the whitened columns to the stored ones, and decides on shares whether it may be released.

Variances can differ by thirty powers of ten. So the covariance leaves as a matrix with a diagonal near 1, and a power
of two for each coefficient.
"""

import math

from ....sharing import ops, precise
from ....sharing.engine import Engine, Stored, Values
from ....sharing.ops import Array
from .flags import absolute, is_any
from .newton import MAX_COEFFICIENT, Fit, unshifted
from .steps import MAX_ROOT
from .whitening import BASIS_SHIFT, MAX_BASIS, MAX_INVERSE_ROOT, Whitened

MAX_ESTIMATE = MAX_BASIS * MAX_COEFFICIENT

_COARSE_BITS = 10
_MAX_FACTOR = 2.0**25
"""Of a row of the covariance's root, in a fit that has converged."""
_NAMED_SHARE_BITS = 5


def _estimates(basis: Array, coefficients: Array) -> Array:
    """Return basis @ coefficients, in two parts since the whole would not fit."""
    coarse = precise.rounded(coefficients, _COARSE_BITS)
    max_of_rest = MAX_BASIS * 2.0**-_COARSE_BITS * math.sqrt(coefficients.shape[0])
    large = precise.matmul(basis, coarse[:, None], MAX_ESTIMATE)
    small = precise.matmul(basis, (coefficients - coarse)[:, None], max_of_rest)
    return (precise.rounded(large, precise.LIMB_BITS) + precise.rounded(small, precise.LIMB_BITS))[:, 0]


def _moving(inverse_root: Array, step: Array) -> Array:
    """Return which columns have a fair part in a step, as measured in their standard deviations."""
    size = step.shape[0]
    moves = precise.matmul(inverse_root, precise.rounded(step, 20)[:, None], MAX_INVERSE_ROOT * MAX_COEFFICIENT)
    sizes = absolute(precise.rounded(moves[:, 0], 20), 2.0**-20)
    share_bits = max(_NAMED_SHARE_BITS, size.bit_length())  # so that the largest is always named
    return 1 - ops.negative(sizes - precise.shifted(sizes.sum(0, keepdims=True), -share_bits), 2.0**-20)


def _concluded(state: dict[str, Array], parts: dict[str, Array], refused: Array) -> dict[str, Array]:
    is_allowed = 1 - precise.whole(refused, 1)
    converged = precise.whole(state["converged"], 1)
    stalled = precise.whole(state["stalled"], 1)
    has_failed = is_allowed * (1 - converged)
    inverse_root = precise.fine(parts["inverse_root"], 0, MAX_INVERSE_ROOT)
    moving = _moving(inverse_root, unshifted(state["step"]))

    information_root = precise.product(precise.fine(state["inverse_root"], 0, MAX_ROOT), converged)
    root = precise.matmul(inverse_root, information_root, _MAX_FACTOR)
    rough = precise.rounded(root, 3)
    variances = precise.magnitude(
        precise.total(precise.product(rough, rough), 1, _MAX_FACTOR**2) + 1, 1, _MAX_FACTOR**2
    )
    scaled = precise.rounded(precise.product(root, variances.power(-1)[:, None], 4), 28)
    exponents = precise.fine(parts["exponents"], 0, 64) - precise.fine(state["exponent"], 0, 64)
    basis = precise.fine(parts["basis"], BASIS_SHIFT, MAX_BASIS)
    return {
        "estimates": precise.to_limbs(_estimates(basis, unshifted(state["coefficients"]))),
        "covariance": precise.to_limbs(precise.matmul(scaled, scaled.mT, 16)),
        "exponents": exponents + variances.multiple(1, 0),
        "separated": has_failed * stalled * moving,
        "unsettled": has_failed * (1 - stalled) * moving,
        "failed": is_any(1 - is_allowed, 1 - converged),
    }


def conclude(engine: Engine, design: Whitened, fit: Fit, refused: Stored | None = None) -> tuple[Values, Values]:
    """Return the numbers and the flags that `terms.read_estimates` needs. `refused` is as for `maximise`.

    The caller must pass the numbers, with any of its own, through `flags.zeroed` under the flag "failed".
    """
    parts = {name: design.parts[name] for name in ("basis", "inverse_root", "exponents")}
    numbers = engine.run(_concluded, fit.state, parts, design.flags["unusable"] if refused is None else refused)
    flags = {name: numbers.pop(name) for name in ("separated", "unsettled", "failed")}
    return numbers, flags | {name: design.flags[name] for name in ("collinear", "oversized")}
