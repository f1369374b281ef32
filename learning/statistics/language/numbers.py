"""Reads an expression as a number: a sum of multiples of columns, its logarithm or root, or a product of those."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import reduce
from typing import NamedTuple

from ....schemas.errors import InputError
from ....schemas.wording import phrase
from ..recipes import FINE, Below, Log, Root, Sum
from .drafts import Draft, Form, Source
from .syntax import Call, Chain, Expression, Literal, Name, Prefixed, shown, unwrapped
from .variables import Variable, Variables

MAX_SUMMED_COLUMNS = 4
MAX_DEGREE = 6

_LOG_BASES = {"log": math.e, "ln": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}
_LOGICAL = {"true": 1.0, "false": 0.0}
_MAX_CONSTANT = 1e100
_MIN_STEPS_PER_SPREAD = 1024
_ROUNDING = 2.0**-26
"""Four last places of a fine value. Truncation and the rounded shift move one by under two."""
_SUM_GAIN = 16
"""A difference of two columns may vary far less than either, so it is magnified."""


class Scale(NamedTuple):
    """How a sum of columns varies, in the user's units."""

    origin: float
    unit: float
    typical: float
    """A power of two times the unit."""
    tolerance: float
    """Values that are equal differ by less than this as they are computed, also between tables."""


class Atom(NamedTuple):
    """A number that the workers compute in one piece. In the user's units it is origin + unit * its step's value."""

    step: int
    origin: float
    unit: float
    uncentred: Callable[[], tuple[int, float]]
    """Adds a step whose origin is zero, and returns it with its unit."""


@dataclass(frozen=True)
class Monomial:
    """A constant times a product of atoms."""

    atoms: tuple[Atom, ...]
    coefficient: float = 1.0


def _power_of_two_near(value: float) -> float:
    return 2.0 ** round(math.log2(value))


