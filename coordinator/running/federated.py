"""Runs federated jobs from start to end, and takes each gateway's request to the job that it is about."""

import threading
from contextlib import suppress

from ...brokers.model_store import ModelStore
from ...party.rpc_client import RpcClient
from ...schemas.errors import UnreachableError
from ...schemas.federation import SUGGEST
from ...schemas.jobs import JobState
from ...schemas.wire import Message, Signed
from ..lifecycle.jobs import JobLifecycle
from ..stores.jobs import JobStore
from ..stores.usage import UsageStore
from ..transactions import Transactions
from .failing import fail_unless_stopped
from .federated_job import FederatedJob, GatewayRequest, StoppedError


class FederatedRunner:
    """Keeps the federated jobs that are running."""

    def __init__(
        self,
        transactions: Transactions,
        rpc: RpcClient,
        jobs: JobStore,
        usage: UsageStore,
        models: ModelStore,
        job_lifecycle: JobLifecycle,
    ) -> None:
        self._transactions = transactions
        self._rpc = rpc
        self._jobs = jobs
        self._usage = usage
        self._models = models
        self._job_lifecycle = job_lifecycle
        self._running: dict[str, FederatedJob] = {}
        self._expiring: set[str] = set()

    def run(self, job_id: str, signed: Signed, stopped: threading.Event) -> bool:
        """Run a job until it is done, has failed or is stopped. It never gives way."""
        try:
            self._run_to_end(FederatedJob(signed, stopped, self._rpc, self._jobs, self._models, self._job_lifecycle))
        except StoppedError:
            pass
        except Exception as error:
            fail_unless_stopped(self._job_lifecycle, job_id, stopped, error)
        self.expire_models()
        return False

    def expire_models(self) -> None:
        """Have the models of all finished jobs expire. If their store is away, the next call does it."""
        with suppress(UnreachableError):
            for job_id, ended_at in self._jobs.ended_federated().items():
                # A job that was stopped may still be storing its first version.
                if job_id not in self._expiring and job_id not in self._running:
                    self._models.end(job_id, ended_at)
                    self._expiring.add(job_id)

    def _run_to_end(self, running: FederatedJob) -> None:
        """Run a job and mark it as done. The model of the task `suggest` is put to use at the same moment."""
        job = running.job
        self._running[job.id] = running
        try:
            model = running.run()
            with self._transactions.transaction():
                is_done = self._job_lifecycle.move(job.id, JobState.DONE)
                if is_done and job.task == SUGGEST:
                    self._usage.set_suggestion_weights(model["weights"])
        finally:
            del self._running[job.id]

    def handle(self, gateway: str, message: GatewayRequest) -> Message:
        """Answer a gateway's request about a running job."""
        running = self._running.get(message.job)
        if running is None:
            raise UnreachableError(f"Job {message.job} is not running.")
        return running.handle(gateway, message)
