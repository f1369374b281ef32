"""Jobs, and the consent that they need."""

from ...learning.limits import check_job
from ...schemas import consent, control
from ...schemas.cluster import COORDINATOR
from ...schemas.consent import Consent, ConsentRequest, GrantList, GrantStatus, Terms
from ...schemas.control import JobReport, PartyStatus
from ...schemas.errors import InputError, NotPermittedError
from ...schemas.jobs import JobRecord, JobState
from ...schemas.people import ForgetModel, Ordered
from ...schemas.wire import Signed
from ..office import Desk
from ..rights import Right, require
from .routing import Visit, answers, records

_LONG_POLL_SECONDS = 0.5
_PING_SECONDS = 2.0


class JobDesk(Desk):
    @answers("status")
    def status(self, visit: Visit, message: control.GetStatus) -> control.ClusterStatus:
        replies = self.office.rpc.gather(dict.fromkeys(self.keyring.workers, control.Ping()), _PING_SECONDS)
        own = PartyStatus.of(COORDINATOR, self.office.rpc.pong())
        workers = (PartyStatus.of(worker, replies.get(worker)) for worker in self.keyring.workers)
        return control.ClusterStatus(parties=(own, *workers), warnings=tuple(self.office.store.warnings()))

    @records("submit")
    def submit(self, visit: Visit, message: control.SubmitJob) -> None:
        job = self.keyring.verify(JobRecord, message.job)
        visit.about(f"job {job.id}")
        if not job.submitter == message.job.signer == visit.name:
            raise NotPermittedError("A job must be signed by the user who submits it.")
        owners = {use.table: self._owner(visit, use.table) for use in job.tables}
        check_job(job, [use for use in job.tables if owners[use.table] != visit.name])
        self.office.ledger.add_job(job, message.job, owners)
        self.office.consents.settle(job.id)

    def _owner(self, visit: Visit, table: str) -> str:
        for found in self.catalogue.where(visit.name, "secret AND id = ?2", table):
            visit.concerns.add(found["owner"])
            if not found.access:
                raise NotPermittedError(f"{visit.name} has no access to table {table}.")
            if found["owner"] != visit.name:
                require(visit.user, Right.ASK_TO_TRAIN)
            self.catalogue.note_access(visit.name, found["path"])
            return found["owner"]
        self.office.shelf.touch(table, visit.name)
        return visit.name

    @answers("list jobs")
    def list_jobs(self, visit: Visit, message: control.ListJobs) -> control.JobList:
        return control.JobList(jobs=self.office.ledger.statuses(visit.name))

    @answers("show a job")
    def report(self, visit: Visit, message: control.ShowJob) -> JobReport:
        ledger, after = self.office.ledger, message.releases_after
        # Progress is gathered for a moment, because each request costs the servers several rounds' time.
        with ledger.changed:
            if after is not None:
                ledger.changed.wait_for(lambda: ledger.status(message.job, visit.name).state.ended, _LONG_POLL_SECONDS)
            return JobReport(
                status=ledger.status(message.job, visit.name),
                job=ledger.signed_job(message.job) if message.with_job else None,
                releases=() if after is None else ledger.releases(message.job, after),
            )

    @records("cancel")
    def cancel(self, visit: Visit, message: control.CancelJob) -> JobReport:
        visit.about(f"job {message.job}")
        self.office.ledger.move(self.office.ledger.status(message.job, visit.name).id, JobState.CANCELLED)
        return JobReport(status=self.office.ledger.status(message.job, visit.name))

    @records("forget")
    def forget(self, visit: Visit, message: ForgetModel) -> Ordered:
        job = self.journal.checked(message.order, visit.name, "forget").subject
        visit.about(f"job {job}")
        if job in self.office.ledger.open_jobs(visit.name):  # a model may outlast its job's record
            raise InputError("That job has not ended. Cancel it first.")
        self.journal.add(message.order)
        return Ordered()

    @answers("show a request")
    def show_request(self, visit: Visit, message: consent.ShowRequest) -> ConsentRequest:
        entry = self.inboxes.entry(visit.name, message.id)
        if entry["kind"] != "consent":
            raise InputError("That entry is no request for consent.")
        own = "secret AND owner = ?1 AND id IN (SELECT table_id FROM uses WHERE job = ?2)"
        return ConsentRequest(
            job=self.office.ledger.signed_job(entry["about"]),
            submitter=self.catalogue.active_user(entry["sender"]),
            paths=tuple(found["path"] for found in self.catalogue.where(visit.name, own, entry["about"])),
        )

    @records("grant")
    def grant(self, visit: Visit, message: consent.Grant) -> None:
        granted = self.office.consents.add(visit.name, message.consent)
        if not isinstance(granted.scope, Terms):
            raise InputError("A standing grant needs terms.")
        (found,) = self.catalogue.where(granted.user, "secret AND id = ?2", granted.table)
        visit.about(
            f"{found['path']} to {granted.user}, as {granted.id}", self.catalogue.active_user(granted.user).name
        )
        text = f"{visit.name} lets you train on {found['path']} without asking. `warifu grant list` has the terms."
        self.inboxes.notify(granted.user, visit.name, found["path"], text)
        self.office.consents.settle_waiting(granted.table)

    @records("revoke")
    def revoke(self, visit: Visit, message: consent.Revoke) -> Ordered:
        grant = self.journal.checked(message.order, visit.name, "revoke").subject
        visit.about(f"grant {grant}")
        visit.concerns.add(self.office.consents.revoke(visit.name, grant))
        self.journal.add(message.order)
        self.office.consents.end_lost_access(f"{visit.name} revoked the grant that it ran under.")
        return Ordered()

    @answers("list grants")
    def list_grants(self, visit: Visit, message: consent.ListGrants) -> GrantList:
        rows = self.database.query(
            "SELECT signed, path, consents.owner, jobs_used FROM consents JOIN items ON items.id = table_id "
            "WHERE (standing OR ?2) AND NOT revoked AND ?1 IN (consents.owner, user) ORDER BY consents.rowid",
            visit.name,
            message.one_job_too,
        )
        return GrantList(
            grants=tuple(
                GrantStatus(
                    consent=Consent.unpack(Signed.unpack(signed).content), path=path, owner=owner, jobs_used=used
                )
                for signed, path, owner, used in rows
            )
        )
