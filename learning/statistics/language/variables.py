"""What the cards of a study's tables say of each column, all taken together."""

from typing import Annotated, Protocol, Self

from pydantic import Field, model_validator

from ....schemas.errors import InputError
from ....schemas.wire import Index, Record
from .syntax import shown

SITE = "site"
"""The column that says which table a row comes from, unless the tables have one of that name."""

RARE_CODE_STEP = 2.0**-25
"""The codes of rare categories are the multiples of this from 1/2 to 1."""

MAX_LEVELS = 5000
MAX_SIZE = 1e100
"""No number in a scaling is larger, and no unit is smaller than its reciprocal."""

_Number = Annotated[float, Field(ge=-MAX_SIZE * 1e4, le=MAX_SIZE * 1e4)]
_Positive = Annotated[float, Field(ge=1 / MAX_SIZE, le=2 * MAX_SIZE)]
_MAX_SHOWN_LEVELS = 12


class Quantity(Record):
    """The scaling of a column of numbers, in the user's units."""

    origin: _Number
    unit: _Positive
    """A power of two. No table's own unit is larger, and no table's own origin is further from `origin`."""
    typical: _Positive
    """Roughly the standard deviation of the ordinary values."""
    low: _Number
    high: _Number
    """Its range, without the few outermost values."""
    has_remainders: bool
    """Whether every table stores it with 32 fractional bits, and not only 16."""
    unit_name: str | None = None


class Link(Record):
    """A joined table, as users know it."""

    table: str
    name: Annotated[str, Field(pattern=r"^\w+$")]
    """A short one, from which its flag and its renamed columns have theirs."""
    key: str
    is_left: bool
    renamed: dict[str, str] = Field(default_factory=dict)
    """The job's names for those of its columns whose own are taken."""
    needs_matches: bool = False
    """Whether each cohort must have some rows with a match, since the others could be made up."""

    @property
    def flag(self) -> str:
        """The name of the column that is 1 in a row with a match, and else 0."""
        return f"in_{self.name}"

    def flag_variable(self, side: int) -> "Variable":
        quantity = Quantity(origin=0.0, unit=1.0, typical=0.5, low=0.0, high=1.0, has_remainders=True)
        return Variable(name=self.flag, quantity=quantity, levels=("0", "1"), side=side, is_flag=True)


class Variable(Record):
    """One column. One of codes, such as 0 and 1, has both a quantity and levels."""

    name: str
    quantity: Quantity | None = None
    levels: Annotated[tuple[str, ...], Field(max_length=MAX_LEVELS)] = ()
    has_gaps: bool = False
    has_rare: bool = False
    """Whether some table has categories too rare to name."""
    rare_levels: tuple[Index, ...] = ()
    """The levels that such a table does not name, and so may have among its rare ones."""
    rare_codes: tuple[float, ...] = ()
    """The number that stands for each of those."""
    is_case_sensitive: bool = False
    is_site: bool = False
    why_no_levels: str = ""
    """Why a column of numbers cannot be used as categories."""
    side: Index = 0
    """The number of the joined table that it comes from, or 0."""
    is_flag: bool = False
    """Whether it says that a row has a match there."""

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        """Refuse levels of which one row could have two. A private result's noise relies on that."""
        codes = [code / RARE_CODE_STEP for code in self.rare_codes]
        are_distinct = all(len(set(each)) == len(each) for each in (self.levels, self.rare_levels, codes))
        are_codes = all(code.is_integer() and 0.5 <= code * RARE_CODE_STEP < 1 for code in codes)
        has_codes = len(codes) == len(self.rare_levels) and all(each < len(self.levels) for each in self.rare_levels)
        if not (are_distinct and are_codes and has_codes) or (
            self.is_site and (self.quantity or self.has_rare or codes)
        ):
            raise ValueError("its levels cannot be told apart")
        if codes and not self.has_rare:
            raise ValueError("its levels cannot be told apart without the flag for rare ones")
        return self

    def level(self, value: float | str) -> int | None:
        """Return the number of the level that a user wrote, or None if there is none such."""
        if value in self.levels:
            return self.levels.index(value)
        number = as_number(value)
        for place, level in enumerate(self.levels):
            is_alike = not self.is_case_sensitive and str(value).strip().casefold() == level.casefold()
            if is_alike or (number is not None and number == as_number(level)):
                return place
        return None

    def known_level(self, value: float | str) -> int:
        """Return the number of a level, or refuse one that no card names."""
        level = self.level(value)
        if level is None:
            listed = ", ".join(map(shown, self.levels[:_MAX_SHOWN_LEVELS]))
            more = " and more" if len(self.levels) > _MAX_SHOWN_LEVELS else ""
            written = shown(value) if isinstance(value, str) else f"{value:g}"
            raise InputError(f"Column {shown(self.name)} has no category {written}.", remedy=f"It has {listed}{more}.")
        return level


def as_number(value: float | str) -> float | None:
    """Return the number that a category spells, if it spells one. True is 1."""
    try:
        return float({"true": 1, "false": 0}.get(str(value).casefold(), value))
    except ValueError:
        return None


class Variables(Protocol):
    """Finds the columns that a user names."""

    @property
    def links(self) -> tuple[Link, ...]: ...

    def find(self, name: str) -> Variable:
        """Return the column that a name means, or refuse with a hint."""
        ...

    def has(self, name: str) -> bool: ...

    def names(self) -> tuple[str, ...]:
        """Return the columns that serve where a user names none: all but identifiers, dates and the site."""
        ...


class KnownVariables(Record):
    """The `Variables` that one plan has asked for. With these, others can follow the plan without the cards."""

    by_name: dict[str, Variable]
    usual_names: tuple[str, ...] = ()
    links: tuple[Link, ...] = ()

    def find(self, name: str) -> Variable:
        if name not in self.by_name:
            raise InputError(f"The plan does not describe the column {shown(name)}.")
        return self.by_name[name]

    def has(self, name: str) -> bool:
        return name in self.by_name

    def names(self) -> tuple[str, ...]:
        return self.usual_names
