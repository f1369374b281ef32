"""Finds the columns whose units, codes or spellings differ between tables, and refuses to pool those."""

from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

from ...schemas.errors import InputError
from ...schemas.wording import Phrase, action, option, phrase
from ..reading.sheet import loose, quoted
from .code_clashes import CodeClash, find_code_clash
from .profiles import Profile
from .unit_clashes import UnitClash, find_unit_clash, really_differ

_MAX_REPORTED = 5


class Compared(NamedTuple):
    """One column in all tables."""

    name: str
    profiles: dict[str, Profile]
    """By the table's name."""
    key: Callable[[str], str]
    """Is equal for the spellings that count as one category."""
    is_target: bool = False
    is_quantity: bool = True
    """Whether its numbers are used as such, and not as categories."""


def find_clashes(columns: Collection[Compared], sites_differ: Collection[str]) -> dict[str, UnitClash | CodeClash]:
    """Return the clash in each column that has one, except in those where the user says that sites differ."""

    @cache
    def are_alike(one: str, other: str) -> bool:
        in_both = [column for column in columns if column.is_quantity and {one, other} <= column.profiles.keys()]
        return not any(really_differ(column.name, column.profiles[one], column.profiles[other]) for column in in_both)

    def clash_in(column: Compared) -> UnitClash | CodeClash | None:
        profiles = column.profiles.values()
        code_clash = find_code_clash(profiles, column.key, column.is_target and not column.is_quantity)
        if code_clash or not column.is_quantity:
            return code_clash
        # An outcome may well differ by a small factor between sites that are otherwise alike.
        return find_unit_clash(column.name, profiles, (lambda *_: False) if column.is_target else are_alike)

    vouched_for = set(map(loose, sites_differ))
    clashes = {column.name: clash_in(column) for column in columns if loose(column.name) not in vouched_for}
    return {name: clash for name, clash in clashes.items() if clash}


def refuse_clashes(columns: Collection[Compared], sites_differ: Collection[str]) -> None:
    """Stop at tables that clash, naming them, the columns and the remedies."""
    clashes = find_clashes(columns, sites_differ)
    if not clashes:
        return
    reported = list(clashes.items())[:_MAX_REPORTED]
    cause = " ".join(f"Column {quoted(name)} {clash.problem}." for name, clash in reported)
    if len(clashes) > len(reported):
        cause += f" {len(clashes) - len(reported):,} more columns clash."
    fixes = {'a "factor"' if isinstance(clash, UnitClash) else 'a "replace"' for clash in clashes.values()}
    flags = [part for name, _ in reported for part in (" ", option("sites_differ", name))]
    remedy = phrase(
        "Read each table with its own {codebook}, in which {} converts the column. {} drafts one, and the owner of a "
        "stored or offered table adds or offers it again with that. If the sites really differ so, pass{}.",
        " or ".join(sorted(fixes)),
        action("codebook"),
        Phrase(*flags),
    )
    raise InputError(cause, field="codebook", remedy=remedy)
