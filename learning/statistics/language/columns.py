"""What an analysis can ask for when it is planned: numbers, categories, events and a model's columns."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ....schemas.errors import InputError, NotPermittedError, WarifuError
from ....schemas.jobs import ReleasePolicy
from ....schemas.wording import option, phrase
from ...privacy.disclosure import MIN_GROUP_ROWS
from ..recipes import FINE, Recipe
from .conditions import Conditions, is_condition
from .designs import Design, Designer
from .drafts import Draft, Form, Reads, Source, linked
from .factors import Factors
from .formulas import Formula
from .numbers import Numbers
from .syntax import Chain, Expression, Literal, Name, parse, shown, unwrapped
from .variables import Link, Variable, Variables, as_number


class Measure(NamedTuple):
    """A number in `Cohort.values`. In the user's units it is origin + unit * value."""

    place: int
    origin: float
    unit: float
    tolerance: float = 0.0
    """Of a fine number, how far apart the values can be for equal numbers. It is in the values' units."""

    def decode(self, value: float) -> float:
        """Return a value in the user's units, without any digits that only rounding has given it."""
        number = float(self.origin + self.unit * value)
        error = abs(self.unit) * self.tolerance
        if not error:
            return number
        finest = math.ceil(-math.log10(error))
        shortened = (round(number, decimals) for decimals in range(min(finest, 0), finest + 1))
        return next(each for each in shortened if abs(each - number) <= error) + 0.0


class Factor(NamedTuple):
    """Categories in `Cohort.values`, with a bit for each. A row that lacks the value has none set."""

    name: str
    levels: tuple[str, ...]
    places: tuple[int, ...]
    has_gaps: bool = False
    """Whether a row of the cohort may have no level."""