class Numbers:
    """Adds the steps for numbers to a draft."""

    def __init__(self, draft: Draft, variables: Variables) -> None:
        self.draft = draft
        self.variables = variables
        self.reads_all_digits = False
        """Whether every number is read with its remainder, and is therefore rounded by chance and without bias."""

    def variable(self, name: str) -> Variable:
        """Return a column, and note that the job reads it."""
        variable = self.variables.find(name)
        return self.draft.reads.variables.setdefault(variable.name, variable)

    # Sums of columns.

    def column(self, variable: Variable) -> Form:
        """Return a column in the user's units. Where it is missing, that is its origin."""
        if not variable.quantity:
            raise InputError(f"Column {shown(variable.name)} holds categories, not numbers.")
        return Form({Source("value", variable.name): variable.quantity.unit}, variable.quantity.origin)

    def form(self, expression: Expression) -> Form:
        """Return a sum of multiples of columns in the user's units, or refuse any other expression."""
        form = self._form_or_none(expression)
        if form is None:
            raise InputError(
                f"{shown(expression)} is not a column, a number, or a sum of multiples of columns.",
                remedy="Only those can be compared, cut, or put into log or sqrt.",
            )
        return form

    def _form_or_none(self, expression: Expression) -> Form | None:
        form = self._unchecked_form(unwrapped(expression))
        sizes = [] if form is None else [abs(each) for each in (form.constant, *form.multiples.values())]
        if not all(size < _MAX_CONSTANT for size in sizes) or any(size < 1 / _MAX_CONSTANT for size in sizes[1:]):
            raise InputError(f"{shown(expression)} is too large, or a column cancels out of it.")
        return form

    def _unchecked_form(self, expression: Expression) -> Form | None:
        match expression:
            case Name(name) if name.casefold() in _LOGICAL and not self.variables.has(name):
                return Form(constant=_LOGICAL[name.casefold()])
            case Name(name):
                return self.column(self.variable(name))
            case Literal(float(value)):
                return Form(constant=value)
            case Literal(str(text)):
                return Form(constant=_days(text))
            case Prefixed("-" | "+" as sign, operand):
                form = self._form_or_none(operand)
                return form and form * (-1 if sign == "-" else 1)
            case Chain(operands, operators) if operators[0] in ("+", "-", "*", "/"):
                total = self._form_or_none(operands[0])
                for operator, operand in expression.links():
                    other = self._form_or_none(operand)
                    total = total and other and _combined(total, operator, other, expression)
                return total
        return None

    def columns_of(self, form: Form) -> list[Variable]:
        return [self.draft.reads.variables[source.variable] for source in form.multiples]

    def scale(self, form: Form) -> Scale:
        """Return how a form varies, or refuse one that the stored digits cannot tell apart."""
        variables = self.columns_of(form)
        if not 1 <= len(variables) <= MAX_SUMMED_COLUMNS:
            raise InputError(f"A sum, or a comparison, must have 1 to {MAX_SUMMED_COLUMNS} columns.")
        sizes = [abs(multiple) for multiple in form.multiples.values()]
        unit = max(sizes)
        # A factor that is no power of two is rounded, and far values magnify that.
        is_exact = all(math.frexp(size / unit)[0] == 0.5 for size in sizes)
        tolerance = unit * (_ROUNDING * len(sizes) if is_exact else 32 * _ROUNDING)
        typical = 0.0
        for variable, size in zip(variables, sizes, strict=True):
            quantity = variable.quantity
            assert quantity
            typical = max(typical, size * quantity.typical / quantity.unit)
            if not quantity.has_remainders:
                tolerance += size * 2.0**-16
                self.draft.notes[
                    f"A table has only about five digits of {shown(variable.name)}, so values within "
                    f"{quantity.unit * 2.0**-16:.1g} of each other count as equal."
                ] = None
        if typical < _MIN_STEPS_PER_SPREAD * tolerance:
            raise InputError(
                f"Column {shown(variables[0].name)} has values so far out that they squeeze the others.",
                remedy=phrase("Its owner must correct them, or add it again with their mark as {missing}."),
            )
        typical /= _SUM_GAIN if len(variables) > 1 else 1
        return Scale(form.constant, unit, unit * max(_power_of_two_near(typical / unit), 1 / FINE), tolerance)

    def known(self, form: Form) -> list[int]:
        """Return a bit for each column of a form that has gaps, which is set where it has a value."""
        gaps = [Source("missing", variable.name) for variable in self.columns_of(form) if variable.has_gaps]
        return [self.draft.linear(Form({source: -1}, 1), is_bit=True) for source in gaps]

    def need(self, form: Form) -> None:
        """Leave out the rows that lack a column of a form."""
        for bit in self.known(form):
            self.draft.need(bit)

    def is_below(self, form: Form, or_equal: bool = False) -> int:
        """Return the bit that says whether a form is below zero. A value on the boundary counts as exactly there."""
        scale = self.scale(form)
        edge = scale.tolerance / (2 if or_equal else -2)  # only one side has been rounded
        fine = (form - edge) / scale.unit * FINE
        beyond_all = FINE * (MAX_SUMMED_COLUMNS + 0.5) * FINE
        return self.draft.is_negative(Form(fine.multiples, max(-beyond_all, min(fine.constant, beyond_all))))

    def scaled(self, form: Form, unit: float) -> int:
        """Return the step for a form in this unit. The remainders are read only where they can matter."""
        return self.draft.linear(form / unit, remainders=self.reads_all_digits or self.scale(form).unit > 4 * unit)

    # Products of atoms.

    def monomial(self, expression: Expression) -> Monomial:
        """Return any number that can be a term. Rows that lack one of its columns are left out."""
        expression = unwrapped(expression)
        if form := self._form_or_none(expression):
            return Monomial((self._plain(form),)) if form.multiples else Monomial((), form.constant)
        match expression:
            case Call(name, (argument,), ()) if (function := name.rpartition(".")[2]) in _LOG_BASES:
                logarithm = self._logarithm(self.form(argument) + (function == "log1p"), expression)
                return Monomial((logarithm,), 1 / math.log(_LOG_BASES[function]))
            case Call("sqrt" | "np.sqrt", (argument,), ()) | Chain((argument, Literal(0.5)), ("**",)):
                return Monomial((self._root(self.form(argument), expression),))
            case Chain((base, Literal(float(power))), ("**",)) if power in range(1, MAX_DEGREE + 1):
                return _product([self.monomial(base)] * int(power), expression)
            case Prefixed("-", operand):
                return _product([Monomial((), -1), self.monomial(operand)], expression)
            case Chain(operands, ("*" | "/", *_)):
                factors = [self._factor(operator, operand) for operator, operand in expression.links()]
                return _product([self.monomial(operands[0]), *factors], expression)
        raise InputError(
            f"{shown(expression)} is not a number that warifu can compute.",
            remedy=f"Use sums of columns, log, log2, log10, log1p, sqrt, products, and powers up to {MAX_DEGREE}.",
        )

    def _factor(self, operator: str, operand: Expression) -> Monomial:
        factor = self.monomial(operand)
        if operator == "*":
            return factor
        if factor.atoms or not factor.coefficient:
            raise InputError(
                f"warifu cannot divide by {shown(operand)}.",
                remedy="Divide by a number other than 0. Or use the logarithms of both as terms.",
            )
        return Monomial((), 1 / factor.coefficient)

    def _plain(self, form: Form) -> Atom:
        scale = self.scale(form)
        self.need(form)
        size = scale.typical * _power_of_two_near(max(abs(scale.origin) / scale.typical, 1))
        centred = self.scaled(form - scale.origin, scale.typical)
        return Atom(centred, scale.origin, scale.typical, lambda: (self.scaled(form, size), size))

    def _argument(self, form: Form) -> tuple[int, float, float]:
        """Return the step for a function's argument, the unit of that, and its tolerance."""
        scale = self.scale(form)
        self.need(form)
        unit = scale.unit * _power_of_two_near(max(1, abs(scale.origin) / scale.unit / 256)) / FINE
        return self.draft.linear(form / unit, remainders=True), unit, max(scale.tolerance / unit, 2.0**-13)

    def _logarithm(self, form: Form, expression: Expression) -> Atom:
        draft = self.draft
        argument, unit, tolerance = self._argument(form)
        low = 4 * _power_of_two_near(tolerance)
        is_low = draft.add(Below(of=argument, edge=low))
        error = InputError(
            f"{shown(expression)} is the log of zero or less in some rows, or of a value under {low * unit:.1g}.",
            remedy=phrase("Leave those rows out with {where}, or add a constant inside the logarithm."),
        )
        draft.refuse_any(is_low, error, form)
        # Such a row takes the logarithm of FINE, so that one outside the cohort does no harm.
        stand_in = draft.product([is_low, draft.linear(Form(constant=FINE))])
        safe = draft.add(Sum(plus=(argument, stand_in), minus=(draft.product([is_low, argument]),)))
        middle = max(form.constant, self.scale(form).typical)
        return self._shifted(draft.add(Log(of=safe, low=low)), math.log(unit), 1.0, math.log(middle))

    def _root(self, form: Form, expression: Expression) -> Atom:
        draft = self.draft
        argument, unit, tolerance = self._argument(form)
        error = InputError(
            f"{shown(expression)} is the root of a negative number in some rows.",
            remedy=phrase("Leave those rows out with {where}."),
        )
        draft.refuse_any(draft.add(Below(of=argument, edge=-tolerance)), error, form)
        is_zero = draft.add(Below(of=argument, edge=tolerance))
        root = draft.add(Root(of=draft.product([draft.opposite(is_zero), argument])))
        return self._shifted(root, 0.0, math.sqrt(unit * FINE), math.sqrt(max(form.constant, 0)))

    def _shifted(self, step: int, origin: float, unit: float, middle: float) -> Atom:
        """Return the atom for origin + unit * a step's value, centred near `middle`."""

        def centred_at(centre: float) -> int:
            return self.draft.add(Sum(plus=(step, self.draft.linear(Form(constant=(origin - centre) / unit)))))

        middle = origin + unit * round((middle - origin) / unit * FINE) / FINE  # so that the shift is held exactly
        return Atom(centred_at(middle), middle, unit, lambda: (centred_at(0), unit))

    def unscaled(self, expression: Expression) -> tuple[int, ...]:
        """Return the steps whose product is a number in the user's own units."""
        form = self._form_or_none(expression)
        if form and form.multiples:
            self.need(form)
            return (self.scaled(form, 1),)
        monomial = self.monomial(expression)
        steps = [atom.uncentred() for atom in monomial.atoms]
        multiple = monomial.coefficient * math.prod(unit for _, unit in steps)
        factor = [] if multiple == 1 and steps else [self.draft.linear(Form(constant=multiple))]
        return *(step for step, _ in steps), *factor


