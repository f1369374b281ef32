"""Has the workers add up the gateways' held-out scores of each version. Only the submitter can open the sum."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ...brokers.model_store import MAX_VERSIONS
from ...party.rpc_client import RpcClient
from ...party.service import log_unexpected
from ...schemas.errors import WarifuError
from ...schemas.federation import MIN_SUM_MEMBERS, Summed, SumScores
from ..stores.jobs import JobStore

_POLL_SECONDS = 0.2
_NO_VERSION = -1


class Participation(NamedTuple):
    """Which gateways take part in a job just now, and how far it has got."""

    live: list[str]
    latest_version: int


class ScoreSummer:
    """Sums each version's scores once, when every live gateway that scores has got that far."""

    def __init__(self, job_id: str, rpc: RpcClient, jobs: JobStore) -> None:
        self._job_id = job_id
        self._rpc = rpc
        self._jobs = jobs
        self._deadline_seconds = rpc.folder.settings.deadline_seconds
        self._changed = threading.Condition()
        self._score_ids: dict[int, dict[str, str]] = {}
        """For each version that is not summed yet, the id of each gateway's score at the workers."""
        self._scored_through: dict[str, int] = {}
        """The last version that each gateway has scored, for those that score."""
        self._summed_through = _NO_VERSION
        self._stopped = False

    def expect(self, gateway: str) -> None:
        """Note that a gateway will send scores, so that sums wait for it."""
        with self._changed:
            self._scored_through.setdefault(gateway, _NO_VERSION)

    def add(self, gateway: str, version: int, score_id: str) -> None:
        """Note that a gateway has given the workers the shares of a score."""
        with self._changed:
            self._scored_through[gateway] = max(version, self._scored_through.get(gateway, _NO_VERSION))
            if version > self._summed_through:
                self._score_ids.setdefault(version, {})[gateway] = score_id
            self._changed.notify_all()

    def resume_after(self, version: int) -> None:
        """Sum no version up to this one.

        It may have been summed before a restart, and a second sum over other gateways would show the difference.
        """
        self._summed_through = version

    def run(self, participation: Callable[[], Participation]) -> None:
        """Sum the versions in order until `stop` is called. This needs a thread of its own."""
        while not self._stopped:
            current = participation()
            with self._changed:
                version = min(self._score_ids, default=None)
                if version is None or self._awaits_a_gateway(version, current):
                    self._changed.wait(_POLL_SECONDS)
                    continue
                score_ids = self._score_ids.pop(version)
            try:
                self._sum(version, score_ids)
            except Exception as error:
                log_unexpected(error)
            with self._changed:
                self._summed_through = version
                self._score_ids.pop(version, None)  # scores that came during the sum are too late
                self._changed.notify_all()

    def _awaits_a_gateway(self, version: int, current: Participation) -> bool:
        if current.latest_version - version >= MAX_VERSIONS:
            return False  # a gateway that lags this far can no longer fetch the version
        return any(self._scored_through.get(gateway, version) < version for gateway in current.live)

    def finish(self, last_version: int, job_stopped: threading.Event) -> None:
        """Wait for the last version's sum. At the deadline, sum the scores that have come."""

        def is_over() -> bool:
            return self._summed_through >= last_version or not self._scored_through or job_stopped.is_set()

        # Stopping the job notifies nobody here, so the wait is in short steps.
        for _ in range(int(self._deadline_seconds / _POLL_SECONDS)):
            with self._changed:
                if self._changed.wait_for(is_over, _POLL_SECONDS):
                    return
        with self._changed:
            score_ids = self._score_ids.pop(last_version, {})
        self._sum(last_version, score_ids)

    def stop(self) -> None:
        """Make `run` return."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def _sum(self, version: int, score_ids: dict[str, str]) -> None:
        """Have the workers add up these scores, and release their shares of the sum. Too few are never summed."""
        if len(score_ids) < MIN_SUM_MEMBERS:
            return
        request = SumScores(job=self._job_id, version=version, scores=score_ids)
        requests = dict.fromkeys(self._rpc.keyring.workers, request)
        with suppress(WarifuError):  # that version then has no score
            shares = self._rpc.request_all(requests, Summed, self._deadline_seconds / 4)
            self._jobs.add_release(self._job_id, {worker: share.data for worker, share in shares.items()})
