"""The one road that every table takes, whether it is trained on, stored, offered or predicted."""

from collections.abc import Sequence

from .reading.options import Reading
from .reading.sheet import Sheet
from .reading.sources import Source, read_sheet


def read_table(source: Source, reading: Reading, expected: Sequence[str] = (), keep: Sequence[str] = ()) -> Sheet:
    """Read a table as the user's options say. `expected` names some of its columns, which helps to find the header."""
    sheet = read_sheet(source, expected, reading.sheet)
    sheet.decimal = reading.decimal
    sheet.written = {name: sheet.cells(name) for name in map(sheet.find, keep)}
    return sheet