def _combined(left: Form, operator: str, right: Form, expression: Expression) -> Form | None:
    """Apply an arithmetic operator, or return None if the result is not a form."""
    if operator in "+-":
        return left + right if operator == "+" else left - right
    if right.multiples:
        return right * left.constant if operator == "*" and not left.multiples else None
    if operator == "/" and not right.constant:
        raise InputError(f"{shown(expression)} divides by zero.")
    return left * right.constant if operator == "*" else left / right.constant


def _product(factors: list[Monomial], expression: Expression) -> Monomial:
    atoms = reduce(tuple.__add__, (factor.atoms for factor in factors))
    coefficient = math.prod(factor.coefficient for factor in factors)
    if len(atoms) > MAX_DEGREE:
        raise InputError(f"{shown(expression)} multiplies more than {MAX_DEGREE} numbers.")
    if not 1 / _MAX_CONSTANT < abs(coefficient) < _MAX_CONSTANT:
        raise InputError(f"{shown(expression)} is zero, or too large.")
    return Monomial(atoms, coefficient)


def _days(text: str) -> float:
    """Return a date as the days since 1970."""
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return float((date.fromisoformat(text) - date(1970, 1, 1)).days)
    except ValueError:
        pass
    raise InputError(
        f"{shown(text)} is text, where a number is needed.",
        remedy="Write a number without quotes, and a date like '2024-01-31'.",
    )
