"""Names a joined table and its columns, and checks that all tables have one key."""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePath

from ...learning.statistics.language.variables import SITE, Link
from ...schemas.errors import InputError
from ...schemas.wording import action, phrase
from ..pooling.cards import Card, Key
from ..reading.sheet import loose, quoted

KeyNames = Sequence[tuple[str, ...]]
"""For each column of a key, the names that tables may have for it."""


def key_names(on: Iterable[str]) -> KeyNames:
    """Read a user's `on`."""
    return list(dict.fromkeys(tuple(name.strip() for name in each.split("=")) for each in on))


def own_key(table: str, columns: Collection[str], on: KeyNames, is_link: bool) -> list[str]:
    """Return a table's own name for each column of the key. With both of A=B, a joined table takes the later."""
    by_loose = {loose(column): column for column in columns}
    own = []
    for names in on:
        found = [by_loose[loose(name)] for name in names if loose(name) in by_loose]
        if not found:
            raise InputError(
                f"{table} has no key {' or '.join(map(quoted, names))}.",
                field="on",
                remedy=phrase("All tables of a job need the same key. If its name differs, write {on} as A=B."),
            )
        own.append(found[-1 if is_link else 0])
    return own


def key_of(table: str, card: Card) -> Key:
    """Return a table's key, or refuse one that was stored without."""
    if card.key is None:
        raise InputError(
            f"{table} has no key, so it cannot be joined.",
            field="join",
            remedy=phrase("Its owner must {} it again with {key}.", action("data add")),
        )
    return card.key


def check_keys(cards: Mapping[str, Card], links: Sequence[Link], on: KeyNames) -> None:
    """Refuse tables whose keys are not the one that the user named, and a joined table that repeats its key."""
    orders = {}
    for table, card in cards.items():
        key, is_link = key_of(table, card), side_of(table, links) > 0
        named = {loose(name) for names in on for name in names}
        if len(key.columns) != len(on) or not named.issuperset(map(loose, key.columns)):
            raise InputError(
                f"The key of {table} is {' and '.join(map(quoted, key.columns))}.",
                field="on",
                remedy=phrase("Name just that with {on}. If its name differs among the tables, write A=B."),
            )
        orders[table] = [key.columns.index(name) for name in own_key(table, key.columns, on, is_link)]
        if is_link and key.repeats:
            raise InputError(
                f"{table} repeats its key, so a row could have several matches there.",
                field="join",
                remedy="Name that table first and join the other to it, or have its owner keep one row for each key.",
            )
    first, order = next(iter(orders.items()))
    if other := next((table for table in orders if orders[table] != order), None):
        raise InputError(
            f"The names of the key's columns come in another alphabetical order in {other} than in {first}.",
            field="on",
            remedy=phrase("Give them the same names, for example in a {codebook}."),
        )


def check_key_is_person(table: str, card: Card) -> None:
    """Refuse a table for a private join, unless its key says whose each row is."""
    key = key_of(table, card)
    if key.columns != (card.person,) and (card.person or key.repeats):
        raise InputError(
            f"A private join protects each person by their key, but that of {table} is not one person's.",
            field="exact",
            remedy=phrase("Its owner must give one column as both {key} and {person}. Or ask for {exact}."),
        )


def new_link(table: str, columns: Iterable[str], key: str, is_left: bool, taken: Collection[str]) -> Link:
    """Return a joined table's names, given those that the job's earlier tables have `taken`."""
    own = list(columns)
    earlier = {SITE, *map(loose, taken)}
    in_use = earlier | set(map(loose, own))
    stem = re.sub(r"\W+", "_", PurePath(table).name.partition(".")[0].casefold()).strip("_") or "table"
    name = _unused(f"in_{stem}", in_use).removeprefix("in_")
    renamed = {column: _unused(f"{column}_{name}", in_use) for column in own if loose(column) in earlier}
    return Link(table=table, name=name, key=key, is_left=is_left, renamed=renamed)


def _unused(name: str, in_use: set[str]) -> str:
    """Return a name, with a number after it if need be, and note that it is now in use."""
    candidates = itertools.chain([name], (f"{name}{number}" for number in itertools.count(2)))
    unused = next(each for each in candidates if loose(each) not in in_use)
    in_use.add(loose(unused))
    return unused


def renamed_card(card: Card, link: Link) -> Card:
    """Return a joined table's card, with the names that a job has for its columns."""
    columns = tuple(entry.replace(name=link.renamed.get(entry.name, entry.name)) for entry in card.columns)
    return card.replace(columns=columns)


def side_of(table: str, links: Sequence[Link]) -> int:
    """Return the number of a joined table, or 0 for a stacked one."""
    return next((side for side, link in enumerate(links, 1) if link.table == table), 0)


def by_side(cards: Mapping[str, Card], links: Sequence[Link]) -> list[dict[str, Card]]:
    """Return the cards of the stacked tables, and then that of each joined one."""
    return [
        {table: card for table, card in cards.items() if side_of(table, links) == side}
        for side in range(1 + len(links))
    ]


def notes_on(links: Sequence[Link]) -> list[str]:
    """Return what a user must know of the joined tables' names."""
    notes = []
    for link in links:
        notes += [f"{quoted(old)} of {link.table} is called {quoted(new)} here." for old, new in link.renamed.items()]
        notes += [f"{quoted(link.flag)} is 1 in a row that has a match in {link.table}."] if link.is_left else []
    return notes
