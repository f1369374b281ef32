"""Lists users' values in a message."""

from collections.abc import Collection
from itertools import islice

from ..reading.sheet import quoted

MAX_LISTED = 8


def listed(values: Collection[object]) -> str:
    """Return the first few values in quotes, with dots for the rest."""
    shown = ", ".join(map(quoted, islice(values, MAX_LISTED)))
    return f"{shown}, ..." if len(values) > MAX_LISTED else shown
