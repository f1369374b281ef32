"""What the runner of attempts needs from a dealer, wherever that runs."""

import threading
from contextlib import AbstractContextManager
from typing import Protocol

from ....party.handshake import AttemptKeys
from ....schemas.jobs import JobRecord
from ..dealing import OnRelease


class Compute(Protocol):
    """Plays the coordinator's part in an attempt whose keys are agreed, until the job's final release."""

    def __call__(self, job: JobRecord, keys: AttemptKeys, on_release: OnRelease) -> None: ...


class Dealers(Protocol):
    """Gives each attempt a dealer."""

    def start(self) -> None:
        """Get ready for the first jobs."""
        ...

    def engage(self, attempt: str, abandoned: threading.Event) -> AbstractContextManager[Compute]:
        """Return a context in which a dealer has its line open. It raises `AbandonedError` once `abandoned` is set."""
        ...

    def process_ids(self) -> list[int]:
        """Return the ids of the dealers' own processes that are alive."""
        ...

    def close(self) -> None: ...
