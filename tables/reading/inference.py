"""Decides what each column of a table is, and refuses where that would be a guess."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError
from ...schemas.jobs import Task
from ...schemas.wording import option, phrase
from ..columns import Category, Constant, LabelType, Number, Texts, category_key, likeness_key
from .dates import convert_to_days, holds_dates
from .identifiers import is_named_like_id, numbers_the_rows, texts_identify_people
from .missing import refuse_missing_codes
from .numbers import NumberReader, are_whole, has_padded_codes, known
from .sheet import Cells, Declared, Sheet, compute, present, quoted

MAX_CATEGORIES = 200
MAX_CODED_CLASSES = 20
"""A target of whole numbers is taken as classes up to this many."""
_FEW = 20
"""A column with no more different values than this is never taken for an identifier or for free text."""
_SAMPLED_VALUES = 1000
_MIN_LETTERED_IDS = 5

_WITH_UNIT = re.compile(r"[<>~≤≥]?=?\s*[+-]?\d+(?:[.,]\d+)?\s*([^\d\s.,][^\d]{0,9})?")
_STRAY_WORD_REMEDY = phrase(
    "If it stands for no value, pass it as {missing}. Or replace it by a {codebook}, correct it, or name the column in "
    "{categorical} or {ignore}."
)


@dataclass(frozen=True)
class LeftOut:
    """The verdict on a column that is not used. Its reason quotes no cell."""

    reason: str


Kind = Number | Category | Constant | LeftOut

# A reason is stored and printed as data, so it spells a flag in the same way in every front end.
DATE = LeftOut("it is a date. Naming it in --columns uses it")
_COUNTER = LeftOut("it numbers the rows. Naming it in --columns uses it")
_FREE_TEXT = LeftOut("most rows differ, as with names and notes")
_PERSONAL = LeftOut("it seems to identify people. --categorical uses it")
_TOO_MANY_TEXTS = LeftOut(f"it has over {MAX_CATEGORIES} different texts. --categorical uses them all")


def infer_input(sheet: Sheet, numbers: NumberReader, name: str, categorical: bool, named: bool) -> Kind:
    """Decide how to encode a column that a model learns from.

    With `categorical`, it is read as categories. One that the user `named` is used even if it is a date or a counter.
    """
    cells = sheet.cells(name)
    declared = sheet.declared.get(name)
    if declared and declared.kind == "left out" and not categorical:
        return LeftOut(declared.note or "the codebook says so")
    if cells.null_count == len(cells):
        return Constant(name=name)
    if categorical or (declared and declared.kind == "category"):
        return _text_input(sheet, name, vouched_for=categorical or _is_agreed(declared))
    is_date = declared.kind == "date" if declared else holds_dates(name, cells)
    if is_date:
        if not named:
            return DATE
        convert_to_days(sheet, name)
    elif not declared and not _is_numeric(sheet, numbers, name):
        return _text_input(sheet, name, vouched_for=False)
    return _numeric_input(sheet, numbers, name, named)


def _is_agreed(declared: Declared | None) -> bool:
    return declared is not None and declared.agreed


def _text_input(sheet: Sheet, name: str, vouched_for: bool) -> Kind:
    """Return a column as categories. Unless someone has `vouched_for` that, check that they make sense."""
    cells = sheet.columns[name]
    if not vouched_for:
        # The different texts are counted before Python sees any, since an identifier has millions.
        found = cells.drop_null().unique()
        if len(found) > _FEW and name not in sheet.declared:
            _refuse_units(sheet, name, found)
        if _mostly_differ(len(found), len(cells) - cells.null_count):
            return _FREE_TEXT
        if len(found) > MAX_CATEGORIES:
            return _TOO_MANY_TEXTS
    texts = Texts.of(cells)
    declared = sheet.declared.get(name)
    if declared and declared.agreed and declared.levels:
        return Category(name=name, categories=declared.levels, has_blanks=cells.null_count > 0)
    if len(texts.spellings) == 1 and not cells.null_count:
        return Constant(name=name, text=True)
    if not vouched_for:
        if texts_identify_people(name, texts.spellings, len(cells)):
            return _PERSONAL
        _refuse_look_alikes(sheet, name, texts)
    categories = in_declared_order(sheet, name, texts.spellings)
    return Category(name=name, categories=categories, has_blanks=cells.null_count > 0)


def _numeric_input(sheet: Sheet, numbers: NumberReader, name: str, named: bool) -> Kind:
    declared = sheet.declared.get(name)
    if not declared and _are_lettered_ids(sheet, numbers, name):
        return _FREE_TEXT
    values = numbers.strictly(name, _STRAY_WORD_REMEDY, field="missing")
    if not declared and not named and _is_counter(sheet, name, values):
        return _COUNTER
    column = _number(sheet, numbers, name, values)
    return column if column.varies else Constant(name=name)


def _number(sheet: Sheet, numbers: NumberReader, name: str, values: np.ndarray) -> Number:
    declared = sheet.declared.get(name)
    if not _is_agreed(declared):
        refuse_missing_codes(sheet, name, values)
    percent = None if declared else numbers.has_percentages(name)
    column = Number.fit(name, values).replace(unit_name=declared.unit if declared else None, percent=percent)
    if not are_codes(known(values)):  # codes may yet be wanted as categories, in their own spelling
        numbers.settle(name)
    return column


def _is_counter(sheet: Sheet, name: str, values: np.ndarray) -> bool:
    cells = sheet.columns[name]
    if sheet.in_memory and pa.types.is_floating(cells.type) and not cells.null_count and not is_named_like_id(name):
        return False  # a program that counts does so in integers
    rows = sheet.row_numbers[present(cells)] if cells.null_count else sheet.row_numbers
    return numbers_the_rows(name, known(values), rows)


def _are_lettered_ids(sheet: Sheet, numbers: NumberReader, name: str) -> bool:
    """Return whether a column has identifiers of which some have letters, as tickets do.

    Among measures, the few words are the same ones again and again, or they are numbers with a sign or a unit.
    """
    cells = sheet.columns[name]
    values = numbers.read(name)
    is_word = np.isnan(values) & present(cells)
    if not is_word.any() or not are_whole(known(values)):
        return False
    words = cells.filter(pa.array(is_word)).unique()[:_SAMPLED_VALUES].to_pylist()
    lettered = [word for word in words if re.search(r"\d", word) and not _WITH_UNIT.fullmatch(word)]
    if len(lettered) < _MIN_LETTERED_IDS and not is_named_like_id(name):
        return False
    return _mostly_differ(compute.count_distinct(cells).as_py(), len(cells) - cells.null_count)


def infer_target(
    sheet: Sheet, numbers: NumberReader, name: str, task: Task | None, categorical: bool
) -> Number | Category:
    """Decide whether the column to predict holds quantities or classes, unless `task` or `categorical` says."""
    declared = sheet.declared.get(name)
    is_category = declared is not None and declared.kind == "category"
    classes_wanted = categorical or task == "classification" or (is_category and _is_agreed(declared))
    may_be_quantity = not (classes_wanted or is_category)
    if task == "regression" or (may_be_quantity and _is_numeric(sheet, numbers, name)):
        remedy = phrase(
            "If it stands for no value, pass it as {missing}. Or correct it, or pass {}.",
            option("task", "classification"),
        )
        values = numbers.strictly(name, remedy, field="task")
        column = _number(sheet, numbers, name, values)
        has_unit = declared is not None and declared.unit is not None
        if column.spread and (task == "regression" or has_unit or not are_codes(values)):
            return column

    texts = Texts.of(sheet.cells(name))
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
            remedy=phrase("Choose another {target}. If they are quantities, pass {}.", option("task", "regression")),
        )
    if not categorical and not _is_agreed(declared):
        _refuse_look_alikes(sheet, name, texts)
    # A declared class that no row has cannot be learned.
    classes = in_declared_order(sheet, name, texts.spellings)
    return Category(name=name, categories=classes, spelled_as=label_type(sheet, name, texts))


def _is_numeric(sheet: Sheet, numbers: NumberReader, name: str) -> bool:
    """Return whether a column's numbers outweigh its words. In stages such as 1, 2a and 2b they do not."""
    cells = sheet.cells(name)
    if cells.type != pa.string():
        return not pa.types.is_boolean(cells.type)
    if has_padded_codes(cells):
        return False
    values = known(numbers.read(name))
    return len(values) >= (len(cells) - cells.null_count) / 2 or len(np.unique(values)) > _FEW // 2


