"""A table's encoding: which columns are used, and how each becomes features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..schemas.errors import InputError
from ..schemas.jobs import Task
from ..schemas.wire import Record
from .columns import Category, Column, Constant, Number, Warn
from .reading.inference import LeftOut, infer_input, infer_target
from .reading.numbers import NumberReader
from .reading.sheet import Sheet, check_size, present, quoted
from .reading.sources import Source, read_sheet


@dataclass(frozen=True)
class Reading:
    """What a user can say about a file where it is ambiguous."""

    decimal: str | None = None
    sheet: str | None = None


class Encoding(Record):
    inputs: tuple[Column, ...]
    target: Number | Category | None

    @property
    def features(self) -> list[str]:
        return [feature for column in self.inputs for feature in column.features]

    @property
    def task(self) -> Task:
        return "regression" if isinstance(self.target, Number) else "classification" if self.target else "clustering"

    @property
    def outputs(self) -> list[str]:
        """The classes, or the target's name."""
        return (
            [self.target.name] if isinstance(self.target, Number) else [*self.target.categories] if self.target else []
        )

    @property
    def is_numeric(self) -> bool:
        return all(isinstance(column, Number) and not column.flags_missing for column in self.inputs)

    def read(self, source: Source, reading: Reading) -> tuple[Sheet, NumberReader]:
        sheet = read_sheet(source, [column.name for column in self.inputs], reading.sheet)
        check_size(f"{sheet.source}, once encoded,", len(sheet), len(self.features))
        return sheet, NumberReader(sheet, reading.decimal)


def encode(
    columns: Sequence[Number | Category | Constant],
    sheet: Sheet,
    numbers: NumberReader,
    warn: Warn,
    use_up: bool = False,
) -> np.ndarray:
    """With `use_up` the matrix is stored by column, and so takes memory only as the columns' text gives it back."""
    width, end = sum(len(column.features) for column in columns), 0
    matrix = np.empty((len(sheet), width), order="F" if use_up else "C")
    for column in columns:
        matrix[:, end : (end := end + len(column.features))] = column.encode(sheet, numbers, warn)
        if use_up:
            numbers.let_go(column.name)
    return matrix


class Summary(Record):
    """How a table was read, for its user to check."""

    rows: int
    rows_without_target: int
    columns: dict[str, str]


@dataclass(frozen=True)
class EncodedTable:
    encoding: Encoding
    matrix: np.ndarray
    """The features, and then the targets."""
    summary: Summary


def drop_rows_without(sheet: Sheet, target: str) -> int:
    """Returns how many there were."""
    has_target = present(sheet.columns[sheet.find(target)])
    if not has_target.any():
        raise InputError(f"{sheet.source}, column {quoted(target)} is empty. Choose another --target.")
    if not has_target.all():
        sheet.keep_rows(has_target)
    return len(has_target) - len(sheet)


def encode_table(
    source: Source,
    target: str | None,
    task: Task | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    reading: Reading = Reading(),
) -> EncodedTable:
    sheet = read_sheet(source, [*filter(None, [target]), *ignore, *categorical], reading.sheet)
    target, ignored, as_text = (
        target and sheet.find(target),
        set(map(sheet.find, ignore)),
        set(map(sheet.find, categorical)),
    )
    if target in ignored:
        raise InputError(f"{quoted(target)} is the target, so it cannot be ignored.")
    without_target = drop_rows_without(sheet, target) if target else 0
    numbers = NumberReader(sheet, reading.decimal)
    kinds = {
        name: LeftOut("ignored") if name in ignored else infer_input(sheet, numbers, name, name in as_text)
        for name in sheet.columns
        if name != target
    }
    inputs = tuple(kind for kind in kinds.values() if not isinstance(kind, LeftOut))
    targets = [infer_target(sheet, numbers, target, task, target in as_text)] if target else []
    encoding, columns = Encoding(inputs=inputs, target=next(iter(targets), None)), [*inputs, *targets]
    if all(isinstance(column, Constant) for column in inputs):
        raise InputError(f"{sheet.source} has no column to learn from: each is constant, ignored or an identifier.")
    check_size(f"{sheet.source}, once encoded,", len(sheet), sum(len(column.features) for column in columns))
    described = {name: describe(kind, sheet, name) for name, kind in kinds.items()}
    described |= {kind.name: f"target ({encoding.task}): {describe(kind, sheet, kind.name)}" for kind in targets}
    summary = Summary(rows=len(sheet), rows_without_target=without_target, columns=described)
    return EncodedTable(encoding, encode(columns, sheet, numbers, lambda _: None, use_up=True), summary)


def describe(kind: Number | Category | Constant | LeftOut, sheet: Sheet, name: str) -> str:
    missing = sheet.columns[name].null_count if isinstance(kind, Number | Category) else 0
    return describe_kind(kind) + f", {missing:,} missing" * bool(missing)


def describe_kind(kind: Number | Category | Constant | LeftOut) -> str:
    match kind:
        case LeftOut():
            return f"left out: {kind.reason}"
        case Constant():
            return "constant, so it has no effect"
        case Number():
            return "number"
        case Category():
            shown = ", ".join(map(quoted, kind.categories[:4])) + ", ..." * (len(kind.categories) > 4)
            return f"{len(kind.categories)} categories ({shown})"
