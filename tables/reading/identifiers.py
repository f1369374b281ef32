"""Spots columns that say who a row is about. For a table that others may use, doubt counts against a column."""

import re

import numpy as np

from .inference import are_whole

MAX_NAMED_CATEGORIES = 20
"""A column with more different values than this could single people out."""

_PERSONAL = re.compile(
    r"^((patient|subject|person|participant|first|last|full|given|family|maiden|sur) ?)?name$"
    r"|^(patient|subject|person|participant)( ?(id|no|nr|number))?$"
    r"|\b(mrn|ssn|dob|e ?mail|(tele)?phone|address|birth ?(date|day)|date of birth|nhs (no|number))\b"
)
_SERIAL = re.compile(r"\b(id|index|no|nr|num|number|code|key|account|record|case)$")


def why_withheld(name: str, values: np.ndarray | None, distinct: int) -> str | None:
    """Return why a column looks like an identifier, or None.

    `values` has a numeric column's numbers without its gaps, and is None for text.
    """
    words = _words(name)
    is_flag = distinct <= 2  # such as "has phone"
    if _PERSONAL.search(words) and not is_flag:
        return "its name suggests that it identifies people"
    if distinct <= MAX_NAMED_CATEGORIES:
        return None
    if values is None:
        return f"over {MAX_NAMED_CATEGORIES} different texts could identify people"
    counts_rows = distinct == len(values) == np.ptp(values) + 1
    if are_whole(values) and (counts_rows or _SERIAL.search(words)):
        return "it identifies the rows"
    return None


def _words(name: str) -> str:
    """Return a name such as "patientId" or "patient_id" as "patient id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced)).casefold()
