"""Finds the tables that a user names, stored or on this machine, and gets their cards."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ...learning.statistics.language.variables import Link
from ...schemas.catalogue import SCHEME
from ...schemas.errors import InputError
from ...schemas.jobs import MAX_TABLES
from ...schemas.wording import option, phrase
from ...tables.encoding import Summary
from ...tables.linking.sides import notes_on, side_of
from ...tables.pooling.carding import CardedTable, Choices, card_table
from ...tables.pooling.cards import Card
from ...tables.reading.options import Reading
from ...tables.reading.sheet import Sheet, quoted
from ...tables.reading.sources import Source
from ..connection import Connection
from ..stored import StoredTable, cards_of


def is_stored(source: Source) -> bool:
    """Return whether a source is the address of a table in the catalogue."""
    return isinstance(source, str) and source.startswith(SCHEME)


def split_reading(reading: Reading, sources: Sequence[Source], has_test: bool) -> tuple[Reading, Reading]:
    """Return how to read a job's own files, and how its test rows. Refuse codebooks that do not go with the files."""
    files = sum(not is_stored(source) for source in sources) + has_test
    for name in ("codebook", "missing"):
        if getattr(reading, name) and not files:
            raise InputError(
                phrase("A stored table was read when it was added, so {} cannot apply.", option(name)),
                field=name,
                remedy="Its owner can add it again with that option.",
            )
    if len(reading.codebook) <= 1:
        return reading, reading
    if len(reading.codebook) != files:
        last = phrase(", and the last for {test}") if has_test else ""
        raise InputError(
            f"There are {len(reading.codebook)} codebooks, and the files to read are {files}.",
            field="codebook",
            remedy=phrase("Give one {codebook} for all files, or one for each in their order{}.", last),
        )
    own = reading.codebook[:-1] if has_test else reading.codebook
    return _with_codebook(reading, own), _with_codebook(reading, reading.codebook[-1:])


def _with_codebook(reading: Reading, codebook: tuple[str, ...]) -> Reading:
    return reading.model_copy(update={"codebook": codebook})


def stored_tables(
    sources: Sequence[Source], connect: Callable[[], Connection]
) -> tuple[list[StoredTable], list[StoredTable]]:
    """Return a job's stored tables, and those of them that are other people's."""
    if not 1 <= len(sources) <= MAX_TABLES:
        raise InputError(f"A job reads 1 to {MAX_TABLES} tables.")
    stored = [StoredTable.at(connect(), source) for source in sources if is_stored(source)]
    return stored, [table for table in stored if table.table.owner != connect().keyring.name]


def all_cards(
    sources: Sequence[Source],
    stored: Sequence[StoredTable],
    choices: Choices,
    connect: Callable[[], Connection],
    discreet: bool,
) -> tuple[dict[str, CardedTable], dict[str, Card]]:
    """Read a job's tables on this machine. Return those, and the cards of all its tables, each by the table's name."""
    local = {
        name: card_local_table(name, source, own, discreet) for name, source, own in local_tables(sources, choices)
    }
    cards = stored_cards(stored, connect) | {name: table.card for name, table in local.items()}
    check_distinct(len(cards), len(sources))
    return local, cards


def check_distinct(distinct: int, named: int) -> None:
    """Refuse a job that has fewer different tables than it names."""
    if distinct < named:
        raise InputError("A table is named twice. Its rows would count double.")


def stored_cards(stored: Sequence[StoredTable], connect: Callable[[], Connection]) -> dict[str, Card]:
    """Return the cards of stored tables, by their paths."""
    return dict(zip([table.path for table in stored], cards_of(stored, connect()), strict=True)) if stored else {}


def local_tables(sources: Sequence[Source], choices: Choices) -> Iterator[tuple[str, Source, Choices]]:
    """Yield each table that is on this machine, with its name, and the one codebook that there is or its own."""
    codebooks = choices.reading.codebook
    local = [(table_name(source, place), source) for place, source in enumerate(sources) if not is_stored(source)]
    for place, (name, source) in enumerate(local):
        own = codebooks if len(codebooks) <= 1 else (codebooks[place],)
        yield name, source, replace(choices, reading=_with_codebook(choices.reading, own))


def card_local_table(name: str, source: Source, choices: Choices, discreet: bool) -> CardedTable:
    """Read a table on this machine for one job."""
    carded = card_table(source, choices, lambda rows: {"": rows}, discreet, in_pool=True)
    if carded.people:
        raise InputError(
            f"{name} has several rows for each {quoted(carded.card.person)}, and the noise for a file covers one row.",
            field="epsilon",
            remedy=phrase("Store it as a secret table, where {person} covers all of a person's rows."),
        )
    return carded


def with_local_notes(summary: Summary, local: dict[str, CardedTable], links: Sequence[Link]) -> Summary:
    """Add to a pool's summary the rows that were left out while its local tables were read, and its joins' names."""
    without_target = sum(table.summary.rows_without_target for name, table in local.items() if not side_of(name, links))
    notes = [f"{name}: {note}" for name, table in local.items() for note in table.summary.notes] + notes_on(links)
    return summary.replace(rows_without_target=summary.rows_without_target + without_target, notes=tuple(notes))


def table_name(source: Source, place: int) -> str:
    """Return what messages call a local table."""
    if isinstance(source, Sheet):
        return source.source
    return str(source) if isinstance(source, str | os.PathLike) else f"Table {place + 1}"
