"""Values as the command and the console show them."""

import re
from datetime import datetime

_FORMULA = re.compile(r"[=@\t\r]|[-+](?![\d.,]*$|\d+(\.\d*)?[eE][-+]?\d+$)")
"""The start of a cell that a spreadsheet would run. A signed number is none."""
_SIZE_UNITS = (("GB", 10**9), ("MB", 10**6), ("kB", 10**3))


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before a label such as =1+1, which a spreadsheet would run otherwise."""
    return f"'{text}" if _FORMULA.match(text) else text


def when(seconds: float) -> str:
    """Return a Unix time as a local date and time."""
    return datetime.fromtimestamp(seconds).isoformat(" ", "seconds")


def in_words(size: int) -> str:
    """Return a number of bytes in a unit that suits it, such as "1.5 MB"."""
    for unit, unit_bytes in _SIZE_UNITS:
        if size >= unit_bytes:
            return f"{size / unit_bytes:.1f} {unit}"
    return f"{size} bytes"


def cell(name: str, value: object) -> str:
    """Return a field's value as a table shows it."""
    match value:
        case None:
            return ""
        case dict():
            return "; ".join(f"{key.replace('_', ' ')} {cell(key, inner)}" for key, inner in value.items())
        case tuple():
            return ", ".join(value)
        case float() if name == "at" or name.endswith("_at"):
            return when(value)
        case float():
            return f"{value:.4g}"
        case _:
            return str(value)
