"""Drafts a codebook from one or several tables. Where they disagree, the first one's way is taken as agreed.

A draft never blesses a clash: a table that differs stops at its first odd row until somebody maps it.
"""

import difflib
import json
import math
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...learning.privacy.disclosure import MIN_GROUP_ROWS
from ...schemas.errors import InputError
from ...schemas.wording import phrase
from ..columns import likeness_key
from ..files import write_whole
from ..pooling.clashes import Compared, find_clashes
from ..pooling.code_clashes import CodeClash, find_code_clash, look_alikes
from ..pooling.listing import MAX_LISTED, listed
from ..pooling.profiles import Profile
from ..pooling.unit_clashes import UnitClash
from ..reading.inference import in_order
from ..reading.numbers import NumberReader, are_whole
from ..reading.sheet import loose, quoted
from ..reading.sources import Source
from ..road import Choices, read_table
from .surveying import Survey, survey

PROFILE = "https://datapackage.org/profiles/2.0/tableschema.json"
_HEADROOM = 2
"""A drafted range reaches at least this many times as far from zero as the values do."""

Descriptor = dict[str, Any]


@dataclass(frozen=True)
class Draft:
    """A drafted codebook, and what its user should check or complete."""

    descriptor: Descriptor
    """The Table Schema, as plain JSON values. It may be edited before it is saved."""
    notes: tuple[str, ...]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the codebook as JSON."""
        write_whole(Path(path), json.dumps(self.descriptor, indent=2, ensure_ascii=False).encode() + b"\n")


def draft_codebook(sources: dict[str, Source], choices: Choices, sites_differ: Collection[str] = ()) -> Draft:
    """Draft a codebook for tables, given by the names that notes call them. Its fields are the first one's columns."""
    if choices.reading.codebook:
        raise InputError(
            "A draft starts from the tables alone.", field="codebook", remedy=phrase("Leave out {codebook}.")
        )
    tables = {table: _survey_table(table, source, choices) for table, source in sources.items()}
    by_key = [{loose(name): column for name, column in columns.items()} for columns in tables.values()]
    first_table, first_columns = next(iter(tables.items()))
    columns = {name: [each[loose(name)] for each in by_key if loose(name) in each] for name in first_columns}
    for name in (*choices.categorical, *sites_differ):
        if loose(name) not in by_key[0]:
            raise InputError(f"{first_table} has no column {quoted(name)}.")

    drafter = _Drafter(columns, sites_differ, choices)
    fields = [field for name in columns if (field := drafter.field(name))]
    if not fields:
        raise InputError(f"{first_table} has no column for a codebook: each is ignored or an identifier.")
    names = [field["name"] for field in fields]
    notes = drafter.notes
    for table, own in list(tables.items())[1:]:
        notes += _notes_on_names(table, own, names, columns)
    descriptor = {
        "$schema": PROFILE,
        "fieldsMatch": "subset",
        "missingValues": list(dict.fromkeys(["", *choices.reading.missing])),
        "fields": fields,
    }
    return Draft(descriptor, tuple(notes))


def _survey_table(table: str, source: Source, choices: Choices) -> dict[str, Survey]:
    """Survey the columns that the user wants. Another table may have those that this one lacks."""
    wanted = choices.reading.columns
    sheet = read_table(source, choices.reading, [*choices.ignore, *choices.categorical, *(wanted or ())])
    keys = set(map(loose, sheet.columns if wanted is None else wanted)) - set(map(loose, choices.ignore))
    as_text = set(map(loose, choices.categorical))
    numbers = NumberReader(sheet)
    names = [name for name in sheet.columns if loose(name) in keys]
    return {name: survey(table, sheet, numbers, name, loose(name) in as_text) for name in names}


def _notes_on_names(table: str, own: dict[str, Survey], names: list[str], seen: Collection[str]) -> list[str]:
    """Say which fields a later table lacks, and which columns it has instead."""
    own_keys, seen_keys = set(map(loose, own)), set(map(loose, seen))
    lacking = [name for name in names if loose(name) not in own_keys]
    extra = {
        loose(name): name for name, column in own.items() if loose(name) not in seen_keys and column.kind != "left out"
    }
    notes = []
    for name in lacking[:MAX_LISTED]:
        guess = [extra[key] for key in difflib.get_close_matches(loose(name), extra, 1)] or ["..."]
        mapping = json.dumps({"names": guess}, ensure_ascii=False)
        notes.append(f'{table} has no column {quoted(name)}. If it has another name there, add "site": {mapping}.')
    if len(lacking) > MAX_LISTED:
        notes.append(f"{table} lacks {len(lacking) - MAX_LISTED:,} more of the columns.")
    if extra:
        notes.append(f"{table} also has {listed(extra.values())}, which the draft leaves out.")
    return notes


