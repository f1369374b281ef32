"""How a control message travels: in a letter, sealed in an envelope."""

from dataclasses import dataclass
from typing import Self

from . import catalogue, consent, control, federation, log, people, refusals
from .errors import BadMessageError
from .wire import Id, Message, Name, Record, pack, unpack

_KINDS = {
    kind.tag: kind
    for module in (catalogue, consent, control, federation, log, people, refusals)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Message) and hasattr(kind, "tag")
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
        return pack((self.message.tag, self.message.pack(), self.request, self.answers, self.reply_to))

    @classmethod
    def unpack(cls, data: bytes) -> "Letter":
        kind, message, *rest = unpack(_Fields, data, flat=True)
        if kind not in _KINDS:
            raise BadMessageError("A message is of an unknown kind. Run the same version everywhere.")
        return cls(_KINDS[kind].unpack(message), *rest)
