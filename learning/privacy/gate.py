"""The one way by which values leave a job. It applies the job's release policy."""

import math
from fractions import Fraction

from ...schemas.errors import WarifuError
from ...schemas.jobs import ReleasePolicy
from ...sharing.engine import Engine, Stored, Values
from ...sharing.ring import PRECISION
from .accounting import noise_deviation


class Gate:
    """Releases a program's values to the submitter. A program never calls its engine's `release` or `keep` itself.

    In a private job, all that it releases must be computed from public numbers and from what `noisy` returned.
    """

    def __init__(self, engine: Engine, policy: ReleasePolicy) -> None:
        self.engine = engine
        self.policy = policy
        self._is_guarded = policy.limited or policy.is_private
        self._spent = Fraction(0)

    def noisy(self, sums: Stored, sensitivity: float, part: Fraction) -> Stored:
        """Return sums with noise, and spend this part of the job's rho on that.

        `sensitivity` bounds the Euclidean length by which one person's rows move the sums, rounding included.
        """
        self._spent += part
        if self._spent > 1:
            raise WarifuError("The job would spend more privacy than it was charged for.")
        return self.engine.add_noise(sums, noise_deviation(self.policy.rho, part, sensitivity))

    def deviation(self, sensitivity: float, part: Fraction) -> float:
        """Return the standard deviation of what `noisy` adds, from all sources together."""
        each = math.ldexp(noise_deviation(self.policy.rho, part, sensitivity), -PRECISION)
        return each * math.sqrt(self.engine.noise_sources)

    def progress(self, step: int, values: Values) -> None:
        """Report that a step is done. Its values stay behind, unless the job is exact and on the submitter's rows."""
        self.engine.release(step, {} if self._is_guarded else values)

    def result(self, values: Values, step: int = 0, model: Stored | None = None) -> None:
        """End the job with its result. A model's parameters go with it, unless they are to stay in shares."""
        if self._is_guarded:
            self.engine.commit()
        if model is not None and self.policy.keep_shared:
            self.engine.keep(model)
        elif model is not None:
            values = values | {"parameters": model}
        self.engine.release(step, values, final=True)
