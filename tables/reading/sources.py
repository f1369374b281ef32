"""Reads a file of any format, or a table in memory, into a sheet."""

import os
import re
from pathlib import Path
from typing import Any

from ...schemas.errors import InputError
from ...schemas.jobs import MAX_TABLE_FILE_BYTES
from .delimited import read_delimited
from .frames import read_frame, read_parquet
from .grids import Request
from .labelled import READERS, read_labelled
from .sheet import Sheet
from .workbooks import read_workbook

Source = Any
"""A file's path, a DataFrame, or a dict of columns."""

_PLAIN_REQUEST = Request()
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_TABLES = {".csv", ".tsv", ".tab", ".rds", ".rda", ".rdata", ".feather", ".arrow", *_WORKBOOKS, *_PARQUET, *READERS}
_SNIFFED_BYTES = 1 << 14
_MIN_SNIFFED_LINES = 5


def seems_a_table(source: Source) -> bool:
    """Return whether a source is a table in memory, has a table's suffix, or has lines of equally many cells."""
    if not isinstance(source, str | os.PathLike):
        return True
    path = Path(source)
    if _TABLES.intersection(suffix.lower() for suffix in path.suffixes):
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        *lines, _ = file.read(_SNIFFED_BYTES).split(b"\n")
    if len(lines) < _MIN_SNIFFED_LINES:
        return False
    unquoted = [re.sub(rb'"[^"]*"', b"", line) for line in lines]
    counts = ({line.count(separator) for line in unquoted} for separator in b",;\t|")
    return any(len(found) == 1 and 0 not in found for found in counts)


def read_sheet(source: Source, request: Request = _PLAIN_REQUEST) -> Sheet:
    """Read a table that has at least one row. Its cells are as they were written, but for spaces around them."""
    sheet = _read_file(Path(source), request) if isinstance(source, str | os.PathLike) else read_frame(source)
    if not len(sheet):
        raise InputError(f"{sheet.source} has a header but no rows.")
    return sheet


def _read_file(path: Path, request: Request) -> Sheet:
    try:
        if path.stat().st_size > MAX_TABLE_FILE_BYTES:
            raise InputError(
                f"{path} is larger than {MAX_TABLE_FILE_BYTES >> 30} GB, which is the limit.",
                remedy="Use a part of it.",
            )
        match path.suffix.lower():
            case suffix if suffix in _WORKBOOKS:
                return read_workbook(path, request)
            case suffix if suffix in _PARQUET:
                return read_parquet(path)
            case suffix if suffix in READERS:
                return read_labelled(path, request.reading.encoding)
            case ".json" | ".zip" | ".xz" | ".7z" | ".rds" | ".rda" | ".rdata" | ".pdf" | ".docx":
                raise InputError(
                    f"{path} is not in a format that warifu reads.", remedy="Save the table as CSV, xlsx or Parquet."
                )
            case _:
                return read_delimited(path, request)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
