"""Reads the cards of a job's tables, where some are joined to the others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...learning.linking.limits import weighs_by_key
from ...learning.statistics.language.variables import Link
from ...schemas.errors import InputError
from ...schemas.jobs import MAX_ROWS, ReleasePolicy
from ...schemas.wording import phrase
from ...tables.linking import sides
from ...tables.linking.keys import read_keys
from ...tables.linking.options import Joining
from ...tables.pooling.carding import CardedTable, Choices
from ...tables.pooling.cards import Card
from ...tables.reading.sheet import Sheet, loose, quoted
from ...tables.reading.sources import Source
from ...tables.road import read_table
from ..connection import Connection
from ..stored import StoredTable, full_path
from .sources import all_cards, card_local_table, check_distinct, is_stored, local_tables, stored_cards, table_name


class JobCards(NamedTuple):
    """What a job is planned on. The dicts are keyed by the tables' names."""

    local: dict[str, CardedTable]
    """The tables on this machine."""
    cards: dict[str, Card]
    """Of all tables, with the job's names for their columns."""
    links: tuple[Link, ...] = ()

    def side(self, table: str) -> int:
        return sides.side_of(table, self.links)

    @property
    def rows(self) -> int:
        """Those of the stacked tables."""
        return sum(card.rows for table, card in self.cards.items() if not self.side(table))


def read_cards(
    sources: Sequence[Source],
    joining: Joining,
    stored: Sequence[StoredTable],
    choices: Choices,
    connect: Callable[[], Connection],
    policy: ReleasePolicy,
) -> JobCards:
    """Read a job's tables on this machine, and fetch the cards of the `stored` ones."""
    if not joining.tables:
        return JobCards(*all_cards(sources, stored, choices, connect, discreet=policy.is_private))
    everything = [*sources, *joining.tables]
    names = [full_path(each) if is_stored(each) else table_name(each, place) for place, each in enumerate(everything)]
    check_distinct(len(set(names)), len(names))
    of_stored = stored_cards(stored, connect)
    on = _key_names(joining, of_stored)
    files = {name: (source, own) for name, source, own in local_tables(everything, choices)}
    key = " and ".join("=".join(each) for each in on)

    local: dict[str, CardedTable] = {}
    cards: dict[str, Card] = {}
    links: list[Link] = []
    for place, name in enumerate(names):
        number = place - len(sources)
        sheet = _read(*files[name], on) if name in files else None
        own_key = sides.own_key(name, sheet.columns, on, number >= 0) if sheet else []
        link = None
        if number >= 0:
            columns = sheet.columns if sheet else [entry.name for entry in of_stored[name].columns]
            taken = [*(entry.name for card in cards.values() for entry in card.columns), *(each.flag for each in links)]
            others = [column for column in columns if column not in own_key]
            link = sides.new_link(name, others, key, number >= len(joining.join), taken)
            links.append(link)
        if sheet:
            own_choices = _narrowed(files[name][1], sheet, own_key, link)
            local[name] = card_local_table(name, sheet, own_choices, policy.is_private)
        card = local[name].card if sheet else of_stored[name]
        cards[name] = sides.renamed_card(card, link) if link else card

    sides.check_keys(cards, links, on)
    if sum(card.rows for card in cards.values()) > MAX_ROWS:
        raise InputError(f"The tables of a join may have {MAX_ROWS:,} rows in all.", field="join")
    foreign = {table.path for table in stored if table.table.owner != connect().keyring.name}
    if policy.is_private and weighs_by_key(policy.limited, [link.table in foreign for link in links]):
        for name, card in cards.items():
            sides.check_key_is_person(name, card)
    has_own_rows = not foreign.issuperset(names[: len(sources)])
    are_guarded = has_own_rows and not policy.is_private
    return JobCards(
        local, cards, tuple(each.replace(needs_matches=are_guarded and each.table in foreign) for each in links)
    )


def _key_names(joining: Joining, stored: Mapping[str, Card]) -> sides.KeyNames:
    """Return the key that the user named, or else that of the first stored table."""
    if joining.on:
        return sides.key_names(joining.on)
    if not stored:
        raise InputError(phrase("Name the key of the join, with {on}."), field="on")
    return [(name,) for name in sides.key_of(*next(iter(stored.items()))).columns]


def _read(source: Source, choices: Choices, on: sides.KeyNames) -> Sheet:
    return read_table(source, choices.reading, [names[0] for names in on if len(names) == 1])


def _narrowed(choices: Choices, sheet: Sheet, key: Sequence[str], link: Link | None) -> Choices:
    """Return what a user's choices say of one file, in its own names. Refuse a joined one that repeats its key."""
    renamed = link.renamed if link else {}
    own_names = {loose(renamed.get(name, name)): name for name in sheet.columns if name not in key}

    def own(names: Iterable[str]) -> list[str]:
        return [own_names[loose(name)] for name in names if loose(name) in own_names]

    selected = choices.reading.columns
    keys = read_keys(sheet, key) if link else None
    if keys and keys.repeat:
        raise InputError(
            f"{sheet.source}, rows {keys.repeat[0]} and {keys.repeat[1]} have the same "
            f"{' and '.join(map(quoted, keys.columns))}, so a row could have several matches there.",
            field="join",
            remedy="Keep one row for each key, or name this table first and join the other to it.",
        )
    return replace(
        choices,
        target=next(iter(own(filter(None, [choices.target]))), None),
        ignore=own(choices.ignore),
        categorical=own(choices.categorical),
        allow_rare=own(choices.allow_rare),
        mentioned=None if choices.mentioned is None else own(choices.mentioned),
        key=key,
        reading=choices.reading.model_copy(update={"columns": None if selected is None else own(selected)}),
    )
