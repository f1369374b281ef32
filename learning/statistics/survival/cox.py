"""The analysis `cox`: its options, its plan, and what the servers compute."""

from typing import Annotated

import numpy as np
from pydantic import Field

from ....schemas.errors import InputError
from ....schemas.options import Help
from ....schemas.wire import Index
from ....schemas.wording import phrase
from ....sharing import precise
from ....sharing.engine import Values
from ....sharing.ops import Array
from ..base import Cohort, Planned, Statistic
from ..cohorts import is_small
from ..language.columns import Columns, Factor, blaming
from ..language.formulas import Formula, parse_formula
from ..language.syntax import shown
from ..options import ANALYSIS
from ..regression.estimates import conclude
from ..regression.flags import any_of, zeroed
from ..regression.glm.limits import Sizes, limits_on_terms
from ..regression.newton import maximise
from ..regression.steps import MAX_TRACE
from ..regression.whitening import MAX_COLUMNS, Constant, check_size, whiten
from .columns import Block
from .cox_results import CoxReader
from .follow_up import FollowUp, FollowUpOptions, plan_follow_up
from .partial_likelihood import PartialLikelihood
from .risk_sets import RiskSets

MAX_STRATA = 100


class CoxOptions(FollowUpOptions):
    formula: Annotated[str, Help(ANALYSIS, "FORMULA", 'The terms, such as "age + sex + log(creatinine)".')]
    strata: Annotated[str, Help(ANALYSIS, "COLUMN", "Give each of its categories its own baseline hazard.")] = ""


class Cox(Statistic, tag="cox/1"):
    """Fit Cox's proportional hazards regression, with hazard ratios and their intervals."""

    command = "cox"
    options = CoxOptions

    follow_up: FollowUp
    terms: Annotated[tuple[Index, ...], Field(max_length=MAX_COLUMNS)]
    numeric_terms: Annotated[tuple[Index, ...], Field(max_length=MAX_COLUMNS)]
    """Those that no count of categories has checked against the disclosure limits."""
    strata: Annotated[tuple[Index, ...], Field(max_length=MAX_STRATA)]

    @classmethod
    def plan(cls, options: CoxOptions, columns: Columns) -> Planned:
        planned = plan_follow_up(options, columns)
        with blaming("formula"):
            design = columns.design(_formula(options.formula))
        with blaming("strata"):
            strata = _strata(options.strata, columns) if options.strata else None
        kinds = zip(design.places, design.is_indicator, strict=True)
        statistic = cls(
            follow_up=planned.follow_up,
            terms=design.places,
            numeric_terms=tuple(place for place, is_indicator in kinds if not is_indicator),
            strata=strata.places if strata else (),
        )
        reader = CoxReader(planned, options.formula.strip(), strata and strata.name, design)
        words = f"a Cox regression of {planned.words} on {reader.formula}"
        words += f", stratified by {strata.name}" if strata else ""
        gives = "estimates with their covariance, the number of events, and the partial likelihood"
        return Planned(statistic, reader.read, words, gives)

    def check(self, width: int, rows: int) -> None:
        self.follow_up.check(width, (*self.terms, *self.numeric_terms, *self.strata))
        check_size(rows, len(self.terms))

    def compute(self, cohort: Cohort) -> Values:
        engine = cohort.engine
        risk_sets = RiskSets(cohort, self.follow_up, self.strata, self.terms)
        design = whiten(engine, risk_sets.take_terms(), cohort.weights, cohort.count, Constant.ABSENT)
        of_all = {"weights": cohort.weights, "events": cohort.values[:, [self.follow_up.event]]}
        others = np.flatnonzero(cohort.is_foreign)
        of_others = {name: bits[others] for name, bits in of_all.items()} if cohort.limited else {}
        flags = engine.run(Sizes(len(self.terms), False, cohort.limited).judge, of_all, of_others)
        flags["smeared"] = risk_sets.smeared
        refused = any_of(engine, flags | {"unusable": design.flags["unusable"]})
        if cohort.limited:
            numeric = cohort.values[:, np.array(self.numeric_terms, np.intp)][others]
            of_terms, refused = limits_on_terms(engine, design, cohort.count, numeric, of_others["weights"], refused)
            flags |= of_terms
            del numeric
        fit = maximise(engine, design, PartialLikelihood(engine, risk_sets, design.rows), refused=refused)
        numbers, fit_flags = conclude(engine, design, fit, refused)
        flags |= engine.run(_cramped, fit.last["is_cramped"], fit_flags["separated"])
        values = {"last": fit.last["value"], "first": fit.first["value"]}
        numbers |= engine.run(_summary, values, of_all, of_others)
        return zeroed(engine, numbers, fit_flags["failed"]) | flags | fit_flags


def _cramped(is_cramped: Array, separated: Array) -> Block:
    """Return which of the terms that look separated may only have a far value."""
    return {"cramped": precise.whole(is_cramped, 1) * precise.whole(separated, 1)}


def _summary(values: Block, of_all: Block, of_others: Block) -> Block:
    """Return the "events", the "value" and its "gain". The first two are zero if they would show a few censorings."""
    last, first = (precise.from_limbs(values[name], MAX_TRACE) for name in ("last", "first"))
    events = precise.total(of_all["events"], 0, of_all["events"].shape[0])
    summary = {"events": events, "value": precise.to_limbs(last)}
    if of_others:
        censored = of_others["weights"] - of_others["events"]
        is_shown = 1 - is_small(precise.total(censored, 0, censored.shape[0]))
        summary = {name: precise.product(each, is_shown) for name, each in summary.items()}
    return summary | {"gain": precise.to_limbs(last - first)}


def _formula(text: str) -> Formula:
    formula = parse_formula(text)
    if formula.response is not None:
        raise InputError(
            "A Cox regression has no response before a ~.",
            remedy=phrase('Write only the terms, such as "age + sex". The outcome goes into {time} and {event}.'),
        )
    if formula.offsets:
        raise InputError("A Cox regression takes no offset.", remedy="Make it a term.")
    if not formula.terms:
        raise InputError("The formula has no term.")
    # The baseline hazard stands in for an intercept, so each factor has a reference level.
    return formula._replace(has_intercept=True)


def _strata(text: str, columns: Columns) -> Factor:
    strata = columns.factor(columns.expression(text))
    if len(strata.levels) > MAX_STRATA:
        raise InputError(f"{shown(strata.name)} has more than {MAX_STRATA} categories.", remedy="Join some of them.")
    return strata
