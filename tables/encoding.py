"""Encodes a table as a matrix: decides which columns are used, and records how each becomes features."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..learning.privacy.disclosure import MIN_GROUP_ROWS
from ..schemas.errors import InputError
from ..schemas.jobs import Task
from ..schemas.wire import Record
from .columns import Category, Column, Constant, Number, Warn
from .reading.dates import DAYS, convert_to_days
from .reading.inference import Kind, LeftOut, infer_target
from .reading.numbers import NumberReader
from .reading.options import DEFAULT_READING, Reading
from .reading.sheet import Sheet, quoted
from .reading.sources import Source
from .road import Choices, TypedTable, read_table, type_table
from .road import drop_rows_without as drop_rows_without

_MAX_SHOWN_CATEGORIES = 4
_MAX_SHOWN_COLUMNS = 4
_KEEPS_RARE = "--allow-rare names them in the model"
_ONLY_RARE = LeftOut(f"each of its categories has under {MIN_GROUP_ROWS} rows. {_KEEPS_RARE}")


class Encoding(Record):
    """How a table's columns become a model's features and targets. A model keeps it, to read new rows alike."""

    inputs: tuple[Column, ...]
    target: Number | Category | None
    decimal: str | None = None
    """The decimal mark that training was given, or that its table proved."""
    missing: tuple[str, ...] = ()
    """The further marks of a missing cell that training was given."""

    @property
    def columns(self) -> tuple[Number | Category | Constant, ...]:
        """The inputs and then the target, in the order of an encoded matrix."""
        return (*self.inputs, self.target) if self.target else self.inputs

    @property
    def features(self) -> list[str]:
        return [feature for column in self.inputs for feature in column.features]

    @property
    def task(self) -> Task:
        if self.target is None:
            return "clustering"
        return "regression" if isinstance(self.target, Number) else "classification"

    @property
    def outputs(self) -> list[str]:
        """The classes, or the target's name."""
        if self.target is None:
            return []
        return [self.target.name] if isinstance(self.target, Number) else list(self.target.categories)

    @property
    def is_numeric(self) -> bool:
        """Whether every input is a number with no flag for missing cells, so that each is one feature."""
        return all(isinstance(column, Number) and not column.flags_missing for column in self.inputs)

    def read(self, source: Source, reading: Reading, keep: Sequence[str] = ()) -> tuple[Sheet, NumberReader]:
        """Read every row of a table that is to be encoded this way. `keep` is for the sheet's `original_text`."""
        reading = reading.model_copy(update={"missing": (*self.missing, *reading.missing)})
        names = [column.name for column in self.inputs]
        levels = {column.name: column.categories for column in self.columns if isinstance(column, Category)}
        sheet = read_table(source, reading, names, keep, every_row=True, levels=levels)
        sheet.usual_decimal = self.decimal
        sheet.check_encoded_size(len(self.features))
        numbers = NumberReader(sheet)
        for column in self.inputs:
            if isinstance(column, Number):
                if column.unit_name == DAYS:
                    convert_to_days(sheet, sheet.find(column.name))
                column.check_notation(sheet, numbers)
        return sheet, numbers

    def remembering(self, reading: Reading) -> Self:
        """Return the encoding with the user's options that new rows must be read with too."""
        return self.replace(decimal=reading.decimal or self.decimal, missing=reading.missing)


def encode(
    columns: Sequence[Number | Category | Constant],
    sheet: Sheet,
    numbers: NumberReader,
    warn: Warn,
    use_up: bool = False,
) -> np.ndarray:
    """Return the features of these columns side by side.

    With `use_up`, each column's text is freed once it is encoded. The matrix is then stored by column, so that it takes
    memory only as the text gives it back.
    """
    width = sum(len(column.features) for column in columns)
    matrix = np.empty((len(sheet), width), order="F" if use_up else "C")
    start = 0
    for column in columns:
        end = start + len(column.features)
        matrix[:, start:end] = column.encode(sheet, numbers, warn)
        start = end
        if use_up:
            numbers.free(column.name)
    return matrix


class Summary(Record):
    """How a table was read, for its user to check."""

    rows: int
    rows_without_target: int
    columns: dict[str, str]
    """A note on each column, such as "number, 3 missing"."""
    notes: tuple[str, ...] = ()
    """Sentences on the table as a whole, such as that a row of totals is left out."""


@dataclass(frozen=True)
class EncodedTable:
    """A table that is ready to train on."""

    encoding: Encoding
    matrix: np.ndarray
    """The features, and then the targets."""
    summary: Summary


