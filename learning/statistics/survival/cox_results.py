"""The submitter's side of `cox`: the error that the servers' flags call for, or else the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....schemas.errors import InputError, NotPermittedError
from ....schemas.wording import phrase
from ...privacy.disclosure import MIN_GROUP_ROWS, disclosure_error
from ..language.designs import Design
from ..regression.glm.limits import ROWS_PER_COEFFICIENT, singled_out
from ..regression.terms import Term, flagged, number, read_estimates, term_charts, term_records, term_table, terms_of
from ..results import CONFIDENCE, Basis, Chart, Result, Table, figure
from .chi_square import ChiSquare
from .follow_up import PlannedFollowUp

_RATIO = "hazard ratio"


@dataclass(frozen=True)
class CoxResult(Result):
    """A Cox regression."""

    time: str
    event: str
    formula: str
    strata: str | None
    terms: Sequence[Term]
    covariance: np.ndarray
    events: int | None
    log_likelihood: float | None
    """The log of the partial likelihood."""
    likelihood_ratio: ChiSquare
    """The test of all terms together."""

    records_name = "terms"

    @property
    def title(self) -> str:
        return f"Cox regression of the time until {self.event}"

    def records(self) -> list[dict[str, Any]]:
        return term_records(self.terms, _RATIO)

    def figures(self) -> dict[str, Any]:
        figures = {"events": self.events, "log_likelihood": self.log_likelihood, "covariance": self.covariance.tolist()}
        return figures | self.likelihood_ratio.figures("likelihood_ratio")

    def tables(self) -> list[Table]:
        return [term_table(self.terms, _RATIO)]

    def charts(self) -> list[Chart]:
        return [*term_charts(self.terms, _RATIO)]

    def method(self) -> str:
        stratified = f", stratified by {self.strata}" if self.strata else ""
        return (
            f"The time {self.time} until {self.event} was modelled by Cox's proportional hazards regression on "
            f"{self.formula}{stratified}, with Efron's method for ties. P-values and {CONFIDENCE:.0%} intervals are "
            "Wald's."
        )

    def notes(self) -> list[str]:
        test = f"Likelihood-ratio test: {self.likelihood_ratio.in_words()}."
        if self.events is None:
            return [test]
        return [f"{self.events:,} events. Log partial likelihood {figure(self.log_likelihood, 6)}.", test]

    def withheld(self) -> list[str]:
        if self.events is not None:
            return []
        return [f"The events and the likelihood are withheld, since under {MIN_GROUP_ROWS} rows are censored."]


@dataclass(frozen=True)
class CoxReader:
    """What the submitter keeps of a plan."""

    planned: PlannedFollowUp
    formula: str
    strata: str | None
    design: Design

    def read(self, released: Mapping[str, np.ndarray], basis: Basis) -> CoxResult:
        assert basis.rows is not None
        names = self.design.names
        self._check_cohort(released, basis.rows)
        estimates = read_estimates(released, names, basis.rows).transformed(self.design.to_terms[1:, 1:])
        events = round(released["events"].item()) or None
        return CoxResult(
            basis=basis,
            time=self.planned.time_name,
            event=self.planned.event.words,
            formula=self.formula,
            strata=self.strata,
            terms=terms_of(estimates, names),
            covariance=estimates.covariance,
            events=events,
            log_likelihood=events and number(released["value"]),
            likelihood_ratio=ChiSquare.of(max(0.0, 2 * number(released["gain"])), len(names)),
        )

    def _check_cohort(self, released: Mapping[str, np.ndarray], rows: int) -> None:
        """Raise the error for whatever kept the fit from starting."""
        flags = {name for name, values in released.items() if (values > 0.5).any()}
        size = len(self.design.names)
        event = self.planned.event.words
        if "absent" in flags:
            raise InputError(f"No row of the cohort has an event ({event}), so there is nothing to fit.")
        if "few_events" in flags:
            raise disclosure_error(f"A Cox regression needs {MIN_GROUP_ROWS} rows with an event ({event})")
        if "crowded" in flags:
            raise InputError(
                f"The cohort's {rows} rows are too few for {size} coefficients.", remedy="Use fewer terms."
            )
        if "crowded_limit" in flags:
            raise disclosure_error(f"A model with {size} coefficients needs {ROWS_PER_COEFFICIENT * size} rows")
        self.planned.check_ties(released["smeared"])
        if "thin" in flags:
            kinds = zip(self.design.names, self.design.is_indicator, strict=True)
            terms = flagged(released["thin"], [name for name, is_indicator in kinds if not is_indicator])
            raise NotPermittedError(
                f"Under {MIN_GROUP_ROWS} of other people's rows make up nearly all the variation of {terms}, and an "
                "estimate would describe them.",
                remedy=phrase("Take it out of the formula, use its logarithm, or leave far values out with {where}."),
            )
        if "singles_out" in flags:
            raise singled_out()
        if "cramped" in flags:
            raise InputError(
                f"There is separation by {flagged(released['cramped'], self.design.names)}, or a value there is very "
                "far out: some rows would have over a billion times the hazard of others.",
                remedy=phrase("Take the term out, use its logarithm, or leave those rows out with {where}."),
            )
        if "collinear" in flags and self.strata:
            raise InputError(
                f"These terms are collinear: {flagged(released['collinear'], self.design.names)}. Within each category "
                f"of {self.strata}, a term is constant or follows from the others.",
                remedy=phrase("Take a term out of the formula, or do without {strata}."),
            )
