"""Gives a formula's terms their columns.

A year and its square are nearly collinear, and would lose their digits in fixed point. So the workers get products of
*centred* numbers wherever those span the same model, and the client converts the estimates back.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....schemas.errors import InputError, NotPermittedError
from ....schemas.wording import phrase
from ...privacy.disclosure import MIN_GROUP_ROWS
from .factors import Categories, Factors
from .formulas import Formula, Term
from .numbers import MAX_DEGREE, Atom, Monomial, Numbers
from .syntax import Expression, Name, names_in, shown, unwrapped

INTERCEPT = "Intercept"
MAX_COLUMNS = 100
_MAX_CELLS = 1000


@dataclass(frozen=True)
class Design:
    """The columns of a model, without the intercept's."""

    places: tuple[int, ...]
    """Where each is in `Cohort.values`."""
    names: tuple[str, ...]
    """As statsmodels names them."""
    has_intercept: bool
    is_indicator: tuple[bool, ...]
    """Whether a column is 0 or 1 as the workers have it."""
    to_terms: np.ndarray
    """The matrix M that takes the workers' coefficients b to the user's, M b. Any intercept comes first in both."""


class _Column(NamedTuple):
    """A column as the user means it: the product of some bits and of a number."""

    name: str
    bits: tuple[int, ...] = ()
    number: Monomial = Monomial(())

    def times(self, other: "_Column") -> "_Column":
        atoms = self.number.atoms + other.number.atoms
        number = Monomial(atoms, self.number.coefficient * other.number.coefficient)
        return _Column(":".join(filter(None, [self.name, other.name])), self.bits + other.bits, number)

    def key(self, atoms: tuple[Atom, ...]) -> tuple[int, ...]:
        """Return the steps whose product is its bits times some centred atoms."""
        return (*sorted(set(self.bits)), *sorted(atom.step for atom in atoms))

    def expansion(self) -> dict[tuple[int, ...], float]:
        """Return it as multiples of such products."""
        atoms = self.number.atoms
        multiples: dict[tuple[int, ...], float] = defaultdict(float)
        for chosen in itertools.product([True, False], repeat=len(atoms)):
            parts = (atom.unit if is_chosen else atom.origin for atom, is_chosen in zip(atoms, chosen, strict=True))
            multiples[self.key(tuple(itertools.compress(atoms, chosen)))] += self.number.coefficient * math.prod(parts)
        return multiples


def _too_few(cell: str) -> NotPermittedError:
    return NotPermittedError(
        f"Under {MIN_GROUP_ROWS} of other people's rows have {cell}, which is too few for an estimate.",
        remedy=phrase("Leave out that term, join categories with a condition, or rule it out in {where}."),
    )


