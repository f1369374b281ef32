"""Deals in child processes, which start with the coordinator and serve one attempt after another.

A child reads its orders from standard input, and exits when that closes. The system closes it however the coordinator
ends, so no dealer outlives it. The broker's password and an attempt's keys travel only through that pipe.
"""

import logging
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ....party.channel import AbandonedError
from ....party.folders import Folder
from ....party.handshake import AttemptKeys
from ....schemas.errors import UnreachableError
from ....schemas.jobs import JobRecord
from ..dealing import OnRelease
from .base import Compute
from .messages import Abandon, Alive, Begin, Ended, Engage, Engaged, FromDealer, Logged, Release
from .pipe import Pipe

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
"""How soon a dealer is told that its attempt is abandoned."""
_STOP_SECONDS = 3.0
"""How long a dealer may take to stop an attempt, before it is killed and replaced."""
_MIN_PATIENCE_SECONDS = 20.0
"""How long a dealer may be silent under the shortest deadlines. It may still be starting, on a busy machine."""


class _Child:
    """The coordinator's side of one dealer's process. One thread uses it at a time."""

    def __init__(self, command: Sequence[str], patience_seconds: float) -> None:
        try:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError as error:
            raise UnreachableError(f"The coordinator could not start its dealer ({error.strerror}).") from None
        assert self._process.stdin
        assert self._process.stdout
        self.pid = self._process.pid
        self._pipe = Pipe(self._process.stdout, self._process.stdin, FromDealer)
        self._patience_seconds = patience_seconds
        self._abandoned = threading.Event()
        self._stop_by: float | None = None
        self._busy = False

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def engage(self, order: Engage, abandoned: threading.Event) -> None:
        """Have the dealer open its line, and wait until it has."""
        self._abandoned = abandoned
        self._stop_by = None
        self._busy = True
        self._pipe.send(order)
        self._next_news()

    def compute(self, job: JobRecord, keys: AttemptKeys, on_release: OnRelease) -> None:
        """Have the dealer play its part, and pass on each release."""
        self._pipe.send(Begin.of(job, keys))
        while isinstance(news := self._next_news(), Release):
            on_release(news.parts)

    def disengage(self) -> None:
        """Stop the attempt if it still runs, so that the dealer is either free or dead."""
        if self._busy:
            self._ask_to_stop()
        while self._busy:
            with suppress(AbandonedError, UnreachableError):
                self._receive()

    def kill(self) -> None:
        """End the process. It keeps nothing on disk, so it needs no warning."""
        self._busy = False
        self._process.kill()
        self._process.wait()
        self._pipe.close()

    def _ask_to_stop(self) -> None:
        if self._stop_by is None:
            self._stop_by = time.monotonic() + _STOP_SECONDS
            self._pipe.send(Abandon())

    def _next_news(self) -> Engaged | Release | Ended:
        """Return the dealer's next word on the attempt, or raise the error that ended it."""
        news = self._receive()
        if isinstance(news, Ended) and news.failure:
            raise news.failure.error()
        return news

    def _receive(self) -> Engaged | Release | Ended:
        """Wait for the dealer's next word on the attempt. Kill a dealer that is silent or does not stop."""
        heard_at = time.monotonic()
        while True:
            if self._abandoned.is_set():
                self._ask_to_stop()
            try:
                news = self._pipe.receive(_POLL_SECONDS)
            except EOFError:
                self.kill()
                status = self._process.returncode
                raise UnreachableError(f"The coordinator's dealer exited with status {status}.") from None
            match news:
                case Engaged() | Release() | Ended():
                    self._busy = not isinstance(news, Ended)
                    return news
                case Logged():
                    log.log(news.level, "%s", news.text)
                case Alive():
                    heard_at = time.monotonic()
            self._kill_if_overdue(heard_at)

    def _kill_if_overdue(self, heard_at: float) -> None:
        now = time.monotonic()
        if self._stop_by is not None and now > self._stop_by:
            self.kill()
            raise AbandonedError("The attempt was stopped.")
        if now - heard_at > self._patience_seconds:
            self.kill()
            raise UnreachableError(f"The coordinator's dealer was silent for {self._patience_seconds:.0f} s.")


class ProcessDealers:
    """`Dealers` with a process for each job that can run at once. `command` starts one."""

    def __init__(self, folder: Folder, command: Sequence[str], count: int) -> None:
        self._folder = folder
        self._command = command
        self._count = count
        self._patience_seconds = max(2 * folder.settings.deadline_seconds, _MIN_PATIENCE_SECONDS)
        self._lock = threading.Lock()
        self._idle: list[_Child] = []
        """The last of these has dealt most recently, and so is the likeliest to have the next job's circuits."""
        self._engaged: set[_Child] = set()

    def start(self) -> None:
        with self._lock, suppress(UnreachableError):  # the first job tries again, and reports it
            self._replenish()

    @contextmanager
    def engage(self, attempt: str, abandoned: threading.Event) -> Iterator[Compute]:
        keyring = self._folder.keyring
        order = Engage(
            settings=self._folder.settings, cluster=keyring.cluster, workers=tuple(keyring.workers), attempt=attempt
        )
        child = self._take()
        try:
            child.engage(order, abandoned)
            yield child.compute
        finally:
            child.disengage()
            self._give_back(child)

    def process_ids(self) -> list[int]:
        with self._lock:
            return [child.pid for child in (*self._idle, *self._engaged) if child.alive]

    def close(self) -> None:
        """End the processes, once no attempt runs any more."""
        with self._lock:
            while self._idle:
                self._idle.pop().kill()

    def _take(self) -> _Child:
        with self._lock:
            try:
                self._replenish()
            except UnreachableError:
                if not self._idle:
                    raise
            child = self._idle.pop()
            self._engaged.add(child)
            return child

    def _give_back(self, child: _Child) -> None:
        with self._lock:
            self._engaged.remove(child)
            self._idle.append(child)

    def _replenish(self) -> None:
        """Replace the idle processes that have died."""
        for child in [child for child in self._idle if not child.alive]:
            child.kill()
            self._idle.remove(child)
        while len(self._idle) + len(self._engaged) < self._count:
            self._idle.insert(0, _Child(self._command, self._patience_seconds))
