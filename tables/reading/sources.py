"""Reads CSV, TSV, xlsx and Parquet files, and tables in memory, into a sheet."""

import csv
import itertools
import os
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from ...schemas.jobs import MAX_TABLE_FILE_BYTES
from ...schemas.wording import phrase
from .grids import SAMPLE_ROWS, Row, filled, find_header, sheet_from_rows
from .sheet import Cells, Sheet, check_size, compute, named_columns, quoted, text_cells

if TYPE_CHECKING:
    from openpyxl import Workbook

MAX_WORKBOOK_BYTES = 512 << 20
"""The limit on an xlsx file once it is unpacked."""
_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 4 * SAMPLE_ROWS  # a row may be blank, or span several lines
_READ_BYTES = 1 << 20

Source = Any
"""A file's path, a DataFrame, or a dict of columns."""


def read_sheet(source: Source, expected: Sequence[str] = (), worksheet: str | None = None) -> Sheet:
    """Read a table that has at least one row. `expected` names some of its columns, which helps to find the header."""
    if isinstance(source, str | os.PathLike):
        sheet = _read_file(Path(source), expected, worksheet)
    else:
        sheet = _read_frame(source)
    if not len(sheet):
        raise InputError(f"{sheet.source} has a header but no rows.")
    return sheet


def _read_file(path: Path, expected: Sequence[str], worksheet: str | None) -> Sheet:
    try:
        if path.stat().st_size > MAX_TABLE_FILE_BYTES:
            raise InputError(
                f"{path} is larger than {MAX_TABLE_FILE_BYTES >> 30} GB, which is the limit.",
                remedy="Use a part of it.",
            )
        match path.suffix.lower():
            case ".xlsx" | ".xlsm":
                return _read_workbook(path, expected, worksheet)
            case ".parquet" | ".pq":
                return _read_parquet(path)
            case ".xls" | ".ods" | ".json" | ".zip" | ".gz":
                raise InputError(f"{path} is not CSV, TSV, xlsx or Parquet.", remedy="Save it as one of those.")
            case _:
                return _read_text(path, expected)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text.", remedy="Save it again as CSV UTF-8.") from None


# CSV and TSV.


def _read_text(path: Path, expected: Sequence[str]) -> Sheet:
    if path.is_file():  # a pipe can be read only once
        check_size(str(path), rows=_count_lines(path) - 1, columns=1)
    with path.open(encoding="utf-8-sig", newline="") as file:
        head = list(itertools.islice(file, _SAMPLE_LINES))
        delimiter = max(_DELIMITERS, key=lambda each: _delimiter_merit(path, head, each, expected))
        rows = _text_rows(path, itertools.chain(head, file), delimiter)
        sheet = sheet_from_rows(str(path), rows, expected, ragged=False)
    return replace(sheet, semicolons=delimiter == ";")


def _count_lines(path: Path) -> int:
    lines = 0
    with path.open("rb") as file:
        while block := file.read(_READ_BYTES):
            lines += block.count(b"\n")
    return lines


def _delimiter_merit(path: Path, head: list[str], delimiter: str, expected: Sequence[str]) -> tuple[int, int, int]:
    """Rank a delimiter by the expected names that it finds, then by the rows that it splits alike, then by width."""
    sample: list[Row] = []
    with suppress(InputError):  # the rows before a broken one still count
        sample.extend(itertools.islice(filled(_text_rows(path, head, delimiter)), SAMPLE_ROWS))
    if not sample:
        return 0, 0, 0
    [(usual_width, rows)] = Counter(len(cells) for _, cells in sample).most_common(1)
    rows_split_alike = rows if usual_width > 1 else 0
    return find_header(sample, expected).matches, rows_split_alike, usual_width


def _text_rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Yield each row with the number of the line on which it starts."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {number}: {error}.", remedy="Check the quotes in that row.") from None


# Workbooks.