def encode_table(
    source: Source,
    target: str | None,
    task: Task | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    reading: Reading = DEFAULT_READING,
    allow_rare: Sequence[str] = (),
) -> EncodedTable:
    """Read a table, decide what each column is, and encode it."""
    table = type_table(source, Choices(target, ignore, categorical, allow_rare, reading), type_target=False)
    sheet, numbers = table.sheet, table.numbers
    notes = {name: describe(kind, table, name) for name, kind in table.kinds.items()}
    kinds = dict(table.kinds)
    rare_allowed = set(map(sheet.find, allow_rare))
    for name, kind in table.kinds.items():
        if isinstance(kind, Category) and name not in rare_allowed:
            common = _common_categories(sheet, kind)
            has_blanks = kind.has_blanks or len(common) < len(kind.categories)
            kinds[name] = kind.replace(categories=common, has_blanks=has_blanks) if common else _ONLY_RARE
            notes[name] = describe(kinds[name], table, name)
            notes[name] += note_on_rare(len(kind.categories) - len(common)) if common else ""
    inputs = tuple(kind for kind in kinds.values() if not isinstance(kind, LeftOut))
    target_column = None
    if table.target:
        target_column = infer_target(sheet, numbers, table.target, task, table.target in table.categorical)
    if all(isinstance(column, Constant) for column in inputs):
        raise nothing_to_learn(sheet.source, notes)
    encoding = Encoding(inputs=inputs, target=target_column, decimal=numbers.decimal).remembering(reading)
    sheet.check_encoded_size(len(encoding.features) + len(encoding.outputs))

    if target_column:
        notes[target_column.name] = f"target ({encoding.task}): {describe(target_column, table, target_column.name)}"
    matrix = encode(encoding.columns, sheet, numbers, warn=lambda _: None, use_up=True)
    return EncodedTable(encoding, matrix, summary_of(table, notes))


def _common_categories(sheet: Sheet, column: Category) -> tuple[str, ...]:
    """Return the categories that a model's file may name: those of several rows, or all that a codebook lists."""
    declared = sheet.declared.get(column.name)
    if declared and declared.agreed and declared.levels:
        return column.categories
    codes = column.codes(sheet, warn=lambda _: None)
    counts = np.bincount(codes[codes >= 0], minlength=len(column.categories))
    return tuple(itertools.compress(column.categories, counts >= MIN_GROUP_ROWS))


def note_on_rare(count: int) -> str:
    """Return the end of a note on a column that has this many categories too rare to name."""
    return f"; {count:,} more of under {MIN_GROUP_ROWS} rows each count as missing. {_KEEPS_RARE}" if count > 0 else ""


def summary_of(table: TypedTable, notes: dict[str, str]) -> Summary:
    """Return a table's summary, given the note on each column."""
    sheet = table.sheet
    return Summary(
        rows=len(sheet), rows_without_target=table.rows_without_target, columns=notes, notes=tuple(sheet.notes)
    )


def nothing_to_learn(source: str, notes: dict[str, str]) -> InputError:
    """Return the error for a table that has no column to use, with the notes on the first few."""
    shown = [f" {quoted(name)} is {note}." for name, note in list(notes.items())[:_MAX_SHOWN_COLUMNS]]
    return InputError(f"{source} has no column to learn from.{''.join(shown)}")


def describe(kind: Kind, table: TypedTable, name: str) -> str:
    """Return a summary's note on a table's column: its kind, and how many cells it lacks."""
    sheet = table.sheet
    missing = sheet.columns[name].null_count
    if isinstance(kind, Constant) and missing == len(sheet):
        where = " wherever there is a target" if name in table.only_without_target else ""
        return f"empty{where}, so it has no effect"
    note = describe_kind(kind)
    if isinstance(kind, Number | Category):
        if name in sheet.declared and sheet.declared[name].note:
            note += f", {sheet.declared[name].note}"
        if missing:
            note += f", {missing:,} missing"
    return note


def describe_kind(kind: Kind) -> str:
    """Return a column's kind in words."""
    match kind:
        case LeftOut():
            return f"left out: {kind.reason}"
        case Constant():
            return "constant, so it has no effect"
        case Number():
            return f"number in {kind.unit_name}" if kind.unit_name else "number"
        case Category():
            shown = ", ".join(map(quoted, kind.categories[:_MAX_SHOWN_CATEGORIES]))
            if len(kind.categories) > _MAX_SHOWN_CATEGORIES:
                shown += ", ..."
            return f"{len(kind.categories)} categories ({shown})"
