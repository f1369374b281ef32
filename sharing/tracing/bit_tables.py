"""A large table of secret bits, as a program holds it and as a traced function sees it.

Each party keeps its part of the table outside the circuits (see `runtime/bit_tables.py`). A circuit gets that part as
one input, which is an object and is never copied. `protocols/histograms.py` has what can be done with it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..ring import Masked, Shared
from .graph import Kind, Node, Side


@dataclass(eq=False, repr=False)
class BitTable:
    """Says how the table is made. An engine makes it when a circuit first reads it, in each attempt anew.

    So no checkpoint holds its mask, and a resumed job does not make a table that it has finished with.
    """

    function: Callable[..., Mapping[str, Any]]
    rows: Shared | Masked
    arguments: tuple[Shared, ...]
    columns: int
    part: Any = None
    """This party's part, once the table is made."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.columns

    def as_input(self) -> np.ndarray:
        """Return what a circuit is given for the table."""
        return np.array(self, object)


class TracedBits(NamedTuple):
    """The table inside a circuit."""

    rows: int
    columns: int
    at_workers: Node
    at_dealer: Node

    @classmethod
    def of_shape(cls, rows: int, columns: int) -> "TracedBits":
        return cls(
            rows, columns, *(Node(Kind.INPUT, side, (), np.dtype(object)) for side in (Side.WORKERS, Side.DEALER))
        )
