"""Turns what the servers released for `glm` into a result, or into the error that its flags call for."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .....schemas.errors import InputError, NotPermittedError
from .....schemas.wording import phrase
from ....privacy.disclosure import MIN_GROUP_ROWS, disclosure_error
from ...language.columns import Measure
from ...language.designs import INTERCEPT, Design
from ...results import Basis
from ..terms import Estimates, flagged, read_estimates, terms_of
from .counts import MAX_TOTAL
from .family import MAX_OFFSET, Family
from .limits import ROWS_PER_COEFFICIENT, singled_out
from .result import GlmResult


@dataclass(frozen=True)
class Reader:
    """What the submitter keeps of a plan."""

    family: type[Family]
    formula: str
    response_words: str
    response: Measure
    design: Design
    is_default: bool
    """Whether the family was chosen from the response."""

    @property
    def _names(self) -> tuple[str, ...]:
        return (INTERCEPT,) * self.design.has_intercept + self.design.names

    def read(self, released: Mapping[str, np.ndarray], basis: Basis) -> GlmResult:
        assert basis.rows is not None
        self._check_cohort(released, basis.rows)
        estimates = read_estimates(released, self._names, basis.rows)
        self._check_fit(released)
        has_intercept = self.design.has_intercept
        summary = self.family.read(released, estimates, basis.rows, has_intercept).in_units(self.response, basis.rows)
        estimates = self._in_terms(summary.estimates, released["means"])
        return GlmResult(
            basis=basis,
            family=self.family,
            formula=self.formula,
            response=self.response_words,
            is_default_family=self.is_default,
            terms=terms_of(estimates, self._names, summary.degrees_of_freedom),
            covariance=estimates.covariance,
            events=summary.events,
            deviance=summary.deviance,
            null_deviance=summary.null_deviance if has_intercept and np.isfinite(summary.null_deviance) else None,
            log_likelihood=summary.log_likelihood,
            aic=2 * (len(self._names) - summary.log_likelihood),
        )

    def _in_terms(self, estimates: Estimates, means: np.ndarray) -> Estimates:
        """Undo the servers' centring, and then the plan's."""
        uncentring = np.eye(len(self._names))
        if self.design.has_intercept:
            uncentring[0, 1:] = -means
        return estimates.transformed(self.design.to_terms @ uncentring)

    def _check_cohort(self, released: Mapping[str, np.ndarray], rows: int) -> None:
        """Raise the error for whatever kept the fit from starting."""
        response = self.response_words
        size = len(self._names)
        if _is_set(released, "crowded"):
            cause = f"The model has {size} coefficients, and needs more rows than that. The cohort has {rows}."
            raise InputError(cause, remedy="Use fewer terms.")
        if _is_set(released, "crowded_limit"):
            raise disclosure_error(f"A model with {size} coefficients needs {ROWS_PER_COEFFICIENT * size} rows")
        if _is_set(released, "fractional"):
            raise InputError(
                f"The response {response} is not a whole number in some rows, so it is no count.",
                remedy="For a rate, make the count the response, and add offset(log(time)) to the formula.",
            )
        if _is_set(released, "excessive"):
            cause = f"The counts of {response} add up to about {MAX_TOTAL:,.0f} or more, which is too many."
            raise InputError(cause, remedy="Fit a linear regression to their logarithm.")
        if _is_set(released, "few_events"):
            rule = f"A regression needs {MIN_GROUP_ROWS} rows with an event ({response})"
            raise disclosure_error(rule + (f" and {MIN_GROUP_ROWS} without" if self.family.name == "binomial" else ""))
        if _is_set(released, "absent"):
            which = "No" if released["absent"][0] > 0.5 else "Every"
            raise InputError(f"{which} row of the cohort has an event ({response}), so there is nothing to fit.")
        if _is_set(released, "far_offset"):
            raise InputError(
                f"The offset is beyond ±{MAX_OFFSET} in some rows, or far above its mean.",
                remedy="An offset is on the scale of the link. For a time at risk, write offset(log(time)).",
            )
        if _is_set(released, "oversized_response"):
            raise InputError(
                f"In the cohort, the response {response} has values that lie too far out for the fixed point.",
                remedy=phrase("Use its logarithm, or leave those rows out with {where}."),
            )
        if _is_set(released, "constant_response"):
            raise InputError(f"The response {response} is constant in the cohort, or too nearly so for its digits.")
        if _is_set(released, "thin"):
            flags = zip(self.design.names, self.design.is_indicator, strict=True)
            names = [*(name for name, is_indicator in flags if not is_indicator), response]
            raise NotPermittedError(
                f"Under {MIN_GROUP_ROWS} of other people's rows make up nearly all the variation of "
                f"{flagged(released['thin'], names[: len(released['thin'])])}, and an estimate would describe them.",
                remedy=phrase("Take it out of the formula, use its logarithm, or leave far values out with {where}."),
            )
        if _is_set(released, "singles_out"):
            raise singled_out()

    def _check_fit(self, released: Mapping[str, np.ndarray]) -> None:
        if _is_set(released, "blurred") and self.family.name == "poisson":
            cause = f"The counts of {self.response_words} are so large that rounding would show in the estimates."
            raise InputError(cause, remedy="Fit a linear regression to their logarithm.")
        if _is_set(released, "blurred"):
            raise InputError(
                f"The terms fit {self.response_words} so exactly that the residuals are lost to rounding.",
                remedy="See whether the response is computed from the terms. If it nearly is, fit what is left of it.",
            )
        if _is_set(released, "capped"):
            raise InputError(
                f"The model gives some rows a mean far above every count of {self.response_words}.",
                remedy="Look for far values in the offset and in the terms.",
            )


def _is_set(released: Mapping[str, np.ndarray], flag: str) -> bool:
    return flag in released and bool((released[flag] > 0.5).any())
