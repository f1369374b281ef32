"""The one way by which values leave a job. It applies the job's release policy."""

import math
from fractions import Fraction

import numpy as np

from ...schemas.errors import WarifuError
from ...schemas.jobs import ReleasePolicy
from ...sharing.engine import Engine, Stored, Values
from ...sharing.ring import PRECISION
from .accounting import noise_deviation

MATCHES = "matches"
"""The name under which a job with joins releases their numbers of matches."""
_MATCHES_PART = Fraction(1, 50)


class Gate:
    """Releases a program's values to the submitter. A program never calls its engine's `release` or `keep` itself.

    In a private job, all that it releases must be computed from public numbers and from what `noisy` returned.
    """

    def __init__(self, engine: Engine, policy: ReleasePolicy) -> None:
        self.engine = engine
        self.policy = policy
        self._is_guarded = policy.limited or policy.is_private
        self._spent = Fraction(0)
        self._matches: tuple[Stored, float] | None = None
        self._reach = 1

    def add_matches(self, matches: Stored, sensitivity: float = 0.0, reach: int = 1) -> None:
        """Have the result include the numbers of matches of a job's joins. Call it before `noisy`.

        In a private job they get noise, which takes a little from every other part. `reach` says how many times
        further the joins let one person move any other sum.
        """
        self._matches = matches, sensitivity
        self._reach = reach

    def _last_places(self, sensitivity: float, part: Fraction) -> int:
        spare = 1 if self._matches is None else 1 - _MATCHES_PART
        return noise_deviation(self.policy.rho, part * spare, sensitivity * self._reach)

    def _in_all(self, last_places: int) -> float:
        return math.ldexp(last_places, -PRECISION) * math.sqrt(self.engine.noise_sources)

    def _released_matches(self) -> Values:
        if self._matches is None:
            return {}
        matches, sensitivity = self._matches
        if not self.policy.is_private:
            return {MATCHES: matches}
        last_places = noise_deviation(self.policy.rho, _MATCHES_PART, sensitivity)
        deviation = self.engine.constant(np.array([self._in_all(last_places)]))
        return {MATCHES: self.engine.add_noise(matches, last_places), f"{MATCHES}_noise": deviation}

    def noisy(self, sums: Stored, sensitivity: float, part: Fraction) -> Stored:
        """Return sums with noise, and spend this part of the job's rho on that.

        `sensitivity` bounds the Euclidean length by which one person's rows move the sums, rounding included.
        """
        self._spent += part
        if self._spent > 1:
            raise WarifuError("The job would spend more privacy than it was charged for.")
        return self.engine.add_noise(sums, self._last_places(sensitivity, part))

    def deviation(self, sensitivity: float, part: Fraction) -> float:
        """Return the standard deviation of what `noisy` adds, from all sources together."""
        return self._in_all(self._last_places(sensitivity, part))

    def progress(self, step: int, values: Values) -> None:
        """Report that a step is done. Its values stay behind, unless the job is exact and on the submitter's rows."""
        self.engine.release(step, {} if self._is_guarded else values)

    def result(self, values: Values, step: int = 0, model: Stored | None = None) -> None:
        """End the job with its result. A model's parameters go with it, unless they are to stay in shares."""
        values = values | self._released_matches()
        if self._is_guarded:
            self.engine.commit()
        if model is not None and self.policy.keep_shared:
            self.engine.keep(model)
        elif model is not None:
            values = values | {"parameters": model}
        self.engine.release(step, values, final=True)
