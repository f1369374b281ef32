"""Deals in the calling thread. The embedded default uses this directly, and a dealer's process does so inside."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from ....brokers.bus import Bus, Line
from ....learning.programs.base import SecureProgram
from ....learning.programs.registry import program_of
from ....learning.programs.sdcd import Sdcd
from ....party.channel import Channel
from ....party.handshake import AttemptKeys
from ....party.observing import Observe
from ....schemas.cluster import COORDINATOR
from ....schemas.jobs import JobRecord
from ..dealing import Dealer, OnRelease
from ..sdcd import SdcdLink
from .base import Compute


class ThreadDealers:
    """`Dealers` that compute in the thread which engages them."""

    def __init__(self, bus: Bus, workers: Sequence[str], deadline_seconds: float, observe: Observe) -> None:
        self._bus = bus
        self._workers = workers
        self._deadline_seconds = deadline_seconds
        self._observe = observe

    def start(self) -> None:
        pass

    @contextmanager
    def engage(self, attempt: str, abandoned: threading.Event) -> Iterator[Compute]:
        with closing(self._bus.line(attempt, COORDINATOR, self._workers)) as line:
            yield partial(self._compute, line, abandoned)

    def _compute(
        self, line: Line, abandoned: threading.Event, job: JobRecord, keys: AttemptKeys, on_release: OnRelease
    ) -> None:
        channel = Channel(line, keys, abandoned, self._deadline_seconds)
        observer = self._observe(keys)
        match program_of(job.spec):
            case SecureProgram() as program:
                # The workers give up sooner, because they know better who is missing.
                Dealer(channel, self._workers, on_release, 2 * self._deadline_seconds).run(program, job, observer)
            case Sdcd() as program:
                link = SdcdLink(channel, self._workers, on_release)
                program.serve(link, link.report)

    def process_ids(self) -> list[int]:
        return []

    def close(self) -> None:
        pass
