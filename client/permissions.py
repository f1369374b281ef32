"""An owner's say over their secret tables: consent to one job, and standing grants."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ..learning.learners.registry import learner_named
from ..learning.privacy.disclosure import MIN_GROUP_ROWS
from ..learning.programs.registry import program_of
from ..party.keys import digest, fingerprint, new_id
from ..schemas import consent
from ..schemas.catalogue import GiveAccess
from ..schemas.cluster import Member
from ..schemas.consent import Consent, GrantStatus, Terms, request_id
from ..schemas.control import Done
from ..schemas.errors import BadMessageError, InputError
from ..schemas.jobs import JobRecord
from ..schemas.options import given
from ..schemas.wire import Signed, checked
from ..schemas.wording import phrase
from .connection import Connection
from .stored import StoredTable

CONSENT_DAYS = 31
"""How long consent to one job is valid. It outlasts the time that the other owners may take to answer."""
MAX_GRANT_DAYS = 3660
WHAT_A_MODEL_REVEALS = (
    "No server and no user sees your rows. But a model says something about the rows that it was trained on: it can "
    "show whether a person was among them, and someone who chooses jobs to that end can rebuild rows. The disclosure "
    f"limits (no losses of single batches, no category or centre of under {MIN_GROUP_ROWS} rows) stop only accidents. "
    "Agree only if you trust this user with that."
)
_MAX_NAMES = 30
_DAY_SECONDS = 86_400


def _consent(stored: StoredTable, user: Member, scope: bytes | Terms, jobs: int, days: float) -> Consent:
    return checked(
        Consent,
        id=new_id()[:16],
        table=stored.table.id,
        version=stored.version,
        user=user.name,
        user_key=user.signing_key,
        scope=scope,
        jobs=jobs,
        expires_at=time.time() + days * _DAY_SECONDS,
    )


@dataclass(frozen=True)
class JobRequest:
    """Another user's job that waits for this owner's consent.

    All of it is checked against signatures, so the coordinator cannot show one job and have another approved.
    """

    job: JobRecord
    job_digest: bytes
    submitter: Member
    tables: tuple[StoredTable, ...]
    """This owner's tables in the job."""

    @classmethod
    def read(cls, connection: Connection, entry: str) -> Self:
        """Fetch and verify the job behind an entry of the inbox."""
        keyring = connection.keyring
        request = connection.ask(consent.ShowRequest(id=entry), consent.ConsentRequest)
        submitter = connection.trust(request.submitter)
        job = keyring.verify(JobRecord, request.job)
        job_digest = digest(request.job.content)
        tables = tuple(StoredTable.at(connection, path) for path in request.paths)
        used = {(use.table, use.version) for use in job.inputs.tables}
        if not (
            job.submitter == request.job.signer == submitter.name
            and request_id(job_digest, keyring.name) == entry
            and all(each.table.owner == keyring.name and (each.table.id, each.version) in used for each in tables)
        ):
            raise BadMessageError(f"The coordinator answered with another job than that of request {entry}.")
        return cls(job, job_digest, submitter, tables)

    def consents(self, connection: Connection) -> tuple[Signed, ...]:
        """Sign consent to this job, for each of the owner's tables in it."""
        return tuple(
            connection.keyring.sign(_consent(each, self.submitter, self.job_digest, 1, CONSENT_DAYS))
            for each in self.tables
        )

    def facts(self) -> dict[str, str]:
        """Return what the owner reads before deciding, under short headings. The job's own program describes it."""
        user = self.submitter
        description = program_of(self.job.spec).describe(self.job)
        count = len(self.job.inputs.tables)
        return {
            "from": f"{user.name} ({user.user_role}), key {fingerprint(user.signing_key)}",
            **description.facts,
            "pooled": f"{self.job.rows:,} rows from {count} {'table' if count == 1 else 'tables'}",
            "result": f"{user.name} alone gets {description.result}",
            **{each.path: self._use_of(each, description.targets) for each in self.tables},
        }

    def _use_of(self, stored: StoredTable, target_count: int) -> str:
        """Return which rows and columns of a table the job reads, in words."""
        (use,) = [use for use in self.job.inputs.tables if use.table == stored.table.id]
        first_target = len(use.columns) - target_count
        inputs = _column_names(stored, use.columns[:first_target])
        targets = _column_names(stored, use.columns[first_target:])
        shown = ", ".join(inputs[:_MAX_NAMES])
        if len(inputs) > _MAX_NAMES:
            shown += f" and {len(inputs) - _MAX_NAMES} more"
        if targets:
            return f"{use.rows:,} rows, to predict {', '.join(targets)} from {shown}"
        return f"{use.rows:,} rows, from {shown}"


def _column_names(stored: StoredTable, places: Sequence[int]) -> list[str]:
    """Return the names of the columns at these places of a stored matrix, each once."""
    columns = stored.card.columns if stored.card else ()
    name_at = {place: column.name for column in columns for place in column.places}
    return list(dict.fromkeys(name_at[place] for place in places if place in name_at))


class Grants:
    """`client.grants`: lets other users train on one's tables without asking each time."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(
        self,
        path: str,
        user: str,
        *,
        jobs: int = 10,
        days: float = 30,
        learners: Sequence[str] = (),
        most_steps: int | None = None,
        least_batch_size: int | None = None,
        only_kept: bool = False,
    ) -> Consent:
        """Let a user train on this version of a table without asking. It also gives them access to the table."""
        connection = self._connection
        keyring = connection.keyring
        stored = StoredTable.at(connection, path)
        if not 0 < days <= MAX_GRANT_DAYS:
            raise InputError(phrase("{days} must be above 0, and at most {:,}.", MAX_GRANT_DAYS), field="days")
        terms = checked(
            Terms,
            learners=tuple(learner_named(name).name for name in learners),
            only_kept=only_kept,
            **given({"most_steps": most_steps, "least_batch_size": least_batch_size}),
        )
        granted = _consent(stored, connection.user(user), terms, jobs, days)
        card = stored.card_for(keyring, user) if stored.table.owner == keyring.name else None
        connection.ask(GiveAccess(path=path, id=stored.table.id, user=user, card=card), Done)
        connection.ask(consent.Grant(consent=keyring.sign(granted)), Done)
        return granted

    def list(self) -> tuple[GrantStatus, ...]:
        """Return the grants that this user has given or received."""
        return self._connection.ask(consent.ListGrants(), consent.GrantList).grants

    def revoke(self, grant: str) -> None:
        """End a grant, and stop the jobs that run under it."""
        order = self._connection.order("revoke", grant)
        self._connection.await_workers(consent.Revoke(order=order), f"revoked {grant}")
