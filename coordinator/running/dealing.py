"""The coordinator's part in one attempt: it deals ahead of the workers, and collects what they release."""

import time
from collections import deque
from collections.abc import Callable, Sequence

from ...learning.programs.base import SecureProgram
from ...learning.programs.inputs import Blanks
from ...learning.programs.running import run_job
from ...party.channel import Channel
from ...schemas.jobs import JobRecord
from ...schemas.rounds import LEAD_BYTES, Credit, Decision, Released, Signal
from ...schemas.wire import unpack
from ...sharing.runtime.dealer import DealerEngine
from ...sharing.runtime.observer import Observer
from ...sharing.runtime.resuming import ResumePoint

OnRelease = Callable[[dict[str, Released]], None]
"""Called for each release, with every worker's part of it."""


class Dealer:
    """Runs a job's program on the dealer's engine, and is that engine's link to the workers."""

    def __init__(
        self, channel: Channel, workers: Sequence[str], on_release: OnRelease, patience_seconds: float
    ) -> None:
        self._channel = channel
        self._workers = workers
        self._on_release = on_release
        self._patience_seconds = patience_seconds
        self._sent_bytes = 0
        self._used_bytes = 0
        """How much of the corrections that were sent the workers have used, as the last one reports."""
        self._decisions: deque[bool] = deque()
        self._released: dict[str, deque[Released]] = {worker: deque() for worker in workers}
        """Each worker's parts of the releases that still lack another worker's."""
        self._finished = False

    def run(self, program: SecureProgram, job: JobRecord, observer: Observer) -> None:
        """Deal for the whole job, and wait for its final release."""
        keys = self._channel.keys
        resume_point = None
        if keys.checkpoint:
            resume_point = ResumePoint(keys.checkpoint.circuits, tuple(map(bool, keys.checkpoint.decisions)))
        seeds = [keys.dealer_seed(worker) for worker in self._workers]
        run_job(program, job, DealerEngine(seeds, keys.transcript, self, resume_point, observer), Blanks())
        self._wait_until(lambda: self._finished)

    def make_room(self) -> None:
        """Wait if the dealer is too far ahead of the workers."""
        self._wait_until(lambda: self._sent_bytes - self._used_bytes < LEAD_BYTES)

    def send_corrections(self, worker: int, payload: memoryview) -> None:
        """Send a piece of corrections to a worker."""
        self._channel.send(self._workers[worker], "corrections", payload)
        self._sent_bytes += len(payload)

    def decision(self) -> bool:
        """Wait for the next bit that the workers have opened to steer the job, and return it."""
        self._wait_until(lambda: bool(self._decisions))
        return self._decisions.popleft()

    def _wait_until(self, ready: Callable[[], bool]) -> None:
        """Take the workers' signals until a condition holds. Give up when none has come for too long."""
        while self._channel.listen(wait=False):
            pass
        self._take_signals()
        deadline = time.monotonic() + self._patience_seconds
        while not ready():
            self._channel.listen(wait=True)
            if self._take_signals():
                deadline = time.monotonic() + self._patience_seconds
            elif time.monotonic() > deadline:
                raise self._channel.missing([worker for worker, parts in self._released.items() if not parts])

    def _take_signals(self) -> bool:
        """Act on the signals that have arrived, and return whether there were any."""
        heard = False
        for worker in self._workers:
            arrived = self._channel.arrived(worker, "signal")
            while arrived:
                heard = True
                signal = unpack(Signal, arrived.popleft())
                match signal:
                    case Credit():
                        self._used_bytes = signal.used_bytes
                    case Decision():
                        self._decisions.append(signal.bit)
                    case Released():
                        self._released[worker].append(signal)
        self._pass_on_complete_releases()
        return heard

    def _pass_on_complete_releases(self) -> None:
        while all(self._released.values()):
            parts = {worker: waiting.popleft() for worker, waiting in self._released.items()}
            self._on_release(parts)
            self._finished = parts[self._workers[0]].final