def _read_workbook(path: Path, expected: Sequence[str], title: str | None) -> Sheet:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked_bytes = sum(entry.file_size for entry in archive.infolist())
        if unpacked_bytes > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path} unpacks to more than {MAX_WORKBOOK_BYTES >> 20} MB.", remedy="Save it as CSV.")
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and extensions, which do not matter here
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            worksheet = book[_choose_worksheet(path, book, expected, title)]
            return sheet_from_rows(str(path), _worksheet_rows(worksheet), expected, ragged=True)
    except (InputError, OSError):
        raise
    except Exception:  # openpyxl lets the errors of zipfile and of its XML parser through
        raise InputError(
            f"{path} is not a readable xlsx workbook.", remedy="Save it again, without a password."
        ) from None


def _choose_worksheet(path: Path, book: "Workbook", expected: Sequence[str], wanted: str | None) -> str:
    """Return the wanted title, or else that of the one visible worksheet that fits the expected names best."""
    merits: dict[str, tuple[int, bool]] = {}
    for worksheet in book.worksheets:
        is_candidate = worksheet.sheet_state == "visible" if wanted is None else worksheet.title == wanted
        if is_candidate:
            sample = list(itertools.islice(filled(_worksheet_rows(worksheet)), SAMPLE_ROWS))
            has_rows = len(sample) > 1
            merits[worksheet.title] = (find_header(sample, expected).matches, has_rows)
    best = [title for title, merit in merits.items() if merit == max(merits.values())]
    if len(best) != 1:
        titles = ", ".join(map(quoted, best or book.sheetnames))
        raise InputError(f"{path} has the sheets {titles}.", field="sheet", remedy=phrase("Choose one with {sheet}."))
    return best[0]


def _worksheet_rows(worksheet: Any) -> Iterator[Row]:
    """Yield the rows of openpyxl's read-only worksheet as text, without their empty cells at the end."""
    worksheet.reset_dimensions()  # the size that a file states can be wrong either way
    for number, values in enumerate(worksheet.iter_rows(values_only=True), 1):
        cells = ["" if value is None else str(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        yield number, cells


# Sources that have types of their own.


def _read_parquet(path: Path) -> Sheet:
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            check_size(str(path), file.metadata.num_rows, file.metadata.num_columns)
            table = file.read()
    except pa.ArrowException:
        raise InputError(f"{path} is not a readable Parquet file.", remedy="Write it again.") from None
    # pandas stores its index as a column.
    without_index = [place for place, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    table = table.select(without_index)
    return _typed_sheet(str(path), table.column_names, table.columns)


def _read_frame(frame: Source) -> Sheet:
    try:
        if hasattr(frame, "items"):  # a dict, or a pandas DataFrame
            table = pa.table([_arrow_column(values) for _, values in frame.items()], [str(name) for name in frame])
        elif isinstance(frame, list):
            table = pa.Table.from_pylist(frame)
        else:
            table = pa.table(frame)
    except (TypeError, ValueError, AttributeError, pa.ArrowException):
        raise InputError("Give a file's path, a DataFrame, or a dict of columns of one length.") from None
    check_size("The table", table.num_rows, table.num_columns)
    return _typed_sheet("The table", table.column_names, table.columns)


def _arrow_column(values: Iterable[object]) -> Cells:
    try:
        array = pa.array(values, from_pandas=True)
    except pa.ArrowException:  # numbers and words in one column
        array = pa.array(["" if value is None else str(value) for value in values])
    return pa.chunked_array([array])


def _typed_sheet(source: str, names: Sequence[str], arrays: Sequence[Cells]) -> Sheet:
    columns = [_typed_cells(source, name, array) for name, array in zip(names, arrays, strict=True)]
    rows = len(arrays[0]) if arrays else 0
    return Sheet(source, named_columns(source, names, columns), np.arange(1, rows + 1), typed=True)


def _typed_cells(source: str, name: str, array: Cells) -> Cells:
    """Return a column as floats, integers, booleans or text."""
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    if pa.types.is_floating(array.type) or pa.types.is_decimal(array.type):
        array = array.cast(pa.float64())
        return compute.if_else(compute.is_nan(array), None, array)
    if pa.types.is_integer(array.type) or pa.types.is_boolean(array.type):
        return array
    try:
        return text_cells(array.cast(pa.string()))
    except pa.ArrowException:
        raise InputError(
            f"{source}, column {quoted(name)}: {array.type} is neither number nor text.", remedy="Remove it."
        ) from None
