"""Makes requests over the bus, and sends each again until its reply comes."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from ..brokers.bus import USERS, Bus, Mailbox, transient_address
from ..schemas.cluster import COORDINATOR, Role
from ..schemas.control import Greeting
from ..schemas.errors import BadMessageError, InputError, UnreachableError
from ..schemas.letters import Envelope, Letter
from ..schemas.refusals import Refusal
from ..schemas.wire import WIRE_VERSION, Message, Signed
from ..schemas.wording import action, phrase
from ..tables.files import write_whole
from .folders import MEMBERSHIP, Folder
from .fresh_keys import FreshKeys
from .keys import Keyring, new_id
from .letters import open_any_version, open_letter, seal_letter, version_error

M = TypeVar("M", bound=Message)

_HEARS_FROM: dict[Role, tuple[Role, ...]] = {
    "user": ("gateway",),
    "gateway": ("user", "coordinator", "worker"),
    "coordinator": ("gateway", "worker"),
    "worker": ("coordinator", "gateway"),
}
_FIRST_RESEND_SECONDS = 2.0
_MAX_RESEND_SECONDS = 8.0
_RESEND_BACKOFF = 1.5
_MAX_UNCONFIRMED_BYTES = 1 << 16
_POLL_SECONDS = 0.2
"""How soon a waiting caller notices its `stop` event."""


@dataclass(eq=False)
class Call:
    """One request to one party, while its reply is awaited."""

    to: str
    letter: Letter
    settled: threading.Event
    """Set by each reply to any of the calls that were made together."""
    copies: list[str] = field(default_factory=list)
    """The ids of the envelopes in which it was sent."""
    sent_at: float = 0.0
    sealed_to: bytes | None = None
    """The recipient's fresh key in the last copy."""
    is_due: bool = False
    """Whether the recipient has named another key since, so that a new copy need not wait."""
    reply: Message | None = None


def expected(kind: type[M], sender: str, reply: Message) -> M:
    """Return a reply of the expected kind. Raise a refusal as its error."""
    if isinstance(reply, Refusal):
        raise reply.error()
    if not isinstance(reply, kind):
        raise BadMessageError(f"{sender} gave an answer of the wrong kind.", remedy="Run the same version everywhere.")
    return reply


def no_answer(whom: str, timeout_seconds: float) -> UnreachableError:
    """Return the error for a request that timed out."""
    return UnreachableError(
        f"No answer from {whom} within {timeout_seconds:g} s.", remedy=phrase("{} shows who is up.", action("status"))
    )


