"""The options that say how the columns of a table are taken, in a job and when the table is stored."""

from typing import Annotated

from ...learning.learners.options import TABLE
from ...schemas.options import Help, Options

STORING = "Reading a secret table"


class ColumnOptions(Options):
    """What a submitter can say about a job's columns."""

    ignore: Annotated[tuple[str, ...], Help(TABLE, "COLUMN", "Leave a column out. Repeatable.", repeats=True)] = ()
    categorical: Annotated[tuple[str, ...], Help(TABLE, "COLUMN", "Read as categories. Repeatable.", repeats=True)] = ()
    allow_rare: Annotated[
        tuple[str, ...], Help(TABLE, "COLUMN", "Name even its rare categories. Repeatable.", repeats=True)
    ] = ()


class StoringOptions(Options):
    """What an owner can say about a secret table, beside how its file is read."""

    budget: Annotated[float | None, Help(STORING, "E", "The epsilon for its whole life. Default: 8.")] = None
    person: Annotated[str | None, Help(STORING, "COLUMN", "Says whose each row is.")] = None
    key: Annotated[tuple[str, ...], Help(STORING, "COLUMN", "Joins go by it. Repeatable.", repeats=True)] = ()
    new_card: Annotated[bool, Help(STORING, None, "Let a replacement change the card.")] = False
    target: Annotated[str | None, Help(STORING, "COLUMN", "Leave out rows that lack it.")] = None
    ignore: Annotated[tuple[str, ...], Help(STORING, "COLUMN", "Keep it from every job.", repeats=True)] = ()
    categorical: Annotated[tuple[str, ...], Help(STORING, "COLUMN", "Read as categories.", repeats=True)] = ()
    allow_rare: Annotated[tuple[str, ...], Help(STORING, "COLUMN", "Name even its rare values.", repeats=True)] = ()
