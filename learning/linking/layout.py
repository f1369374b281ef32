"""What the servers are told of a job's joins: how many there are, and which table each column comes from.

A job's stacked tables are its *side* 0. Each joined table is a *link*, and a further side.
"""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from ...schemas.errors import InputError
from ...schemas.jobs import MAX_COLUMNS, MAX_LINKS, MAX_ROWS, JobRecord
from ...schemas.wire import Index, Record
from ..statistics.language.drafts import Reads
from ..statistics.language.variables import Link

_Places = Annotated[tuple[Index, ...], Field(max_length=MAX_COLUMNS)]


class Origins(Record):
    """Where each of a job's columns comes from. A link's are zero in a row that has no match there."""

    sides: _Places = ()
    flags: _Places = ()
    """The columns that no table stores, and that are 1 in a row with a match."""
    fills: _Places = ()
    """The columns that are 1 in a row without a match. A flag among them is 0 in the other rows."""

    def stored_at(self, side: int) -> list[int]:
        """Return the columns that one side's tables store."""
        flags = set(self.flags)
        return [place for place, own in enumerate(self.sides) if own == side and place not in flags]

    def targets_at(self, side: int, targets: int) -> int:
        """Return how many of a job's targets, which are its last columns, one side's tables store."""
        return sum(place >= len(self.sides) - targets for place in self.stored_at(side))

    def fits(self, columns: int, links: int) -> bool:
        """Return whether it describes this many columns, of which only a link's depend on a match."""
        are_linked = all(place < len(self.sides) and self.sides[place] for place in (*self.flags, *self.fills))
        return len(self.sides) == columns and max(self.sides, default=0) <= links and are_linked


class Linkage(Record):
    """A job's joins. They all go by one key."""

    keeps_unmatched: Annotated[tuple[bool, ...], Field(max_length=MAX_LINKS)] = ()
    """For each link, whether it is a left join."""
    columns: Origins = Origins()
    """Of the features and the targets."""
    sources: Origins = Origins()

    def __bool__(self) -> bool:
        return bool(self.keeps_unmatched)

    def sizes(self, side: int, columns: int, sources: int) -> tuple[int, int]:
        """Return how many of a job's columns, and of its sources, each table of one side gives."""
        return (len(self.columns.stored_at(side)), len(self.sources.stored_at(side))) if self else (columns, sources)

    def check(self, job: JobRecord, columns: int, sources: int) -> None:
        """Refuse a job whose tables do not fit its joins."""
        tables, links = job.inputs.tables, len(self.keeps_unmatched)
        has_sides = sorted(use.side for use in tables if use.side) == list(range(1, links + 1)) and len(tables) > links
        has_keys = all((use.key_column is not None) == bool(self) for use in tables)
        has_origins = not self or (self.columns.fits(columns, links) and self.sources.fits(sources, links))
        if not (has_sides and has_keys and has_origins):
            raise InputError("The job's tables do not fit its joins.")
        if self and sum(use.rows for use in tables) > MAX_ROWS:
            raise InputError(f"The tables of a join may have {MAX_ROWS:,} rows in all.")


NO_LINKAGE = Linkage()


def linkage_of(links: Sequence[Link], reads: Reads, columns: Origins = NO_LINKAGE.columns) -> Linkage:
    """Return the joins of a job whose recipes read this."""
    if not links:
        return NO_LINKAGE
    flags = tuple(place for source, place in reads.sources.items() if source.kind == "linked")
    sources = Origins(sides=tuple(map(reads.side_of, reads.sources)), flags=flags)
    return Linkage(keeps_unmatched=tuple(link.is_left for link in links), columns=columns, sources=sources)
