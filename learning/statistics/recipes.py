"""A recipe: how the workers compute an analysis's values from each row's stored columns.

It is a list of steps, each of which gives one value for every row. It holds no name and no constant of the user's. A
`Linear` step takes its factors and its shift from a secret that comes with each table. That one step converts from the
table's own scaling, subtracts a filter's threshold, and picks categories.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ...schemas.errors import InputError
from ...schemas.wire import Index, Record
from ...sharing import ops
from ...sharing.ops import Array

FINE = 4096
"""A fine value is a standardised one times this, and so has 28 fractional bits."""
MAX_FACTOR = float(FINE)
MAX_VALUE = 2.0**27
"""No linear step gives more, whatever the rows."""
MAX_STEPS = 4000
MAX_SIZE = 30_000
"""Of all steps' inputs, and of what is done with their values."""

_MAX_ARGUMENT = 2.0**26
_ROOT_OF_FINE = 64
_BIT_BOUND = 1.001

_Indices = Annotated[tuple[Index, ...], Field(max_length=MAX_STEPS)]


class _Step(Record):
    is_bit: bool = False
    """Whether its value is 0 or 1."""

    @property
    def inputs(self) -> tuple[int, ...]:
        """The earlier steps that it reads."""
        return ()

    @property
    def work(self) -> int:
        """Roughly how many words the dealer sends for a row."""
        return 3


class Linear(_Step):
    """Some stored columns, each times a secret factor, plus a secret shift."""

    kind: Literal["linear"] = "linear"
    sources: _Indices


class _Function(_Step):
    of: Index

    @property
    def inputs(self) -> tuple[int, ...]:
        return (self.of,)


class Below(_Function):
    """Whether a value is below a fixed edge."""

    kind: Literal["below"] = "below"
    edge: Annotated[float, Field(ge=-FINE, le=FINE)] = 0.0
    is_bit: bool = True

    @property
    def work(self) -> int:
        return 16

    def value(self, values: Sequence[Array]) -> Array:
        return ops.negative(values[self.of] - self.edge)


class Log(_Function):
    """The logarithm of a fine value that is at least `low`."""

    kind: Literal["log"] = "log"
    low: Annotated[float, Field(ge=2.0**-11, le=FINE)]

    @property
    def work(self) -> int:
        return 120

    def value(self, values: Sequence[Array]) -> Array:
        return ops.log(values[self.of], self.low, _MAX_ARGUMENT)


class Root(_Function):
    """The square root of a fine value, as an ordinary one."""

    kind: Literal["root"] = "root"

    @property
    def work(self) -> int:
        return 120

    def value(self, values: Sequence[Array]) -> Array:
        return ops.sqrt(values[self.of], _MAX_ARGUMENT) * np.array(1 / _ROOT_OF_FINE)


class Product(_Step):
    kind: Literal["product"] = "product"
    left: Index
    right: Index

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.left, self.right

    def value(self, values: Sequence[Array]) -> Array:
        return values[self.left] * values[self.right]


class Sum(_Step):
    kind: Literal["sum"] = "sum"
    plus: _Indices = ()
    minus: _Indices = ()
    constant: Literal[0, 1] = 0

    @property
    def inputs(self) -> tuple[int, ...]:
        return *self.plus, *self.minus

    @property
    def work(self) -> int:
        return 1

    def value(self, values: Sequence[Array]) -> Array:
        first, *others = [values[each] for each in self.plus] + [-values[each] for each in self.minus]
        return sum(others, first) + self.constant


Step = Annotated[Linear | Below | Log | Root | Product | Sum, Field(discriminator="kind")]


