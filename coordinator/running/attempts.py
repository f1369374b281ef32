"""Sees a job on shares through as many attempts as it needs.

An attempt has keys and masks of its own. It ends when a party or the broker goes away, and the next one resumes from
the workers' last checkpoint.
"""

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from ...party.channel import AbandonedError
from ...party.handshake import AttemptKeys, Handshake
from ...party.keys import digest, new_id
from ...party.rpc_client import RpcClient
from ...schemas.control import AbandonAttempt, AttemptPrepared, BeginAttempt, Done, PrepareAttempt
from ...schemas.errors import UnreachableError
from ...schemas.jobs import JobRecord
from ...schemas.rounds import Released
from ...schemas.wire import Signed
from ..lifecycle.jobs import JobLifecycle
from ..lifecycle.stop_signals import StopSignals
from ..orders.delivery import OrderDelivery
from ..stores.consents import ConsentStore
from ..stores.jobs import JobStore
from ..stores.orders import OrderStore
from .dealers.base import Dealers
from .failing import fail_unless_stopped

log = logging.getLogger(__name__)

MAX_DEADLINES_WITHOUT_PROGRESS = 10
"""A job fails when it has made no progress for this many deadlines, with the broker in reach."""
MIN_TURN_SECONDS = 20.0
_STARTS_PER_TURN = 3
_FIRST_PAUSE_SECONDS = 0.25
_MAX_PAUSE_SECONDS = 5.0
_MAX_ORDERS_WAIT_SECONDS = 2.5


class _GaveWayError(Exception):
    """The job is to wait in the queue again, and then go on from its checkpoint."""


class _Turn:
    """The time that an attempt has before it gives way. One that is slow to begin gets more, as it must begin again."""

    def __init__(self) -> None:
        self._began_at = time.monotonic()
        self._seconds: float | None = None

    def is_over(self) -> bool:
        """Return whether the time is up. Call it at each checkpoint."""
        elapsed = time.monotonic() - self._began_at
        self._seconds = self._seconds or max(MIN_TURN_SECONDS, _STARTS_PER_TURN * elapsed)
        return elapsed >= self._seconds


class _Retries:
    """Decides how long to pause before a job's next attempt, and when to give up."""

    def __init__(self, max_stalled_seconds: float) -> None:
        self._max_stalled_seconds = max_stalled_seconds
        self._furthest_step = -1
        self._progress_at = time.monotonic()
        self.pause_seconds = 0.0

    def allow_another(self, step: int, broker_connected: bool) -> bool:
        """Note an attempt that was interrupted at this step, and return whether to try again."""
        if step > self._furthest_step or not broker_connected:
            self._furthest_step = max(step, self._furthest_step)
            self._progress_at = time.monotonic()
            self.pause_seconds = 0.0
        elif time.monotonic() - self._progress_at > self._max_stalled_seconds:
            return False
        self.pause_seconds = min(2 * self.pause_seconds + _FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS)
        return True