class RpcClient:
    """A party's mailbox on the bus, through which any of its threads can make requests."""

    def __init__(self, folder: Folder, bus: Bus) -> None:
        self.folder = folder
        self.keyring = folder.keyring
        self.fresh_keys = FreshKeys(self.keyring)
        self.membership = folder.membership
        self.bus = bus
        self.address = f"user-{new_id()}" if folder.role == "user" else self.keyring.name
        self.closing = threading.Event()
        self._adopting = threading.Lock()
        self._under_way: set[Call] = set()
        self._calls: dict[str, Call] = {}
        """The calls under way, by the id of each envelope that a reply may answer."""
        self._mismatches: dict[str, BadMessageError] = {}
        """The error for each server whose latest letter had another wire version."""
        self._mailbox: Mailbox | None = None

    @property
    def connected(self) -> bool:
        return self._mailbox is not None and self._mailbox.connected

    @property
    def alarm(self) -> UnreachableError | None:
        """Why the broker takes no messages, if it has said so."""
        return self._mailbox.alarm if self._mailbox else None

    @property
    def outage(self) -> UnreachableError | None:
        """Why no party could answer, if the cause is the broker."""
        if self.connected:
            return self.alarm
        return UnreachableError("The connection to RabbitMQ is lost.", remedy="Check that it runs, and the way to it.")

    def start(self) -> None:
        """Open the mailbox."""
        role = self.folder.role
        sends_as = USERS if role == "user" else self.address
        # What was sent to a user or a gateway is of no use to them after a restart, when their sessions are gone.
        durable = role in ("coordinator", "worker")
        self._mailbox = self.bus.mailbox(self.address, sends_as, self._senders(), self.receive, durable)

    def close(self) -> None:
        """Close the mailbox, and end every wait for a reply."""
        self.closing.set()
        for call in list(self._under_way):
            call.settled.set()
        if self._mailbox:
            self._mailbox.close()

    def adopt(self, signed: Signed) -> bool:
        """Switch to a later membership with other gateways, and return whether it was later."""
        with self._adopting:
            if not self.keyring.adopt(signed):
                return False
            self.membership = signed
            with suppress(InputError):  # a profile may be read-only
                write_whole(self.folder.path / MEMBERSHIP, signed.pack())
            if self._mailbox:
                self._mailbox.hear_from(self._senders())
            return True

    def _senders(self) -> list[str]:
        """Return the names that this party takes messages from."""
        return [USERS, *self.servers()] if "user" in _HEARS_FROM[self.folder.role] else self.servers()

    def servers(self) -> list[str]:
        """Return the servers that this party talks to."""
        roles = _HEARS_FROM[self.folder.role]
        return [
            member.name for member in self.keyring.membership.members if member.role in roles and member.role != "user"
        ]

    # Requests.

    def request(self, to: str, message: Message, expect: type[M], timeout_seconds: float) -> M:
        """Return one party's reply, or raise its refusal or `UnreachableError`."""
        return self.request_all({to: message}, expect, timeout_seconds)[to]

    def request_all(
        self,
        messages: Mapping[str, Message],
        expect: type[M],
        timeout_seconds: float,
        stop: threading.Event | None = None,
    ) -> dict[str, M]:
        """Return each party's reply to its message, or raise the first refusal or `UnreachableError`."""
        replies = self.gather(messages, timeout_seconds, stop=stop)
        answers = {name: expected(expect, name, reply) for name, reply in replies.items()}
        missing = [name for name in messages if name not in replies]
        if missing:
            raise self.explain_silence(missing, timeout_seconds)
        return answers

    def explain_silence(self, parties: Sequence[str], timeout_seconds: float) -> UnreachableError:
        """Return the error for parties that did not answer. It names a version mismatch, if one is known."""
        for party in parties:
            if mismatch := self._mismatches.get(party):
                return UnreachableError(mismatch.cause, remedy=mismatch.remedy)
        return self.outage or no_answer(" and ".join(parties), timeout_seconds)

    def gather(
        self,
        messages: Mapping[str, Message],
        timeout_seconds: float,
        request: str | None = None,
        grace_seconds: float | None = None,
        stop: threading.Event | None = None,
    ) -> dict[str, Message]:
        """Send each party its message, and return the replies that come in time, or up to the first refusal.

        With `grace_seconds` any one good reply will do, and the others get that much longer. A caller that repeats a
        request passes the same `request` id, so that it takes effect once.
        """
        request = request or new_id()
        settled = threading.Event()
        calls = [
            Call(to, Letter(message, request, reply_to=self._address(self.address, message)), settled)
            for to, message in messages.items()
        ]
        self._under_way.update(calls)
        try:
            self._await_replies(calls, settled, timeout_seconds, grace_seconds, stop)
        finally:
            self._under_way.difference_update(calls)
            for call in calls:
                for envelope_id in call.copies:
                    del self._calls[envelope_id]
        return {call.to: call.reply for call in calls if call.reply}

    def _await_replies(
        self,
        calls: Sequence[Call],
        settled: threading.Event,
        timeout_seconds: float,
        grace_seconds: float | None,
        stop: threading.Event | None,
    ) -> None:
        """Send the calls, and send the unanswered ones again after ever longer pauses."""
        resend_at = time.monotonic()
        deadline = resend_at + timeout_seconds
        pause = min(_FIRST_RESEND_SECONDS, timeout_seconds / 4)
        max_wait = _POLL_SECONDS if stop else timeout_seconds
        while True:
            settled.clear()
            now = time.monotonic()
            if now >= deadline or self.closing.is_set() or (stop and stop.is_set()):
                return
            replies = [call.reply for call in calls if call.reply]
            refusals = [reply for reply in replies if isinstance(reply, Refusal)]
            if len(replies) == len(calls) or (refusals and grace_seconds is None):
                return
            if grace_seconds is not None and len(refusals) < len(replies):
                deadline = min(deadline, now + grace_seconds)
            if now >= resend_at:
                self._send_unanswered(calls)
                resend_at = time.monotonic() + pause
                pause = min(_RESEND_BACKOFF * pause, _MAX_RESEND_SECONDS)
            self._send_unanswered([call for call in calls if call.is_due])
            wake_at = min(resend_at, deadline)
            settled.wait(min(wake_at - time.monotonic(), max_wait))

    def _send_unanswered(self, calls: Sequence[Call]) -> None:
        unanswered = [call for call in calls if not call.reply]
        for call in unanswered:
            call.is_due = False
            with suppress(UnreachableError):
                self.send_copy(call)

    def _address(self, name: str, message: Message) -> str:
        """Return which of a party's addresses a message, or its reply, goes to."""
        return transient_address(name) if self.is_durable(name) and message.transient else name

    def is_durable(self, address: str) -> bool:
        """Return whether what is sent to an address is kept while its owner or the broker is down."""
        return address == COORDINATOR or address in self.keyring.workers

    def send_copy(self, call: Call) -> None:
        """Send a call's request once more, or first ask for its recipient's fresh key."""
        call.sealed_to = self.fresh_keys.of(call.to)
        if not call.sealed_to:
            self.greet(call.to, wants_yours=True)
            return
        address = self._address(call.to, call.letter.message)
        body = self.next_copy(call, self.sealed_freshly(call.to, call.letter, call.sealed_to))
        # The pause before the next copy must not begin while this one is still on a slow link.
        self.post(address, body, confirm=self.is_durable(address) or len(body) > _MAX_UNCONFIRMED_BYTES)

    def next_copy(self, call: Call, envelope: Envelope) -> bytes:
        """Await a reply to an envelope, and return it packed. Each copy needs a new one, or it counts as a replay."""
        call.copies.append(envelope.id)
        self._calls[envelope.id] = call
        return envelope.pack()

    def sealed_freshly(self, to: str, letter: Letter, recipient_key: bytes) -> Envelope:
        """Seal a letter under this party's fresh key and the recipient's."""
        own_key = self.fresh_keys.own()
        keyring = self.fresh_keys.keyring(to, own_key, recipient_key)
        return seal_letter(keyring, to, letter, sender_key=own_key, recipient_key=recipient_key)

    def greet(self, server: str, wants_yours: bool) -> None:
        """Send a server this party's fresh key, if it is there to take it."""
        greeting = Greeting(key=self.fresh_keys.own(), wants_yours=wants_yours)
        envelope = seal_letter(self.keyring, server, Letter(greeting, reply_to=self._address(self.address, greeting)))
        with suppress(UnreachableError):
            self.post(self._address(server, greeting), envelope.pack(), confirm=False)

    def take_greeting(self, envelope: Envelope, greeting: Greeting) -> None:
        """Note a server's fresh key, and have the calls that lacked it sent at once."""
        self.fresh_keys.note(envelope.sender, greeting.key, envelope.sent_at, is_greeting=True)
        for call in list(self._under_way):
            if call.to == envelope.sender and call.sealed_to != greeting.key:
                call.is_due = True
                call.settled.set()

    def tell(self, to: str, message: Message) -> None:
        """Send a notice that outlasts its recipient's restart. It has no fresh keys, so it must hold no data."""
        self.post(to, seal_letter(self.keyring, to, Letter(message)).pack())

    def pass_on(self, to: str, message: Message, wait_seconds: float = 0) -> None:
        """Send a message once, under fresh keys, waiting so long for the recipient's.

        It goes to the durable queue only if its recipient is away.
        """
        if not self.fresh_keys.of(to):
            self.greet(to, wants_yours=True)
        recipient_key = self.fresh_keys.of(to, wait_seconds)
        if not recipient_key:
            raise no_answer(to, wait_seconds)
        body = self.sealed_freshly(to, Letter(message), recipient_key).pack()
        if self.is_durable(to):
            with suppress(UnreachableError):
                return self.post(transient_address(to), body)
        return self.post(to, body)

    def post(self, address: str, body: bytes, confirm: bool = True) -> None:
        """Hand a packed envelope to the bus."""
        if not self._mailbox:
            raise UnreachableError(f"{self.keyring.name} is not connected yet.")
        self._mailbox.send(address, body, confirm)

    # Replies.

    def receive(self, body: bytes | memoryview) -> None:
        """Take a packed envelope from the bus, or raise `BadMessageError` to have it set aside."""
        envelope = Envelope.unpack(body)
        if envelope.version != WIRE_VERSION:
            answers = open_any_version(self.keyring, envelope).answers
            self.take_reply(envelope.sender, Letter(Refusal.of(version_error(envelope)), answers=answers))
            return
        self.take_reply(envelope.sender, open_letter(self.keyring_for(envelope), envelope))

    def keyring_for(self, envelope: Envelope) -> Keyring:
        """Return the keyring that should open an envelope."""
        if envelope.sender_key and envelope.recipient_key:
            return self.fresh_keys.keyring(envelope.sender, envelope.recipient_key, envelope.sender_key)
        return self.keyring

    def take_reply(self, sender: str, letter: Letter) -> None:
        """Settle the call that a letter answers, if it comes from the party that was asked."""
        call = self._calls.get(letter.answers or "")
        if call and call.to == sender and not call.reply:
            call.reply = letter.message
            call.settled.set()
