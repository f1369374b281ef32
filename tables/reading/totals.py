"""Spots the rows of totals or means at the foot of a table, which would otherwise be learned as people."""

import math
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from .numbers import NumberReader, known, looks_like_number
from .sheet import Sheet, compute, present

_TOTAL = r"((grand|overall) )?(totals?|totale|totaal|sums?|summe|suma|somme|gesamt|insgesamt|итого|合計|合计|总计)"
_TOTAL_LABEL = re.compile(rf"{_TOTAL}\W*(\(.*\))?", re.IGNORECASE)
_ANY_LABEL = re.compile(rf"({_TOTAL}|all|overall|mean|average|avg|mittelwert|moyenne)\b.*", re.IGNORECASE)
_MAX_ROWS = 3
_MIN_ROWS_WITHOUT_PROOF = 10
"""In a shorter table, only a label and a matching figure together mark a row of totals."""
_JUDGED_COLUMNS = 50
_ROUNDING = 0.005


def drop_totals(sheet: Sheet) -> None:
    """Leave out the last rows if they sum up the others, and say so in the sheet's notes."""
    for _ in range(_MAX_ROWS):
        if len(sheet) < 3 or not _ends_in_totals(sheet):
            return
        sheet.notes.append(f"Row {sheet.row_numbers[-1]} is left out: it sums up the rows above it.")
        # The blank rows above it go too.
        is_filled = np.zeros(len(sheet), bool)
        for cells in sheet.columns.values():
            is_filled |= present(cells)
        last = np.flatnonzero(is_filled[:-1]).max(initial=0)
        sheet.keep_rows(np.arange(len(sheet)) <= last)


def _ends_in_totals(sheet: Sheet) -> bool:
    names = [name for name in list(sheet.columns)[:_JUDGED_COLUMNS] if name not in sheet.faults]
    last = {name: sheet.columns[name][-1].as_py() for name in names}
    words = {name: cell for name, cell in last.items() if isinstance(cell, str) and not looks_like_number(cell)}
    labels = {name: word for name, word in words.items() if _ANY_LABEL.fullmatch(word) and _is_new(sheet, name, word)}
    figures = _figures(sheet, [name for name, cell in last.items() if cell is not None and name not in words])
    is_long = len(sheet) > _MIN_ROWS_WITHOUT_PROOF
    if labels:
        if is_long and _TOTAL_LABEL.fullmatch(labels.get(names[0], "")):
            return True
        return any(_is_sum(figure, above) or _is_sum(figure, above / len(above)) for figure, above in figures)
    if not is_long:
        return False
    sums = misses = 0
    for figure, above in figures:
        if _is_sum(figure, above) and abs(figure) / 2 > np.abs(above).max():
            sums += 1
        elif (misses := misses + 1) > 1 + sums:  # a column or two may hold a mean, or number the rows
            return False
    return sums > 1 or (sums == 1 and not misses and None in last.values())


def _is_new(sheet: Sheet, name: str, word: str) -> bool:
    """Return whether the last row is the only one with this word. In a column of operations, "total" recurs."""
    return compute.sum(compute.equal(sheet.columns[name], word)).as_py() == 1


def _figures(sheet: Sheet, names: list[str]) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the last number of each column, with those above it."""
    numbers = NumberReader(sheet)
    for name in names:
        cell_type = sheet.columns[name].type
        if cell_type == pa.string() or pa.types.is_integer(cell_type) or pa.types.is_floating(cell_type):
            try:
                values = numbers.read(name)
            except InputError:  # it is raised again if the column is used
                continue
            if len(above := known(values[:-1])):
                yield float(values[-1]), above


def _is_sum(figure: float, above: np.ndarray) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        return figure != 0 and math.isclose(figure, float(above.sum()), rel_tol=_ROUNDING)
