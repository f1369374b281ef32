"""The one road that every table takes, whether it is trained on, stored, offered or predicted.

    read_table   the file's format, its header and end, missing cells, rows of totals, and then a codebook
    type_table   what each column is: a number, categories, a constant, or left out
    encode       the matrix, in `encoding.py`

Rows to predict skip the second step, since the model knows its columns. For a table that others may use,
`pooling/carding.py` withholds identifiers and rare categories between the second step and the third.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType

from ..schemas.errors import InputError
from ..schemas.wording import phrase
from .codebooks.applying import apply_codebook
from .reading.grids import Request
from .reading.inference import Kind, LeftOut, infer_input
from .reading.missing import blank_missing
from .reading.numbers import NumberReader
from .reading.options import Reading
from .reading.sheet import Sheet, loose, present, quoted
from .reading.sources import Source, read_sheet
from .reading.totals import drop_totals

IGNORED = LeftOut("ignored")


@dataclass(frozen=True)
class Choices:
    """What a user says about a table's columns."""

    target: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    allow_rare: Sequence[str] = ()
    """Columns of which nothing is withheld."""
    reading: Reading = field(default_factory=Reading)
    person: str | None = None
    """The column that says whose each row is."""
    for_studies: bool = False
    """Whether to store what filters and formulas need beside: more digits, dates, and codes for rare categories."""
    mentioned: Collection[str] | None = None
    """Words among which are the names of all columns to use. The others are ignored."""
    key: Sequence[str] = ()
    """The columns by which its rows are joined to another table's. They serve nothing else."""


@dataclass(frozen=True)
class TypedTable:
    """A table's rows that have a target, and the verdict on each column. Names are spelled as in the sheet."""

    sheet: Sheet
    numbers: NumberReader
    kinds: dict[str, Kind]
    target: str | None
    categorical: set[str]
    rows_without_target: int
    only_without_target: set[str]
    """The columns that had values, but none in the rows that remain."""


def read_table(
    source: Source,
    reading: Reading,
    expected: Sequence[str] = (),
    keep: Sequence[str] = (),
    every_row: bool = False,
    levels: Mapping[str, Collection[str]] = MappingProxyType({}),
) -> Sheet:
    """Read a table as the user's options say.

    `expected` and `every_row` are as in `Request`. The columns in `keep` are also kept as they are written. `levels`
    has the categories that a model knows for a column, which are never taken for marks of a missing cell.
    """
    if len(reading.codebook) > 1:
        raise InputError(phrase("One table takes one {codebook}."), field="codebook")
    sheet = read_sheet(source, Request(reading, expected, every_row))
    sheet.decimal = reading.decimal
    in_file = set(map(loose, sheet.columns))
    agreed_names = [name for name in keep if reading.codebook and loose(name) not in in_file]
    sheet.written = {own: sheet.cells(own) for own in (sheet.find(name) for name in keep if name not in agreed_names)}

    spared = {loose(name): categories for name, categories in levels.items()}
    for name in sheet.columns:
        sheet.columns[name] = blank_missing(sheet.columns[name], reading.missing, spared.get(loose(name), ()))
    drop_totals(sheet)
    if reading.codebook:
        sheet = apply_codebook(sheet, reading.codebook[0])
        sheet.written |= {name: sheet.cells(name) for name in map(sheet.find, agreed_names)}
    return sheet


def read_chosen(source: Source, choices: Choices) -> Sheet:
    """Read a table in which the user has named some columns. A sheet has been read already."""
    if isinstance(source, Sheet):
        return source
    expected = [
        *filter(None, [choices.target, choices.person]),
        *choices.key,
        *choices.ignore,
        *choices.categorical,
        *(choices.reading.columns or ()),
    ]
    return read_table(source, choices.reading, expected)


def type_table(source: Source, choices: Choices, type_target: bool, in_pool: bool = False) -> TypedTable:
    """Read a table, drop the rows without a target, and decide what each column is.

    With `type_target`, the target is typed like any column that the user named. A table `in_pool` may lack a column
    that is to be ignored.
    """
    selected = choices.reading.columns
    sheet = read_chosen(source, choices)
    in_sheet = set(map(loose, sheet.columns))
    target = sheet.find(choices.target) if choices.target else None
    ignored = {sheet.find(name) for name in choices.ignore if not in_pool or loose(name) in in_sheet}
    key = set(map(sheet.find, choices.key))
    if target in key:
        raise InputError(f"{quoted(target)} is the target, so it cannot be the key.", field="key")
    ignored |= key
    if choices.person:
        ignored.add(sheet.find(choices.person))
    categorical = set(map(sheet.find, choices.categorical))
    if target in ignored:
        raise InputError(f"{quoted(target)} is the target, so it cannot be ignored.", field="ignore")
    named = {target, *map(sheet.find, selected or ())}
    used = [name for name in sheet.columns if selected is None or name in named]
    named |= {sheet.find(name) for name in choices.allow_rare if not in_pool or loose(name) in in_sheet}

    if choices.mentioned is not None:
        words = set(map(loose, choices.mentioned))
        named |= {name for name in sheet.columns if loose(name) in words}
        ignored |= set(sheet.columns) - named

    had_values = _columns_with_values(sheet)
    without_target = drop_rows_without(sheet, target) if target else 0
    only_without_target = had_values - _columns_with_values(sheet)
    numbers = NumberReader(sheet)
    kinds = {
        name: IGNORED if name in ignored else infer_input(sheet, numbers, name, name in categorical, name in named)
        for name in used
        if type_target or name != target
    }
    return TypedTable(sheet, numbers, kinds, target, categorical, without_target, only_without_target)


def _columns_with_values(sheet: Sheet) -> set[str]:
    return {name for name, cells in sheet.columns.items() if cells.null_count < len(cells)}


def drop_rows_without(sheet: Sheet, target: str) -> int:
    """Drop the rows that lack a target, and return how many there were."""
    has_target = present(sheet.cells(sheet.find(target)))
    if not has_target.any():
        raise InputError(
            f"{sheet.source}, column {quoted(target)} is empty.",
            field="target",
            remedy=phrase("Choose another {target}."),
        )
    if not has_target.all():
        sheet.keep_rows(has_target)
    return len(has_target) - len(sheet)