def _mostly_differ(distinct: int, rows: int) -> bool:
    return distinct > max(_FEW, rows / 2)


def are_codes(values: np.ndarray) -> bool:
    """Return whether numbers look like the codes of classes: two values, or a few whole ones that recur."""
    if len(np.unique(values[:_SAMPLED_VALUES])) > MAX_CODED_CLASSES:
        return False
    distinct = len(np.unique(values))
    return distinct <= 2 or (are_whole(values) and distinct <= min(MAX_CODED_CLASSES, len(values) / 2))


def _refuse_units(sheet: Sheet, name: str, texts: Cells) -> None:
    """Refuse a column of measurements such as "70 kg". A unit recurs, which the letters of an identifier do not."""
    sample = texts[:_SAMPLED_VALUES].cast(pa.string()).to_pylist()
    units = {text: found[1] for text in sample if (found := _WITH_UNIT.fullmatch(text)) and found[1]}
    if sum(count for _, count in Counter(units.values()).most_common(2)) > len(sample) / 2:
        raise InputError(
            f"{sheet.describe_text(name, next(iter(units)))} is a number with a unit.",
            field="categorical",
            remedy=phrase("Declare the unit in a {codebook}, or name the column in {categorical} or {ignore}."),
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


def in_declared_order(sheet: Sheet, name: str, spellings: Sequence[str]) -> tuple[str, ...]:
    """Sort a column's categories as its declared levels are, if it has any."""
    levels = sheet.declared[name].levels if name in sheet.declared else ()
    places = {category_key(level): place for place, level in enumerate(levels)}
    return tuple(sorted(in_order(spellings), key=lambda text: places.get(category_key(text), len(places))))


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
