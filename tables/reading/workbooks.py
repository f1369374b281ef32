"""Reads a sheet of an Excel or OpenDocument workbook."""

import re
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from ...schemas.wording import phrase
from .grids import SAMPLE_ROWS, Layout, Request, Row, filled, find_header, find_layout, sheet_from_grid
from .numbers import unmistakable
from .sheet import Sheet, check_read_size, column_name, quoted, trimmed, unreadable

MAX_WORKBOOK_BYTES = 512 << 20
"""The limit on a workbook once it is unpacked."""
_HEAD_ROWS = 4 * SAMPLE_ROWS

_FAR_CELL = re.compile(rb'<c r="([A-Z]{2,3})\d+"[^>]*(?<!/)>')
_FILLED_ROW = re.compile(rb'<row r="(\d+)"[^>]*(?<!/)>')
# A formula whose result is an empty text has the type "str".
_UNCOMPUTED = re.compile(rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>')


def read_workbook(path: Path, request: Request) -> Sheet:
    """Read the sheet that the user named, or else the one that has the expected columns."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        uncomputed = _inspect(path)
        with CalamineWorkbook.from_path(path) as book:
            title, worksheet = _choose_worksheet(path, book, request)
            values = worksheet.to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError):
        raise InputError(f"{path} is not a readable workbook.", remedy="Save it again, without a password.") from None

    layout = find_layout(str(path), _as_rows(values[:_HEAD_ROWS]), request)
    del values[: layout.first_row - 1]
    check_read_size(str(path), len(values), len(layout.names))
    columns = [
        trimmed(pa.array([_as_text(row[place]) for row in values], pa.string())) for place in range(len(layout.names))
    ]
    numbers = np.arange(len(values)) + layout.first_row
    sheet = sheet_from_grid(str(path), layout, columns, numbers, {}, request.every_row)
    sheet.spreadsheet = True
    _note_uncomputed(sheet, layout, uncomputed.get(title, []))
    return sheet


def _as_text(value: object) -> str:
    """Write a cell's value as text. calamine gives an error such as #DIV/0! as an empty text."""
    return unmistakable(value) if isinstance(value, float) else str(value)


def _as_rows(values: list[list[object]]) -> list[Row]:
    return [(number, [_as_text(value) for value in row]) for number, row in enumerate(values, 1)]


def _choose_worksheet(path: Path, book: Any, request: Request) -> tuple[str, Any]:
    """Return the wanted worksheet, or else the one visible worksheet that fits the expected names best."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    wanted = request.reading.sheet
    best: dict[str, Any] = {}
    best_merit = (0, False)
    for entry in book.sheets_metadata:
        is_candidate = entry.visible == SheetVisibleEnum.Visible if wanted is None else entry.name == wanted
        if is_candidate and entry.typ == SheetTypeEnum.WorkSheet:
            worksheet = book.get_sheet_by_name(entry.name, load_merged_cells=False)
            sample = filled(_as_rows(worksheet.to_python(nrows=_HEAD_ROWS)))
            merit = (find_header(sample, request.expected).matches, len(sample) > 1)
            if merit > best_merit:
                best, best_merit = {}, merit
            if merit == best_merit:
                best[entry.name] = worksheet
    if len(best) != 1:
        titles = ", ".join(map(quoted, best or book.sheet_names))
        raise InputError(f"{path} has the sheets {titles}.", field="sheet", remedy=phrase("Choose one with {sheet}."))
    return best.popitem()


def _inspect(path: Path) -> dict[str, list[tuple[int, int]]]:
    """Refuse a workbook that is too large. Return the column and row of each formula without a result, by sheet.

    calamine tells neither. It would fill the whole rectangle up to the farthest cell, and take such a formula as empty.
    """
    if path.suffix.lower() == ".xls":  # no archive, and small by its format
        return {}
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path} unpacks to more than {MAX_WORKBOOK_BYTES >> 20} MB.", remedy="Save it as CSV.")
        if path.suffix.lower() not in (".xlsx", ".xlsm"):
            return {}
        uncomputed = {}
        for title, part in _worksheet_parts(archive).items():
            xml = archive.read(part)
            columns = max(map(_column_place, set(_FAR_CELL.findall(xml))), default=0) + 1
            check_read_size(str(path), max(map(int, _FILLED_ROW.findall(xml)), default=0), columns)
            formulas = _UNCOMPUTED.findall(xml) if b"<f" in xml else []
            uncomputed[title] = [(_column_place(letters), int(row)) for letters, row in formulas]
        return uncomputed


def _worksheet_parts(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return where each sheet of an xlsx file lies in the archive, by its title."""
    relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {relation.get("Id"): relation.attrib["Target"] for relation in relations}
    parts = {}
    for entry in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet"):
        for attribute, value in entry.items():
            if attribute.endswith("}id") and value in targets:
                parts[entry.attrib["name"]] = str(PurePosixPath("/xl", targets[value])).lstrip("/")
    return parts


def _column_place(letters: bytes) -> int:
    """Return 0 for column A, and 26 for AA."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def _note_uncomputed(sheet: Sheet, layout: Layout, cells: list[tuple[int, int]]) -> None:
    """Mark the columns in which one of the table's rows has a formula without a result."""
    for place, row in cells:
        if place < len(layout.names) and len(sheet) and layout.first_row <= row <= sheet.row_numbers[-1]:
            name = column_name(layout.names[place], place)
            if name in sheet.columns and name not in sheet.faults:
                cause = f"{sheet.source}, row {row}, column {quoted(name)} has a formula that was never computed."
                sheet.faults[name] = unreadable(cause, name, "Open the workbook in a spreadsheet and save it")
