"""The asking side of a mailbox: requests, sent again until their replies come."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from ..brokers.bus import USERS, Bus, Mailbox, transient_address
from ..schemas.cluster import COORDINATOR, Role
from ..schemas.errors import BadMessageError, InputError, UnreachableError
from ..schemas.letters import Envelope, Letter
from ..schemas.refusals import Refusal
from ..schemas.wire import Message, Signed
from ..tables.files import write_whole
from .folders import MEMBERSHIP, Folder
from .keys import new_id
from .letters import open_letter, seal_letter

M = TypeVar("M", bound=Message)

_HEARS_FROM: dict[Role, tuple[Role, ...]] = {
    "user": ("gateway",),
    "gateway": ("user", "coordinator", "worker"),
    "coordinator": ("gateway", "worker"),
    "worker": ("coordinator", "gateway"),
}
_FIRST_RESEND_SECONDS, _LONGEST_RESEND_SECONDS, _GLANCE_SECONDS = 2.0, 8.0, 0.2


@dataclass
class Call:
    to: str
    letter: Letter
    settled: threading.Event
    """Set by each reply to any of the calls that were made together."""
    copies: list[str] = field(default_factory=list)
    sent_at: float = 0.0
    reply: Message | None = None


def expected(kind: type[M], sender: str, reply: Message) -> M:
    if isinstance(reply, Refusal):
        raise reply.error()
    if not isinstance(reply, kind):
        raise BadMessageError(f"{sender} gave an answer of the wrong kind. Run the same version everywhere.")
    return reply


class RpcClient:
    def __init__(self, folder: Folder, bus: Bus) -> None:
        self.folder, self.keyring, self.bus = folder, folder.keyring, bus
        self.address = f"user-{new_id()}" if folder.role == "user" else self.keyring.name
        self.membership, self._adopting = folder.membership, threading.Lock()
        self.closing = threading.Event()
        self._calls: dict[str, Call] = {}
        self._mailbox: Mailbox | None = None

    def _senders(self) -> list[str]:
        names = self.keyring.membership.names
        return [name for each in _HEARS_FROM[self.folder.role] for name in ([USERS] if each == "user" else names(each))]

    @property
    def connected(self) -> bool:
        return bool(self._mailbox and self._mailbox.connected)

    def adopt(self, signed: Signed) -> bool:
        """A later membership, with other gateways. Returns whether it was news."""
        with self._adopting:
            if not self.keyring.adopt(signed):
                return False
            self.membership = signed
            with suppress(InputError):  # a profile may be read-only
                write_whole(self.folder.path / MEMBERSHIP, signed.pack())
            if self._mailbox:
                self._mailbox.hear_from(self._senders())
            return True

    def start(self) -> None:
        role, senders = self.folder.role, self._senders()
        # What was sent to a user or a gateway is of no use to them after a restart, when their sessions are gone.
        sends_as, lasting = USERS if role == "user" else self.address, role in ("coordinator", "worker")
        self._mailbox = self.bus.mailbox(self.address, sends_as, senders, self.receive, lasting)

    def close(self) -> None:
        self.closing.set()
        for call in list(self._calls.values()):
            call.settled.set()
        if self._mailbox:
            self._mailbox.close()

    def request(self, to: str, message: Message, expect: type[M], timeout_seconds: float) -> M:
        return self.request_all({to: message}, expect, timeout_seconds)[to]

    def request_all(
        self,
        messages: Mapping[str, Message],
        expect: type[M],
        timeout_seconds: float,
        stop: threading.Event | None = None,
    ) -> dict[str, M]:
        replies = self.gather(messages, timeout_seconds, stop=stop)
        answers = {name: expected(expect, name, reply) for name, reply in replies.items()}
        if missing := [name for name in messages if name not in replies]:
            raise no_answer(" and ".join(missing), timeout_seconds)
        return answers

    def gather(
        self,
        messages: Mapping[str, Message],
        timeout_seconds: float,
        request: str | None = None,
        grace_seconds: float | None = None,
        stop: threading.Event | None = None,
    ) -> dict[str, Message]:
        """The replies that come in time, or up to the first refusal.

        With `grace_seconds` any one good reply will do, and the others get that much longer.
        """
        news, request = threading.Event(), request or new_id()
        calls = [
            Call(to, Letter(each, request, reply_to=self._address(self.address, each)), news)
            for to, each in messages.items()
        ]
        resend_at, pause = time.monotonic(), min(_FIRST_RESEND_SECONDS, timeout_seconds / 4)
        deadline = resend_at + timeout_seconds
        try:
            while not (self.closing.is_set() or (stop and stop.is_set())) and (now := time.monotonic()) < deadline:
                news.clear()
                refused = [isinstance(call.reply, Refusal) for call in calls if call.reply]
                if len(refused) == len(calls) or (any(refused) and grace_seconds is None):
                    break
                if grace_seconds is not None and not all(refused):
                    deadline = min(deadline, now + grace_seconds)
                if now >= resend_at:
                    for call in [call for call in calls if not call.reply]:
                        with suppress(UnreachableError):
                            self.send_copy(call)
                    resend_at, pause = time.monotonic() + pause, min(1.5 * pause, _LONGEST_RESEND_SECONDS)
                news.wait(
                    min(min(resend_at, deadline) - time.monotonic(), _GLANCE_SECONDS if stop else timeout_seconds)
                )
        finally:
            for envelope in [envelope for call in calls for envelope in call.copies]:
                del self._calls[envelope]
        return {call.to: call.reply for call in calls if call.reply}

    def _address(self, name: str, message: Message) -> str:
        lasting = name == COORDINATOR or name in self.keyring.workers
        return transient_address(name) if lasting and message.transient else name

    def send_copy(self, call: Call) -> None:
        self.post(self._address(call.to, call.letter.message), self.next_copy(call))

    def next_copy(self, call: Call, credential: bytes = b"") -> bytes:
        """Freshly sealed, since the recipient drops an envelope that it has seen."""
        envelope = seal_letter(self.keyring, call.to, call.letter, credential)
        call.copies.append(envelope.id)
        self._calls[envelope.id] = call
        return envelope.pack()

    def tell(self, to: str, message: Message) -> None:
        """Send once, and wait for no reply."""
        self.post(to, seal_letter(self.keyring, to, Letter(message)).pack())

    def post(self, address: str, body: bytes, confirm: bool = True) -> None:
        if not self._mailbox:
            raise UnreachableError(f"{self.keyring.name} is not connected yet.")
        self._mailbox.send(address, body, confirm)

    def receive(self, body: bytes) -> None:
        envelope = Envelope.unpack(body)
        self.take_reply(envelope.sender, open_letter(self.keyring, envelope))

    def take_reply(self, sender: str, letter: Letter) -> None:
        if (call := self._calls.get(letter.answers or "")) and call.to == sender and not call.reply:
            call.reply = letter.message
            call.settled.set()


def no_answer(whom: str, timeout_seconds: float) -> UnreachableError:
    return UnreachableError(f"No answer from {whom} within {timeout_seconds:g} s. `warifu status` shows who is up.")
