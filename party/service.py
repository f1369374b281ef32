"""Answers requests over the bus, as the coordinator, the workers and the gateways all do.

An envelope is opened on the mailbox's thread. A handler thread then takes it through the replay filter and, for a
user, their reputation, and calls the server's `handle`.
"""

import logging
import shutil
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ..brokers.bus import Bus
from ..schemas.cluster import Member
from ..schemas.control import Greeting, Later, Ping, Pong
from ..schemas.errors import BadMessageError, InputError, NotPermittedError, UnreachableError, WarifuError
from ..schemas.letters import Envelope, Letter, title_of
from ..schemas.people import Incident
from ..schemas.refusals import Refusal
from ..schemas.wire import WIRE_VERSION, Message, software_version
from ..schemas.wording import for_command_line, worded
from .folders import Folder
from .fresh_keys import LapsedKeyError
from .keys import Keyring
from .letters import ReplayFilter, open_any_version, open_letter, seal_letter, version_error
from .reputation import Reputation
from .rpc_client import RpcClient

log = logging.getLogger(__name__)

_HANDLER_THREADS = 128
_MAX_STRANGERS_PER_MINUTE = 60
_MAX_REASON_LENGTH = 1000
_REMINDER_SECONDS = 0.5
_REMEMBERED_GREETINGS = 10_000
LOW_DISK_BYTES = 500 << 20


