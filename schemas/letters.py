"""How a control message travels: in a letter, sealed in an envelope.

Without fresh keys, the fields of both are the same in every wire version, and a first letter has none. So two parties
can at least tell that their versions differ.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

from . import budgets, catalogue, consent, control, federation, log, people, refusals
from .cluster import PublicKey
from .errors import BadMessageError
from .wire import Id, Message, Name, Record, pack, pack_view, unpack

MESSAGES_BY_TAG = {
    kind.tag: kind
    for module in (budgets, catalogue, consent, control, federation, log, people, refusals)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Message) and hasattr(kind, "tag")
}


def title_of(message: Message) -> str:
    """Return what logs and errors call a message: "SignIn" for the tag "sign-in"."""
    return message.tag.title().replace("-", "")


class Envelope(Record):
    """A sealed `Letter` and its addressing, as the broker carries them. The seal covers every field."""

    version: int
    sender: Name
    recipient: Name
    id: Id
    sent_at: float
    sealed: bytes
    credential: bytes = b""
    """The packed credential of a user who signs in or enrols."""
    session: Id | None = None
    """The session whose key sealed it, in place of the two members' own keys."""
    sender_key: PublicKey | None = None
    """The sender's fresh key, to which a reply is sealed."""
    recipient_key: PublicKey | None = None
    """If set, the two fresh keys have sealed it."""

    def pack(self) -> bytes:
        return pack(self.model_dump(exclude=None if self.sender_key else {"sender_key", "recipient_key"}))

    @classmethod
    def unpack(cls, data: bytes | memoryview) -> Self:
        return unpack(cls, data, flat=True)


class PackedLetter(NamedTuple):
    """A letter whose message is still in bytes."""

    tag: str
    message: bytes
    request: Id | None
    answers: Id | None
    reply_to: Name | None


@dataclass(frozen=True)
class Letter:
    """A message, with what is needed to pair requests and replies."""

    message: Message
    request: str | None = None
    """An id that is the same in every copy of a request, so that it takes effect once."""
    answers: str | None = None
    """The id of the envelope that this replies to."""
    reply_to: str | None = None
    """The sender's mailbox. A user has one for each connection."""

    def pack(self) -> bytes:
        """Return the letter as msgpack."""
        return bytes(self.view())

    def view(self) -> memoryview:
        """Return the letter as msgpack, with the fields of a `PackedLetter` and the fewest copies."""
        message = pack_view(self.message.model_dump())
        return pack_view((self.message.tag, message, self.request, self.answers, self.reply_to))

    @classmethod
    def unpack(cls, data: bytes) -> "Letter":
        """Read and validate a letter, or raise `BadMessageError`."""
        packed = unpack(PackedLetter, data, flat=True)
        kind = MESSAGES_BY_TAG.get(packed.tag)
        if kind is None:
            raise BadMessageError("A message is of an unknown kind.", remedy="Run the same version everywhere.")
        return cls(kind.unpack(packed.message), packed.request, packed.answers, packed.reply_to)
