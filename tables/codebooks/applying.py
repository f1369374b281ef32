"""Applies a codebook to a sheet: gives its columns their agreed names, and has each converted and checked."""

import os
from collections import defaultdict
from dataclasses import replace

import pyarrow as pa

from ...schemas.errors import InputError
from ...schemas.wording import phrase
from ..reading.sheet import Declared, Sheet, loose, quoted, tidy
from .converting import Converter
from .schema import AgreedField, Codebook, read_codebook


def apply_codebook(sheet: Sheet, path: str | os.PathLike[str]) -> Sheet:
    """Return the sheet in the codebook's names, units and categories.

    What is wrong with one column goes into the sheet's `faults`. So it stops only those who use that column, and rows
    to predict need no target.
    """
    codebook = read_codebook(path)
    own_names = _own_names(sheet, codebook, path)
    if not own_names:
        raise InputError(
            f"{sheet.source} has none of the columns in {path}.",
            field="codebook",
            remedy='Give each field the name that this table has for it, as "site": {"names": [...]}.',
        )
    agreed = _renamed(sheet, own_names)
    converter = Converter(sheet, codebook, str(path))
    for field in codebook.fields:
        name = tidy(field.name)
        if name in own_names:
            try:
                declared, agreed.columns[name] = converter.convert(field, own_names[name])
            except InputError as error:
                agreed.faults[name] = error
                continue
            if declared:
                agreed.declare(name, declared)
        elif codebook.fields_match not in ("superset", "partial"):
            agreed.columns[name] = pa.nulls(len(sheet), pa.string())
            agreed.faults[name] = _absence(sheet, field, path)
    _settle_unlisted(agreed, codebook, path)
    return agreed


def _own_names(sheet: Sheet, codebook: Codebook, path: str | os.PathLike[str]) -> dict[str, str]:
    """Return the sheet's name for each field that it has."""
    by_key = defaultdict(list)
    for name in sheet.columns:
        by_key[loose(name)].append(name)
    agreed_names = [tidy(field.name) for field in codebook.fields]
    taken = set(agreed_names)
    mapped_keys = {loose(name) for field in codebook.fields for name in field.site.names}
    own_names = {}
    for name, field in zip(agreed_names, codebook.fields, strict=True):
        # A site's "weight" may be another thing than the agreed one, so its mapping counts first.
        found = [own for key in dict.fromkeys(map(loose, field.site.names)) for own in by_key[key]]
        if not found and loose(name) not in mapped_keys:
            found = [name] if name in sheet.columns else [own for own in by_key[loose(name)] if own not in taken]
        if len(found) > 1:
            raise InputError(
                f"{sheet.source} has both {quoted(found[0])} and {quoted(found[1])} for {quoted(name)} in {path}.",
                field="codebook",
                remedy='Name only one of them under "site".',
            )
        if found:
            own_names[name] = found[0]
    has_no_header = list(sheet.columns) == [f"column{number}" for number in range(1, len(agreed_names) + 1)]
    if has_no_header and not own_names:
        return dict(zip(agreed_names, sheet.columns, strict=True))
    return own_names


def _renamed(sheet: Sheet, own_names: dict[str, str]) -> Sheet:
    """Return a copy of a sheet with the agreed names. A column whose name goes to another is marked as the site's."""
    new_names = {name: f"{name} (as exported)" if name in own_names else name for name in sheet.columns}
    new_names |= {own: agreed for agreed, own in own_names.items()}
    return replace(
        sheet,
        columns={new_names[name]: cells for name, cells in sheet.columns.items()},
        declared={new_names[name]: declared for name, declared in sheet.declared.items()},
        faults={new_names[name]: fault for name, fault in sheet.faults.items()},
    )


def _absence(sheet: Sheet, field: AgreedField, path: str | os.PathLike[str]) -> InputError:
    mapping = '"site": {"names": [...]}'
    return InputError(
        f"{sheet.source} has no column {quoted(field.name)}, which {path} lists.",
        field="codebook",
        remedy=phrase("Give the field this table's name for it, as {}, or leave it out with {ignore}.", mapping),
    )


def _settle_unlisted(sheet: Sheet, codebook: Codebook, path: str | os.PathLike[str]) -> None:
    """Leave out or refuse the columns that a codebook does not list, if it says that it lists all that count."""
    listed = {tidy(field.name) for field in codebook.fields}
    for name in sheet.columns.keys() - listed:
        if codebook.fields_match == "subset":
            sheet.faults.pop(name, None)
            sheet.declare(name, Declared("left out", note="it is not in the codebook"))
        elif codebook.fields_match in ("exact", "equal", "superset"):
            sheet.faults[name] = InputError(
                f"{sheet.source} has a column {quoted(name)}, which {path} does not list.",
                field="codebook",
                remedy=phrase('Leave it out with {ignore}, or set "fieldsMatch" to "subset".'),
            )
