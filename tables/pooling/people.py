"""Weights under which a person with several rows counts once in a private job."""

from typing import NamedTuple

import numpy as np

from ...schemas.errors import InputError
from ...schemas.jobs import MAX_ROWS_PER_PERSON
from ...schemas.wording import phrase
from ...sharing.ring import PRECISION
from ..columns import Texts, likeness_key
from ..linking.keys import Keys
from ..reading.identifiers import MAX_NAMED_CATEGORIES, is_named_like_person
from ..reading.sheet import compute, present
from ..road import TypedTable


class Weights(NamedTuple):
    """Each row's weight. A person's add up to 1, or just under."""

    column: str
    people: int
    of_rows: np.ndarray
    persons: np.ndarray
    """The number of each row's person."""


def person_column(table: TypedTable, named: str | None) -> str | None:
    """Return the column that says whose each row is: the named one, or one like "patient_id" that recurs."""
    sheet = table.sheet
    if named:
        return sheet.find(named)
    for name, cells in sheet.columns.items():
        filled = len(cells) - cells.null_count
        is_candidate = is_named_like_person(name) and name != table.target
        if is_candidate and MAX_NAMED_CATEGORIES < compute.count_distinct(cells).as_py() < filled:
            return name
    return None


def weights_of(table: TypedTable, named: str | None, keys: Keys | None = None) -> Weights | None:
    """Return the rows' weights, or None if each row is a person. Rows beyond a person's first few get none.

    If the column is the table's key too, people are told apart just as a join tells them.
    """
    name = person_column(table, named)
    if name is None:
        return None
    cells = table.sheet.columns[name]
    if cells.null_count:
        raise InputError(
            f"{table.sheet.source}, row {table.sheet.row_numbers[~present(cells)][0]} has no {name!r}.",
            field="person",
            remedy=phrase("Every row must say whose it is. Fill it in, or name another column with {person}."),
        )
    if keys and keys.columns == (name,):
        persons = np.unique(keys.hashes, axis=0, return_inverse=True)[1].ravel()
    else:
        texts = Texts.of(cells)
        _, person_of_spelling = np.unique([likeness_key(text) for text in texts.spellings], return_inverse=True)
        persons = person_of_spelling[texts.codes]
    rows_of_person = np.bincount(persons)
    by_person = np.argsort(persons, kind="stable")
    places = np.empty(len(persons), int)
    places[by_person] = np.arange(len(persons)) - (rows_of_person.cumsum() - rows_of_person)[persons[by_person]]
    last_places = (1 << PRECISION) // np.minimum(rows_of_person, MAX_ROWS_PER_PERSON)
    weights = np.ldexp(last_places[persons] * (places < MAX_ROWS_PER_PERSON), -PRECISION)
    return Weights(name, len(rows_of_person), weights, persons)
