"""Turns one exported column into its agreed form, and stops at the first cell that does not fit."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from ..columns import Texts, category_key, likeness_key
from ..pooling.listing import listed
from ..reading.numbers import NumberReader
from ..reading.sheet import Cells, Declared, Sheet, compute, matches, present, quoted
from .schema import DATE_TYPES, NUMERIC_TYPES, AgreedField, Codebook, Value, number_in, text_of

_ROUNDING = 1e-9
"""A converted value may miss a bound by this fraction of it."""
_BOUNDS = {
    "minimum": (np.less, "below"),
    "maximum": (np.greater, "above"),
    "exclusiveMinimum": (np.less_equal, "not above"),
    "exclusiveMaximum": (np.greater_equal, "not below"),
}
"""For each kind of bound, the test that a value breaks it, and how to say so."""
_AROUND_A_NUMBER = r"^[^\d<>≤≥+\-\x{2212}.,(]+([+\-\x{2212}]?[.,]?\d)|(\d)[^\d)]+$"
"""The currency or unit around a number. The "<" of "<5" is none, because it changes the meaning."""


class Converter:
    """Converts the columns of one sheet. Its errors use the sheet's own names, which its user can find in the file."""

    def __init__(self, sheet: Sheet, codebook: Codebook, path: str) -> None:
        self._sheet = sheet
        self._codebook = codebook
        self._path = path
        self._cleaned = replace(sheet, columns=dict(sheet.columns))
        """The sheet without missing codes and units, to read numbers from."""
        self._numbers = NumberReader(self._cleaned)

    def convert(self, field: AgreedField, name: str) -> tuple[Declared | None, Cells]:
        """Return what a column is, if its field says so, and its cells in the agreed form."""
        if field.levels:
            cells = self._as_categories(field, name)
            declared = Declared("category", levels=tuple(dict.fromkeys(field.levels.values())))
        elif field.type in NUMERIC_TYPES:
            cells = self._as_numbers(field, name)
            declared = Declared("number", unit=field.unit)
        elif field.type == "string":
            cells = self._replaced(field, name).cast(pa.string())
            declared = Declared("category", agreed=False)  # names and notes have this type too
        elif field.type in DATE_TYPES:
            cells = self._as_dates(field, name)
            declared = Declared("date")
        else:
            cells = self._replaced(field, name)
            declared = None if field.type == "any" else Declared("left out", note=f"its type is {field.type}")
        self._check_constraints(field, name, cells)
        if field.name in self._codebook.primary_key:
            declared = Declared("left out", note="it is the codebook's primary key")
        return declared, cells

    def _refuse(self, name: str, faulty: np.ndarray, problem: str, remedy: str = "Correct the cell.") -> None:
        """Stop at the first faulty cell, if there is one."""
        if faulty.any():
            cause = f"{self._sheet.describe_first(name, faulty)} {problem}."
            if faulty.sum() > 1:
                cause += f" That holds for {faulty.sum():,} rows."
            raise InputError(cause, field="codebook", remedy=remedy)

    # Text.

    def _replaced(self, field: AgreedField, name: str) -> Cells:
        """Return a column with its missing codes and the site's spellings replaced."""
        cells = self._sheet.cells(name)
        by_key = {category_key(cell): value for cell, value in self._codebook.replacements(field).items() if cell}
        if not by_key:
            return cells
        texts = Texts.of(cells)
        if not by_key.keys() & set(map(category_key, texts.spellings)):
            return cells
        values = [by_key.get(category_key(spelling), spelling) for spelling in texts.spellings]
        return _respelled(texts, [None if value is None else str(value) for value in values])

    def _as_categories(self, field: AgreedField, name: str) -> Cells:
        texts = Texts.of(self._replaced(field, name))
        alike = {likeness_key(text): level for text, level in field.levels.items()}
        if any(alike[likeness_key(text)] != level for text, level in field.levels.items()):
            alike = {}  # some categories differ only in case, so a near match would be a guess

        def level_of(spelling: str) -> str | None:
            number = number_in(spelling) if field.type == "integer" else None
            key = text_of(spelling if number is None else number)
            return field.levels.get(text_of(spelling), alike.get(likeness_key(key)))

        cells = _respelled(texts, list(map(level_of, texts.spellings)))
        levels = list(dict.fromkeys(field.levels.values()))
        self._refuse(
            name,
            ~present(cells) & (texts.codes >= 0),
            f"is none of the categories in {self._path}, which are {listed(levels)}",
            'Add it to the field\'s "categories", or say what it stands for with "site": {"replace": {...}}.',
        )
        # A Python caller gets predicted classes in the type of their cells.
        if field.type == "boolean":
            return compute.equal(cells, "True")
        are_integers = field.type == "integer" and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", each) for each in levels)
        return cells.cast(pa.int64()) if are_integers else cells

    def _as_dates(self, field: AgreedField, name: str) -> Cells:
        """Return dates as ISO text, if their field gives the pattern that they are written in."""
        cells = self._replaced(field, name)
        if "%" not in field.format or cells.type != pa.string():
            return cells
        times = compute.strptime(cells, field.format.removeprefix("fmt:"), "s", error_is_null=True)
        self._refuse(name, present(cells) & ~present(times), f"does not have the format {quoted(field.format)}")
        return compute.strftime(times, "%Y-%m-%d" if field.type == "date" else "%Y-%m-%d %H:%M:%S")

    # Numbers.

    def _as_numbers(self, field: AgreedField, name: str) -> Cells:
        replacements = self._codebook.replacements(field)
        cells = self._sheet.cells(name)
        places = np.full(len(cells), -1)  # for each cell, which replacement it takes
        if cells.type == pa.string():
            found = compute.index_in(cells, pa.array(list(replacements), pa.string()))
            places[:] = compute.fill_null(found, -1).to_numpy()
            cells = _undecorated(field, compute.if_else(pa.array(places >= 0), None, cells))
        values = self._parsed(field, name, cells)
        self._refuse(
            name,
            np.isnan(values) & present(cells),
            f"is not a number, which {self._path} says it should be",
            'Add it to the field\'s "missingValues", or give it a number with "site": {"replace": {...}}.',
        )
        # The code -999 may be written -999.0, or come from a cell that holds a number.
        for place, cell in enumerate(replacements):
            if (code := number_in(cell)) is not None:
                places[values == code] = place
        if field.type != "number" and not field.site.converts:
            self._refuse(name, (places < 0) & (values % 1 > 0), f"is not a whole number, as {self._path} requires")
        values = np.where(places < 0, values, _numbers_of([*replacements.values(), None])[places])
        with np.errstate(over="ignore"):
            values = values * field.site.factor + field.site.offset
        self._refuse(name, np.isinf(values), "is too large to convert")
        self._check_range(field, name, values)
        return pa.chunked_array([pa.array(values, mask=np.isnan(values))])

    def _parsed(self, field: AgreedField, name: str, cells: Cells) -> np.ndarray:
        """Return a column's numbers, with NaN where a cell is none."""
        decimal = field.decimal_char or {".": ",", ",": "."}.get(field.group_char or "")
        if decimal:
            return NumberReader(replace(self._sheet, columns={name: cells}), decimal).read(name)
        self._cleaned.columns[name] = cells
        return self._numbers.read(name)

    def _check_range(self, field: AgreedField, name: str, values: np.ndarray) -> None:
        remedy = 'Correct the cell, or add it to the field\'s "missingValues". Another unit needs a "site" "factor".'
        converted = ", once converted," if field.site.converts else ""
        for kind, bound in field.constraints.bounds.items():
            breaks, relation = _BOUNDS[kind]
            limit = float(bound)
            on_limit = np.isclose(values, limit, rtol=_ROUNDING, atol=0)
            stated = f"{limit:.12g} {field.unit or ''}".strip()
            problem = f"is{converted} {relation} the {kind} of {stated} in {self._path}"
            self._refuse(name, breaks(np.where(on_limit, limit, values), limit), problem, remedy)
        if field.constraints.enum:
            is_listed = np.isin(values, _numbers_of(list(field.constraints.enum)))
            self._refuse(name, ~is_listed & ~np.isnan(values), f"is none of the values in {self._path}", remedy)

    # Any type.

    def _check_constraints(self, field: AgreedField, name: str, cells: Cells) -> None:
        constraints = field.constraints
        filled = present(cells)
        if not filled.all() and (constraints.required or field.name in self._codebook.primary_key):
            row = self._sheet.row_numbers[~filled][0]
            raise InputError(
                f"{self._sheet.source}, row {row}, column {quoted(name)} has no value, which {self._path} requires.",
                field="codebook",
                remedy='Fill the cell, or take "required" off the field.',
            )
        if constraints.unique or self._codebook.primary_key == (field.name,):
            _, firsts = np.unique(Texts.of(cells).codes, return_index=True)
            repeats = filled.copy()
            repeats[firsts] = False
            self._refuse(name, repeats, f"occurs in an earlier row too, but {self._path} says that it is unique")
        if field.type == "string" and not field.levels:
            self._check_text(field, name, cells)

    def _check_text(self, field: AgreedField, name: str, cells: Cells) -> None:
        constraints = field.constraints
        lengths = compute.utf8_length(cells).cast(pa.float64()).to_numpy(zero_copy_only=False)
        if constraints.min_length is not None:
            self._refuse(name, lengths < constraints.min_length, f"is shorter than {self._path} allows")
        if constraints.max_length is not None:
            self._refuse(name, lengths > constraints.max_length, f"is longer than {self._path} allows")
        if constraints.pattern is not None:
            try:  # Arrow's matcher takes linear time, whatever the pattern
                fits = matches(cells, f"^(?:{constraints.pattern})$")
            except pa.ArrowInvalid:
                cause = f"{self._path}, field {quoted(field.name)}: the pattern is not a regular expression."
                raise InputError(cause, field="codebook", remedy="Correct it.") from None
            self._refuse(name, present(cells) & ~fits, f"does not have the pattern in {self._path}")


def _respelled(texts: Texts, spellings: list[str | None]) -> Cells:
    """Return a column with a new spelling for each of its texts."""
    return pa.chunked_array([pa.array(spellings, pa.string()).take(pa.array(texts.codes, mask=texts.codes < 0))])


def _numbers_of(values: list[Value | None]) -> np.ndarray:
    return np.array([None if value is None else number_in(value) for value in values], float)


def _undecorated(field: AgreedField, cells: Cells) -> Cells:
    """Strip from numbers what their field says may be around and within them."""
    if not field.bare_number:
        cells = compute.replace_substring_regex(cells, _AROUND_A_NUMBER, r"\1\2")
    elif field.unit and not field.site.converts:
        cells = compute.replace_substring_regex(cells, rf"(\d)\s*{re.escape(field.unit)}$", r"\1")
    if field.group_char and field.group_char not in ".,":  # those two are checked to stand between thousands
        cells = compute.replace_substring(cells, field.group_char, "")
    return cells