class Designer:
    """Adds a formula's columns to a draft, with the checks on its categories."""

    def __init__(self, numbers: Numbers, factors: Factors, limited: bool) -> None:
        self._numbers = numbers
        self._factors = factors
        self._draft = numbers.draft
        self._limited = limited

    def design(self, formula: Formula) -> Design:
        present = {frozenset(term) for term in formula.terms} | ({frozenset()} if formula.has_intercept else set())
        columns: list[_Column] = []
        for term in formula.terms:
            columns += itertools.islice(self._columns(term, present), MAX_COLUMNS + 1)
            if len(columns) > MAX_COLUMNS:
                raise InputError(f"A model may have {MAX_COLUMNS} coefficients beside its intercept.")
            if len(term) == 1 and all(map(self._factors.is_factor, term)):
                present.add(frozenset())  # without an intercept, the first factor's levels stand in for it
        if self._limited:
            self._check_cells(formula.terms)
        return self._centred(columns, formula.has_intercept)

    def _columns(self, term: Term, present: set[frozenset[Expression]]) -> Iterator[_Column]:
        """Yield a term's columns. A factor keeps its reference level if the term without it is not in the model."""
        codings = [self._coding(factor, frozenset(term) - {factor} in present) for factor in term]
        for reversed_parts in itertools.product(*reversed(codings)):  # the first factor changes fastest
            column = _Column("")
            for part in reversed(reversed_parts):
                column = column.times(part)
            if len(column.number.atoms) > MAX_DEGREE:
                raise InputError(f"{shown(column.name)} multiplies more than {MAX_DEGREE} numbers.")
            yield column

    def _coding(self, factor: Expression, drops_reference: bool) -> list[_Column]:
        if not self._factors.is_factor(factor):
            number = self._numbers.monomial(factor)
            if not number.atoms:
                raise InputError(f"{shown(factor)} is the same in all rows, so it cannot be a term.")
            return [_Column(str(factor), number=number)]
        categories = self._factors.categories(factor)
        if len(categories.levels) < 2:
            raise InputError(
                f"{shown(factor)} has only the category {shown(*categories.levels)} in the cohort.",
                remedy="Take it out of the formula.",
            )
        for bit in categories.known():
            self._draft.need(bit)
        columns = []
        for level, label in enumerate(categories.levels):
            error = InputError(
                f"No row of the cohort has {shown(label)} as {shown(factor)}.",
                remedy=phrase("Rule that category out in {where}, or leave out its cut point."),
            )
            if not self._limited:
                self._draft.refuse_none((categories.bit(level),), error)
            name = f"{factor}[T.{label}]" if drops_reference else f"{factor}[{label}]"
            columns.append(_Column(name, (categories.bit(level),)))
        return columns[drops_reference:]

    def _as_cells(self, factor: Expression) -> Categories | None:
        """Return a factor's categories. A column of just two numbers has them too."""
        inner = unwrapped(factor)
        has_two_values = isinstance(inner, Name) and len(self._numbers.variable(inner.name).levels) == 2
        return self._factors.categories(factor) if has_two_values or self._factors.is_factor(factor) else None

    def _cells(self, term: Term) -> Iterator[tuple[tuple[int, ...], str]]:
        """Yield each combination of a term's categories, as its bits and in words."""
        factors = list(filter(None, map(self._as_cells, term)))
        if math.prod(len(each.levels) for each in factors) > _MAX_CELLS:
            raise InputError(f"An interaction may have {_MAX_CELLS:,} combinations of categories.")
        for levels in itertools.product(*(range(len(each.levels)) for each in factors)) if factors else ():
            cell = list(zip(factors, levels, strict=True))
            words = " and ".join(f"{shown(each.levels[level])} as {shown(each.name)}" for each, level in cell)
            yield tuple(each.bit(level) for each, level in cell), words

    def check_outcomes(self, formula: Formula, event: int) -> None:
        """Refuse a model of only categories if one has a few events, or a few rows without one."""
        if any(self._as_cells(factor) is None for term in formula.terms for factor in term):
            return
        outcomes = (event, self._draft.opposite(event))
        for bits, words in (cell for term in formula.terms for cell in self._cells(term)):
            for outcome in outcomes:
                self._draft.refuse_few((*bits, outcome), _too_few(f"{words} and one of the two outcomes"))

    def _check_cells(self, terms: Sequence[Term]) -> None:
        """Refuse a model in which an estimate would describe a few of other people's rows."""
        for term in terms:
            for bits, words in self._cells(term):
                self._draft.refuse_none(bits, _too_few(words))
        # Together, I(age >= 50) and I(age > 50) describe those who are just 50.
        factors = dict.fromkeys(factor for term in terms for factor in term if self._factors.is_factor(factor))
        columns = {factor: {name.casefold() for name in names_in(factor)} for factor in factors}
        for pair in itertools.combinations(factors, 2):
            for bits, words in self._cells(pair) if columns[pair[0]] & columns[pair[1]] else ():
                self._draft.refuse_few(bits, _too_few(words))

    def _centred(self, columns: list[_Column], has_intercept: bool) -> Design:
        """Choose what the workers get for each column. It is centred if the model has all its lower-order parts."""
        first = int(has_intercept)
        to_basis = np.eye(first + len(columns))
        number_of: dict[tuple[int, ...], int] = {(): 0} if has_intercept else {}
        steps: dict[int, tuple[int, ...]] = {}
        for number, column in sorted(enumerate(columns, first), key=lambda each: len(each[1].number.atoms)):
            key = column.key(column.number.atoms)
            expansion = column.expansion()
            if all(part in number_of or part == key for part in expansion):
                steps[number] = key
                for part, multiple in expansion.items():
                    to_basis[number if part == key else number_of[part], number] = multiple
                number_of.setdefault(key, number)
            else:
                uncentred = [atom.uncentred() for atom in column.number.atoms]
                steps[number] = (*column.key(()), *(step for step, _ in uncentred))
                to_basis[number, number] = column.number.coefficient * math.prod(unit for _, unit in uncentred)
        if not (np.isfinite(to_basis).all() and (np.abs(to_basis.diagonal()) > 1e-150).all()):
            raise InputError("A term of the formula is too large or too small.", remedy="Write it in other units.")
        # Scaling the columns first keeps a power of a large number from swamping the others.
        units = to_basis.diagonal()
        return Design(
            places=tuple(self._draft.output(*steps[number]) for number in sorted(steps)),
            names=tuple(column.name for column in columns),
            has_intercept=has_intercept,
            is_indicator=tuple(not column.number.atoms for column in columns),
            to_terms=np.linalg.inv(to_basis / units) / units[:, None],
        )
