"""Requests and replies over a mailbox. A user and the coordinator reach each other through a gateway."""

import logging
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from ..schemas.cluster import COORDINATOR, Member, Role
from ..schemas.control import Envelope, Letter, Message, Refusal, Relay
from ..schemas.errors import BadMessageError, UnreachableError, WarifuError
from ..schemas.wire import Record
from .bus import USERS, Bus
from .folders import Folder
from .keys import new_id
from .letters import ReplayGuard, open_letter, seal_letter

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Record)
Handler = Callable[[Member, Message], Message | None]
"""Answers a request. An error that it raises goes back as a refusal."""

_HEARS_FROM: dict[Role, tuple[Role, ...]] = {
    "user": ("gateway",),
    "gateway": ("user", "coordinator"),
    "coordinator": ("gateway", "worker"),
    "worker": ("coordinator",),
}
_FIRST_RESEND_SECONDS, _LONGEST_RESEND_SECONDS = 2.0, 8.0
_HANDLER_THREADS = 32


def log_unexpected(error: Exception) -> None:
    """Where it happened, but not its text, which could quote a share."""
    log.error("Unexpected %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))


@dataclass
class _Call:
    to: str
    message: Message
    envelopes: dict[str, str | None] = field(default_factory=dict)
    """The id of each copy sent, and the gateway that took it."""
    reply: Message | None = None


class Endpoint:
    def __init__(self, folder: Folder, bus: Bus, handler: Handler | None = None) -> None:
        self._keyring, self._role, self._handler = folder.keyring, folder.role, handler
        self._gateways = list(self._keyring.membership.names("gateway"))
        self._calls: dict[str, _Call] = {}
        self._changed, self._closed = threading.Condition(), False
        self._replays = ReplayGuard(folder.path) if handler else None
        self._pool = ThreadPoolExecutor(_HANDLER_THREADS, self._keyring.name)
        names = self._keyring.membership.names
        senders = [name for role in _HEARS_FROM[self._role] for name in ([USERS] if role == "user" else names(role))]
        self._address = f"user-{new_id()}" if self._role == "user" else self._keyring.name
        sends_as = USERS if self._role == "user" else self._address
        self._opened = threading.Event()
        self.mailbox = bus.mailbox(self._address, sends_as, senders, self._on_body)

    def serve(self) -> None:
        """Begin to hand requests to the handler."""
        self._opened.set()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._opened.set()
        self.mailbox.close()
        self._pool.shutdown(cancel_futures=True)
        if self._replays:
            self._replays.close()

    # Asking.

    def request(self, to: str, message: Message, expect: type[R], timeout_seconds: float) -> R:
        return self.request_all({to: message}, expect, timeout_seconds)[to]

    def request_all(self, messages: Mapping[str, Message], expect: type[R], timeout_seconds: float) -> dict[str, R]:
        answers = {}
        replies = self.gather(messages, timeout_seconds)
        for name, reply in replies.items():
            if isinstance(reply, Refusal):
                raise reply.error()
            if not isinstance(reply, expect):
                raise BadMessageError(f"{name} gave an answer of the wrong kind. Run the same version everywhere.")
            answers[name] = reply
        if missing := [name for name in messages if name not in replies]:
            path = " through any gateway" if self._role == "user" and COORDINATOR in missing else ""
            raise UnreachableError(
                f"No answer from {' and '.join(missing)}{path} within {timeout_seconds:g} s. "
                "`warifu status` shows who is up."
            )
        return answers

    def gather(self, messages: Mapping[str, Message], timeout_seconds: float) -> dict[str, Message]:
        """The replies that come in time. Each request is sent again, freshly sealed, until it is answered."""
        calls = [_Call(to, message) for to, message in messages.items()]
        deadline, pause = time.monotonic() + timeout_seconds, min(_FIRST_RESEND_SECONDS, timeout_seconds / 4)

        def settled() -> bool:
            replies = [call.reply for call in calls]
            return self._closed or all(replies) or any(isinstance(reply, Refusal) for reply in replies)

        try:
            while not settled() and time.monotonic() < deadline:
                for call in calls:
                    if not call.reply:
                        with suppress(UnreachableError):
                            self._send_copy(call)
                with self._changed:
                    self._changed.wait_for(settled, min(pause, deadline - time.monotonic()))
                pause = min(1.5 * pause, _LONGEST_RESEND_SECONDS)
        finally:
            for envelope in [envelope for call in calls for envelope in call.envelopes]:
                del self._calls[envelope]
        return {call.to: call.reply for call in calls if call.reply}

    def _send_copy(self, call: _Call) -> None:
        envelope = seal_letter(self._keyring, call.to, Letter(message=call.message, reply_to=self._address))
        relayed = self._role == "user" and call.to == COORDINATOR
        gateway = self._gateways[len(call.envelopes) % len(self._gateways)] if relayed else None
        call.envelopes[envelope.id], self._calls[envelope.id] = gateway, call
        self._post(envelope, call.to, gateway)

    def prefer(self, gateways: list[str]) -> None:
        """Try these first from now on."""
        self._gateways = sorted(self._gateways, key=lambda name: name not in gateways)

    def tell(self, to: str, message: Message) -> None:
        """Send once, and wait for no reply."""
        self._post(seal_letter(self._keyring, to, Letter(message=message)), to, None)

    def _post(self, envelope: Envelope, address: str, gateway: str | None) -> None:
        if gateway:
            self.tell(gateway, Relay(envelope=envelope.pack(), to=address))
        else:
            self.mailbox.send(address, envelope.pack())

    # Receiving.

    def _on_body(self, body: bytes) -> None:
        envelope, letter = open_letter(self._keyring, body)
        sender, gateway = self._keyring.member(envelope.sender), None
        if self._role == "coordinator" and sender.role == "gateway" and isinstance(letter.message, Relay):
            gateway = sender.name
            envelope, letter = open_letter(self._keyring, letter.message.envelope)
            sender = self._keyring.member(envelope.sender)
        if letter.answers:
            self._on_reply(sender.name, letter.answers, letter.message)
        elif self._handler:
            with suppress(RuntimeError):  # the pool is shut down
                self._pool.submit(self._answer, sender, envelope, letter, gateway)

    def _on_reply(self, sender: str, request: str, reply: Message) -> None:
        with self._changed:
            if (call := self._calls.get(request)) and call.to == sender and not call.reply:
                call.reply = reply
                if gateway := call.envelopes[request]:
                    self.prefer([gateway])
                self._changed.notify_all()

    def _answer(self, sender: Member, envelope: Envelope, letter: Letter, gateway: str | None) -> None:
        self._opened.wait()
        try:
            if self._closed or not (self._handler and self._replays and self._replays.is_new(envelope)):
                return
            reply = self._handler(sender, letter.message)
        except WarifuError as error:
            log.warning("Refused %s from %s. %s", letter.message.kind, sender.name, error)
            reply = Refusal.of(error)
        except Exception as error:
            log_unexpected(error)
            reply = Refusal.of(error)
        # A service that is stopping stays silent, so that the caller asks its successor.
        if reply and letter.reply_to and not self._closed:
            with suppress(UnreachableError):
                sealed = seal_letter(self._keyring, sender.name, Letter(message=reply, answers=envelope.id))
                self._post(sealed, letter.reply_to, gateway)
