"""How a control message travels: in a letter, sealed in an envelope."""

from dataclasses import dataclass
from typing import Self

from . import catalogue, consent, control, federation, log, people
from .errors import BadMessageError
from .wire import Id, Message, Name, Record, pack, unpack

_KINDS = {
    name: kind
    for module in (catalogue, consent, control, federation, log, people)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and issubclass(kind, Message)
}


class Envelope(Record):
    """What the broker carries. The other fields are bound to `sealed`, which holds a `Letter`."""

    version: int
    sender: Name
    recipient: Name
    id: Id
    sent_at: float
    sealed: bytes
    credential: bytes = b""
    """Of a user who signs in or enrols."""
    session: Id | None = None
    """Whose key sealed it, in place of the two members' own."""

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        return unpack(cls, data, flat=True)


_Fields = tuple[str, bytes, Id | None, Id | None, Name | None]


@dataclass(frozen=True)
class Letter:
    message: Message
    request: str | None = None
    """The same in every copy of a request, so that it takes effect once."""
    answers: str | None = None
    """The envelope that this replies to."""
    reply_to: str | None = None
    """The sender's mailbox. A user has one for each connection."""

    def pack(self) -> bytes:
        return pack((type(self.message).__name__, self.message.pack(), self.request, self.answers, self.reply_to))

    @classmethod
    def unpack(cls, data: bytes) -> "Letter":
        kind, message, *rest = unpack(_Fields, data, flat=True)
        if kind not in _KINDS:
            raise BadMessageError("A message is of an unknown kind. Run the same version everywhere.")
        return cls(_KINDS[kind].unpack(message), *rest)
