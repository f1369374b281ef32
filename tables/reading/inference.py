"""Decides what each column of a table is, and refuses where that would be a guess."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from ...schemas.jobs import Task
from ..columns import Category, Constant, LabelType, Number, Texts, category_key, likeness_key
from .numbers import NumberReader
from .sheet import Sheet, present, quoted

MAX_CATEGORIES = 200
MAX_CODED_CLASSES = 20
"""A target of whole numbers is taken as classes up to this many."""
_FEW = 20

_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|index|mrn)$|^(row|no\.?|nr\.?|#|unnamed: \d+)$)|[a-z]I[dD]$")
_WITH_UNIT = re.compile(r"[<>~≤≥]?\s*[+-]?\d+([.,]\d+)?\s*[^\d\s.,][^\d]{0,9}")


@dataclass(frozen=True)
class LeftOut:
    reason: str


def infer_input(
    sheet: Sheet, numbers: NumberReader, name: str, categorical: bool
) -> Number | Category | Constant | LeftOut:
    cells = sheet.columns[name]
    filled = present(cells)
    if not filled.any():
        return Constant(name=name)
    if not categorical and _is_numeric(sheet, numbers, name):
        values = numbers.strictly(name, "Correct or empty the cell, or name the column in --categorical or --ignore.")
        if _IDENTIFIER.search(name) and are_whole(values) and len(np.unique(values)) > max(_FEW, len(values) / 2):
            return LeftOut("it numbers the rows")
        column = Number.fit(name, values)
        return column if column.spread or column.flags_missing else Constant(name=name)
    texts = Texts.of(cells)
    distinct = len(texts.spellings)
    if distinct == 1 and filled.all():
        return Constant(name=name, text=True)
    if not categorical:
        with_unit = np.array([bool(_WITH_UNIT.fullmatch(text)) for text in texts.spellings[:1000]])
        if distinct > _FEW and with_unit.mean() > 0.5:
            raise InputError(
                f"{sheet.first(name, texts.codes == with_unit.argmax())} is a number with a unit. "
                "Remove the units, or name the column in --categorical or --ignore."
            )
        if distinct > max(_FEW, filled.sum() / 2):
            return LeftOut("most rows differ, as with names, dates and notes")
        if distinct > MAX_CATEGORIES:
            raise InputError(
                f"{sheet.source}, column {quoted(name)} has {distinct:,} different texts, and categories stop at "
                f"{MAX_CATEGORIES}. Name it in --ignore, or in --categorical to use them all."
            )
        _refuse_look_alikes(sheet, name, texts)
    return Category(name=name, categories=in_order(texts.spellings))


def infer_target(
    sheet: Sheet, numbers: NumberReader, name: str, task: Task | None, categorical: bool
) -> Number | Category:
    texts_wanted = categorical or task == "classification"
    if task == "regression" or (not texts_wanted and _is_numeric(sheet, numbers, name)):
        values = numbers.strictly(name, "Correct or empty the cell, or pass --task classification.")
        if values.min() < values.max() and (task == "regression" or not are_codes(values)):
            return Number.fit(name, values)
    texts = Texts.of(sheet.columns[name])
    distinct = len(texts.spellings)
    if distinct < 2:
        raise InputError(f"{sheet.source}, column {quoted(name)} has only one value, so there is nothing to learn.")
    if distinct > MAX_CATEGORIES or (not texts_wanted and distinct > max(_FEW, len(sheet) / 2)):
        raise InputError(
            f"{sheet.source}, column {quoted(name)} has {distinct:,} different values in {len(sheet):,} rows. "
            "That is too many classes. Choose another --target."
        )
    if not categorical:
        _refuse_look_alikes(sheet, name, texts)
    return Category(name=name, categories=in_order(texts.spellings), spelled_as=label_type(sheet, name, texts))


def _is_numeric(sheet: Sheet, numbers: NumberReader, name: str) -> bool:
    """Whether numbers outweigh words. Stages such as 1, 2a and 2b do not."""
    cells = sheet.columns[name]
    if cells.type != pa.string():
        return not pa.types.is_boolean(cells.type)
    values = numbers.read(name)
    known = values[~np.isnan(values)]
    return len(known) >= present(cells).sum() / 2 or len(np.unique(known)) > _FEW // 2


def are_codes(values: np.ndarray) -> bool:
    distinct = len(np.unique(values))
    return distinct <= 2 or (are_whole(values) and distinct <= min(MAX_CODED_CLASSES, len(values) / 2))


def are_whole(values: np.ndarray) -> bool:
    return bool((values == np.floor(values)).all())


def _refuse_look_alikes(sheet: Sheet, name: str, texts: Texts) -> None:
    seen: dict[str, str] = {}
    for code, text in enumerate(texts.spellings):
        if (earlier := seen.setdefault(likeness_key(text), text)) != text:
            raise InputError(
                f"{sheet.first(name, texts.codes == code)} looks like another spelling of {quoted(earlier)}. "
                "Spell them alike, or name the column in --categorical if they do differ."
            )


def in_order(spellings: Sequence[str]) -> tuple[str, ...]:
    try:
        return tuple(sorted(spellings, key=lambda text: float(category_key(text))))
    except ValueError:
        return tuple(sorted(spellings, key=lambda text: (category_key(text).casefold(), text)))


def label_type(sheet: Sheet, name: str, texts: Texts) -> LabelType:
    kind = sheet.columns[name].type
    if pa.types.is_boolean(kind):
        return "boolean"
    if pa.types.is_floating(kind):
        return "float"
    plain_integers = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in texts.spellings)
    return "integer" if plain_integers and not (sheet.typed and kind == pa.string()) else "text"
