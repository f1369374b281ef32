"""Has the workers add up the gateways' held-out scores of each version. Only the submitter can open the sum."""

import threading
from collections.abc import Callable
from contextlib import suppress

from ...brokers.model_store import MAX_VERSIONS
from ...party.service import log_unexpected
from ...schemas.errors import WarifuError
from ...schemas.federation import MIN_SUM_MEMBERS, Summed, SumScores
from ..office import Office

_GLANCE_SECONDS = 0.2


class Tallies:
    def __init__(self, office: Office, job: str) -> None:
        self._office, self._job, self._changed = office, job, threading.Condition()
        self._scores: dict[int, dict[str, str]] = {}
        self._reached: dict[str, int] = {}
        """The last version that each gateway has scored, for those that score."""
        self._done, self._stopped = -1, False

    def expect(self, gateway: str, evaluates: bool) -> None:
        if evaluates:
            with self._changed:
                self._reached.setdefault(gateway, -1)

    def add(self, gateway: str, version: int, score: str) -> None:
        with self._changed:
            self._reached[gateway] = max(version, self._reached.get(gateway, -1))
            if version > self._done:
                self._scores.setdefault(version, {})[gateway] = score
            self._changed.notify_all()

    def resume_after(self, version: int) -> None:
        """It may have been summed already, and a second sum over other gateways would show the difference."""
        self._done = version

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def finish(self, version: int, abandoned: threading.Event) -> None:
        """Waits for the last version's sum, or takes what there is."""
        for _ in range(int(self._office.folder.settings.deadline_seconds / _GLANCE_SECONDS)):
            with self._changed:
                if self._changed.wait_for(
                    lambda: self._done >= version or not self._reached or abandoned.is_set(), _GLANCE_SECONDS
                ):
                    return
        with self._changed:
            scores = self._scores.pop(version, {})
        self._sum(version, scores)

    def run(self, standing: Callable[[], tuple[list[str], int]]) -> None:
        """`standing` gives the live gateways and the latest version."""
        while not self._stopped:
            live, latest = standing()
            with self._changed:
                version = min(self._scores, default=None)
                # One that lags this far can no longer fetch the version.
                if version is None or (
                    latest - version < MAX_VERSIONS and any(self._reached.get(name, version) < version for name in live)
                ):
                    self._changed.wait(_GLANCE_SECONDS)
                    continue
                scores = self._scores.pop(version)
            try:
                self._sum(version, scores)
            except Exception as error:
                log_unexpected(error)
            with self._changed:
                self._done = version
                self._scores.pop(version, None)
                self._changed.notify_all()

    def _sum(self, version: int, scores: dict[str, str]) -> None:
        if len(scores) >= MIN_SUM_MEMBERS:
            requests = dict.fromkeys(
                self._office.keyring.workers, SumScores(job=self._job, version=version, scores=scores)
            )
            with suppress(WarifuError):  # that version then has no score
                parts = self._office.rpc.request_all(requests, Summed, self._office.patience_seconds)
                self._office.ledger.add_shares(self._job, {worker: part.data for worker, part in parts.items()})
