"""Reads an expression as categories: a column's own, a number between cut points, or a condition."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from ....schemas.errors import InputError
from ....schemas.wording import phrase
from .conditions import Conditions, is_condition
from .numbers import Numbers
from .syntax import Call, Expression, Literal, Name, Prefixed, items_of, shown, unwrapped
from .variables import Variable

MAX_CUT_POINTS = 50
_AS_FACTOR = ("C", "factor", "as.factor", "relevel")


class Categories(NamedTuple):
    """The levels of an expression. The first is the reference."""

    name: str
    levels: tuple[str, ...]
    bit: Callable[[int], int]
    """Adds the step that says whether a row has the level of this number."""
    known: Callable[[], list[int]]
    """Adds the bits that are all set where a row has any level."""


class Factors:
    """Adds the steps for categories to a draft. Levels that the cohort's filter rules out are dropped."""

    def __init__(self, numbers: Numbers, conditions: Conditions, where: Expression | None) -> None:
        self._numbers = numbers
        self._conditions = conditions
        self._draft = numbers.draft
        self._where = where

    def is_factor(self, expression: Expression) -> bool:
        """Return whether a formula takes an expression as categories."""
        match unwrapped(expression):
            case Name(name):
                return self._numbers.variable(name).quantity is None
            case Call(function) if function in (*_AS_FACTOR, "cut"):
                return True
        return is_condition(expression)

    def categories(self, expression: Expression) -> Categories:
        """Return an expression as categories. A column of codes, such as 0 and 1, is taken so."""
        match inner := unwrapped(expression):
            case Name(name):
                return self._of_column(self._numbers.variable(name))
            case Call(function, (argument, *_)) if function in _AS_FACTOR:
                return _with_reference(self.categories(argument), inner)
            case Call("cut", (argument, points), () | (("right", Name("True" | "TRUE" | "False" | "FALSE")),)):
                is_right = any(str(value).casefold() == "true" for _, value in inner.keywords)
                return self._cut(str(inner), argument, points, is_right)
        if is_condition(inner):
            bits = self._conditions.outcomes(inner)
            return Categories(str(inner), ("False", "True"), bits.__getitem__, lambda: [self._draft.one_of(bits)])
        raise InputError(
            f"{shown(expression)} has no categories.",
            remedy="Name a column of categories, or write cut(age, [50, 70]) or a condition.",
        )

    def _of_column(self, variable: Variable) -> Categories:
        if not variable.levels:
            raise InputError(
                f"Column {shown(variable.name)} cannot be used as categories. {variable.why_no_levels}".strip(),
                remedy=f"Cut it into groups, as in cut({variable.name}, [1, 10])." if variable.quantity else "",
            )
        conditions = self._conditions
        everything = range(len(variable.levels))
        kept = sorted(conditions.possible_levels(variable, self._where) if self._where else everything)
        if not kept:
            raise InputError(phrase("{where} leaves no category of {}, so the cohort is empty.", shown(variable.name)))
        if variable.has_rare:
            self._draft.notes[
                f"A category of {shown(variable.name)} that is rare in every table has no name, and counts as missing."
            ] = None

        def bit(level: int) -> int:
            # Which levels are left would tell the servers the filter's constants.
            return conditions.is_among(variable, [kept[level]], discreet=len(kept) < len(everything))

        def known() -> list[int]:
            return [conditions.is_among(variable, everything)] if variable.has_gaps or variable.has_rare else []

        return Categories(variable.name, tuple(variable.levels[level] for level in kept), bit, known)

    def _cut(self, name: str, argument: Expression, points: Expression, is_right: bool) -> Categories:
        """Return the intervals between cut points, and those below and above them all."""
        numbers, draft = self._numbers, self._draft
        form = numbers.form(argument)
        written = [each for each in items_of(points) if not _is_infinite(each)]
        edges = [numbers.form(each) for each in written]
        min_width = 4 * numbers.scale(form).tolerance
        is_rising = all(high.constant - low.constant > min_width for low, high in itertools.pairwise(edges))
        if not 1 <= len(edges) <= MAX_CUT_POINTS or not is_rising or any(edge.multiples for edge in edges):
            raise InputError(f"{shown(name)} needs 1 to {MAX_CUT_POINTS} cut points, which are rising numbers.")
        below = [numbers.is_below(form - edge, or_equal=is_right) for edge in edges]
        between = [draft.one_of([high], but=[low]) for low, high in itertools.pairwise(below)]
        known = numbers.known(form)
        bits = [draft.all_of([bit, *known]) for bit in (below[0], *between, draft.opposite(below[-1]))]
        texts = [str(each).strip("'") for each in written]
        first, inner, last = ("<={}", "({}, {}]", ">{}") if is_right else ("<{}", "[{}, {})", ">={}")
        labels = (first.format(texts[0]), *itertools.starmap(inner.format, itertools.pairwise(texts)))
        return Categories(name, (*labels, last.format(texts[-1])), bits.__getitem__, lambda: known)


def _is_infinite(point: Expression) -> bool:
    name = point.operand if isinstance(point, Prefixed) else point
    return isinstance(name, Name) and name.name.casefold() in ("inf", "np.inf")


def _with_reference(categories: Categories, call: Call) -> Categories:
    """Put first the level that C(x, ref='a') or C(x, Treatment('a')) names."""
    match [*call.arguments[1:], *(value for name, value in call.keywords if name in ("ref", "reference"))]:
        case [] if not call.keywords:
            return categories
        case [Call("Treatment", (reference,), ()) | Call("Treatment", (), (("reference", reference),)) | reference] if (
            len(call.arguments) + len(call.keywords) == 2 and isinstance(reference, Literal | Prefixed | Name)
        ):
            written = reference.value if isinstance(reference, Literal) else str(reference)
            first = Variable(name=categories.name, levels=categories.levels).known_level(written)
        case _:
            raise InputError(f"{shown(call)} names no reference level.", remedy="Write it like C(sex, ref='M').")
    order = [first, *(level for level in range(len(categories.levels)) if level != first)]
    levels = tuple(categories.levels[level] for level in order)
    return categories._replace(levels=levels, bit=lambda level: categories.bit(order[level]))
