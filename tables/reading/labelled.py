"""Reads the files of Stata, SPSS and SAS, with their value labels and missing codes."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from ...schemas.errors import InputError
from ...schemas.wording import phrase
from .frames import arrow_table, typed_sheet
from .sheet import Declared, Sheet, check_read_size, compute, tidy

READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
"""pyreadstat's function for each file ending."""


def read_labelled(path: Path, encoding: str | None) -> Sheet:
    """Read a file. The codes that it declares as missing are missing, and labelled codes become categories."""
    try:
        import pyreadstat
    except ImportError:
        raise InputError(
            f"{path} is a file of Stata, SPSS or SAS, and reading those needs the pyreadstat package.",
            remedy="Install it with `pip install pyreadstat`.",
        ) from None
    read = getattr(pyreadstat, READERS[path.suffix.lower()])
    try:
        _, facts = read(str(path), metadataonly=True, encoding=encoding, output_format="dict")
        check_read_size(str(path), facts.number_rows or 0, facts.number_columns)
        columns, facts = read(str(path), encoding=encoding, output_format="dict")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(
            f"{path} cannot be read: {error}.", remedy=phrase("Save it again, or name its {encoding}.")
        ) from None
    sheet = typed_sheet(str(path), arrow_table(columns))
    for name, labels in facts.variable_value_labels.items():
        _apply_labels(sheet, tidy(name), labels)
    return sheet


def _apply_labels(sheet: Sheet, name: str, labels: dict[Any, str]) -> None:
    """Put labels in place of codes, if every code has one. A scale with labels only at its ends stays a number."""
    cells = sheet.columns[name]
    codes = sorted(cells.drop_null().unique().to_pylist())
    texts = [tidy(labels.get(code, "")) for code in codes]
    if codes and all(texts):
        places = compute.index_in(cells, pa.array(codes, cells.type))
        declared = Declared("category", tuple(dict.fromkeys(texts)), agreed=False)
        sheet.declare(name, declared, pa.array(texts).take(places))
