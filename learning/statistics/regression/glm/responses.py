"""Asks for a regression's response, and any offset, in the form that its family needs."""

from contextlib import suppress
from typing import NamedTuple

from .....schemas.errors import InputError
from .....schemas.wording import phrase
from ...language.columns import Columns, Measure
from ...language.formulas import Formula
from ...language.syntax import Chain, Expression, Literal
from .counts import COUNT_SHIFT

MAX_OFFSETS = 4

_MAX_UNDIVIDED_UNIT = 1024
"""Counts that spread less are not divided, since the factor would lose its digits."""


class Response(NamedTuple):
    measure: Measure
    words: str
    offsets: tuple[int, ...] = ()
    """Their places, unless they have been taken off the response."""
    has_large_counts: bool = False


def ask_for_response(family: str, formula: Formula, columns: Columns) -> Response:
    """Add the response and the offset to an analysis's values."""
    response = formula.response
    assert response is not None
    has_categories = columns.is_factor(response)
    if family == "binomial" or (has_categories and columns.is_binary(response)):
        event = columns.event(response)
        return Response(_as_it_is(event.place), event.words, _offsets(formula, columns))
    if has_categories:
        raise InputError(
            f"The response {response} has categories, and more than two.",
            remedy=f'Write a condition in its place, such as "({response} == ...)".',
        )
    if family == "poisson":
        _refuse_negative(response, columns)
        are_large = columns.stored_unit(response) > _MAX_UNDIVIDED_UNIT
        counts = Chain((response, Literal(2.0**COUNT_SHIFT, str(2**COUNT_SHIFT))), ("/",)) if are_large else response
        return Response(_as_it_is(columns.unscaled(counts)), str(response), _offsets(formula, columns), are_large)
    if not formula.offsets:
        return Response(_number(response, formula.has_intercept, columns), str(response))
    with suppress(InputError):  # only a sum of columns can be scaled as a whole
        difference = Chain((response, *formula.offsets), ("-",) * len(formula.offsets))
        return Response(_number(difference, formula.has_intercept, columns), str(response))
    return Response(_as_it_is(columns.unscaled(response)), str(response), _offsets(formula, columns))


def _as_it_is(place: int) -> Measure:
    return Measure(place, 0.0, 1.0)


def _offsets(formula: Formula, columns: Columns) -> tuple[int, ...]:
    if len(formula.offsets) > MAX_OFFSETS:
        raise InputError(f"A formula may have {MAX_OFFSETS} offsets.")
    return tuple(map(columns.unscaled, formula.offsets))


def _refuse_negative(response: Expression, columns: Columns) -> None:
    error = InputError(
        f"The response {response} is negative in some rows, so it is no count.",
        remedy=phrase("Leave those rows out with {where}, or choose another {family}."),
    )
    columns.refuse_negative(response, error)


def _number(response: Expression, has_intercept: bool, columns: Columns) -> Measure:
    if has_intercept:
        return columns.number(response)
    # Without an intercept the response must keep its zero, as the only term of such a model does.
    alone = columns.design(Formula(None, ((response,),), False, ()))
    return Measure(alone.places[0], 0.0, 1 / alone.to_terms.item())
