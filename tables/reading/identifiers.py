"""Spots columns that say who a row is about. For a table that others may use, doubt counts against a column."""

import re

import numpy as np

from .inference import are_whole

MAX_SHARED_CATEGORIES = 20

_PERSONAL = re.compile(
    r"^((patient|subject|person|participant|first|last|full|given|family|maiden|sur) ?)?name$"
    r"|^(patient|subject|person|participant)( ?(id|no|nr|number))?$"
    r"|\b(mrn|ssn|dob|e ?mail|(tele)?phone|address|birth ?(date|day)|date of birth|nhs (no|number))\b"
)
_SERIAL = re.compile(r"\b(id|index|no|nr|num|number|code|key|account|record|case)$")


def why_withheld(name: str, values: np.ndarray | None, distinct: int) -> str | None:
    """`values` are those of a column of numbers, without its gaps."""
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()
    # With two values it is a flag, such as "has phone".
    if distinct > 2 and _PERSONAL.search(words):
        return "its name suggests that it identifies people"
    if distinct <= MAX_SHARED_CATEGORIES:
        return None
    if values is None:
        return f"over {MAX_SHARED_CATEGORIES} different texts could identify people"
    counts_rows = distinct == len(values) == np.ptp(values) + 1
    return "it identifies the rows" if are_whole(values) and (counts_rows or _SERIAL.search(words)) else None
