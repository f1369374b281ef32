"""Failures that a user should read. Each message names the cause and the remedy."""

from typing import Self


class WarifuError(Exception):
    """A job or a service failed."""

    exit_status = 1
    owner: str | None = None

    def concerning(self, owner: str) -> Self:
        """Whose data it is about, and so who else sees it in the log."""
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
