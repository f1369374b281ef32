"""Failures that a user should read. Each has a cause, and where there is one, a remedy and the field at fault."""

from typing import ClassVar, Self

from .wording import Phrase


class WarifuError(Exception):
    """A job or a service failed."""

    exit_status: ClassVar[int] = 1

    def __init__(self, cause: str, *, field: str | None = None, remedy: str = "", text: str | None = None) -> None:
        self.cause = cause
        """What went wrong, in whole sentences."""
        self.field = field
        """The Python keyword of the option at fault, so that a form can point at its input."""
        self.text = text
        """What the user wrote, where the code cannot know in which field."""
        self.remedy = remedy
        """What the user can do about it."""
        self.owner: str | None = None
        self.analysis: int | None = None
        """The number of a study's analysis that has the `field`."""
        super().__init__(str(self.message))

    @property
    def message(self) -> Phrase:
        """The cause and the remedy together, for a front end to word."""
        return Phrase(self.cause, " ", self.remedy) if self.remedy else Phrase(self.cause)

    def concerning(self, owner: str) -> Self:
        """Name the user whose data the error is about, so that it reaches their log too."""
        self.owner = owner
        return self


class InputError(WarifuError, ValueError):
    """A file, a setting or a request cannot be used as given."""

    exit_status = 2


class NotPermittedError(WarifuError):
    """The caller may not do this."""

    exit_status = 3


class RangeError(WarifuError):
    """A value left the range in which an operation is right."""


class UnreachableError(WarifuError):
    """A party or the broker did not answer in time. Trying again may help."""


class BadMessageError(WarifuError):
    """Bytes from another party are malformed, forged or replayed."""
