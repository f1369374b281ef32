"""The submitter's side of a regression: errors from its flags, and the table of terms from its numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from ....schemas.errors import InputError
from ....schemas.wording import phrase
from ....sharing import precise
from ..language.designs import INTERCEPT
from ..results import CONFIDENCE, NORMAL_QUANTILE, Forest, Table, figure, p_value
from .newton import MAX_STEPS

_MAX_NAMES = 8
_MAX_LOG_RATIO = 700


class Estimates(NamedTuple):
    """Coefficients with their covariance."""

    values: np.ndarray
    covariance: np.ndarray

    def transformed(self, matrix: np.ndarray) -> "Estimates":
        return Estimates(matrix @ self.values, matrix @ self.covariance @ matrix.T)


@dataclass(frozen=True)
class Term:
    """One coefficient, on the scale of the link."""

    term: str
    estimate: float
    std_error: float
    statistic: float
    p_value: float
    conf_low: float
    conf_high: float

    @property
    def ratios(self) -> tuple[float, float, float]:
        """The exponentials of the estimate and of its interval's ends."""
        return _exp(self.estimate), _exp(self.conf_low), _exp(self.conf_high)


def _exp(value: float) -> float:
    return math.exp(value) if value < _MAX_LOG_RATIO else math.inf


def number(limbs: np.ndarray) -> float:
    """Return a single number that was released in limbs."""
    return np.asarray(precise.from_limbs(limbs)).item()


def flagged(flags: np.ndarray, names: Sequence[str]) -> str:
    """Return the names whose flags are set, as a list in words. The intercept is named only if it is alone."""
    chosen = [name for name, flag in zip(names, flags, strict=True) if flag > 0.5]
    chosen = [name for name in chosen if name != INTERCEPT] or chosen
    if len(chosen) > _MAX_NAMES:
        chosen[_MAX_NAMES:] = [f"{len(chosen) - _MAX_NAMES} more"]
    return " and ".join(filter(None, [", ".join(chosen[:-1]), *chosen[-1:]]))


def check_flags(released: Mapping[str, np.ndarray], names: Sequence[str]) -> None:
    """Raise the error that the flags of `estimates.conclude` call for. `names` has one for each coefficient."""
    if terms := flagged(released["oversized"], names):
        raise InputError(
            f"In the cohort, {terms} has values that lie thousands of times further out than is usual for its table.",
            remedy=phrase("Use its logarithm, or leave those rows out with {where}."),
        )
    if terms := flagged(released["collinear"], names):
        if " and " not in terms:
            cause = f"The term {terms} is collinear: in the cohort it is constant, or too nearly so for its digits."
            raise InputError(cause, remedy="Take it out of the formula.")
        raise InputError(
            f"The terms {terms} are collinear: in the cohort, one of them follows from the others, or very nearly.",
            remedy="Take one of them out of the formula.",
        )
    if terms := flagged(released["separated"], names):
        raise InputError(
            f"There is separation by {terms}: the outcome of some rows is predicted perfectly, or too nearly so, "
            "and no finite estimate fits. A category with no event does that.",
            remedy=phrase("Take the term out, join its rare categories, or leave those rows out with {where}."),
        )
    if terms := flagged(released["unsettled"], names):
        raise InputError(
            f"The fit did not converge in {MAX_STEPS} steps: it was still moving in {terms}.",
            remedy="Look for separation or for far values there. Take the term out, or use its logarithm.",
        )


def read_estimates(released: Mapping[str, np.ndarray], names: Sequence[str], rows: int) -> Estimates:
    """Return the coefficients of the centred columns, for a cohort of this size, or raise the flags' error."""
    check_flags(released, names)
    scales = np.exp2(released["exponents"]) * math.sqrt(rows)
    covariance = np.asarray(precise.from_limbs(released["covariance"]))
    symmetric = (covariance + covariance.T) / 2
    return Estimates(np.asarray(precise.from_limbs(released["estimates"])), symmetric * np.outer(scales, scales))


def terms_of(estimates: Estimates, names: Sequence[str], degrees_of_freedom: int | None = None) -> list[Term]:
    """Return Wald's tests and intervals. They use Student's t if it has degrees of freedom, and else the normal."""
    from scipy import special

    errors = np.sqrt(estimates.covariance.diagonal())
    statistics = estimates.values / errors
    if degrees_of_freedom is None:
        margins = NORMAL_QUANTILE * errors
        tails = special.ndtr(-np.abs(statistics))
    else:
        margins = special.stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2) * errors
        tails = special.stdtr(degrees_of_freedom, -np.abs(statistics))
    columns = [estimates.values, errors, statistics, 2 * tails, estimates.values - margins, estimates.values + margins]
    return [Term(name, *row) for name, row in zip(names, np.column_stack(columns).tolist(), strict=True)]


def term_records(terms: Sequence[Term], ratio_name: str | None) -> list[dict[str, Any]]:
    """Return the terms as plain values. `ratio_name` is such as "odds ratio", or None for a model without ratios."""
    if ratio_name is None:
        return [asdict(term) for term in terms]
    key = ratio_name.replace(" ", "_")
    keys = (key, f"{key}_low", f"{key}_high")
    return [asdict(term) | dict(zip(keys, term.ratios, strict=True)) for term in terms]


def term_table(terms: Sequence[Term], ratio_name: str | None) -> Table:
    """Return the terms as a paper prints them."""
    interval = f"{CONFIDENCE:.0%} CI"
    header = ["Term", "Estimate", "Std. error", *([ratio_name.capitalize()] if ratio_name else []), interval, "p"]
    rows = []
    for term in terms:
        *ratio, low, high = map(figure, term.ratios if ratio_name else (term.conf_low, term.conf_high))
        numbers = [figure(term.estimate, 4), figure(term.std_error), *ratio]
        rows.append([term.term, *numbers, f"{low} to {high}", p_value(term.p_value)])
    return Table(header, rows)


def term_charts(terms: Sequence[Term], ratio_name: str | None) -> list[Forest]:
    """Return a forest plot of all terms but the intercept, if there are any."""
    shown = [term for term in terms if term.term != INTERCEPT]
    if not shown:
        return []
    points = [term.ratios if ratio_name else (term.estimate, term.conf_low, term.conf_high) for term in shown]
    middles, lows, highs = zip(*points, strict=True)
    label = f"{(ratio_name or 'estimate').capitalize()} ({CONFIDENCE:.0%} CI)"
    return [Forest(label, [term.term for term in shown], middles, lows, highs, are_ratios=bool(ratio_name))]
