"""Reads CSV, TSV, xlsx and Parquet files, and tables in memory."""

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
from typing import Any

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from ...schemas.jobs import MAX_TABLE_FILE_BYTES
from .grids import SAMPLE_ROWS, Row, filled, find_header, sheet_from_rows
from .sheet import Cells, Sheet, check_size, compute, quoted, text_cells

MAX_WORKBOOK_BYTES = 512 << 20
"""Once unpacked."""

Source = Any
"""A file's path, a DataFrame, or a dict of columns."""


def read_sheet(source: Source, expected: Sequence[str] = (), worksheet: str | None = None) -> Sheet:
    """`expected` names some of the columns, which helps to find the header."""
    sheet = (
        _read_file(Path(source), expected, worksheet) if isinstance(source, str | os.PathLike) else _read_frame(source)
    )
    if not len(sheet):
        raise InputError(f"{sheet.source} has a header but no rows.")
    return sheet


def _read_file(path: Path, expected: Sequence[str], worksheet: str | None) -> Sheet:
    try:
        if path.stat().st_size > MAX_TABLE_FILE_BYTES:
            raise InputError(
                f"{path} is larger than {MAX_TABLE_FILE_BYTES >> 30} GB, which is the limit. Use a part of it."
            )
        match path.suffix.lower():
            case ".xlsx" | ".xlsm":
                return _read_workbook(path, expected, worksheet)
            case ".parquet" | ".pq":
                return _read_parquet(path)
            case ".xls" | ".ods" | ".json" | ".zip" | ".gz":
                raise InputError(f"{path} is not CSV, TSV, xlsx or Parquet. Save it as one of those.")
            case _:
                return _read_text(path, expected)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as CSV UTF-8.") from None


def _text_rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    reader, number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {number}: {error}. Check the quotes in that row.") from None


def _read_text(path: Path, expected: Sequence[str]) -> Sheet:
    if path.is_file():
        with path.open("rb") as raw:
            check_size(str(path), sum(block.count(b"\n") for block in iter(lambda: raw.read(1 << 20), b"")) - 1, 1)
    with path.open(encoding="utf-8-sig", newline="") as file:
        head = list(itertools.islice(file, 4 * SAMPLE_ROWS))

        def fitness(delimiter: str) -> tuple[int, int, int]:
            sample: list[Row] = []
            with suppress(InputError):
                sample.extend(itertools.islice(filled(_text_rows(path, head, delimiter)), SAMPLE_ROWS))
            widths = Counter(len(cells) for _, cells in sample).most_common(1)
            width, rows = widths[0] if widths else (0, 0)
            return find_header(sample, expected)[1], rows * (width > 1), width

        delimiter = max(",;\t|", key=fitness)
        rows = _text_rows(path, itertools.chain(head, file), delimiter)
        return replace(sheet_from_rows(str(path), rows, expected, ragged=False), semicolons=delimiter == ";")


def _read_workbook(path: Path, expected: Sequence[str], wanted: str | None) -> Sheet:
    import openpyxl

    def rows_of(worksheet: Any) -> Iterator[Row]:
        worksheet.reset_dimensions()  # the size that a file states can be wrong either way
        for number, values in enumerate(worksheet.iter_rows(values_only=True), 1):
            cells = ["" if value is None else str(value) for value in values]
            while cells and not cells[-1]:
                cells.pop()
            yield number, cells

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise InputError(f"{path} unpacks to more than {MAX_WORKBOOK_BYTES >> 20} MB. Save it as CSV.")
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and extensions, which do not matter here
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            hits = {}
            for worksheet in book.worksheets:
                if worksheet.title == wanted or (wanted is None and worksheet.sheet_state == "visible"):
                    sample = list(itertools.islice(filled(rows_of(worksheet)), SAMPLE_ROWS))
                    hits[worksheet.title] = (find_header(sample, expected)[1], len(sample) > 1)
            best = [title for title, score in hits.items() if score == max(hits.values())]
            if len(best) != 1:
                titles = ", ".join(map(quoted, best or book.sheetnames))
                raise InputError(f"{path} has the sheets {titles}. Choose one with --sheet.")
            return sheet_from_rows(str(path), rows_of(book[best[0]]), expected, ragged=True)
    except (InputError, OSError):
        raise
    except Exception:  # openpyxl lets the errors of zipfile and of its XML parser through
        raise InputError(f"{path} is not a readable xlsx workbook. Save it again, without a password.") from None


def _read_parquet(path: Path) -> Sheet:
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            check_size(str(path), file.metadata.num_rows, file.metadata.num_columns)
            table = file.read()
    except pa.ArrowException:
        raise InputError(f"{path} is not a readable Parquet file. Write it again.") from None
    own = [index for index, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    return _typed_sheet(str(path), table.select(own).column_names, table.select(own).columns)


def _read_frame(frame: Source) -> Sheet:
    def cells(values: Any) -> Cells:
        try:
            return pa.chunked_array([pa.array(values, from_pandas=True)])
        except pa.ArrowException:  # numbers and words in one column
            return pa.chunked_array([pa.array([str(value) if value is not None else "" for value in values])])

    try:
        if hasattr(frame, "items"):
            table = pa.table([cells(values) for _, values in frame.items()], [str(name) for name in frame])
        else:
            table = pa.Table.from_pylist(frame) if isinstance(frame, list) else pa.table(frame)
    except (TypeError, ValueError, AttributeError, pa.ArrowException):
        raise InputError("Give a file's path, a DataFrame, or a dict of columns of one length.") from None
    check_size("The table", table.num_rows, table.num_columns)
    return _typed_sheet("The table", table.column_names, table.columns)


def _typed_sheet(source: str, names: Sequence[str], arrays: Sequence[Cells]) -> Sheet:
    def cells(name: str, array: Cells) -> Cells:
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
                f"{source}, column {quoted(name)}: {array.type} is neither number nor text. Remove it."
            ) from None

    columns = Sheet.named(source, names, list(map(cells, names, arrays)))
    return Sheet(source, columns, np.arange(len(arrays[0]) if arrays else 0) + 1, typed=True)
