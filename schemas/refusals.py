"""How an error travels from a server to a user, with its kind, its field and its remedy."""

from typing import Literal, Self

from .errors import InputError, NotPermittedError, UnreachableError, WarifuError
from .wire import Message
from .wording import Part, Phrase, parts_of

Category = Literal["failed", "input", "not-permitted", "unreachable"]

_ERRORS: dict[Category, type[WarifuError]] = {
    "failed": WarifuError,
    "input": InputError,
    "not-permitted": NotPermittedError,
    "unreachable": UnreachableError,
}
_CATEGORIES: dict[type[WarifuError], Category] = {error: category for category, error in _ERRORS.items()}


class Refusal(Message, tag="refusal"):
    """The reply to a request that failed, and the record of why a job did."""

    kind: Literal["refusal"] = "refusal"
    category: Category
    cause: tuple[Part, ...]
    field: str | None = None
    remedy: tuple[Part, ...] = ()

    @classmethod
    def of(cls, error: Exception) -> Self:
        """Describe an error. Another library's text is left out, because it could quote a share."""
        if not isinstance(error, WarifuError):
            error = WarifuError(f"A server met an unexpected {type(error).__name__}.", remedy="See its log.")
        return cls(
            category=_CATEGORIES.get(type(error), "failed"),
            cause=parts_of(error.cause),
            field=error.field,
            remedy=parts_of(error.remedy),
        )

    def error(self) -> WarifuError:
        """Return the error for the user's side to raise."""
        return _ERRORS[self.category](Phrase(*self.cause), field=self.field, remedy=Phrase(*self.remedy))

    @property
    def text(self) -> Phrase:
        """The cause and the remedy together."""
        return self.error().message
