"""The result of `glm`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...results import CONFIDENCE, Chart, Result, Table, figure
from ..terms import Term, term_charts, term_records, term_table
from .family import Family

_OVERDISPERSION = 2


@dataclass(frozen=True)
class GlmResult(Result):
    """A fitted linear, logistic or Poisson regression."""

    family: type[Family]
    formula: str
    response: str
    is_default_family: bool
    terms: Sequence[Term]
    covariance: np.ndarray = field(compare=False)
    """Of the estimates, in the order of `terms`."""
    events: int | None
    """Of a Poisson regression, the sum of the counts."""
    deviance: float
    null_deviance: float | None
    """That of the intercept alone, with any offset. None for a model without an intercept."""
    log_likelihood: float
    aic: float

    records_name = "terms"

    @property
    def title(self) -> str:
        title = self.family.title
        return f"{title[0].upper()}{title[1:]} of {self.response}"

    @property
    def degrees_of_freedom(self) -> int:
        """Of the residuals."""
        assert self.rows is not None
        return self.rows - len(self.terms)

    @property
    def _is_linear(self) -> bool:
        return self.family.ratio_name is None

    def _linear_figures(self) -> dict[str, float | None]:
        return {
            "residual_sd": math.sqrt(self.deviance / self.degrees_of_freedom),
            "r2": None if self.null_deviance is None else 1 - self.deviance / self.null_deviance,
        }

    def records(self) -> list[dict[str, Any]]:
        return term_records(self.terms, self.family.ratio_name)

    def figures(self) -> dict[str, Any]:
        return {
            "family": self.family.name,
            "formula": self.formula,
            "events": self.events,
            "deviance": self.deviance,
            "null_deviance": self.null_deviance,
            "degrees_of_freedom": self.degrees_of_freedom,
            "log_likelihood": self.log_likelihood,
            "aic": self.aic,
            **(self._linear_figures() if self._is_linear else {}),
            "covariance": self.covariance.tolist(),
        }

    def tables(self) -> list[Table]:
        cells = {"Rows": f"{self.rows:,}"}
        if self.events is not None:
            cells["Events"] = f"{self.events:,}"
        if self._is_linear:
            linear = self._linear_figures()
            cells["Residual SD"] = figure(linear["residual_sd"], 4)
            if linear["r2"] is not None:
                cells["R²"] = f"{linear['r2']:.4f}"
        cells["Deviance"] = figure(self.deviance, 5)
        if self.null_deviance is not None:
            cells["Null deviance"] = figure(self.null_deviance, 5)
        cells["AIC"] = f"{self.aic:,.1f}"
        return [term_table(self.terms, self.family.ratio_name), Table(list(cells), [list(cells.values())])]

    def charts(self) -> list[Chart]:
        return [*term_charts(self.terms, self.family.ratio_name)]

    def method(self) -> str:
        if self._is_linear:
            how = "least squares"
            tests = f"Student's t with {self.degrees_of_freedom:,} degrees of freedom"
        else:
            how = "maximum likelihood"
            tests = "Wald's test"
        return (
            f"A {self.family.title}, {self.formula}, was fitted to the pooled rows by {how}. "
            f"P-values are two-sided, and they and the {CONFIDENCE:.0%} confidence intervals rest on {tests}."
        )

    def notes(self) -> list[str]:
        notes = []
        if self.is_default_family:
            reason = "is a number" if self._is_linear else "has two values"
            notes.append(f"The family is {self.family.name}, since the response {reason}.")
        ratio = self.deviance / self.degrees_of_freedom
        if self.family.name == "poisson" and ratio > _OVERDISPERSION:
            notes.append(
                f"The deviance is {figure(ratio)} times its degrees of freedom. The counts vary more than Poisson's "
                "model allows, so the intervals are too narrow."
            )
        return notes
