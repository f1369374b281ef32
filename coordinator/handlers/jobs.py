"""Requests to submit, follow and cancel jobs, and to forget a model that was kept in shares."""

from ...learning.programs.admission import check_job
from ...party.keys import Keyring
from ...schemas.control import CancelJob, JobList, JobReport, ListJobs, ShowJob, SubmitJob
from ...schemas.errors import InputError, NotPermittedError, WarifuError
from ...schemas.jobs import JobRecord, JobState
from ...schemas.people import ForgetModel, Ordered
from ...schemas.refusals import Refusal
from ..lifecycle.consents import ConsentSettler
from ..lifecycle.jobs import JobLifecycle
from ..orders.checking import checked_order
from ..rights import Access, Right, has_right, require
from ..stores.items import ItemStore
from ..stores.jobs import JobStore, UsedTable
from ..stores.orders import OrderStore
from ..stores.tables import TableStore
from ..stores.usage import UsageStore
from .routing import UserRequest, recorded, repeatable

_LONG_POLL_SECONDS = 0.5


class JobHandler:
    """Admits jobs on shares, and lets a submitter follow their jobs of any kind."""

    def __init__(
        self,
        keyring: Keyring,
        jobs: JobStore,
        items: ItemStore,
        tables: TableStore,
        usage: UsageStore,
        orders: OrderStore,
        job_lifecycle: JobLifecycle,
        settler: ConsentSettler,
    ) -> None:
        self._keyring = keyring
        self._jobs = jobs
        self._items = items
        self._tables = tables
        self._usage = usage
        self._orders = orders
        self._job_lifecycle = job_lifecycle
        self._settler = settler

    @recorded("submit")
    def submit(self, request: UserRequest, message: SubmitJob) -> None:
        """Check a job and record it. It is queued at once if it needs nobody's answer."""
        user = request.user.name
        job = self._keyring.verify(JobRecord, message.job)
        request.log_as(f"job {job.id}")
        if not job.submitter == message.job.signer == user:
            raise NotPermittedError("A job must be signed by the user who submits it.")
        tables = {use.table: self._use_table(request, use.table) for use in job.inputs.tables}
        check_job(job, {table.id: table.owner for table in tables.values()})
        self._job_lifecycle.submit(job, message.job, tables.values())
        self._settler.settle(job.id)

    def _use_table(self, request: UserRequest, table_id: str) -> UsedTable:
        """Note that a new job uses a table, or refuse unless it is the user's upload or one that they may ask for."""
        user = request.user.name
        item = self._items.secret_table(user, table_id)
        if item is None:
            self._tables.touch(table_id, user)
            return UsedTable(table_id, user)
        request.concerns.add(item.owner)
        if item.access is Access.NONE:
            raise NotPermittedError(f"{user} has no access to table {table_id}.")
        if item.owner != user:
            require(request.user, Right.ASK_TO_TRAIN)
        self._usage.note_use(user, item.path)
        return UsedTable(table_id, item.owner)

    @repeatable("list jobs")
    def list_jobs(self, request: UserRequest, message: ListJobs) -> JobList:
        """Return a page of the user's jobs, or for the admin of everyone's."""
        if message.everyone:
            require(request.user, Right.MANAGE_JOBS)
        return self._jobs.page(None if message.everyone else request.user.name, message.after)

    @repeatable("show a job")
    def show(self, request: UserRequest, message: ShowJob) -> JobReport:
        """Return a job's status, and if asked for, the signed job and its new releases."""
        user = request.user.name
        job_id = message.job
        after = message.releases_after
        with self._jobs.changed:
            if after is not None:
                # Progress is gathered for a moment, because each request costs the servers several rounds' time.
                self._jobs.changed.wait_for(lambda: self._jobs.status(job_id, user).state.ended, _LONG_POLL_SECONDS)
            return JobReport(
                status=self._jobs.status(job_id, user),
                job=self._jobs.signed_job(job_id) if message.with_job else None,
                releases=() if after is None else self._jobs.releases(job_id, after),
            )

    @recorded("cancel")
    def cancel(self, request: UserRequest, message: CancelJob) -> JobReport:
        """Cancel a job unless it has ended, and return its status."""
        user = request.user.name
        request.log_as(f"job {message.job}")
        may_cancel_any = has_right(request.user, Right.MANAGE_JOBS)
        submitter = (self._jobs.submitter_of(message.job) if may_cancel_any else None) or user
        job = self._jobs.status(message.job, submitter)
        request.concerns.add(submitter)
        reason = None if submitter == user else Refusal.of(WarifuError(f"The {user} has cancelled it."))
        self._job_lifecycle.move(job.id, JobState.CANCELLED, reason)
        return JobReport(status=self._jobs.status(message.job, submitter))

    @recorded("forget")
    def forget_model(self, request: UserRequest, message: ForgetModel) -> Ordered:
        """Order the workers to delete their shares of a kept model."""
        user = request.user.name
        job_id = checked_order(self._keyring, message.order, user, "forget").subject
        request.log_as(f"job {job_id}")
        # An unknown job is not refused, because a model may outlast its job's record.
        if job_id in self._jobs.open_jobs_of(user):
            raise InputError("That job has not ended.", remedy="Cancel it first.")
        self._orders.add(message.order)
        return Ordered()
