"""The bus inside one process. It carries the same bytes as RabbitMQ."""

import logging
import queue
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ..schemas.cluster import COORDINATOR
from ..schemas.errors import BadMessageError, UnreachableError
from .bus import ALL_WORKERS, Line, Mailbox, Receiver, transient_address
from .fragments import Joiner, fragments, fragments_in_parts

log = logging.getLogger(__name__)


_MAX_SET_ASIDE = 100


@dataclass
class _Inbox:
    hears_from: Sequence[str]
    fragments: queue.SimpleQueue[bytes | None] = field(default_factory=queue.SimpleQueue)
    """None tells a mailbox's thread to stop."""


class EmbeddedBus:
    """A `Bus` made of queues in memory."""

    def __init__(self) -> None:
        self.mailboxes: dict[str, _Inbox] = {}
        """The inboxes by address."""
        self.lines: dict[tuple[str, str], _Inbox] = {}
        """The inboxes by attempt and party."""
        self.set_aside: deque[bytes] = deque(maxlen=_MAX_SET_ASIDE)

    def mailbox(
        self, name: str, sends_as: str, hears_from: Sequence[str], receiver: Receiver, durable: bool = True
    ) -> Mailbox:
        return _Mailbox(self, name, sends_as, hears_from, receiver, durable)

    def line(self, attempt: str, name: str, hears_from: Sequence[str]) -> Line:
        return _Line(self, attempt, name, hears_from)


class _Mailbox:
    connected = True
    alarm = None

    def __init__(
        self, bus: EmbeddedBus, name: str, sends_as: str, hears_from: Sequence[str], receiver: Receiver, durable: bool
    ) -> None:
        self._bus = bus
        self._name = name
        self._sends_as = sends_as
        self._inbox = bus.mailboxes.setdefault(name, _Inbox(hears_from))
        # This address ends when the mailbox closes. A durable mailbox's own name goes on collecting messages.
        self._transient_address = transient_address(name) if durable else name
        bus.mailboxes[self._transient_address] = self._inbox
        self._thread = threading.Thread(target=self._deliver, args=(receiver,), name=name, daemon=True)
        self._thread.start()

    def _deliver(self, receiver: Receiver) -> None:
        joiner = Joiner()
        while (fragment := self._inbox.fragments.get()) is not None:
            try:
                body = joiner.add(fragment)
                if body is not None:
                    receiver(body)
            except BadMessageError as error:
                log.warning("%s set a message aside. %s", self._name, error)
                self._bus.set_aside.append(fragment)

    def hear_from(self, senders: Sequence[str]) -> None:
        self._inbox.hears_from = senders

    def depth(self) -> int:
        return self._inbox.fragments.qsize()

    def send(self, to: str, body: bytes, confirm: bool = True) -> None:
        target = self._bus.mailboxes.get(to)
        if not target or self._sends_as not in target.hears_from:
            raise UnreachableError(f"{to} has no mailbox.")
        for fragment in fragments(body):
            target.fragments.put(fragment)

    def close(self) -> None:
        del self._bus.mailboxes[self._transient_address]
        self._inbox.fragments.put(None)
        self._thread.join()


class _Line:
    def __init__(self, bus: EmbeddedBus, attempt: str, name: str, hears_from: Sequence[str]) -> None:
        self._bus = bus
        self._attempt = attempt
        self._name = name
        self._other_workers = [peer for peer in hears_from if peer != COORDINATOR]
        self._joiner = Joiner()
        self._inbox = _Inbox(hears_from)
        bus.lines[attempt, name] = self._inbox

    def send(self, to: str, *parts: bytes) -> None:
        names = self._other_workers if to == ALL_WORKERS else [to]
        targets = [self._bus.lines.get((self._attempt, name)) for name in names]
        for fragment in map(b"".join, fragments_in_parts(parts)):
            for target in targets:
                if target and self._name in target.hears_from:
                    target.fragments.put(fragment)

    def receive(self, timeout_seconds: float) -> bytes | memoryview | None:
        with suppress(queue.Empty):
            while fragment := self._inbox.fragments.get(timeout=timeout_seconds):
                with suppress(BadMessageError):
                    body = self._joiner.add(memoryview(fragment))
                    if body is not None:
                        return body
        return None

    def close(self) -> None:
        self._bus.lines.pop((self._attempt, self._name), None)
