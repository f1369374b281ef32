"""The inside of a dealer's process. It serves one attempt after another, and so keeps its circuits and kernels."""

import logging
import queue
import threading
from collections.abc import Callable
from contextlib import suppress

from ....brokers.bus import Bus
from ....learning.learners.registry import learners
from ....learning.programs.registry import programs
from ....party.channel import AbandonedError
from ....party.observing import unobserved
from ....party.service import log_unexpected
from ....schemas.cluster import PartySettings
from .in_thread import ThreadDealers
from .messages import Abandon, Alive, Begin, Ended, Engage, Engaged, Failure, Logged, Release
from .pipe import Pipe

OpenBus = Callable[[PartySettings, str], Bus]
"""Returns the bus for a party's settings and its cluster's id."""

_SIGNS_OF_LIFE_A_DEADLINE = 4


class _ToCoordinator(logging.Handler):
    """Sends log records to the coordinator, which writes them in its own format."""

    def __init__(self, pipe: Pipe) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        self._pipe.send(Logged(level=record.levelno, text=record.getMessage()))


class _Attempt(threading.Thread):
    """Computes one attempt, while the main thread goes on listening to the coordinator."""

    def __init__(self, pipe: Pipe, engage: Engage, open_bus: OpenBus) -> None:
        super().__init__(name="dealer", daemon=True)
        self.deadline_seconds = engage.settings.deadline_seconds
        self._pipe = pipe
        self._engage = engage
        self._open_bus = open_bus
        self._abandoned = threading.Event()
        self._next_order: queue.SimpleQueue[Begin | Abandon] = queue.SimpleQueue()

    def tell(self, order: Begin | Abandon) -> None:
        if isinstance(order, Abandon):
            self._abandoned.set()
        self._next_order.put(order)

    def run(self) -> None:
        failure = None
        try:
            self._deal()
        except Exception as error:
            log_unexpected(error)
            failure = Failure.of(error)
        self._pipe.send(Ended(failure=failure))

    def _deal(self) -> None:
        engage = self._engage
        bus = self._open_bus(engage.settings, engage.cluster)
        dealers = ThreadDealers(bus, engage.workers, self.deadline_seconds, unobserved)
        with dealers.engage(engage.attempt, self._abandoned) as compute:
            self._pipe.send(Engaged())
            order = self._next_order.get()  # the coordinator's own waits have deadlines, and then it abandons
            if isinstance(order, Abandon):
                raise AbandonedError("The attempt was stopped.")
            compute(order.job, order.keys(), lambda parts: self._pipe.send(Release(parts=parts)))


def serve_attempts(pipe: Pipe, open_bus: OpenBus) -> None:
    """Do as the coordinator says, and return as soon as it has gone, also in the middle of an attempt."""
    logging.getLogger("warifu").addHandler(_ToCoordinator(pipe))
    # Import every kind of job now, so that the first one need not wait for it.
    programs()
    learners()
    attempt = None
    with suppress(EOFError):
        while True:
            quiet_seconds = None
            if attempt and attempt.is_alive():
                quiet_seconds = attempt.deadline_seconds / _SIGNS_OF_LIFE_A_DEADLINE
            match pipe.receive(quiet_seconds):
                case Engage() as engage:
                    attempt = _Attempt(pipe, engage, open_bus)
                    attempt.start()
                case Begin() | Abandon() as order if attempt:
                    attempt.tell(order)
                case None:
                    pipe.send(Alive())
