"""The options for combining tables, declared once for pooling and for federating."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from ...schemas.options import Help, Options


def _names(value: Any) -> Any:
    """Also accept one name in place of a list."""
    return [value] if isinstance(value, str) else value


class Pooling(Options):
    """What a user can say about how several tables relate."""

    sites_differ: Annotated[
        tuple[str, ...],
        BeforeValidator(_names),
        Help("Several tables", "COLUMN", "What looks like a clash in this column is real. Repeatable.", repeats=True),
    ] = ()


DEFAULT_POOLING = Pooling()
