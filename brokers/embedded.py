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
from .fragments import Joiner, fragments

log = logging.getLogger(__name__)


@dataclass
class _Queue:
    hears_from: Sequence[str]
    fragments: queue.SimpleQueue[bytes | None] = field(default_factory=queue.SimpleQueue)


class EmbeddedBus:
    def __init__(self) -> None:
        self.mailboxes: dict[str, _Queue] = {}
        self.lines: dict[tuple[str, str], _Queue] = {}
        self.set_aside: deque[bytes] = deque(maxlen=100)

    def mailbox(
        self, name: str, sends_as: str, hears_from: Sequence[str], receiver: Receiver, lasting: bool = True
    ) -> Mailbox:
        return _Mailbox(self, name, sends_as, self.mailboxes.setdefault(name, _Queue(hears_from)), receiver, lasting)

    def line(self, attempt: str, name: str, hears_from: Sequence[str]) -> Line:
        self.lines[attempt, name] = _Queue(hears_from)
        return _Line(self, attempt, name)


class _Mailbox:
    def __init__(
        self, bus: EmbeddedBus, name: str, sends_as: str, inbox: _Queue, receiver: Receiver, lasting: bool
    ) -> None:
        self._transient = transient_address(name) if lasting else name
        bus.mailboxes[self._transient] = inbox
        self._bus, self._name, self._sends_as, self._inbox = bus, name, sends_as, inbox.fragments
        self._thread = threading.Thread(target=self._deliver, args=(receiver,), name=name, daemon=True)
        self._thread.start()

    def _deliver(self, receiver: Receiver) -> None:
        joiner = Joiner()
        while (fragment := self._inbox.get()) is not None:
            try:
                if (body := joiner.add(fragment)) is not None:
                    receiver(body)
            except BadMessageError as error:
                log.warning("%s set a message aside. %s", self._name, error)
                self._bus.set_aside.append(fragment)

    connected = True

    def hear_from(self, senders: Sequence[str]) -> None:
        self._bus.mailboxes[self._name].hears_from = senders

    def depth(self) -> int:
        return self._inbox.qsize()

    def send(self, to: str, body: bytes, confirm: bool = True) -> None:
        target = self._bus.mailboxes.get(to)
        if not target or self._sends_as not in target.hears_from:
            raise UnreachableError(f"{to} has no mailbox.")
        for fragment in fragments(body):
            target.fragments.put(fragment)

    def close(self) -> None:
        del self._bus.mailboxes[self._transient]
        self._inbox.put(None)
        self._thread.join()


class _Line:
    def __init__(self, bus: EmbeddedBus, attempt: str, name: str) -> None:
        self._bus, self._attempt, self._name = bus, attempt, name
        self._inbox, self._joiner = bus.lines[attempt, name], Joiner()

    def send(self, to: str, body: bytes) -> None:
        names = [name for name in self._inbox.hears_from if name != COORDINATOR] if to == ALL_WORKERS else [to]
        targets = [self._bus.lines.get((self._attempt, name)) for name in names]
        for fragment in fragments(body):
            for target in targets:
                if target and self._name in target.hears_from:
                    target.fragments.put(fragment)

    def receive(self, timeout_seconds: float) -> bytes | None:
        with suppress(queue.Empty):
            while fragment := self._inbox.fragments.get(timeout=timeout_seconds):
                with suppress(BadMessageError):
                    if (body := self._joiner.add(fragment)) is not None:
                        return body
        return None

    def close(self) -> None:
        self._bus.lines.pop((self._attempt, self._name), None)
