"""Reads the tables whose columns have types of their own: Parquet files, DataFrames and dicts of columns."""

import math
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from .numbers import unmistakable
from .sheet import Cells, Declared, Sheet, check_read_size, column_name, compute, quoted, trimmed, unreadable, without

_IN_MEMORY = "The table"
_DATE = Declared("date", agreed=False)


def read_parquet(path: Path) -> Sheet:
    """Read a Parquet file."""
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            check_read_size(str(path), file.metadata.num_rows, file.metadata.num_columns)
            table = file.read()
    except pa.ArrowException:
        raise InputError(f"{path} is not a readable Parquet file.", remedy="Write it again.") from None
    # pandas stores its index as a column.
    without_index = [place for place, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    return typed_sheet(str(path), table.select(without_index))


def read_frame(frame: Any) -> Sheet:
    """Read a pandas or Polars DataFrame, an Arrow table, a dict of columns or a list of rows."""
    sheet = typed_sheet(_IN_MEMORY, arrow_table(frame))
    sheet.in_memory = True
    return sheet


def as_parquet(frame: Any) -> bytes:
    """Return a table in memory as the bytes of a Parquet file."""
    from pyarrow.parquet import write_table

    sink = pa.BufferOutputStream()
    write_table(arrow_table(frame), sink)
    return sink.getvalue().to_pybytes()


def arrow_table(frame: Any) -> Any:
    """Return a table in memory as Arrow's."""
    try:
        if isinstance(frame, list):
            names = dict.fromkeys(name for row in frame for name in row)
            frame = {name: [row.get(name) for row in frame] for name in names}
        if hasattr(frame, "items"):  # a dict, or a pandas DataFrame
            table = pa.table([_arrow_column(values) for _, values in frame.items()], [str(name) for name in frame])
        else:
            table = pa.table(frame)
    except (TypeError, ValueError, AttributeError, pa.ArrowException):
        raise InputError("Give a file's path, a DataFrame, or a dict of columns of one length.") from None
    check_read_size(_IN_MEMORY, table.num_rows, table.num_columns)
    return table


def _arrow_column(values: Any) -> Cells:
    categorical = getattr(values, "cat", values)
    if hasattr(categorical, "codes") and hasattr(categorical, "categories"):
        return _from_pandas_categorical(categorical)
    with suppress(pa.ArrowException, OverflowError):
        array = pa.array(values, from_pandas=True)
        if not isinstance(array.type, pa.ExtensionType):
            return array
    # Integers over 64 bits, several types in one column, or pandas's periods and intervals, which are best as text.
    objects = [None if _is_missing(value) else value for value in values]
    if all(value is None or isinstance(value, Real | Decimal) for value in objects):
        with suppress(OverflowError):
            return pa.array([None if value is None else float(value) for value in objects], pa.float64())
    texts = [unmistakable(float(value)) if isinstance(value, float) else value for value in objects]
    return pa.array([None if text is None else str(text) for text in texts], pa.string())


def _is_missing(value: object) -> bool:
    is_nan = isinstance(value, float) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def _from_pandas_categorical(categorical: Any) -> Cells:
    levels = _arrow_column(categorical.categories)
    if isinstance(levels, pa.ChunkedArray):
        levels = levels.combine_chunks()
    codes = np.asarray(categorical.codes)
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), levels, ordered=bool(categorical.ordered))


def typed_sheet(source: str, table: Any) -> Sheet:
    """Return an Arrow table as a sheet of floats, integers, booleans and text."""
    names: Sequence[str] = table.column_names
    columns = []
    declared: dict[str, Declared] = {}
    faults: dict[str, InputError] = {}
    for place, (written, array) in enumerate(zip(names, table.columns, strict=True)):
        name = column_name(written, place)
        try:
            columns.append(_plain_cells(array))
        except pa.ArrowException:
            cause = f"{source}, column {quoted(name)}: {array.type} is neither number nor text."
            faults[name] = unreadable(cause, name, "Remove it")
            columns.append(pa.nulls(len(array), pa.string()))
            continue
        if pa.types.is_dictionary(array.type):
            declared[name] = Declared("category", _levels(array), agreed=False)
        elif pa.types.is_date(array.type) or pa.types.is_timestamp(array.type):
            declared[name] = _DATE
    sheet = Sheet.of(source, names, columns, np.arange(1, table.num_rows + 1))
    sheet.typed = True
    sheet.declared = declared
    sheet.faults |= faults
    return sheet


def _levels(array: Cells) -> tuple[str, ...]:
    """Return the levels of a column of categories if they have an order, and else none."""
    if not array.type.ordered:
        return ()
    levels = (level for chunk in array.chunks for level in _plain_cells(chunk.dictionary).cast(pa.string()).to_pylist())
    return tuple(filter(None, dict.fromkeys(levels)))


def _plain_cells(array: Cells) -> Cells:
    if pa.types.is_dictionary(array.type):
        chunks = [_plain_cells(chunk.dictionary).take(chunk.indices) for chunk in array.chunks]
        return pa.chunked_array(chunks or [pa.array([], pa.string())])
    if pa.types.is_floating(array.type) or pa.types.is_decimal(array.type):
        array = array.cast(pa.float64())
        return without(array, compute.fill_null(compute.is_nan(array), False))
    if pa.types.is_integer(array.type) or pa.types.is_boolean(array.type):
        return array
    return trimmed(array.cast(pa.string()))
