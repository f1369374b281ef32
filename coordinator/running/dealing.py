"""The coordinator's part in one attempt: it deals ahead of the workers, and collects what they release."""

import time
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from ...learning.jobs import run_job
from ...party.channel import Channel
from ...schemas.jobs import JobRecord, KeptModel, TableUse
from ...schemas.rounds import LEAD_BYTES, Credit, Decision, Released, Signal
from ...schemas.wire import unpack
from ...sharing.ring import Shape, blank
from ...sharing.runtime.dealer import DealerEngine
from ...sharing.runtime.observer import Observer
from ...sharing.runtime.resuming import ResumePoint

OnRelease = Callable[[dict[str, Released]], None]


class Dealing:
    def __init__(
        self, channel: Channel, workers: Sequence[str], on_release: OnRelease, patience_seconds: float
    ) -> None:
        self._channel, self._workers, self._on_release = channel, workers, on_release
        self._patience_seconds = patience_seconds
        self._sent_bytes = self._used_bytes = 0
        self._decisions: deque[bool] = deque()
        self._released: dict[str, deque[Released]] = {worker: deque() for worker in workers}
        self._finished = False

    def run(self, job: JobRecord, observer: Observer) -> None:
        keys = self._channel.keys
        start = keys.checkpoint and ResumePoint(keys.checkpoint.circuits, tuple(map(bool, keys.checkpoint.decisions)))
        engine = DealerEngine([keys.dealer_seed(worker) for worker in self._workers], self, start, observer)
        run_job(engine, job, _Blanks())
        self._wait(lambda: self._finished)

    def send_corrections(self, payload: memoryview) -> None:
        self._wait(lambda: self._sent_bytes - self._used_bytes < LEAD_BYTES)
        self._channel.send(self._workers[-1], "corrections", payload)
        self._sent_bytes += len(payload)

    def decision(self) -> bool:
        self._wait(lambda: bool(self._decisions))
        return self._decisions.popleft()

    def _wait(self, ready: Callable[[], bool]) -> None:
        while self._channel.listen(wait=False):
            pass
        self._take_signals()
        deadline = time.monotonic() + self._patience_seconds
        while not ready():
            self._channel.listen(wait=True)
            if self._take_signals():
                deadline = time.monotonic() + self._patience_seconds
            elif time.monotonic() > deadline:
                raise self._channel.missing([worker for worker, released in self._released.items() if not released])

    def _take_signals(self) -> bool:
        heard = False
        for worker in self._workers:
            arrived = self._channel.arrived(worker, "signal")
            while arrived:
                heard = True
                match signal := unpack(Signal, arrived.popleft()):
                    case Credit():
                        self._used_bytes = signal.used_bytes
                    case Decision():
                        self._decisions.append(signal.bit)
                    case Released():
                        self._released[worker].append(signal)
        while all(self._released.values()):
            parts = {worker: released.popleft() for worker, released in self._released.items()}
            self._on_release(parts)
            self._finished = parts[self._workers[0]].final
        return heard


class _Blanks:
    def table(self, use: TableUse) -> np.ndarray:
        return blank((use.rows, len(use.columns)))

    def attached(self, purpose: str, sealed: dict[str, bytes], shape: Shape) -> np.ndarray:
        return blank(shape)

    def model(self, kept: KeptModel, size: int) -> np.ndarray:
        return blank((size,))
