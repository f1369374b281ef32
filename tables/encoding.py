"""Encodes a table as a matrix: decides which columns are used, and records how each becomes features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..schemas.errors import InputError
from ..schemas.jobs import Task
from ..schemas.wire import Record
from ..schemas.wording import phrase
from .columns import Category, Column, Constant, Number, Warn
from .reading.inference import LeftOut, infer_input, infer_target
from .reading.numbers import NumberReader
from .reading.options import DEFAULT_READING, Reading
from .reading.sheet import Sheet, present, quoted
from .reading.sources import Source
from .road import read_table

_MAX_SHOWN_CATEGORIES = 4


class Encoding(Record):
    """How a table's columns become a model's features and targets. A model keeps it, to read new rows alike."""

    inputs: tuple[Column, ...]
    target: Number | Category | None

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
        sheet = read_table(source, reading, [column.name for column in self.inputs], keep)
        sheet.check_encoded_size(len(self.features))
        return sheet, NumberReader(sheet, reading.decimal)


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


@dataclass(frozen=True)
class EncodedTable:
    """A table that is ready to train on."""

    encoding: Encoding
    matrix: np.ndarray
    """The features, and then the targets."""
    summary: Summary


def drop_rows_without(sheet: Sheet, target: str) -> int:
    """Drop the rows that lack a target, and return how many there were."""
    has_target = present(sheet.columns[sheet.find(target)])
    if not has_target.any():
        raise InputError(
            f"{sheet.source}, column {quoted(target)} is empty.",
            field="target",
            remedy=phrase("Choose another {target}."),
        )
    if not has_target.all():
        sheet.keep_rows(has_target)
    return len(has_target) - len(sheet)


def encode_table(
    source: Source,
    target: str | None,
    task: Task | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    reading: Reading = DEFAULT_READING,
) -> EncodedTable:
    """Read a table, decide what each column is, and encode it."""
    sheet = read_table(source, reading, expected_names(target, ignore, categorical))
    if target:
        target = sheet.find(target)
    ignored = set(map(sheet.find, ignore))
    as_text = set(map(sheet.find, categorical))
    if target in ignored:
        raise InputError(f"{quoted(target)} is the target, so it cannot be ignored.", field="ignore")
    without_target = drop_rows_without(sheet, target) if target else 0

    numbers = NumberReader(sheet, reading.decimal)
    kinds = {
        name: LeftOut("ignored") if name in ignored else infer_input(sheet, numbers, name, name in as_text)
        for name in sheet.columns
        if name != target
    }
    inputs = tuple(kind for kind in kinds.values() if not isinstance(kind, LeftOut))
    target_column = infer_target(sheet, numbers, target, task, target in as_text) if target else None
    if all(isinstance(column, Constant) for column in inputs):
        raise InputError(f"{sheet.source} has no column to learn from: each is constant, ignored or an identifier.")
    encoding = Encoding(inputs=inputs, target=target_column)
    sheet.check_encoded_size(len(encoding.features) + len(encoding.outputs))

    notes = {name: describe(kind, sheet, name) for name, kind in kinds.items()}
    if target_column:
        notes[target_column.name] = f"target ({encoding.task}): {describe(target_column, sheet, target_column.name)}"
    summary = Summary(rows=len(sheet), rows_without_target=without_target, columns=notes)
    matrix = encode(encoding.columns, sheet, numbers, warn=lambda _: None, use_up=True)
    return EncodedTable(encoding, matrix, summary)


def expected_names(target: str | None, ignore: Sequence[str], categorical: Sequence[str]) -> list[str]:
    """Return the columns that a user has named, by which the header can be found."""
    names = [*ignore, *categorical]
    return [target, *names] if target else names


def describe(kind: Number | Category | Constant | LeftOut, sheet: Sheet, name: str) -> str:
    """Return a summary's note on a sheet's column: its kind, and how many cells it lacks."""
    note = describe_kind(kind)
    missing = sheet.columns[name].null_count if isinstance(kind, Number | Category) else 0
    if missing:
        note += f", {missing:,} missing"
    return note


def describe_kind(kind: Number | Category | Constant | LeftOut) -> str:
    """Return a column's kind in words."""
    match kind:
        case LeftOut():
            return f"left out: {kind.reason}"
        case Constant():
            return "constant, so it has no effect"
        case Number():
            return "number"
        case Category():
            shown = ", ".join(map(quoted, kind.categories[:_MAX_SHOWN_CATEGORIES]))
            if len(kind.categories) > _MAX_SHOWN_CATEGORIES:
                shown += ", ..."
            return f"{len(kind.categories)} categories ({shown})"