class Recipe(Record):
    """The steps, and which of them an analysis needs. All but `selected` are zero in a row outside the cohort."""

    steps: Annotated[tuple[Step, ...], Field(min_length=1, max_length=MAX_STEPS)]
    selected: Index
    """Whether a row passes the filter."""
    included: Index
    """Whether it also has every value that the analysis needs."""
    outputs: _Indices = ()
    faults: _Indices = ()
    """Bits that must not be set in any row, such as that a time is negative."""
    levels: _Indices = ()
    """Bits that must be set in some row. They are cells too."""
    cells: _Indices = ()
    """Bits that must not be set in just 1 to 4 of other people's rows."""

    def _linear_steps(self) -> Iterator[tuple[int, Linear]]:
        return ((number, step) for number, step in enumerate(self.steps) if isinstance(step, Linear))

    @property
    def sources(self) -> list[int]:
        """The job's stored columns that it reads."""
        return sorted({source for _, step in self._linear_steps() for source in step.sources})

    @property
    def factor_count(self) -> int:
        """The length of each table's secret: for each linear step in turn, its factors and then its shift."""
        return sum(len(step.sources) + 1 for _, step in self._linear_steps())

    def factor_sides(self, source_sides: Sequence[int]) -> list[int]:
        """Return, in a job with joins, whose secret gives each factor and shift. So no table's acts on another's."""
        sides = []
        for _, step in self._linear_steps():
            of_factors = [source_sides[source] for source in step.sources]
            sides += [*of_factors, min(of_factors, default=0)]
        return sides

    @property
    def size(self) -> int:
        """How many values it reads for a row."""
        inputs = sum(len(step.inputs) for step in self.steps)
        return self.factor_count + inputs + len(self.outputs) + 2 * len(self.tallied)

    @property
    def work(self) -> int:
        """Roughly how many words the parties handle for a row."""
        return self.size + sum(step.work for step in self.steps)

    @property
    def tallied(self) -> tuple[int, ...]:
        """The bits whose sums over the rows decide whether the analysis can run."""
        return self.selected, self.included, *self.faults, *self.levels, *self.cells

    def check(self, source_count: int) -> None:
        """Refuse a recipe that an altered client has made."""
        is_sound = (
            all(earlier < number for number, step in enumerate(self.steps) for earlier in step.inputs)
            and all(step.inputs for step in self.steps if not isinstance(step, Linear))
            and max(*self.tallied, *self.outputs) < len(self.steps)
            and all(self.steps[each].is_bit for each in self.tallied)
            and max(self.sources, default=-1) < source_count
            and self.size <= MAX_SIZE
        )
        if not is_sound:
            raise InputError("The job's recipe does not fit its tables.")

    def values(self, blocks: Sequence[tuple[Array, Array]]) -> list[Array]:
        """Return every step's values. Each block is some rows of the `sources`, with their table's secret."""
        linear = self._linear_values(blocks)
        values: list[Array] = []
        for number, step in enumerate(self.steps):
            value = linear[number] if isinstance(step, Linear) else step.value(values)
            values.append(ops.known_within(value, _BIT_BOUND) if step.is_bit else value)
        return values

    def _linear_values(self, blocks: Sequence[tuple[Array, Array]]) -> dict[int, Array]:
        """Return the linear steps' values by their numbers. Steps with equally many terms are computed together."""
        place_of = {source: place for place, source in enumerate(self.sources)}
        groups: dict[int, list[tuple[int, list[int], int]]] = defaultdict(list)
        start = 0
        for number, step in self._linear_steps():
            groups[len(step.sources)].append((number, [place_of[source] for source in step.sources], start))
            start += len(step.sources) + 1
        values = {}
        for terms, group in groups.items():
            numbers, places, starts = map(np.array, zip(*group, strict=True))
            parts = [_combined(rows, secret, places, starts, terms) for rows, secret in blocks]
            stacked = ops.rounded(ops.concatenate(parts, axis=0))
            values |= {int(number): stacked[:, place] for place, number in enumerate(numbers)}
        return values


def _combined(rows: Array, secret: Array, places: np.ndarray, starts: np.ndarray, terms: int) -> Array:
    """Return [rows, steps] for linear steps that each have this many terms, and whose secrets begin at `starts`."""
    shifts = ops.known_within(secret[starts + terms], MAX_VALUE)
    if not terms:
        return shifts + np.zeros((rows.shape[0], 1), np.int64)
    factors = ops.known_within(secret[starts[:, None] + np.arange(terms)], MAX_FACTOR)
    products = rows[:, places] * factors
    return ops.known_within(products.sum(-1) + shifts, MAX_VALUE)
