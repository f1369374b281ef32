"""What one table holds in one column, as far as that is needed to compare it with other tables."""

import math
from dataclasses import dataclass, field
from typing import Self

from .cards import CardColumn, Numbers


@dataclass(frozen=True)
class Profile:
    """A column's figures in one table. A column of codes has both a mean and categories."""

    table: str
    rows: int
    """The rows that have a value."""
    mean: float | None = None
    spread: float = 0.0
    straddles_zero: bool = False
    """Whether its values reach well to both sides of zero."""
    unit: str | None = None
    counts: dict[str, int] = field(default_factory=dict)
    """Roughly how many rows each category has."""
    declared: tuple[str, ...] = ()
    """All the categories that the table's codebook lists."""

    @classmethod
    def of(cls, table: str, rows: int, entry: CardColumn) -> Self:
        """Return the figures on the card of a table with this many rows."""
        numbers, categories = entry.numbers, entry.categories
        stored = numbers or categories
        return cls(
            table,
            rows=rows - stored.gaps.count if stored else 0,
            mean=numbers.scaling.origin if numbers else None,
            spread=numbers.scaling.unit * numbers.typical if numbers else 0.0,
            straddles_zero=numbers is not None and _straddles_zero(numbers),
            unit=numbers.scaling.unit_name if numbers else None,
            counts=categories.counts if categories else {},
            declared=categories.declared if categories else (),
        )

    @property
    def size(self) -> float:
        """The size of the mean."""
        return abs(self.mean or 0.0)

    @property
    def variation(self) -> float:
        """The coefficient of variation, which a change of unit leaves as it is."""
        return self.spread / self.size if self.size else math.inf


def _straddles_zero(numbers: Numbers) -> bool:
    """Return whether a range reaches half a spread past zero either way, which is more than a card blurs it by."""
    mean, spread = numbers.scaling.origin, numbers.scaling.unit
    blur = numbers.typical / 2 or 0.5
    return mean + (numbers.low + blur) * spread < 0 < mean + (numbers.high - blur) * spread
