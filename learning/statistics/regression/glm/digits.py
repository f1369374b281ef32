"""Finds a fit that is so exact that the rounding of its rows would show in the estimates.

Rounding gives each number a random error of about 2^-17, which reaches a row's score times that number's coefficient.
The estimates move by as many standard errors as this is of the noise in the row itself.
"""

from dataclasses import dataclass

import numpy as np

from .....sharing import ops, precise
from .....sharing.engine import Stored, Values
from .....sharing.ops import Array
from ..estimates import MAX_ESTIMATE
from ..flags import is_any
from ..newton import Fit, unshifted
from ..whitening import MAX_BASIS
from .family import Model

VARIANCE_SHIFT = 14
"""The variance is stored times 2 to this power."""

_MIN_NOISE_BITS = 12
"""Noise under 2 to minus this power, times the length of the coefficients, is within 40 times the rounding."""


@dataclass(frozen=True)
class _Digits:
    is_numeric: tuple[bool, ...]
    has_intercept: bool

    def judge(self, fit: dict[str, Array], noise: dict[str, Array]) -> dict[str, Array]:
        stored = precise.from_limbs(fit["estimates"], MAX_ESTIMATE) * np.array(self.is_numeric, np.int64)
        whitened = unshifted(fit["coefficients"])[int(self.has_intercept) :]
        slopes = precise.rounded(ops.concatenate([stored, whitened, precise.fine(noise["slope"], 0, MAX_BASIS)]), 3)
        magnification = precise.total(precise.product(slopes, slopes)[None], 1, 2 * MAX_ESTIMATE**2) + 1
        variance = precise.fine(noise["variance"], VARIANCE_SHIFT, 4)
        is_blurred = ops.negative(variance - precise.shifted(magnification, -2 * _MIN_NOISE_BITS), 2.0**-28)
        failed = precise.whole(fit["failed"], 1)
        return {"blurred": is_blurred * (1 - failed), "failed": is_any(is_blurred, failed)}


def digit_flags(model: Model, fit: Fit, estimates: Stored, failed: Stored, noise: Values) -> Values:
    """Return whether a fit is "blurred", and whether it has "failed" in that or any earlier way.

    `noise` has the "variance" of a row on the scale of the scores, and the "slope" of the one further rounded column.
    """
    outcome = {"estimates": estimates, "coefficients": fit.state["coefficients"], "failed": failed}
    return model.engine.run(_Digits(model.is_numeric, model.has_intercept).judge, outcome, noise)
