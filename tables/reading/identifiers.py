"""Spots the columns that say which row, or which person, a row is about.

For training, the values decide and the name is a hint. For a table that others may use, doubt counts against a column.
"""

import re
from collections.abc import Sequence

import numpy as np

from .numbers import are_whole

MAX_NAMED_CATEGORIES = 20
"""A column with more different values than this could single people out."""
_FEW = 20
_MAX_ROWS_PER_PERSON = 30
_HEAD_ROWS = 1000
_YEARS = (1500, 2200)

_ID = re.compile(
    r"\b(id|id ?(no|nr|num|number)|mrn|uid|uuid)$"
    r"|^(row ?(names?|number|no)?|index|no|nr|seqn|unnamed \d+|(pat|patient|subj|subject|study|record|case)id|)$"
)
_PERSONAL = re.compile(
    r"^((patient|subject|person|participant|first|last|full|given|family|maiden|sur) ?)?name$"
    r"|^(patient|subject|person|participant)( ?(id|no|nr|number))?$"
    r"|\b(mrn|ssn|dob|e ?mail|(tele)?phone|address|birth ?(date|day)|date of birth|nhs (no|number))\b"
)
_PERSON = re.compile(r"^(pat|patient|subj|subject|person|participant) ?(id|no|nr|number|name)?$|^(mrn|usubjid)$")
_LETTERED_NUMBER = re.compile(r"(\D+)\d{3,}")
_SERIAL = re.compile(r"\b(id|no|nr|num|number|code|key|account|record|case)$")
_MEASURE = re.compile(r"\b(years?|yr|months?|weeks?|days?|hours?|minutes?|time|age|dose|height|weight|temperature)\b")


def is_named_like_id(name: str) -> bool:
    """Return whether a name is one like "id", "record_id" or "rownames"."""
    return bool(_ID.search(_words(name)))


def is_named_like_person(name: str) -> bool:
    """Return whether a name is one like "patient_id", "subject" or "mrn"."""
    return bool(_PERSON.search(_words(name)))


def texts_identify_people(name: str, texts: Sequence[str], rows: int) -> bool:
    """Return whether a column's different texts are people's names, addresses or numbers, even if they recur."""
    if len(texts) > 2 and (_PERSONAL.search(_words(name)) or is_named_like_person(name)):
        return True
    if len(texts) <= MAX_NAMED_CATEGORIES or rows > _MAX_ROWS_PER_PERSON * len(texts):
        return False
    prefixes = {found[1] if (found := _LETTERED_NUMBER.fullmatch(text)) else None for text in texts}
    are_numbered = len(prefixes) == 1 and None not in prefixes
    return are_numbered or is_named_like_id(name) or sum(map(_is_like_a_name, texts)) >= 0.9 * len(texts)


def _is_like_a_name(text: str) -> bool:
    words = text.replace(",", " ").split()
    return "@" in text or (2 <= len(words) <= 4 and words[0][0].isupper() and words[-1][0].isupper())


def numbers_the_rows(name: str, values: np.ndarray, row_numbers: np.ndarray) -> bool:
    """Return whether a column's numbers count its rows or its people. `row_numbers` are those of the values."""
    if not (are_whole(values[:_HEAD_ROWS]) and are_whole(values)) or np.abs(values).max() > 1e300:
        return False
    words = _words(name)
    steps = np.diff(values)
    if _ID.search(words):
        distinct = len(np.unique(values))
        is_grouped = distinct > _FEW / 2 and bool((steps >= 0).all())
        return distinct > _FEW or is_grouped or distinct == len(values) > 2
    head = values[:_HEAD_ROWS]
    if not (len(np.unique(head)) > 0.9 * len(head) or (steps >= 0).all()):
        return False  # values recur in no order, as a measure's do

    distinct = np.unique(values)
    if len(distinct) <= _FEW:
        return False
    are_unique = len(distinct) >= 0.98 * len(values)
    follows_rows = bool((steps == np.diff(row_numbers)).all())
    starts_at_one = distinct[0] in (0, 1)
    if starts_at_one and (follows_rows or len(values) == len(distinct) == np.ptp(distinct) + 1):
        return True
    # What remains could also be a table with a row for each year or age, or one that is sorted by a measure.
    if _SERIAL.search(words) or _PERSONAL.search(words) or name == "X":  # R's name for a column without one
        if (steps >= 0).all():
            return True
    elif _MEASURE.search(words) or (_YEARS[0] <= distinct[0] and distinct[-1] <= _YEARS[1]):
        return False
    if are_unique:
        return follows_rows or bool((np.diff(distinct) == 1).mean() >= 0.5)
    return starts_at_one and bool(np.isin(steps, (0, 1)).all())  # a person's number, on each of their rows


def is_named_like_personal(name: str) -> bool:
    """Return whether a column's name suggests that it identifies people, as "dob" does."""
    return bool(_PERSONAL.search(_words(name)))


def why_withheld(name: str, values: np.ndarray | None, distinct: int) -> str | None:
    """Return why a column looks like an identifier, or None.

    `values` has a numeric column's numbers without its gaps, and is None for text.
    """
    words = _words(name)
    is_flag = distinct <= 2  # such as "has phone"
    if is_named_like_personal(name) and not is_flag:
        return "its name suggests that it identifies people"
    if distinct <= MAX_NAMED_CATEGORIES:
        return None
    if values is None:
        return f"over {MAX_NAMED_CATEGORIES} different texts could identify people"
    counts_rows = distinct == len(values) == np.ptp(values) + 1
    # A measure may be called a number too, as of cigarettes. But its values are small, and they recur.
    is_serial = _SERIAL.search(words) and (distinct > 0.9 * len(values) or np.median(values) >= 1000)
    if are_whole(values) and (counts_rows or is_serial or _ID.search(words)):
        return "it identifies the rows"
    return None


def _words(name: str) -> str:
    """Return a name such as "patientId" or "patient_id" as "patient id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced)).casefold()
