"""Decides what each column of a table is, and refuses where that would be a guess."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from ...schemas.jobs import Task
from ...schemas.wording import option, phrase
from ..columns import Category, Constant, LabelType, Number, Texts, category_key, likeness_key
from .numbers import NumberReader
from .sheet import Sheet, present, quoted

MAX_CATEGORIES = 200
MAX_CODED_CLASSES = 20
"""A target of whole numbers is taken as classes up to this many."""
_FEW = 20
"""A column with no more different values than this is never taken for an identifier or for free text."""
_SAMPLED_SPELLINGS = 1000

_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|index|mrn)$|^(row|no\.?|nr\.?|#|unnamed: \d+)$)|[a-z]I[dD]$")
_WITH_UNIT = re.compile(r"[<>~≤≥]?\s*[+-]?\d+([.,]\d+)?\s*[^\d\s.,][^\d]{0,9}")


@dataclass(frozen=True)
class LeftOut:
    """The verdict on a column that is not used."""

    reason: str


def infer_input(
    sheet: Sheet, numbers: NumberReader, name: str, categorical: bool
) -> Number | Category | Constant | LeftOut:
    """Decide how to encode a column that a model learns from. With `categorical`, it is read as categories."""
    filled = present(sheet.cells(name))
    if (declared := sheet.declared.get(name)) and not categorical:
        if declared.kind == "number" and filled.any():
            return Number.fit(name, numbers.strictly(name)).replace(unit_name=declared.unit)
        if declared.kind == "category":
            return Category(name=name, categories=declared.levels or in_order(Texts.of(sheet.cells(name)).spellings))
        if declared.kind != "number":
            return LeftOut(declared.note or declared.kind)
    if not filled.any():
        return Constant(name=name)
    if not categorical and _is_numeric(sheet, numbers, name):
        return _numeric_input(numbers, name)

    texts = Texts.of(sheet.columns[name])
    distinct = len(texts.spellings)
    if distinct == 1 and filled.all():
        return Constant(name=name, text=True)
    if not categorical:
        _refuse_units(sheet, name, texts)
        if _mostly_differ(distinct, filled.sum()):
            return LeftOut("most rows differ, as with names, dates and notes")
        if distinct > MAX_CATEGORIES:
            raise InputError(
                f"{sheet.source}, column {quoted(name)} has {distinct:,} different texts, and categories stop at "
                f"{MAX_CATEGORIES}.",
                field="ignore",
                remedy=phrase("Name it in {ignore}, or in {categorical} to use them all."),
            )
        _refuse_look_alikes(sheet, name, texts)
    return Category(name=name, categories=in_order(texts.spellings))


def _numeric_input(numbers: NumberReader, name: str) -> Number | Constant | LeftOut:
    remedy = phrase("Correct or empty the cell, or name the column in {categorical} or {ignore}.")
    values = numbers.strictly(name, remedy, field="categorical")
    if _IDENTIFIER.search(name) and are_whole(values) and _mostly_differ(len(np.unique(values)), len(values)):
        return LeftOut("it numbers the rows")
    column = Number.fit(name, values)
    return column if column.varies else Constant(name=name)


def infer_target(
    sheet: Sheet, numbers: NumberReader, name: str, task: Task | None, categorical: bool
) -> Number | Category:
    """Decide whether the column to predict holds quantities or classes, unless `task` or `categorical` says."""
    classes_wanted = categorical or task == "classification"
    if task == "regression" or (not classes_wanted and _is_numeric(sheet, numbers, name)):
        remedy = phrase("Correct or empty the cell, or pass {}.", option("task", "classification"))
        values = numbers.strictly(name, remedy, field="task")
        if values.min() < values.max() and (task == "regression" or not are_codes(values)):
            return Number.fit(name, values)

    texts = Texts.of(sheet.columns[name])
    distinct = len(texts.spellings)
    if distinct < 2:
        raise InputError(
            f"{sheet.source}, column {quoted(name)} has only one value, so there is nothing to learn.", field="target"
        )
    if distinct > MAX_CATEGORIES or (not classes_wanted and _mostly_differ(distinct, len(sheet))):
        raise InputError(
            f"{sheet.source}, column {quoted(name)} has {distinct:,} different values in {len(sheet):,} rows. "
            "That is too many classes.",
            field="target",
            remedy=phrase("Choose another {target}."),
        )
    if not categorical:
        _refuse_look_alikes(sheet, name, texts)
    return Category(name=name, categories=in_order(texts.spellings), spelled_as=label_type(sheet, name, texts))


def _is_numeric(sheet: Sheet, numbers: NumberReader, name: str) -> bool:
    """Return whether a column's numbers outweigh its words. In stages such as 1, 2a and 2b they do not."""
    cells = sheet.columns[name]
    if cells.type != pa.string():
        return not pa.types.is_boolean(cells.type)
    values = numbers.read(name)
    known = values[~np.isnan(values)]
    return len(known) >= present(cells).sum() / 2 or len(np.unique(known)) > _FEW // 2


def _mostly_differ(distinct: int, rows: int) -> bool:
    return distinct > max(_FEW, rows / 2)


def are_codes(values: np.ndarray) -> bool:
    """Return whether numbers look like the codes of classes: two values, or a few whole ones that recur."""
    distinct = len(np.unique(values))
    return distinct <= 2 or (are_whole(values) and distinct <= min(MAX_CODED_CLASSES, len(values) / 2))


def are_whole(values: np.ndarray) -> bool:
    return bool((values == np.floor(values)).all())


def _refuse_units(sheet: Sheet, name: str, texts: Texts) -> None:
    """Refuse a column of measurements such as "70 kg", which would make poor categories."""
    has_unit = np.array([bool(_WITH_UNIT.fullmatch(text)) for text in texts.spellings[:_SAMPLED_SPELLINGS]])
    if len(texts.spellings) > _FEW and has_unit.mean() > 0.5:
        raise InputError(
            f"{sheet.describe_first(name, texts.codes == has_unit.argmax())} is a number with a unit.",
            field="categorical",
            remedy=phrase("Remove the units, or name the column in {categorical} or {ignore}."),
        )


def _refuse_look_alikes(sheet: Sheet, name: str, texts: Texts) -> None:
    """Refuse categories such as "Male" and "male", which are probably one."""
    first_spellings: dict[str, str] = {}
    for code, text in enumerate(texts.spellings):
        earlier = first_spellings.setdefault(likeness_key(text), text)
        if earlier != text:
            raise InputError(
                f"{sheet.describe_first(name, texts.codes == code)} looks like another spelling of {quoted(earlier)}.",
                field="categorical",
                remedy=phrase("Spell them alike, or name the column in {categorical} if they do differ."),
            )


def in_order(spellings: Sequence[str]) -> tuple[str, ...]:
    """Sort categories by value if they are all numbers, and else by the alphabet."""
    try:
        return tuple(sorted(spellings, key=lambda text: float(category_key(text))))
    except ValueError:
        return tuple(sorted(spellings, key=lambda text: (category_key(text).casefold(), text)))


def label_type(sheet: Sheet, name: str, texts: Texts) -> LabelType:
    """Return the Python type in which a column's classes should be predicted."""
    cell_type = sheet.columns[name].type
    if pa.types.is_boolean(cell_type):
        return "boolean"
    if pa.types.is_floating(cell_type):
        return "float"
    if sheet.typed and cell_type == pa.string():
        return "text"
    are_plain_integers = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in texts.spellings)
    return "integer" if are_plain_integers else "text"
