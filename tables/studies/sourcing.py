"""Works out, from one table's card, which stored columns a job's recipes read and with what secret factors."""

from typing import NamedTuple

import numpy as np

from ...learning.statistics.language.drafts import Form, Reads, Source, linked
from ...learning.statistics.language.variables import Variable
from ...learning.statistics.recipes import FINE, MAX_FACTOR, MAX_VALUE
from ...schemas.errors import InputError
from ...sharing.ring import PRECISION
from ..columns import category_key_of
from ..pooling.cards import Card, CardColumn, rare_code
from ..reading.sheet import find_column, quoted

_REMAINDER = 2.0**-PRECISION
_MAX_CELL = 4096


class Sourcing(NamedTuple):
    """How a job's recipes read one table."""

    places: tuple[int, ...]
    """The stored column behind each of the job's sources."""
    factors: np.ndarray


NO_SOURCING = Sourcing((), np.empty(0))


class _StoredColumn:
    """One column of one table, as the pool sees it."""

    def __init__(self, variable: Variable, entry: CardColumn) -> None:
        self._variable = variable
        self._entry = entry
        name = variable.name
        found: dict[Source, int | None] = {}
        if numbers := entry.numbers:
            found[Source("value", name)] = numbers.place
            found[Source("remainder", name)] = numbers.remainder_place
            found[Source("missing", name)] = numbers.flag_place
        if categories := entry.categories:
            keys = [category_key_of(each, variable.is_case_sensitive) for each in variable.levels]
            levels = {key: level for level, key in enumerate(keys)}
            for place, spelling in enumerate(categories.spellings, categories.place):
                level = levels.get(category_key_of(spelling, variable.is_case_sensitive))
                if level is not None:
                    found[Source("level", name, level)] = place
            if (first := categories.rare_place) is not None:
                found[Source("is_rare", name)] = first
                found[Source("rare", name)] = first + 1
                found[Source("rare_rest", name)] = first + 2
        self.places = {source: place for source, place in found.items() if place is not None}
        """Where the table has each source. Those that it lacks are zero in all its rows."""

    def as_stored(self, source: Source) -> Form:
        """Return a source of the pool in terms of what this table stores."""
        if source.kind == "rare":
            return Form({source: 1.0, source._replace(kind="rare_rest"): _REMAINDER})
        numbers, quantity = self._entry.numbers, self._variable.quantity
        if source.kind == "missing" and not numbers:
            return Form(constant=1)
        if source.kind != "value" or not numbers or not quantity:
            return Form({source: 1.0})
        factor = numbers.scaling.unit / quantity.unit
        shift = (numbers.scaling.origin - quantity.origin) / quantity.unit
        if not (factor <= 1 and abs(shift) <= 1):
            raise InputError(f"The scaling of {quoted(source.variable)} does not fit the table.")
        remainder, missing = source._replace(kind="remainder"), source._replace(kind="missing")
        form = Form({source: factor, remainder: factor * _REMAINDER, missing: -shift})
        return form + (Form({linked(self._variable.side): shift}) if self._variable.side else shift)


def sourcing_of(reads: Reads, card: Card, table: str, sites: dict[str, str], side: int = 0) -> Sourcing:
    """Return how a job reads a table, or refuse factors under which some row could overflow.

    In a job with joins, the table's factors for the other sides' sources are zero. See `Recipe.factor_sides`.
    """
    if any(rare_code(label) != code for each in reads.unnamed.values() for label, code in each.items()):
        raise InputError("The plan has wrong codes for a model's categories.")
    entries = {entry.name: entry for entry in card.columns}
    columns = {
        name: _StoredColumn(variable, entries[find_column(table, entries, name)])
        for name, variable in reads.variables.items()
        if _is_stored_at(variable, side)
    }
    places = {source: place for column in columns.values() for source, place in column.places.items()}
    factors: list[float] = []
    for form, stored in reads.forms:
        gives_shift = side == min(map(reads.side_of, stored), default=0)
        own = Form(constant=form.constant * gives_shift)
        multiples: dict[Source, float] = {}
        for source, multiple in form.multiples.items():
            if reads.side_of(source) != side:
                continue
            if source.kind == "site":
                if not gives_shift:
                    raise InputError(f"{quoted(source.variable)} cannot be added to a joined table's column.")
                own += multiple * (reads.variables[source.variable].levels[source.level] == sites[table])
                continue
            part = Form({source: 1.0}) if source.kind == "linked" else columns[source.variable].as_stored(source)
            part *= multiple
            own += part.constant
            for each, factor in part.multiples.items():
                multiples[each] = multiples.get(each, 0.0) + factor
        own_factors = {each: multiples.get(each, 0.0) * (each in places or each.kind == "linked") for each in stored}
        _check_bounds(own_factors, own.constant)
        factors += [*own_factors.values(), own.constant]
    # A source that the table lacks is some column times 0. That is one which the job reads anyway.
    stand_in = next((places[source] for source in reads.sources if source in places), 0)
    own_sources = stored_sources(reads, side)
    return Sourcing(tuple(places.get(source, stand_in) for source in own_sources), np.array(factors))


def stored_sources(reads: Reads, side: int) -> list[Source]:
    """Return the sources that a job reads of each table of one side."""
    return [source for source in reads.sources if source.kind != "linked" and reads.side_of(source) == side]


def _is_stored_at(variable: Variable, side: int) -> bool:
    return variable.side == side and not (variable.is_site or variable.is_flag)


def sought_rare_categories(reads: Reads, card: Card, side: int) -> dict[str, list[str]]:
    """Return, for each column, the categories that a job looks for among those that a table withholds."""
    entries = {entry.name: entry for entry in card.columns}
    sought = {}
    for name, variable in reads.variables.items():
        if not _is_stored_at(variable, side):
            continue
        categories = entries[find_column("The table", entries, name)].categories
        if categories and categories.rare_place is not None:
            named = set(map(rare_code, categories.spellings))
            levels = zip(variable.rare_levels, variable.rare_codes, strict=True)
            sought[name] = [variable.levels[level] for level, code in levels if code not in named]
            sought[name] += reads.unnamed.get(name, {})
    return {name: levels for name, levels in sought.items() if levels}


def _check_bounds(factors: dict[Source, float], shift: float) -> None:
    reach = sum(abs(factor) * (_MAX_CELL if source.kind == "value" else 1) for source, factor in factors.items())
    if not (all(abs(factor) <= MAX_FACTOR for factor in factors.values()) and reach + abs(shift) <= MAX_VALUE):
        name = quoted(next(iter(factors)).variable) if factors else "a constant"
        raise InputError(
            f"The values of {name} are too large for this use. Their spread may be up to {FINE:,} here.",
            remedy="Give them in larger units.",
        )
