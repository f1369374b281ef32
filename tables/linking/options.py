"""The options for joining tables."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from ...schemas.errors import InputError
from ...schemas.jobs import MAX_LINKS
from ...schemas.options import Help
from ...schemas.wording import phrase
from ..pooling.options import Pooling

_GROUP = "Joins"


def _listed(value: Any) -> Any:
    """Also accept one table or name in place of a list."""
    return value if isinstance(value, list | tuple) else [value]


_Tables = Annotated[tuple[Any, ...], BeforeValidator(_listed)]


class Joining(Pooling):
    """What a user can say about how several tables relate, where a job may also join some."""

    join: Annotated[
        _Tables, Help(_GROUP, "DATA", "Add this table's columns. Rows without a match go. Repeatable.", repeats=True)
    ] = ()
    left_join: Annotated[
        _Tables, Help(_GROUP, "DATA", "The same, but they stay, and the column in_NAME tells.", repeats=True)
    ] = ()
    on: Annotated[
        tuple[str, ...],
        BeforeValidator(_listed),
        Field(max_length=32),
        Help(_GROUP, "COLUMN", "The key, or A=B for two names of it. Repeat it for each column.", repeats=True),
    ] = ()

    @property
    def tables(self) -> tuple[Any, ...]:
        """The tables to join, in the order of their sides."""
        return *self.join, *self.left_join

    @model_validator(mode="after")
    def _check_joins(self) -> Self:
        if self.on and not self.tables:
            raise InputError(phrase("{on} needs a table to {join}."), field="on")
        if len(self.tables) > MAX_LINKS:
            raise InputError(f"A job may join {MAX_LINKS} tables.", field="join")
        return self


NO_JOINS = Joining()