def log_unexpected(error: Exception) -> None:
    """Log where an error happened, unless it is one of ours. Its text is left out, because it could quote a share."""
    if not isinstance(error, WarifuError):
        log.error("Unexpected %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))


def for_operator(error: WarifuError) -> str:
    """Word an error for a log, whose readers use the command."""
    return worded(error.message, for_command_line)


@dataclass(frozen=True)
class Request:
    """A letter whose sender has been proved."""

    sender: Member
    envelope: Envelope
    letter: Letter
    keyring: Keyring
    """The keyring that opened it, which also seals the reply, unless that is to have fresh keys."""
    gateway: str | None = None
    """The gateway that relayed it, if any."""


class Service(RpcClient, ABC):
    """A party that answers requests. Each kind of server supplies `handle` and `report`."""

    def __init__(self, folder: Folder, bus: Bus) -> None:
        super().__init__(folder, bus)
        self._replays = ReplayFilter(folder.path)
        self._reputation = Reputation()
        self._pool = ThreadPoolExecutor(_HANDLER_THREADS, self.keyring.name)
        self._counts = {"requests_total": 0.0, "refusals_total": 0.0}
        self._created_at = time.time()
        self._started = threading.Event()
        self._turned_away_at: deque[float] = deque(maxlen=_MAX_STRANGERS_PER_MINUTE)
        self._greetings: deque[str] = deque(maxlen=_REMEMBERED_GREETINGS)
        self._reminded_at: dict[str, float] = {}

    def start(self) -> None:
        super().start()
        self._started.set()
        for server in self.servers():
            self.greet(server, wants_yours=True)

    def close(self) -> None:
        self.closing.set()
        self._started.set()
        super().close()
        self._pool.shutdown(cancel_futures=True)
        self._replays.close()

    @abstractmethod
    def handle(self, request: Request) -> Message | None:
        """Serve a request, and return its reply if it has one. An error goes back as a refusal."""

    @abstractmethod
    def report(self, incident: Incident) -> None:
        """Get a refusal into the cluster's log."""

    def metrics(self) -> dict[str, float]:
        """Return the metrics for Prometheus. They are counts, and say nothing of any data."""
        waiting = self._pool._work_queue.qsize()
        if self._mailbox:
            waiting += self._mailbox.depth()
        return self._counts | {
            "connected": self.connected,
            "broker_alarm": self.alarm is not None,
            "queue_depth": waiting,
            "disk_free_bytes": shutil.disk_usage(self.folder.path).free,
        }

    def child_processes(self) -> list[int]:
        """Return the ids of the processes that work for this party, beside its own."""
        return []

    def pong(self) -> Pong:
        """Return this party's version and health."""
        metrics = self.metrics()
        health = self._health(free_bytes=int(metrics["disk_free_bytes"]))
        return Pong(version=software_version(), queue_depth=int(metrics["queue_depth"]), health=health)

    def _health(self, free_bytes: int) -> str:
        if free_bytes <= LOW_DISK_BYTES:
            return f"only {free_bytes >> 20} MB of disk left"
        for member in self.keyring.membership.members:
            if mismatch := self._mismatches.get(member.name):
                return f"up, but {mismatch.remedy}"
        return "up"

    # Opening envelopes, on the mailbox's thread.

    def receive(self, body: bytes | memoryview) -> None:
        self.take(body, None)

    def take(self, body: bytes | memoryview, gateway: str | None) -> None:
        """Open a packed envelope, which a gateway may have relayed, and pass it on as a reply or a request."""
        claimed = "someone"
        try:
            envelope = Envelope.unpack(body)
            claimed = envelope.sender
            self._check_version(envelope, is_relayed=gateway is not None)
            keyring = self.keyring_for(envelope)
            letter = open_letter(keyring, envelope)
        except LapsedKeyError:
            self._remind(claimed)
            return
        except (BadMessageError, NotPermittedError) as error:
            self.turn_away(claimed, error)
            raise BadMessageError(error.cause, remedy=error.remedy) from None
        self._mismatches.pop(claimed, None)
        is_server = claimed in self.servers()
        if is_server and envelope.sender_key:
            self.fresh_keys.note(claimed, envelope.sender_key, envelope.sent_at)
        if is_server and isinstance(letter.message, Greeting):
            self._answer_greeting(envelope, letter.message)
        elif letter.answers:
            self.take_reply(claimed, letter)
        else:
            self.dispatch(Request(keyring.member(claimed), envelope, letter, keyring, gateway))

    def _answer_greeting(self, envelope: Envelope, greeting: Greeting) -> None:
        """Take a greeting once. The replay filter would drop it for a wrong clock, and no request could name that."""
        if envelope.id in self._greetings:
            return
        self._greetings.append(envelope.id)
        self.take_greeting(envelope, greeting)
        if greeting.wants_yours:
            self._in_background(partial(self.greet, envelope.sender, wants_yours=False))

    def _remind(self, server: str) -> None:
        """Greet a server that still seals to an earlier key. Anyone can claim its name, so this is paced."""
        now = time.monotonic()
        if server in self.servers() and now >= self._reminded_at.get(server, 0) + _REMINDER_SECONDS:
            self._reminded_at[server] = now
            self._in_background(partial(self.greet, server, wants_yours=False))

    def _check_version(self, envelope: Envelope, is_relayed: bool) -> None:
        """Refuse an envelope of another wire version, and see to it that both sides can tell why."""
        if envelope.version == WIRE_VERSION:
            return
        if envelope.version < WIRE_VERSION and envelope.sent_at < self._created_at:
            # It waited in a durable mailbox, and its sender may have been upgraded since.
            raise BadMessageError(
                f"A message that {envelope.sender} sent before {self.keyring.name} started has wire format "
                f"{envelope.version}, not {WIRE_VERSION}, and was dropped.",
                remedy=f"{envelope.sender} must upgrade to warifu {software_version()}, if it has not yet.",
            )
        error = version_error(envelope)
        # The sender of a relayed envelope has signed in at a gateway, and so knows the version already.
        if not is_relayed and not self._is_flooded():
            self._in_background(partial(self._announce_mismatch, envelope, error))
        raise error

    def _announce_mismatch(self, envelope: Envelope, error: BadMessageError) -> None:
        """Tell a proved sender that the two versions differ. If it is a server, remember why it will not answer."""
        with suppress(WarifuError):
            keyring = self.keyring_for(envelope)
            reply_to = open_any_version(keyring, envelope).reply_to
            if not self._replays.is_new(envelope):
                return
            if keyring.member(envelope.sender).role != "user":
                self._mismatches[envelope.sender] = error
            if reply_to:
                # The sender cannot read the refusal, but it can read the version on the envelope.
                letter = Letter(Refusal.of(error), answers=envelope.id)
                self.post(reply_to, seal_letter(keyring, envelope.sender, letter).pack())

    def dispatch(self, request: Request) -> None:
        """Have a handler thread answer a request."""
        self._in_background(partial(self._answer, request))

    def _in_background(self, work: Callable[[], None]) -> None:
        """Run something on a handler thread once the service has started. The pool would hide its errors."""

        def run() -> None:
            self._started.wait()
            try:
                work()
            except Exception as error:
                log_unexpected(error)

        with suppress(RuntimeError):  # the pool is shut down
            self._pool.submit(run)

    # Refusing.

    def not_served(self, request: Request) -> NotPermittedError:
        """Return the error for a kind of message that this party does not take from that sender."""
        title = title_of(request.letter.message)
        return NotPermittedError(f"{self.keyring.name} takes no {title} from {request.sender.name}.")

    def refused(self, actor: str, action: str, error: WarifuError) -> None:
        """Write a refusal to this party's log and to the cluster's."""
        reason = for_operator(error)
        log.warning("%s refused %s from %s. %r", self.keyring.name, action, actor, reason)
        self.report(Incident(actor=actor, action=action, reason=reason[:_MAX_REASON_LENGTH], owner=error.owner))

    def turn_away(self, claimed: str, error: WarifuError) -> None:
        """Log a message whose sender is not proved.

        Anyone can claim a name or repeat a message. So this costs no reputation, and is limited to spare the log.
        """
        if not self._is_flooded():
            self._turned_away_at.append(time.monotonic())
            self._in_background(partial(self.refused, f"{claimed} (unproved)", "message", error))

    def _is_flooded(self) -> bool:
        times = self._turned_away_at
        return len(times) == _MAX_STRANGERS_PER_MINUTE and time.monotonic() - times[0] <= 60

    # Answering, on a handler thread.

    def _answer(self, request: Request) -> None:
        if self.closing.is_set():
            return
        try:
            if not self._replays.is_new(request.envelope):
                self.turn_away(request.sender.name, BadMessageError("A request was replayed."))
                return
            reply = self._serve_paced(request) if request.sender.role == "user" else self._serve(request)
        except Exception as error:
            log_unexpected(error)
            reply = Refusal.of(error)
        self._counts["requests_total"] += 1
        if isinstance(reply, Refusal):
            self._counts["refusals_total"] += 1
        address = request.letter.reply_to
        # A service that is stopping stays silent, so that the caller asks its successor.
        if reply and address and not self.closing.is_set():
            with suppress(UnreachableError, NotPermittedError):  # a gateway may have been removed by now
                self.reply(request, address, self._sealed_reply(request, reply).pack())

    def _sealed_reply(self, request: Request, reply: Message) -> Envelope:
        letter = Letter(reply, answers=request.envelope.id)
        if request.envelope.sender_key:
            return self.sealed_freshly(request.sender.name, letter, request.envelope.sender_key)
        return seal_letter(request.keyring, request.sender.name, letter)

    def reply(self, request: Request, address: str, body: bytes) -> None:
        """Send the packed envelope that answers a request. If it is lost, the caller asks again."""
        self.post(address, body, confirm=self.is_durable(address))

    def _serve_paced(self, request: Request) -> Message | None:
        """Serve a user's request, unless their reputation says that they must wait."""
        # Callers are told apart by key, since a spent token still lets its holder claim the name.
        caller = request.sender.signing_key.hex()
        pause = self._reputation.enter(caller)
        if pause:
            return Later(seconds=pause)
        refused = False
        try:
            reply = self._serve(request)
            refused = isinstance(reply, Refusal) and reply.category != "unreachable"
            return reply
        finally:
            self._reputation.leave(caller, refused)

    def _serve(self, request: Request) -> Message | None:
        if isinstance(request.letter.message, Ping):
            return self.pong()
        try:
            return self.handle(request)
        except (NotPermittedError, InputError, BadMessageError) as error:
            self.refused(request.sender.name, title_of(request.letter.message), error)
            return Refusal.of(error)
