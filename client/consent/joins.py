"""Tells an owner what a job links to what."""

from collections.abc import Mapping, Sequence

from ...learning.statistics.language.variables import Link
from ...schemas.jobs import JobRecord, TableUse
from ...tables.pooling.cards import Card


def table_in_words(job: JobRecord, use: TableUse) -> str:
    """Return a table's name, owner and size."""
    return f"{use.path or 'a file'} of {use.owner or job.submitter} ({use.rows:,} rows)"


def joins_in_words(job: JobRecord, links: Sequence[Link], own_cards: Mapping[str, Card]) -> dict[str, str]:
    """Return a fact for each of a job's joins. `own_cards` are those of the owner's tables in it, by their ids."""
    stacked = ", ".join(table_in_words(job, use) for use in job.inputs.tables if not use.side)
    keys = dict.fromkeys(" and ".join(card.key.columns) for card in own_cards.values() if card.key)
    facts = {}
    for use in sorted((use for use in job.inputs.tables if use.side), key=lambda use: use.side):
        link = links[use.side - 1]
        words = f"each row of {stacked} is linked to its match in {table_in_words(job, use)}, by {' or '.join(keys)}"
        if link.is_left:
            words += f". Rows without one stay, and the job can use which those are, as {link.flag!r}"
        else:
            words += ". Rows without one are left out"
        if use.table in own_cards:
            words += "".join(f". Your {old!r} is called {new!r}" for old, new in link.renamed.items())
        facts["join" if len(links) == 1 else f"join {use.side}"] = words
    return facts


def joins_unchecked_table(job: JobRecord) -> bool:
    """Return whether a job has a join and a table of its submitter's, whose values could mark single people."""
    tables = job.inputs.tables
    return any(use.side for use in tables) and any(use.owner in (None, job.submitter) for use in tables)


def cautions_on_joins(job: JobRecord, own: Sequence[TableUse]) -> list[str]:
    """Return what an owner should weigh before they allow an exact result of a job's joins."""
    tables = job.inputs.tables
    cautions = []
    if joins_unchecked_table(job):
        cautions.append(
            f"It joins a table of {job.submitter}'s own, whose keys and values nobody can check. With made-up values, "
            "the result can show who of the people that it lists is in your table, and what the job reads of them."
        )
    partners = sorted({use.owner for use in tables if use.owner and use not in own} - {job.submitter})
    if partners and any(use.side for use in tables):
        cautions.append(
            f"Nobody can check the tables of {', '.join(partners)}. With made-up values there, their owner and "
            f"{job.submitter} together could work out your rows."
        )
    if any(use.side for use in own) and any(use.owner and not use.side for use in tables):
        cautions.append("The limits on exact results count a row of yours once for each row that it matches.")
    return cautions
