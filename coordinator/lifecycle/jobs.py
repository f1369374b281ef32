"""Moves jobs from state to state, and does all that goes with a job's end."""

from collections.abc import Iterable, Mapping
from functools import partial

from ...learning.programs.registry import program_of
from ...schemas.errors import NotPermittedError
from ...schemas.federation import Federation
from ...schemas.jobs import NEXT_STATES, JobRecord, JobState
from ...schemas.refusals import Refusal
from ...schemas.rounds import Released
from ...schemas.wire import Signed
from ..stores.audit import AuditLog
from ..stores.inboxes import InboxStore
from ..stores.jobs import JobStore, JobSummary, UsedTable
from ..stores.tables import TableStore
from ..transactions import Transactions
from .stop_signals import StopSignals


class JobLifecycle:
    """The one way to change a job's state. `NEXT_STATES` lists the changes that are allowed."""

    def __init__(
        self,
        transactions: Transactions,
        jobs: JobStore,
        tables: TableStore,
        inboxes: InboxStore,
        audit: AuditLog,
        stop_signals: StopSignals,
    ) -> None:
        self._transactions = transactions
        self._jobs = jobs
        self._tables = tables
        self._inboxes = inboxes
        self._audit = audit
        self._stop_signals = stop_signals

    def submit(self, job: JobRecord, signed: Signed, tables: Iterable[UsedTable]) -> None:
        """Record a job on shares. It starts by awaiting consent."""
        program = program_of(job.spec)
        summary = JobSummary(
            job.id,
            job.submitter,
            program.label,
            job.rows,
            program.max_steps,
            federated=False,
            gives_way=program.gives_way,
        )
        self._jobs.add(summary, signed)
        for table in tables:
            self._jobs.add_use(job.id, table)

    def submit_federated(self, job: Federation, signed: Signed) -> None:
        """Record and queue a federated job. It needs no consent here, since each gateway decides for itself."""
        summary = JobSummary(job.id, job.submitter, job.plan.strategy, job.rows, job.plan.merges, federated=True)
        self._jobs.add(summary, signed)
        self.move(job.id, JobState.QUEUED)

    def move(self, job_id: str, state: JobState, refusal: Refusal | None = None) -> bool:
        """Move a job to a state if its present one leads there, and return whether it did."""
        with self._transactions.transaction():
            current = self._jobs.current_state(job_id)
            if state not in NEXT_STATES[current.state]:
                return False
            self._jobs.set_state(job_id, state, refusal)
            self._inboxes.withdraw(job_id, "consent")
            if state.ended:
                self._end(job_id, current.submitter, state, refusal)
        return True

    def _end(self, job_id: str, submitter: str, state: JobState, refusal: Refusal | None) -> None:
        """Discard an ended job's temporary tables, log its end, and stop the thread that runs it."""
        tables = self._jobs.end_uses(job_id)
        for table in tables:
            self._tables.discard(table.id, table.owner)
        concerns = [submitter, *(table.owner for table in tables)]
        reason = refusal.text if refusal and refusal.category == "not-permitted" else None
        self._audit.write(submitter, f"job {state}", f"job {job_id}", concerns, reason)
        self._transactions.on_commit(partial(self._stop_signals.stop_job, job_id))

    def fail(self, job_id: str, error: Exception) -> None:
        """End a job with an error, whose cause, field and remedy its submitter will get."""
        refusal = Refusal.of(error)
        if refusal.category != "not-permitted":
            # The job is over, so its submitter must not take this for a bad request or for one worth sending again.
            refusal = refusal.replace(category="failed")
        self.move(job_id, JobState.FAILED, refusal)

    def refuse(self, job_id: str, reason: str) -> None:
        """End a job because it is not, or is no longer, permitted."""
        self.fail(job_id, NotPermittedError(reason))

    def record_release(self, job_id: str, parts: Mapping[str, Released]) -> None:
        """Keep every worker's part of a release, if the job is still running. The final release ends the job."""
        slowest = max(parts.values(), key=lambda part: part.seconds)
        with self._transactions.transaction():
            if not self._jobs.set_step(job_id, slowest.step, slowest.seconds):
                return
            self._jobs.add_release(job_id, {worker: part.sealed for worker, part in parts.items()})
            if slowest.final:
                self.move(job_id, JobState.DONE)

    def record_trouble(self, job: Federation, gateway: str, text: str) -> None:
        """Keep and log the first trouble that a gateway reports in a federated job."""
        with self._transactions.transaction():
            if self._jobs.add_trouble(job.id, gateway, text):
                self._audit.write(gateway, "update", f"job {job.id}", [job.submitter], refusal=text, witness=gateway)
