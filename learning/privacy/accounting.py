"""Privacy loss, counted in zero-concentrated differential privacy and stated as epsilon and delta.

Jobs and budgets hold rho, because rho adds up. It is a whole number of billionths, so every server gets the same sum.
OpenDP converts it, by corollary 13 of Canonne, Kamath and Steinke, "The discrete Gaussian for differential privacy".
"""

import math
from bisect import bisect_right
from fractions import Fraction
from functools import cache
from typing import Any

from ...schemas.errors import NotPermittedError
from ...schemas.wire import Record
from ...schemas.wording import phrase
from ...sharing.ring import PRECISION

DELTA = 1e-6
DEFAULT_EPSILON = 3.0
MIN_EPSILON = 0.1
MAX_EPSILON = 100.0
RHO_UNIT = 10**9
DEFAULT_BUDGET = 1_052_358_004
"""The rho of epsilon 8."""
MIN_RHO = 300_000
"""A little under that of `MIN_EPSILON`."""
MAX_RHO = 60 * RHO_UNIT
"""A little over that of `MAX_EPSILON`."""

_STATED_PLACES = 4


class Guarantee(Record):
    """The differential privacy of a result."""

    epsilon: float
    delta: float

    @classmethod
    def of(cls, rho: int) -> "Guarantee | None":
        """Return the guarantee of a job that spends this much, or None for an exact one."""
        return cls(epsilon=epsilon_of(rho), delta=DELTA) if rho else None

    def __str__(self) -> str:
        return f"ε = {self.epsilon:g}, δ = {self.delta:g}"


@cache
def _unit_gaussian() -> Any:
    """Return OpenDP's Gaussian mechanism of deviation 1. With sensitivity s, its rho is s^2 / 2."""
    from opendp.combinators import make_zCDP_to_approxDP
    from opendp.domains import atom_domain
    from opendp.measurements import make_gaussian
    from opendp.metrics import absolute_distance
    from opendp.mod import enable_features

    enable_features("contrib")
    return make_zCDP_to_approxDP(make_gaussian(atom_domain(T=float, nan=False), absolute_distance(T=float), scale=1.0))


def _privacy_profile(rho: int) -> Any:
    return _unit_gaussian().map(math.sqrt(2 * rho / RHO_UNIT))


@cache
def epsilon_of(rho: int) -> float:
    """Return the epsilon of a loss, rounded up."""
    return math.ceil(_privacy_profile(rho).epsilon(DELTA) * 10**_STATED_PLACES) / 10**_STATED_PLACES if rho else 0.0


@cache
def rho_of(epsilon: float) -> int:
    """Return the largest loss that stays within an epsilon."""
    return bisect_right(range(1, MAX_RHO), DELTA, key=lambda rho: _privacy_profile(rho).delta(float(epsilon)))


def noise_multiplier(rho: int, part: Fraction) -> float:
    """Return the noise's deviation for each unit of sensitivity, if it may cost this part of a loss."""
    return math.sqrt(RHO_UNIT / (2 * rho * part))


def noise_deviation(rho: int, part: Fraction, sensitivity: float) -> int:
    """Return the deviation, in last places, of the noise on sums that one person can move this far."""
    return math.ceil(math.ldexp(sensitivity, PRECISION) * noise_multiplier(rho, part)) + 1


def over_budget(name: str, total: int, spent: int, wanted: int) -> NotPermittedError:
    """Return the error for a job that wants more than is left of a budget."""
    left = max(0, total - spent)
    lower = phrase("Lower {epsilon}, or ask") if left >= MIN_RHO else "Ask"
    return NotPermittedError(
        f"The privacy budget of {name} has room for a job of ε = {math.floor(100 * epsilon_of(left)) / 100:g}, and "
        f"this one has {epsilon_of(wanted):g}.",
        field="epsilon",
        remedy=phrase("{} its owner to raise the budget.", lower),
    )
