"""What every form has: its fields, what it does with them, and the command that does the same."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..seats import Seat, Seats
from .fields import ARGUMENT, Field, FileName, Typed


@dataclass(frozen=True)
class Outcome:
    """What came of a form."""

    message: str = ""
    page: str | None = None
    """The endpoint to go to. By default the user returns to the form's page."""
    arguments: dict[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    shown: Any = None
    """What that page shows this once."""
    keeps_values: bool = False
    """Whether the form stays filled in, as it has only been checked or extended."""


@dataclass(frozen=True)
class Submission:
    """A form's keywords, and who has sent them."""

    seats: Seats
    seat: Seat | None
    keywords: dict[str, Any]

    @property
    def user(self) -> Seat:
        assert self.seat, "only joining needs no seat"
        return self.seat


@dataclass(frozen=True)
class Form:
    """One thing that a user can do."""

    name: str
    command: str
    button: str
    fields: Sequence[Field]
    act: Callable[[Submission], Outcome]
    open_groups: tuple[str, ...] = ("",)
    """The headings whose fields show at once."""
    is_dangerous: bool = False

    def fields_for(self, typed: Typed) -> list[Field]:
        """Return the fields, which for a study depend on its analyses."""
        return list(self.fields)

    def field_with(self, text: str, typed: Typed) -> str | None:
        """Return the name of the first field that holds a text, alone or in a list."""
        for each in self.fields_for(typed):
            given = each.texts(typed)
            if text in given or text in (part.strip() for whole in given for part in whole.split(",")):
                return each.name
        return None

    def edited(self, typed: Typed) -> Typed | None:
        """Return the values after a button that only changes the form, or None if the form is to act."""
        return None

    def command_line(self, typed: Typed, profile: str | None, file_name: FileName) -> str:
        """Return the command that does what the form would, with a placeholder for each value that it lacks."""
        arguments: list[str] = []
        flags: list[str] = []
        for each in self.fields_for(typed):
            texts = each.words(typed, file_name)
            if each.kind == "secret" or (each.required and not texts):
                texts = [each.keyword.upper()]
            (arguments if each.flag == ARGUMENT else flags).extend(each.arguments(texts))
        start = ["warifu", *(["--profile", profile] if profile else []), *self.command.split()]
        return shlex.join([*start, *arguments, *flags])
