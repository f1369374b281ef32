"""The analysis `glm`: its options, its plan, and what the servers compute."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from .....schemas.errors import InputError
from .....schemas.options import Help
from .....schemas.wire import Index
from .....sharing.engine import Stored, Values
from .....sharing.ops import Array
from ...base import Cohort, Planned, Statistic
from ...language.columns import Columns, blaming
from ...language.formulas import parse_formula
from ...options import ANALYSIS, CohortOptions
from ..blocks import ROWS, over_blocks
from ..flags import any_of, zeroed
from ..whitening import MAX_COLUMNS, Constant, check_size, whiten
from .binomial import Binomial
from .family import Family, Model
from .gaussian import Gaussian
from .limits import Sizes, limits_on_terms
from .poisson import Poisson
from .reading import Reader
from .responses import MAX_OFFSETS, ask_for_response

FamilyName = Literal["binomial", "gaussian", "poisson"]

_FAMILIES: dict[str, type[Family]] = {family.name: family for family in (Binomial, Gaussian, Poisson)}
_CAUTION = "The covariance of a regression's estimates can show how many rows two of its categories have in common."


class GlmOptions(CohortOptions):
    formula: Annotated[str, Help(ANALYSIS, "FORMULA", 'The model, such as "death ~ age + sex + log(creatinine)".')]
    family: Annotated[
        FamilyName | None,
        Help(ANALYSIS, "FAMILY", "binomial, gaussian or poisson. By default binomial for two values, else gaussian."),
    ] = None


class Glm(Statistic, tag="glm/1"):
    """Fit a linear, logistic or Poisson regression, with standard errors and intervals."""

    command = "glm"
    options = GlmOptions

    family: FamilyName
    response: Index
    has_large_counts: bool
    offsets: Annotated[tuple[Index, ...], Field(max_length=MAX_OFFSETS)]
    terms: Annotated[tuple[Index, ...], Field(max_length=MAX_COLUMNS)]
    is_indicator: Annotated[tuple[bool, ...], Field(max_length=MAX_COLUMNS)]
    has_intercept: bool

    @classmethod
    def plan(cls, options: GlmOptions, columns: Columns) -> Planned:
        with blaming("formula"):
            formula = parse_formula(options.formula)
            if formula.response is None:
                raise InputError("The formula has no response.", remedy='Write it like "death ~ age + sex".')
            if not formula.terms and not formula.has_intercept:
                raise InputError("The formula has neither a term nor an intercept.")
            if any(formula.response in term for term in formula.terms):
                raise InputError(f"The response {formula.response} is also among the terms.")
            family = options.family or ("binomial" if columns.is_binary(formula.response) else "gaussian")
            if family != "binomial":
                columns.read_all_digits()
            response = ask_for_response(family, formula, columns)
            design = columns.design(formula, response.measure.place if columns.is_binary(formula.response) else None)
        statistic = cls(
            family=family,
            response=response.measure.place,
            has_large_counts=response.has_large_counts,
            offsets=response.offsets,
            terms=design.places,
            is_indicator=design.is_indicator,
            has_intercept=design.has_intercept,
        )
        kind = _FAMILIES[family]
        reader = Reader(
            kind, options.formula.strip(), response.words, response.measure, design, is_default=options.family is None
        )
        gives = "estimates with their covariance, the means of the terms' columns, and the deviance"
        return Planned(statistic, reader.read, f"a {kind.title}, {reader.formula}", gives, _CAUTION)

    @property
    def _size(self) -> int:
        return self.has_intercept + len(self.terms)

    def check(self, width: int, rows: int) -> None:
        if max(self.response, *self.offsets, *self.terms, 0) >= width or len(self.is_indicator) != len(self.terms):
            raise InputError("The regression does not fit the job's recipe.")
        check_size(rows, self._size)

    def compute(self, cohort: Cohort) -> Values:
        engine = cohort.engine
        constant = Constant.FITTED if self.has_intercept else Constant.ABSENT
        design = whiten(engine, _columns(cohort.values, self.terms), cohort.weights, cohort.count, constant)
        offsets = _columns(cohort.values, self.offsets)
        model = Model(
            engine=engine,
            design=design,
            has_intercept=self.has_intercept,
            is_numeric=(False,) * self.has_intercept + tuple(not each for each in self.is_indicator),
            response=_columns(cohort.values, [self.response]),
            has_large_counts=self.has_large_counts,
            weights=cohort.weights,
            offset=over_blocks(engine, _added_up, [offsets])[ROWS] if self.offsets else None,
            count=cohort.count,
        )
        family = _FAMILIES[self.family](model)
        flags = family.flags | self._size_flags(cohort, family)
        refused = any_of(engine, flags | {"unusable": design.flags["unusable"]})
        if cohort.limited:
            others = _others(cohort)
            numeric = _columns(cohort.values, self._numeric_places)[others]
            of_terms, refused = limits_on_terms(engine, design, cohort.count, numeric, cohort.weights[others], refused)
            flags |= of_terms
            del numeric
        numbers, fit_flags = family.fit(refused)
        return zeroed(engine, numbers | {"means": design.parts["means"]}, fit_flags["failed"]) | flags | fit_flags

    @property
    def _numeric_places(self) -> list[int]:
        """The columns that no count of categories or events has checked."""
        terms = [place for place, is_indicator in zip(self.terms, self.is_indicator, strict=True) if not is_indicator]
        return [*terms, self.response] if self.family == "gaussian" else terms

    def _size_flags(self, cohort: Cohort, family: Family) -> Values:
        bits = {"weights": cohort.weights} | ({} if family.events is None else {"events": family.events})
        of_others = {name: column[_others(cohort)] for name, column in bits.items()} if cohort.limited else {}
        return cohort.engine.run(Sizes(self._size, self.family == "binomial", cohort.limited).judge, bits, of_others)


def _columns(values: Stored, places: tuple[int, ...] | list[int]) -> Stored:
    return values[:, np.array(places, np.intp)]


def _added_up(offsets: Array) -> dict[str, Array]:
    return {ROWS: offsets.sum(1, keepdims=True)}


def _others(cohort: Cohort) -> slice | np.ndarray:
    """Return the index of other people's rows, which copies nothing if all are."""
    return slice(None) if cohort.is_foreign.all() else np.flatnonzero(cohort.is_foreign)