class _Drafter:
    """Writes the field for each column, and collects notes on the way."""

    def __init__(self, columns: dict[str, list[Survey]], sites_differ: Collection[str], choices: Choices) -> None:
        self.notes: list[str] = []
        self._columns = columns
        self._sites_differ = set(map(loose, sites_differ))
        self._reading = choices.reading
        numeric = [
            Compared(name, {each.table: each.profile() for each in surveys if each.kind == "number"}, likeness_key)
            for name, surveys in columns.items()
        ]
        self._clashes = find_clashes(numeric, sites_differ)

    def field(self, name: str) -> Descriptor | None:
        """Return a column's field, or None for an identifier."""
        surveys = self._columns[name]
        first = surveys[0]
        if first.kind == "left out":
            self.notes.append(f"{quoted(name)} is not listed, so it will be left out: {first.note}.")
            return None
        if first.kind == "unknown":
            self.notes.append(f"{quoted(name)} has no type yet, since in {first.table} {first.note}.")
            return {"name": name, "type": "any"}
        if first.kind == "date":
            return {"name": name, "type": "date", "format": "any"}
        for other in surveys:
            if other.kind != first.kind:
                found = other.note or f"it holds {'categories' if other.kind == 'category' else other.kind + 's'}"
                self._ask_for_mapping(
                    f"{quoted(name)} is a {first.kind} in {first.table}, but in {other.table} {found}"
                )
        alike = [each for each in surveys if each.kind == first.kind]
        return self._number_field(name, alike) if first.kind == "number" else self._category_field(name, alike)

    def _ask_for_mapping(self, problem: str, mapping: str = '"replace": {...}') -> None:
        self.notes.append(
            f'{problem}. Copy the codebook for a table that differs, and give the field "site": {{{mapping}}} there.'
        )

    def _number_field(self, name: str, surveys: list[Survey]) -> Descriptor:
        if clash := self._clashes.get(name):
            self._note_clash(name, clash)
        trusted = surveys[:1] if clash else surveys
        values = np.concatenate([each.values for each in trusted])
        field: Descriptor = {"name": name, "type": "integer" if are_whole(values) else "number"}
        if loose(name) in self._sites_differ and field["type"] == "integer" and all(each.counts for each in surveys):
            return field | {"categories": [int(code) for code in np.unique(values)]}
        if surveys[0].unit:
            field["unit"] = surveys[0].unit
        if self._reading.decimal and field["type"] == "number":
            field["decimalChar"] = self._reading.decimal
        field["constraints"] = _range_of(values)

        site: Descriptor = {}
        if missing := list(dict.fromkeys(code for each in surveys for code in each.missing)):
            site["missingValues"] = missing
            self.notes.append(f"{quoted(name)}: check that {listed(missing)} means missing.")
        if replace := {cell: number for each in surveys for cell, number in each.replace.items()}:
            site["replace"] = replace
            cell, number = next(iter(replace.items()))
            self.notes.append(f"{quoted(name)}: check the numbers for limits, such as {number:g} for {quoted(cell)}.")
        return field | {"site": site} if site else field

    def _note_clash(self, name: str, clash: UnitClash | CodeClash) -> None:
        mapping = '"factor": ...' if isinstance(clash, UnitClash) else '"replace": {...}'
        self._ask_for_mapping(f"{quoted(name)} {clash.problem}", mapping)

    def _category_field(self, name: str, surveys: list[Survey]) -> Descriptor:
        counts = dict(surveys[0].counts)
        replace: dict[str, str] = {}
        for other in surveys[1:]:
            agreed = {likeness_key(text): text for text in counts}
            own_keys = set(map(likeness_key, other.counts))
            new = [text for text in other.counts if likeness_key(text) not in agreed and text not in replace]
            so_far = Profile(surveys[0].table, sum(counts.values()), counts=counts)
            clash = find_code_clash([so_far, other.profile()], likeness_key, are_classes=False)
            if not clash or loose(name) in self._sites_differ:
                counts |= {text: other.counts[text] for text in new}
                continue
            matches = look_alikes(new, [text for key, text in agreed.items() if key not in own_keys])
            if len(matches) == len(new) == len(set(matches.values())):
                replace |= matches
            else:
                self._note_clash(name, clash)

        categories = list(counts if len(counts) == len(surveys[0].counts) else in_order(list(counts)))
        field: Descriptor = {"name": name, "type": "string", "categories": categories}
        if replace:
            field["site"] = {"replace": replace}
            pairs = ", ".join(f"{quoted(cell)} is {quoted(text)}" for cell, text in list(replace.items())[:MAX_LISTED])
            self.notes.append(f"{quoted(name)}: check that {pairs}.")
        rare = [text for text in counts if sum(each.counts.get(text, 0) for each in surveys) < MIN_GROUP_ROWS]
        if rare:
            self.notes.append(
                f"{quoted(name)} lists {listed(rare)}, which under {MIN_GROUP_ROWS} rows have. Whoever sees the "
                "codebook, or the card of a table that was read with it, sees that name."
            )
        return field


def _range_of(values: np.ndarray) -> Descriptor:
    """Return a range that is wide and round, so that it admits new rows and shows nobody's value. 0 and 1 are exact."""
    if set(np.unique(values)) in ({0, 1}, {1, 2}):
        return {"minimum": int(values.min()), "maximum": int(values.max())}
    bounds = {"minimum": -_round_beyond(-float(values.min())), "maximum": _round_beyond(float(values.max()))}
    if not bounds["maximum"]:  # a column of zeros says nothing of how high it can go
        del bounds["maximum"]
    return {name: int(bound) if bound % 1 == 0 else bound for name, bound in bounds.items() if math.isfinite(bound)}


def _round_beyond(value: float) -> float:
    """Return the first of 1, 2, 5, 10, ... that leaves headroom above a value, or 0 for one that is not positive."""
    if value <= 0:
        return 0.0
    exponent = math.floor(math.log10(value))
    bounds = (float(f"{digits}e{exponent}") for digits in (2, 5, 10, 20, 50))
    return next(bound for bound in bounds if bound >= _HEADROOM * value)
