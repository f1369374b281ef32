"""The answering side of a mailbox, which the coordinator, the workers and the gateways have in common."""

import logging
import shutil
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from ..brokers.bus import Bus
from ..schemas.cluster import Member
from ..schemas.control import Later, Ping, Pong
from ..schemas.errors import BadMessageError, InputError, NotPermittedError, UnreachableError, WarifuError
from ..schemas.letters import Envelope, Letter
from ..schemas.people import Incident
from ..schemas.refusals import Refusal
from ..schemas.wire import Message, software_version
from .folders import Folder
from .keys import Keyring
from .letters import ReplayFilter, open_letter, seal_letter
from .reputation import Reputation
from .rpc_client import RpcClient

log = logging.getLogger(__name__)

_HANDLER_THREADS = 128
_MAX_STRANGERS_PER_MINUTE = 60
_MAX_TEXT = 1000
_LOW_DISK_BYTES = 500 << 20


def log_unexpected(error: Exception) -> None:
    """Where it happened, but not its text, which could quote a share."""
    if not isinstance(error, WarifuError):
        log.error("Unexpected %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))


@dataclass(frozen=True)
class Request:
    sender: Member
    envelope: Envelope
    letter: Letter
    keyring: Keyring
    """The one that opened it."""
    gateway: str | None = None
    """The one that relayed it."""


class Service(RpcClient, ABC):
    def __init__(self, folder: Folder, bus: Bus) -> None:
        super().__init__(folder, bus)
        self._replays, self._reputation = ReplayFilter(folder.path), Reputation()
        self._pool = ThreadPoolExecutor(_HANDLER_THREADS, self.keyring.name)
        self._counts = dict.fromkeys(("requests_total", "refusals_total"), 0.0)
        self._started = threading.Event()
        self._strangers: deque[float] = deque(maxlen=_MAX_STRANGERS_PER_MINUTE)

    def start(self) -> None:
        super().start()
        self._started.set()

    def close(self) -> None:
        self.closing.set()
        self._started.set()
        super().close()
        self._pool.shutdown(cancel_futures=True)
        self._replays.close()

    @abstractmethod
    def handle(self, request: Request) -> Message | None:
        """An error that it raises goes back as a refusal."""

    @abstractmethod
    def report(self, incident: Incident) -> None:
        """Get it into the cluster's log."""

    def figures(self) -> dict[str, float]:
        """For Prometheus. They are counts, and say nothing of any data."""
        waiting = self._pool._work_queue.qsize() + (self._mailbox.depth() if self._mailbox else 0)
        return self._counts | {
            "connected": self.connected,
            "queue_depth": waiting,
            "disk_free_bytes": shutil.disk_usage(self.folder.path).free,
        }

    def pong(self) -> Pong:
        figures = self.figures()
        free = int(figures["disk_free_bytes"])
        health = "up" if free > _LOW_DISK_BYTES else f"only {free >> 20} MB of disk left"
        return Pong(version=software_version(), queue_depth=int(figures["queue_depth"]), health=health)

    def keyring_for(self, envelope: Envelope) -> Keyring:
        return self.keyring

    def not_served(self, request: Request) -> NotPermittedError:
        kind = type(request.letter.message).__name__
        return NotPermittedError(f"{self.keyring.name} takes no {kind} from {request.sender.name}.")

    def refused(self, actor: str, action: str, error: WarifuError) -> None:
        log.warning("%s refused %s from %s. %r", self.keyring.name, action, actor, str(error))
        self.report(Incident(actor=actor, action=action, reason=str(error)[:_MAX_TEXT], owner=error.owner))

    def receive(self, body: bytes) -> None:
        self.take(body, None)

    def take(self, body: bytes, gateway: str | None) -> None:
        claimed = "someone"
        try:
            claimed = (envelope := Envelope.unpack(body)).sender
            letter = open_letter(keyring := self.keyring_for(envelope), envelope)
        except (BadMessageError, NotPermittedError) as error:
            self.turn_away(claimed, error)
            raise BadMessageError(str(error)) from None
        if letter.answers:
            self.take_reply(claimed, letter)
        else:
            self.dispatch(Request(keyring.member(claimed), envelope, letter, keyring, gateway))

    def dispatch(self, request: Request) -> None:
        with suppress(RuntimeError):  # the pool is shut down
            self._pool.submit(self._answer, request)

    def turn_away(self, claimed: str, error: WarifuError) -> None:
        """Anyone can claim a name or repeat a message. So this costs no reputation, and cannot flood the log."""
        now = time.monotonic()
        if len(self._strangers) < _MAX_STRANGERS_PER_MINUTE or now - self._strangers[0] > 60:
            self._strangers.append(now)
            with suppress(RuntimeError):
                self._pool.submit(self._report_stranger, claimed, error)

    def _report_stranger(self, claimed: str, error: WarifuError) -> None:
        self._started.wait()
        self.refused(f"{claimed} (unproved)", "message", error)

    def _answer(self, request: Request) -> None:
        self._started.wait()
        try:
            if self.closing.is_set():
                return
            if not self._replays.is_new(request.envelope):
                return self.turn_away(request.sender.name, BadMessageError("A request was replayed."))
            reply = self._paced(request) if request.sender.role == "user" else self._served(request)
        except Exception as error:
            log_unexpected(error)
            reply = Refusal.of(error)
        self._counts["requests_total"] += 1
        self._counts["refusals_total"] += isinstance(reply, Refusal)
        # A service that is stopping stays silent, so that the caller asks its successor.
        if reply and (address := request.letter.reply_to) and not self.closing.is_set():
            with suppress(UnreachableError, NotPermittedError):  # a gateway may have been removed by now
                envelope = seal_letter(request.keyring, request.sender.name, Letter(reply, answers=request.envelope.id))
                self.reply(request, address, envelope.pack())

    def reply(self, request: Request, address: str, body: bytes) -> None:
        self.post(address, body)

    def _paced(self, request: Request) -> Message | None:
        # By key, since a spent token still lets its holder claim the name.
        caller, reply = request.sender.signing_key.hex(), None
        if pause := self._reputation.enter(caller):
            return Later(seconds=pause)
        try:
            return (reply := self._served(request))
        finally:
            self._reputation.leave(caller, refused=isinstance(reply, Refusal) and reply.category != "unreachable")

    def _served(self, request: Request) -> Message | None:
        if isinstance(request.letter.message, Ping):
            return self.pong()
        try:
            return self.handle(request)
        except (NotPermittedError, InputError, BadMessageError) as error:
            self.refused(request.sender.name, type(request.letter.message).__name__, error)
            return Refusal.of(error)
