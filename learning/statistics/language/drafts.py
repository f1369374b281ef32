"""A recipe while it is written, and the forms from which each table's secret follows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Literal, NamedTuple

from ....schemas.errors import InputError, WarifuError
from ..recipes import MAX_SIZE, MAX_STEPS, Below, Linear, Product, Recipe, Step, Sum
from .variables import Variable

_MAX_ASKED_TERMS = 200_000
"""Bounds the work of planning, in which the same form may be asked for many times."""
_MAX_CAUSES = 4


class Source(NamedTuple):
    """Something that a table stores of a column.

    value            (number - origin) / unit in the pool's scaling, or 0 where it is missing
    remainder        the digits of that beyond 16 fractional bits
    missing          1 where the number is missing
    level            1 for the category of this number
    is_rare          1 for a category that the table's card does not name
    rare, rare_rest  the code of such a category, with its remainder
    site             1 in the table of this number. Nothing is stored for it
    linked           1 in a row that has a match in the joined table of this number. It is no column's
    """

    kind: Literal["value", "remainder", "missing", "level", "is_rare", "rare", "rare_rest", "site", "linked"]
    variable: str
    level: int = 0


def linked(side: int) -> Source:
    """Return the flag of a joined table."""
    return Source("linked", "", side)


@dataclass(frozen=True)
class Form:
    """A constant plus multiples of sources. A multiple of zero stays, since its absence would tell the servers."""

    multiples: Mapping[Source, float] = field(default_factory=dict)
    constant: float = 0.0

    def __add__(self, other: "Form | float") -> "Form":
        if not isinstance(other, Form):
            return Form(self.multiples, self.constant + other)
        multiples = dict(self.multiples)
        for source, multiple in other.multiples.items():
            multiples[source] = multiples.get(source, 0.0) + multiple
        return Form(multiples, self.constant + other.constant)

    def __mul__(self, factor: float) -> "Form":
        return Form({source: each * factor for source, each in self.multiples.items()}, self.constant * factor)

    def __truediv__(self, divisor: float) -> "Form":
        return Form({source: each / divisor for source, each in self.multiples.items()}, self.constant / divisor)

    def __sub__(self, other: "Form | float") -> "Form":
        return self + other * -1


@dataclass
class Reads:
    """What all the analyses of a job read of each table."""

    sources: dict[Source, int] = field(default_factory=dict)
    """Each one's place among the job's stored columns."""
    variables: dict[str, Variable] = field(default_factory=dict)
    """By the names that the sources have."""
    forms: list[tuple[Form, tuple[Source, ...]]] = field(default_factory=list)
    """For each linear step, its form and the stored columns that it has a factor for."""
    unnamed: dict[str, dict[str, float]] = field(default_factory=dict)
    """For some columns, categories that no card names and that the job looks for, with their codes."""

    def side_of(self, source: Source) -> int:
        """Return the number of the joined table that a source comes from, or 0."""
        return source.level if source.kind == "linked" else self.variables[source.variable].side


class Draft:
    """One analysis's steps so far. A step that is asked for twice is computed once."""

    def __init__(self, reads: Reads) -> None:
        self.reads = reads
        self.notes: dict[str, None] = {}
        self._steps: list[Step] = []
        self._numbers: dict[object, int] = {}
        self._terms = 0
        self._needed: dict[int, None] = {}
        self._outputs: dict[tuple[int, ...], int] = {}
        self._faults: dict[object, dict[int, WarifuError]] = {}
        """The bits behind each flag."""
        self._levels: dict[tuple[int, ...], WarifuError] = {}
        self._cells: dict[tuple[int, ...], WarifuError] = {}

    # Steps. Each method returns its step's number.

    def add(self, step: Step, key: object = None) -> int:
        """Append a step, unless there is an equal one. A `key` tells steps apart whose secrets differ."""
        if (step, key) not in self._numbers:
            if len(self._steps) == MAX_STEPS:
                raise _too_large()
            self._numbers[step, key] = len(self._steps)
            self._steps.append(step)
        return self._numbers[step, key]

    def linear(self, form: Form, remainders: bool = False, is_bit: bool = False, key: object = None) -> int:
        """Compute a form, with all the digits that are stored if it needs the `remainders`."""
        self._terms += len(form.multiples) + 1
        if self._terms > _MAX_ASKED_TERMS:
            raise _too_large()
        form = self._with_flags(form)
        stored = tuple(dict.fromkeys(each for source in form.multiples for each in self._stored(source, remainders)))
        places = tuple(self.reads.sources.setdefault(source, len(self.reads.sources)) for source in stored)
        count = len(self._steps)
        number = self.add(Linear(sources=places, is_bit=is_bit), (*form.multiples.items(), form.constant, key))
        if number == count:
            self.reads.forms.append((form, stored))
        return number

    def _with_flags(self, form: Form) -> Form:
        """Return a form in which a joined table's numbers are missing where a row has no match there."""
        if not any(source.kind != "linked" and self.reads.side_of(source) for source in form.multiples):
            return form
        result = Form(constant=form.constant)
        for source, multiple in form.multiples.items():
            variable = self.reads.variables.get(source.variable)
            part = Form({source: 1.0})
            if variable and variable.side:
                unmatched = Form({linked(variable.side): -1.0}, 1.0)
                if variable.is_flag:
                    part = unmatched if (source.kind, source.level) == ("level", 0) else unmatched * -1 + 1
                elif source.kind == "missing":
                    part += unmatched
            result += part * multiple
        return result

    def _stored(self, source: Source, remainders: bool) -> list[Source]:
        """Return the stored columns that a source is computed from."""
        if source.kind == "site":
            return []
        if source.kind == "rare":
            return [source, source._replace(kind="rare_rest")]
        if source.kind != "value":
            return [source]
        variable = self.reads.variables[source.variable]
        further = [source._replace(kind="remainder")] if remainders else []
        further += [linked(variable.side)] if variable.side else []  # in which its shift is, so that no match gives 0
        return [source, *further, *([source._replace(kind="missing")] if variable.has_gaps else [])]

    def is_negative(self, form: Form, key: object = None) -> int:
        return self.add(Below(of=self.linear(form, remainders=True, key=key)))

    def product(self, factors: Iterable[int]) -> int:
        def times(left: int, right: int) -> int:
            is_bit = self._steps[left].is_bit and self._steps[right].is_bit
            return self.add(Product(left=left, right=right, is_bit=is_bit))

        return reduce(times, factors)

    def all_of(self, bits: Iterable[int]) -> int:
        """Multiply bits in pairs, which takes fewer rounds than one after another."""
        bits = list(dict.fromkeys(bits)) or [self.linear(Form(constant=1), is_bit=True)]
        while len(bits) > 1:
            bits = [self.product(bits[start : start + 2]) for start in range(0, len(bits), 2)]
        return bits[0]

    def any_of(self, bits: Iterable[int]) -> int:
        return self.opposite(self.all_of(map(self.opposite, bits)))

    def one_of(self, bits: Iterable[int], but: Iterable[int] = ()) -> int:
        """Add bits of which at most one is set, and subtract some that can be set only then."""
        plus, minus = tuple(bits), tuple(but)
        return plus[0] if len(plus) == 1 and not minus else self.add(Sum(plus=plus, minus=minus, is_bit=True))

    def opposite(self, bit: int) -> int:
        return self.add(Sum(minus=(bit,), constant=1, is_bit=True))

    # What the analysis gets. Several steps stand for their product.

    def need(self, bit: int) -> None:
        """Leave out the rows in which this bit is not set, as incomplete."""
        self._needed[bit] = None

    def output(self, *factors: int) -> int:
        """Return the place of a value in `Cohort.values`."""
        return self._outputs.setdefault(factors, len(self._outputs))

    def factors_at(self, place: int) -> tuple[int, ...]:
        """Return the steps whose product is the value at a place."""
        return list(self._outputs)[place]

    def refuse_any(self, bit: int, error: WarifuError, about: Form | None = None) -> None:
        """Refuse the analysis if a row of the cohort has this bit.

        Faults `about` the same columns share a flag. With one each, log(x - 1), log(x - 2)... would find the minimum.
        """
        self._faults.setdefault(frozenset(about.multiples) if about else bit, {}).setdefault(bit, error)

    def refuse_none(self, bits: tuple[int, ...], error: WarifuError) -> None:
        """Refuse the analysis if no row of the cohort has all these bits, or just 1 to 4 of other people's.

        One flag stands for both, since their difference could be a fact about one person.
        """
        self._levels.setdefault(bits, error)

    def refuse_few(self, bits: tuple[int, ...], error: WarifuError) -> None:
        """Refuse the analysis if just 1 to 4 of other people's rows in the cohort have all these bits."""
        self._cells.setdefault(bits, error)

    @property
    def errors(self) -> list[WarifuError]:
        """What each of the recipe's faults, levels and cells means."""
        return [
            *(_either(list(each.values())) for each in self._faults.values()),
            *self._levels.values(),
            *self._cells.values(),
        ]

    def finish(self, selected: int | None) -> Recipe:
        """Return the recipe, given the bit that says whether a row passes the filter."""
        conditions = [*([] if selected is None else [selected]), *self._needed]
        included = self.all_of(conditions)

        def in_cohort(factors: tuple[int, ...]) -> int:
            # Each factor is zeroed first, so that a far value outside the cohort cannot make a product overflow.
            return self.product(self.product([included, each]) if conditions else each for each in factors)

        any_fault = [(self.any_of(bits) if len(bits) > 1 else next(iter(bits)),) for bits in self._faults.values()]
        outputs, faults, levels, cells = (
            tuple(map(in_cohort, each)) for each in (self._outputs, any_fault, self._levels, self._cells)
        )
        recipe = Recipe(
            selected=self.all_of([]) if selected is None else selected,
            included=included,
            outputs=outputs,
            faults=faults,
            levels=levels,
            cells=cells,
            steps=tuple(self._steps),
        )
        if recipe.size > MAX_SIZE:
            raise _too_large()
        return recipe


def _either(errors: list[WarifuError]) -> WarifuError:
    first = errors[0]
    if len(errors) == 1:
        return first
    causes = " Or: ".join(error.cause for error in errors[:_MAX_CAUSES])
    return type(first)(causes, field=first.field, remedy=first.remedy)


def _too_large() -> InputError:
    return InputError("The analysis is too large.", remedy="Use fewer terms, categories or conditions.")