class AttemptRunner:
    """Runs jobs on shares, together with the workers."""

    def __init__(
        self,
        rpc: RpcClient,
        jobs: JobStore,
        consents: ConsentStore,
        orders: OrderStore,
        job_lifecycle: JobLifecycle,
        delivery: OrderDelivery,
        stop_signals: StopSignals,
        dealers: Dealers,
    ) -> None:
        self._rpc = rpc
        self._workers = rpc.keyring.workers
        self._deadline_seconds = rpc.folder.settings.deadline_seconds
        self._jobs = jobs
        self._consents = consents
        self._orders = orders
        self._job_lifecycle = job_lifecycle
        self._delivery = delivery
        self._stop_signals = stop_signals
        self._dealers = dealers

    def run(self, job_id: str, signed: Signed, stopped: threading.Event) -> bool:
        """Make attempts until the job is done, has failed or is stopped. Return True if it gives way instead."""
        retries = _Retries(MAX_DEADLINES_WITHOUT_PROGRESS * self._deadline_seconds)
        attempt = new_id()
        while not stopped.wait(retries.pause_seconds):
            attempt = new_id()
            try:
                self._attempt(signed, attempt, stopped)
                log.info("Job %s is done.", job_id, extra={"job": job_id})
                break
            except _GaveWayError:
                log.info("Job %s gives way to another user's.", job_id, extra={"job": job_id})
                return True
            except AbandonedError:
                retries.pause_seconds = 0.0
            except UnreachableError as error:
                self._note_interruption(job_id, error)
                if not retries.allow_another(self._jobs.step(job_id), self._rpc.connected and not self._rpc.alarm):
                    fail_unless_stopped(self._job_lifecycle, job_id, stopped, error)
                    break
            except Exception as error:
                fail_unless_stopped(self._job_lifecycle, job_id, stopped, error)
                break
        # The job of a coordinator that is closing will run again, so the workers must keep its checkpoints.
        if not self._rpc.closing.is_set():
            self._tell_workers(AbandonAttempt(attempt=attempt, ended=digest(signed.content)))
        return False

    def _on_release(self, job_id: str, turn: _Turn, parts: Mapping[str, Released]) -> None:
        """Record a release. At a checkpoint, end the attempt if the job has had its turn and another needs one."""
        self._job_lifecycle.record_release(job_id, parts)
        can_pause = all(part.is_saved and not part.final for part in parts.values())
        if can_pause and turn.is_over() and self._jobs.holds_others_up(job_id):
            raise _GaveWayError

    def _note_interruption(self, job_id: str, error: UnreachableError) -> None:
        log.warning("Job %s was interrupted. %s", job_id, error, extra={"job": job_id})
        self._jobs.set_note(job_id, (self._rpc.alarm or error).message)
        self._delivery.recheck(self._workers)

    def _tell_workers(self, message: AbandonAttempt) -> None:
        for worker in self._workers:
            with suppress(UnreachableError):
                self._rpc.tell(worker, message)

    def _attempt(self, signed: Signed, attempt: str, stopped: threading.Event) -> None:
        """Agree on fresh keys with the workers, and compute the job with them."""
        job = JobRecord.unpack(signed.content)
        interrupted = self._stop_signals.watch_attempt(job.id)
        # The timeout is short, so that the job's note soon names a missing worker.
        ask_all = partial(self._rpc.request_all, timeout_seconds=self._deadline_seconds / 4, stop=interrupted)
        try:
            if stopped.is_set():  # it came before this attempt could be told
                raise AbandonedError("The attempt was stopped.")
            handshake = Handshake(self._rpc.keyring, signed, attempt)
            last_order = self._orders.last(for_worker=True)
            consents = self._consents.of_job(job.id)
            prepare = PrepareAttempt(job=signed, attempt=attempt, consents=consents, last_order=last_order.id)
            self._delivery.require_workers(min(_MAX_ORDERS_WAIT_SECONDS, self._deadline_seconds))
            with self._dealers.engage(attempt, interrupted) as compute:
                prepared = ask_all(dict.fromkeys(self._workers, prepare), AttemptPrepared)
                hellos = (handshake.hello, *(prepared[worker].hello for worker in self._workers))
                keys = handshake.finish(hellos)
                ask_all(dict.fromkeys(self._workers, BeginAttempt(attempt=attempt, hellos=hellos)), Done)
                _log_start(job.id, keys)
                compute(job, keys, partial(self._on_release, job.id, _Turn()))
        except Exception:
            self._tell_workers(AbandonAttempt(attempt=attempt))
            raise
        finally:
            self._stop_signals.unwatch_attempt(job.id)


def _log_start(job_id: str, keys: AttemptKeys) -> None:
    checkpoint = keys.checkpoint
    facts = {
        "job": job_id,
        "keys": keys.transcript[:8].hex(),
        "resumed_at": checkpoint.circuits if checkpoint else None,
    }
    log.info("Job %s %s.", job_id, "resumes from a checkpoint" if checkpoint else "starts", extra=facts)
