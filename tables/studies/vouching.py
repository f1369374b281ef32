"""Checks what a plan says of each column against an owner's own card.

The submitter wrote those descriptions, and a filter's meaning turns on them. A plan that denied a column's gaps, or
gave it a coarse scaling, would select other rows than its words say.
"""

import re

from ...learning.statistics.language.variables import SITE, Quantity, Variable
from ...learning.statistics.plans import Plan
from ...schemas.errors import InputError
from ..columns import category_key_of
from ..pooling.cards import Card, CardColumn, Categories, Numbers, rare_code
from ..reading.sheet import find_column, loose, quoted

_MAX_UNIT_IN_SPREADS = {True: 2.0**18, False: 2.0**8}
"""With remainders and without. Values that count as equal then differ by 1/256 of the table's own spread at most."""


def check_variables(plan: Plan, card: Card, table: str, side: int) -> None:
    """Refuse a plan unless each of its variables from one side is true to the card of a table there."""
    entries = {entry.name: entry for entry in card.columns}
    links = plan.variables.links
    if len(entries) < len(card.columns):
        raise InputError("Its plan gives two of your columns one name.")
    for old, new in links[side - 1].renamed.items() if side else ():
        if not re.fullmatch(rf"{re.escape(old)}_{links[side - 1].name}\d*", new):
            raise InputError(f"Its plan calls your {quoted(old)} {quoted(new)}.")
    for written, variable in plan.variables.by_name.items():
        if variable.side > len(links) or (variable.is_flag and not variable.side):
            is_true = False
        elif variable.is_flag:
            link = links[variable.side - 1]
            is_true = loose(written) == loose(link.flag) and variable == link.flag_variable(variable.side)
        elif variable.side != side:
            is_true = loose(written) not in map(loose, entries) and loose(written) == loose(variable.name)
        elif side and links[side - 1].is_left and not variable.has_gaps:
            is_true = False
        elif variable.is_site:
            is_the_site = loose(written) == variable.name == SITE and SITE not in map(loose, entries) and not side
            is_true = is_the_site and variable.levels == tuple(sorted(plan.sites.values()))
        else:
            name = find_column(table, entries, written)
            is_true = name == find_column(table, entries, variable.name) and _is_true_to(entries[name], variable)
        if not is_true:
            raise InputError(f"Its plan describes {quoted(written)} otherwise than your card does.")


def _is_true_to(entry: CardColumn, variable: Variable) -> bool:
    stored = entry.numbers or entry.categories
    if stored is None:
        return variable.has_gaps and not entry.left_out
    return (
        (variable.has_gaps or not stored.gaps.count)
        and (not variable.quantity or (entry.numbers is not None and _scales(variable.quantity, entry.numbers)))
        and (not variable.levels or (entry.categories is not None and _lists(variable, entry.categories)))
    )


def _scales(quantity: Quantity, own: Numbers) -> bool:
    spread = own.scaling.unit * (own.typical or 1)
    return (
        (own.remainder_place is not None or not quantity.has_remainders)
        and (own.flag_place is not None or not own.gaps.count)
        and own.scaling.unit_name in (None, quantity.unit_name)
        and (not spread or quantity.unit <= spread * _MAX_UNIT_IN_SPREADS[quantity.has_remainders])
    )


def _lists(variable: Variable, own: Categories) -> bool:
    keys = [category_key_of(level, variable.is_case_sensitive) for level in variable.levels]
    own_keys = {category_key_of(spelling, variable.is_case_sensitive) for spelling in own.spellings}
    if len(set(keys)) < len(keys) or len(own_keys) < len(own.spellings) or not own_keys <= set(keys):
        return False
    if variable.rare_codes != tuple(rare_code(variable.levels[level]) for level in variable.rare_levels):
        return False
    unnamed = {level for level, key in enumerate(keys) if key not in own_keys}
    finds_rare = variable.has_rare and own.rare_place is not None and unnamed <= set(variable.rare_levels)
    return finds_rare or not own.gaps.withheld
