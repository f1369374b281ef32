"""Reads an expression as a condition on a row. As in R and SQL, a comparison with a missing value is never true."""

import itertools
import operator as operators
from collections.abc import Callable, Collection
from typing import NamedTuple

from ....schemas.errors import InputError
from ...columns import DAYS
from .drafts import Form, Source
from .numbers import Numbers
from .syntax import COMPARISONS, Call, Chain, Expression, Literal, Name, Prefixed, items_of, shown, unwrapped
from .variables import RARE_CODE_STEP, Variable, as_number

_CODE_GAIN = 4096
_TESTS: dict[str, Callable[[float, float], bool]] = {
    "<": operators.lt,
    "<=": operators.le,
    ">": operators.gt,
    ">=": operators.ge,
    "==": operators.eq,
    "!=": operators.ne,
}
_OPPOSITES = {"<": ">=", ">=": "<", ">": "<=", "<=": ">", "==": "!=", "!=": "==", "in": "not in", "not in": "in"}
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<=", "==": "==", "!=": "!="}
_IS_MISSING = ("is_missing", "is.na", "isna", "isnull", "missing")


class Comparison(NamedTuple):
    left: Expression
    operator: str
    right: Expression


def is_condition(expression: Expression) -> bool:
    """Return whether an expression can only be meant as a condition."""
    match unwrapped(expression):
        case Chain(_, (first, *_)):
            return first in (*COMPARISONS, "and", "or")
        case Prefixed("not"):
            return True
        case Call(function):
            return function in _IS_MISSING
    return False


def _comparisons(chain: Chain) -> list[Comparison]:
    """Return the links of a chain such as 50 <= age < 70."""
    pairs = itertools.pairwise(chain.operands)
    return [Comparison(left, operator, right) for (left, right), operator in zip(pairs, chain.operators, strict=True)]


def _constant(expression: Expression) -> float | str | None:
    """Return the value that a user wrote out, or None if the expression is anything else."""
    match unwrapped(expression):
        case Literal(value):
            return value
        case Prefixed("-", Literal(float(value))):
            return -value
        case Name(name) if name.casefold() in ("true", "false"):
            return name
    return None