class Event(NamedTuple):
    """An outcome of 0 or 1 in `Cohort.values`."""

    place: int
    words: str
    """What counts as the event, such as "status == 'dead'"."""


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Name the option that an error in an expression is about."""
    try:
        yield
    except InputError as error:
        raise InputError(phrase("In {}: {}", option(field), error.cause), field=field, remedy=error.remedy) from None


def few_matches(link: Link) -> NotPermittedError:
    """Return the error for a cohort that rests on too few rows of a joined table."""
    cause = f"Under {MIN_GROUP_ROWS} of the cohort's rows have a match in {link.table}, or none has."
    return NotPermittedError(cause, field="where", remedy=phrase("Widen {where}."))


def _equality(variable: Variable, value: float) -> Expression:
    return Chain((Name(variable.name), Literal(value, f"{value:g}")), ("==",))


class Columns:
    """The values of one analysis. Each method adds some, and returns their places in `Cohort.values`.

    A row that lacks a value is left out of the cohort, unless that value is asked for as `optional`.
    """

    def __init__(self, variables: Variables, reads: Reads, where: str, rows: int, policy: ReleasePolicy) -> None:
        self.variables = variables
        self.rows = rows
        """How many all tables have together, which is public."""
        self.policy = policy
        self.draft = Draft(reads)
        self._numbers = Numbers(self.draft, variables)
        self._conditions = Conditions(self._numbers)
        with blaming("where"):
            condition = parse(where) if where.strip() else None
            self._selected = None if condition is None else self._conditions.holds(condition)
        inner = [side for side, link in enumerate(variables.links, 1) if not link.is_left]
        if flags := [self.draft.linear(Form({linked(side): 1.0}), is_bit=True) for side in inner]:
            self._selected = self.draft.all_of(flags if self._selected is None else [self._selected, *flags])
        for side, link in enumerate(variables.links, 1):
            if link.needs_matches and link.is_left:
                self.draft.refuse_none((self.draft.linear(Form({linked(side): 1.0}), is_bit=True),), few_matches(link))
        self._factors = Factors(self._numbers, self._conditions, condition)

    def finish(self) -> Recipe:
        """Return the recipe for all that has been asked for."""
        return self.draft.finish(self._selected)

    def expression(self, text: str) -> Expression:
        """Read an option's value, which is a column's name as it stands, or else an expression."""
        return Name(text) if self.variables.has(text) else parse(text)

    def variable(self, name: str) -> Variable:
        return self._numbers.variable(name)

    # Numbers.

    def read_all_digits(self) -> None:
        """Have the numbers that follow rounded without bias, at a further cost. A nearly exact fit needs that."""
        self._numbers.reads_all_digits = True

    def number(self, expression: Expression) -> Measure:
        """Return any number, roughly standardised."""
        monomial = self._numbers.monomial(expression)
        if len(monomial.atoms) == 1:
            (atom,) = monomial.atoms
            scale = monomial.coefficient
            return Measure(self.draft.output(atom.step), scale * atom.origin, scale * atom.unit)
        if not monomial.atoms:
            raise InputError(f"{shown(expression)} is the same in all rows.")
        steps, units = zip(*(atom.uncentred() for atom in monomial.atoms), strict=True)
        return Measure(self.draft.output(*steps), 0.0, monomial.coefficient * math.prod(units))

    def fine(self, expression: Expression, optional: bool = False) -> Measure:
        """Return a column or a sum of columns with all its stored digits, to sort by. No value is beyond ±2^27.

        One column's values are within ±2^25. An `optional` column's are 0 where it is missing.
        """
        form = self._numbers.form(expression)
        scale = self._numbers.scale(form)
        if not optional:
            self._numbers.need(form)
        unit = scale.unit / FINE
        place = self.draft.output(self._numbers.scaled(form - scale.origin, unit))
        return Measure(place, scale.origin, unit, scale.tolerance / unit)

    def has_value(self, expression: Expression) -> int:
        """Return the bit that says whether every column of a sum has a value."""
        return self.draft.output(self.draft.all_of(self._numbers.known(self._numbers.form(expression))))

    def standardised(self, name: str, origin: float, unit: float) -> int:
        """Return (column - origin) / unit, which is optional, and 0 where the column is missing."""
        variable = self.variable(name)
        form = self._numbers.column(variable) - origin
        remainders = self._numbers.scale(form).unit > 4 * unit
        if variable.has_gaps:
            form += Form({Source("missing", variable.name): -form.constant})
        return self.draft.output(self.draft.linear(form / unit, remainders))

    def unscaled(self, expression: Expression) -> int:
        """Return a number in the user's own units, such as a count or an offset."""
        return self.draft.output(*self._numbers.unscaled(expression))

    def stored_unit(self, expression: Expression) -> float:
        """Return roughly the spread of a column, or of a sum of columns, as the cards give it."""
        return self._numbers.scale(self._numbers.form(expression)).unit

    def refuse_negative(self, expression: Expression, error: WarifuError) -> None:
        """Refuse an exact analysis if a column, or a sum of columns, is negative in a row of the cohort."""
        form = self._numbers.form(expression)
        self.draft.refuse_any(self._numbers.is_below(form), error, form)

    # Categories.

    def is_known(self, name: str) -> int:
        """Return the bit that says whether a column has a value."""
        return self.draft.output(self._conditions.is_known(self.variable(name)))

    def is_missing(self, name: str) -> int:
        return self.draft.output(self.draft.opposite(self._conditions.is_known(self.variable(name))))

    def is_level(self, name: str, label: str) -> int:
        """Return the bit that says whether a column has this category or code. It is never set if no table has that."""
        return self.draft.output(self._has_level(name, label))

    def look_for(self, name: str, rare_codes: Mapping[str, float]) -> None:
        """Let `is_level` find these categories by their codes, even if they are too rare for any card to name."""
        variable = self.variable(name)
        if variable.has_rare and not variable.quantity:
            unnamed = {label: code for label, code in rare_codes.items() if variable.level(label) is None}
            self.draft.reads.unnamed.setdefault(variable.name, {}).update(unnamed)

    def _has_level(self, name: str, label: str) -> int:
        variable = self.variable(name)
        level = variable.level(label)
        number = as_number(label)
        if level is None and variable.quantity and number is not None:
            return self._conditions.holds(_equality(variable, number))
        if level is None and (code := self.draft.reads.unnamed.get(variable.name, {}).get(label)):
            level = len(variable.levels)
            variable = variable.replace(levels=(*variable.levels, label), rare_levels=(level,), rare_codes=(code,))
        return self._conditions.is_among(variable, [] if level is None else [level], level is None)

    def need(self, name: str, labels: Sequence[str] = ()) -> None:
        """Leave out the rows that lack a column, or that have none of these categories in it."""
        bits = [self._has_level(name, label) for label in labels]
        self.draft.need(self.draft.any_of(bits) if bits else self._conditions.is_known(self.variable(name)))

    def refuse_few(self, places: tuple[int, ...], error: WarifuError) -> None:
        """Refuse an exact analysis if just 1 to 4 of other people's rows have the bits at all these places."""
        if self.policy.limited:
            self.draft.refuse_few(tuple(step for place in places for step in self.draft.factors_at(place)), error)

    def is_factor(self, expression: Expression) -> bool:
        """Return whether an expression has categories and is no number."""
        return self._factors.is_factor(expression)

    def factor(self, expression: Expression, optional: bool = False) -> Factor:
        """Return an expression as categories, less those that the filter rules out. A level may have no row."""
        categories = self._factors.categories(expression)
        has_gaps = optional and (is_condition(expression) or bool(categories.known()))
        for bit in () if optional else categories.known():
            self.draft.need(bit)
        places = tuple(self.draft.output(categories.bit(level)) for level in range(len(categories.levels)))
        return Factor(categories.name, categories.levels, places, has_gaps)

    def is_binary(self, expression: Expression) -> bool:
        """Return whether an expression is a condition, or a column with two values."""
        inner = unwrapped(expression)
        return len(self.variable(inner.name).levels) == 2 if isinstance(inner, Name) else is_condition(inner)

    def event(self, expression: Expression) -> Event:
        """Return a condition, or a column with two values. Of those the later is the event, as of 0 and 1."""
        inner = unwrapped(expression)
        if isinstance(inner, Name):
            return self._event_of(self.variable(inner.name))
        does_not, happens = self._conditions.outcomes(inner)
        self.draft.need(self.draft.one_of([happens, does_not]))
        return Event(self.draft.output(happens), str(inner))

    def _event_of(self, variable: Variable) -> Event:
        draft, conditions = self.draft, self._conditions
        error = InputError(
            f"Column {shown(variable.name)} does not have just two values, so it is unclear which rows are events.",
            remedy=f'Write a condition in its place, such as "{variable.name} == ..." with the event\'s value.',
        )
        if len(variable.levels) > 2 or (len(variable.levels) < 2 and not variable.quantity):
            raise error
        if len(variable.levels) == 2:
            first, later = (conditions.is_among(variable, [level], discreet=False) for level in (0, 1))
            label = variable.levels[1]
        else:
            first, later = (conditions.holds(_equality(variable, value)) for value in (0.0, 1.0))
            label = "1"
        if variable.has_gaps:
            draft.need(conditions.is_known(variable))
        if variable.has_rare or len(variable.levels) < 2:
            draft.refuse_any(draft.opposite(draft.one_of([first, later])), error)
        return Event(draft.output(later), f"{variable.name} == {shown(label) if as_number(label) is None else label}")

    # Models.

    def design(self, formula: Formula, event: int | None = None) -> Design:
        """Return a model's columns. A model that absorbs any constant, as Cox's does, asks for an intercept.

        `event` is the place of an outcome of 0 or 1, whose counts by category the estimates could give back.
        """
        designer = Designer(self._numbers, self._factors, self.policy.limited)
        design = designer.design(formula)
        if event is not None and self.policy.limited:
            designer.check_outcomes(formula, *self.draft.factors_at(event))
        return design