class Conditions:
    """Adds the steps for conditions to a draft."""

    def __init__(self, numbers: Numbers) -> None:
        self._numbers = numbers
        self._draft = numbers.draft

    def holds(self, expression: Expression, negated: bool = False) -> int:
        """Return the bit that says whether a condition is known to be true, or if `negated`, known to be false."""
        draft = self._draft
        expression = unwrapped(expression)
        match expression:
            case Prefixed("not", operand):
                return self.holds(operand, not negated)
            case Chain(operands, ("and" | "or" as operator, *_)):
                bits = [self.holds(operand, negated) for operand in operands]
                return draft.all_of(bits) if (operator == "and") != negated else draft.any_of(bits)
            case Chain(_, (operator, *_)) if operator in COMPARISONS:
                bits = [self._compared(_negation(each) if negated else each) for each in _comparisons(expression)]
                return draft.any_of(bits) if negated else draft.all_of(bits)
            case Call(function, (argument,), ()) if function in _IS_MISSING and isinstance(unwrapped(argument), Name):
                is_known = self.is_known(self._numbers.variable(str(unwrapped(argument))))
                return is_known if negated else draft.opposite(is_known)
            case Name(name) if sorted(as_number(each) or 0 for each in self._numbers.variable(name).levels) == [0, 1]:
                return self._compared(Comparison(expression, "!=" if negated else "==", Literal(1.0, "1")))
        raise InputError(
            f"{shown(expression)} is not a condition.",
            remedy="Write comparisons such as age >= 50 or stage in ['I', 'II'], joined by and, or and not.",
        )

    def outcomes(self, condition: Expression) -> tuple[int, int]:
        """Return the bits that say that a condition is false, and that it is true. No rounding can set both."""
        is_true = self.holds(condition)
        return self._draft.all_of([self.holds(condition, negated=True), self._draft.opposite(is_true)]), is_true

    def is_known(self, variable: Variable) -> int:
        """Return the bit that says whether a column has a value."""
        if variable.quantity:
            return self._draft.all_of(self._numbers.known(self._numbers.column(variable)))
        if not variable.has_gaps:
            return self._draft.all_of([])
        sources = [*self._levels(variable), *([Source("is_rare", variable.name)] if variable.has_rare else [])]
        return self._draft.linear(Form(dict.fromkeys(sources, 1.0)), is_bit=True)

    def _compared(self, comparison: Comparison) -> int:
        draft = self._draft
        left, operator, right = comparison
        if found := self._by_levels(comparison):
            variable, levels = found
            if operator not in ("!=", "not in"):
                return self.is_among(variable, levels)
            # A category that no card names is unequal to all that they do.
            others = set(range(len(variable.levels))) - levels
            return draft.one_of([self.is_known(variable)], but=[self.is_among(variable, others)])
        if operator in ("in", "not in"):
            bits = [self._compared(Comparison(left, "==" if operator == "in" else "!=", x)) for x in items_of(right)]
            return draft.any_of(bits) if operator == "in" else draft.all_of(bits)
        numbers = self._numbers
        form = numbers.form(left) - numbers.form(right)
        if not form.multiples or not all(form.multiples.values()):
            raise InputError(f"{shown(f'{left} {operator} {right}')} does not depend on a column.")
        self._check_dates(form, comparison)
        if operator in ("==", "!="):
            is_equal = draft.one_of([numbers.is_below(form, or_equal=True)], but=[numbers.is_below(form)])
            bit = is_equal if operator == "==" else draft.opposite(is_equal)
        else:
            bit = numbers.is_below(form if "<" in operator else form * -1, or_equal="=" in operator)
        return draft.all_of([bit, *numbers.known(form)])

    def _check_dates(self, form: Form, comparison: Comparison) -> None:
        """Refuse to compare a date with a bare number, such as a year, or a number with a date."""
        first, *others = self._numbers.columns_of(form)
        is_date = first.quantity is not None and first.quantity.unit_name == DAYS
        has_date = any(map(_has_text, (comparison.left, comparison.right)))
        if not others and is_date and not has_date:
            raise InputError(f"Column {shown(first.name)} holds dates.", remedy="Write a date like '2024-01-31'.")
        if not others and has_date and not is_date:
            raise InputError(f"Column {shown(first.name)} holds numbers, not dates.")

    def _by_levels(self, comparison: Comparison, of_codes: bool = False) -> tuple[Variable, set[int]] | None:
        """If a column of categories is compared with constants, return it and the levels for which that holds.

        With `of_codes`, a column of numbers that has levels counts as such.
        """
        left, operator, right = comparison
        if _constant(left) is not None and operator in _MIRRORED:
            left, operator, right = right, _MIRRORED[operator], left
        if not isinstance(name := unwrapped(left), Name):
            return None
        variable = self._numbers.variable(name.name)
        values = [_constant(each) for each in (items_of(right) if operator in ("in", "not in") else [right])]
        if variable.quantity and not (of_codes and variable.levels and None not in values):
            return None
        if not values or None in values:
            raise InputError(
                f"Column {shown(variable.name)} holds categories, so it cannot be compared with {shown(right)}.",
                remedy="Put a category in quotes, as in sex == 'F'.",
            )
        return variable, _matching_levels(variable, operator, [value for value in values if value is not None])

    def possible_levels(self, variable: Variable, condition: Expression) -> set[int]:
        """Return the levels of a column that a row can have while a condition holds, as far as is plain to see."""
        levels = set(range(len(variable.levels)))
        match expression := unwrapped(condition):
            case Chain(operands, ("and", *_)):
                return levels.intersection(*(self.possible_levels(variable, each) for each in operands))
            case Chain(operands, ("or", *_)):
                return set().union(*(self.possible_levels(variable, each) for each in operands))
            case Chain(_, (operator, *_)) if operator in COMPARISONS:
                comparisons = _comparisons(expression)
            case Prefixed("not", operand) if isinstance(inner := unwrapped(operand), Chain) and _is_one(inner):
                comparisons = [_negation(_comparisons(inner)[0])]
            case _:
                comparisons = []
        for found in filter(None, (self._by_levels(each, of_codes=True) for each in comparisons)):
            if found[0].name == variable.name:
                levels &= found[1]
        return levels

    def _levels(self, variable: Variable) -> list[Source]:
        kind = "site" if variable.is_site else "level"
        return [Source(kind, variable.name, level) for level in range(len(variable.levels))]

    def is_among(self, variable: Variable, levels: Collection[int], discreet: bool = True) -> int:
        """Return the bit that says whether a row has one of some levels. If `discreet`, servers cannot tell which."""
        draft = self._draft
        sources = [source for source in self._levels(variable) if discreet or source.level in levels]
        bits = [draft.linear(Form({source: float(source.level in levels) for source in sources}), is_bit=True)]
        for level, code in zip(variable.rare_levels, variable.rare_codes, strict=True):
            if discreet or level in levels:
                # No row has the code 2.
                gap = Form({Source("rare", variable.name): 1.0}, -code if level in levels else -2.0)
                # Were the decoys merged, the step that is left over would show the servers which level is meant.
                key = (frozenset(levels), level) if discreet else None
                below = [draft.is_negative((gap + sign * RARE_CODE_STEP / 2) * _CODE_GAIN, key) for sign in (-1, 1)]
                bits.append(draft.one_of(below[:1], but=below[1:]))
        return draft.one_of(bits)


def _has_text(expression: Expression) -> bool:
    """Return whether a sum has a text in it, which can only be a date."""
    match unwrapped(expression):
        case Chain(operands):
            return any(map(_has_text, operands))
        case Literal(str()):
            return True
    return False


def _is_one(chain: Chain) -> bool:
    return len(chain.operators) == 1 and chain.operators[0] in COMPARISONS


def _negation(comparison: Comparison) -> Comparison:
    return comparison._replace(operator=_OPPOSITES[comparison.operator])


def _matching_levels(variable: Variable, operator: str, values: list[float | str]) -> set[int]:
    """Return the levels for which a comparison with constants holds."""
    everything = set(range(len(variable.levels)))
    if operator in ("==", "!=", "in", "not in"):
        find = variable.level if variable.quantity else variable.known_level
        named = {level for level in map(find, values) if level is not None}
        return named if operator in ("==", "in") else everything - named
    *numbers, edge = map(as_number, (*variable.levels, values[0]))
    if edge is None or None in numbers or (variable.has_rare and not variable.quantity):
        raise InputError(
            f"The categories of {shown(variable.name)} have no known order, so {operator} cannot compare them.",
            remedy="List those that you want, as in stage in ['I', 'II'].",
        )
    return {level for level, number in enumerate(numbers) if _TESTS[operator](number or 0.0, edge)}
