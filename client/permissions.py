"""An owner's say over their secret tables: consent to one job, and standing grants."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from ..learning.privacy.disclosure import MIN_GROUP_ROWS
from ..party.keys import digest, fingerprint, new_id
from ..schemas import consent
from ..schemas.catalogue import ShareItem
from ..schemas.cluster import Member
from ..schemas.consent import Consent, GrantStatus, Terms, request_id
from ..schemas.control import Done
from ..schemas.errors import BadMessageError, InputError
from ..schemas.jobs import JobRecord
from ..schemas.wire import Signed, checked
from .connection import Connection
from .stored import StoredTable

CONSENT_DAYS = 31
"""Outlasts the time for which the other owners may take to answer."""
WHAT_A_MODEL_REVEALS = (
    "No server and no user sees your rows. But a model says something about the rows that it was trained on: it can "
    "show whether a person was among them, and someone who chooses jobs to that end can rebuild rows. The guards "
    f"(no losses of single batches, no category or centre of under {MIN_GROUP_ROWS} rows) stop only accidents. "
    "Agree only if you trust this user with that."
)
_MAX_NAMES = 30


def _consent(stored: StoredTable, user: Member, scope: bytes | Terms, jobs: int, days: float) -> Consent:
    return checked(
        Consent, id=new_id()[:16], table=stored.table.id, version=stored.version, user=user.name,
        user_key=user.signing_key, scope=scope, jobs=jobs, expires_at=time.time() + days * 86400,
    )  # fmt: skip


@dataclass(frozen=True)
class JobRequest:
    """All of it is checked against signatures, so the coordinator cannot show one job and have another approved."""

    job: JobRecord
    job_digest: bytes
    submitter: Member
    tables: tuple[StoredTable, ...]

    @classmethod
    def read(cls, connection: Connection, entry: str) -> "JobRequest":
        request, keyring = connection.ask(consent.ShowRequest(id=entry), consent.ConsentRequest), connection.keyring
        submitter, job_digest = connection.trust(request.submitter), digest(request.job.content)
        job, tables = (
            keyring.verify(JobRecord, request.job),
            tuple(StoredTable.at(connection, path) for path in request.paths),
        )
        versions = {(use.table, use.version) for use in job.tables}
        if (
            not job.submitter == request.job.signer == submitter.name
            or request_id(job_digest, keyring.name) != entry
            or not all(
                each.table.owner == keyring.name and (each.table.id, each.version) in versions for each in tables
            )
        ):
            raise BadMessageError(f"The coordinator answered with another job than that of request {entry}.")
        return cls(job, job_digest, submitter, tables)

    def consents(self, connection: Connection) -> tuple[Signed, ...]:
        return tuple(
            connection.keyring.sign(_consent(each, self.submitter, self.job_digest, 1, CONSENT_DAYS))
            for each in self.tables
        )

    def facts(self) -> dict[str, str]:
        training, user = self.job.training, self.submitter
        shape = {
            "mlp": f"hidden layers {list(training.hidden)}",
            "fuzzy": f"rules {list(training.rules)}",
            "linear": training.task,
        }
        steps = [f"{training.most_steps:,} steps of {training.batch_size:,} rows at rate {training.learning_rate:.3g}"]
        extras = {"search": training.search, "copies": training.copies > 1 and training.copies, "folds": training.folds}
        result = "the answers of a model that stays in shares" if training.keep_shared else "the model"
        facts = {
            "from": f"{user.name} ({user.user_role}), key {fingerprint(user.signing_key)}",
            "model": f"{training.learner}, {shape.get(training.learner, f'{training.clusters} clusters')}",
            "training": ", ".join(steps + [f"{name} {value}" for name, value in extras.items() if value]),
            "pooled": f"{training.rows:,} rows from {len(self.job.tables)} table{'s' * (len(self.job.tables) > 1)}",
            "result": f"{user.name} alone gets {result}",
        }
        return facts | {each.path: self._use_of(each) for each in self.tables}

    def _use_of(self, stored: StoredTable) -> str:
        (use,) = [use for use in self.job.tables if use.table == stored.table.id]
        names = {
            place: column.name for column in (stored.card.columns if stored.card else ()) for place in column.places
        }
        split = self.job.training.features
        inputs, targets = (
            list(dict.fromkeys(filter(None, map(names.get, part))))
            for part in (use.columns[:split], use.columns[split:])
        )
        shown = ", ".join(inputs[:_MAX_NAMES]) + f" and {len(inputs) - _MAX_NAMES} more" * (len(inputs) > _MAX_NAMES)
        return f"{use.rows:,} rows, " + f"to predict {', '.join(targets)} " * bool(targets) + f"from {shown}"


class Grants:
    """`client.grants`"""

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
        """Let a user train on this version of a table without asking. It shares the table with them."""
        connection, stored = self._connection, StoredTable.at(self._connection, path)
        if not 0 < days <= 3660:
            raise InputError("--days must be above 0, and at most 3,660.")
        limits = {"most_steps": most_steps, "least_batch_size": least_batch_size}
        terms = checked(
            Terms, learners=tuple(learners), only_kept=only_kept, **{k: v for k, v in limits.items() if v is not None}
        )
        granted = _consent(stored, connection.user(user), terms, jobs, days)
        card = stored.card_for(connection.keyring, user) if stored.table.owner == connection.keyring.name else None
        connection.ask(ShareItem(path=path, id=stored.table.id, user=user, card=card), Done)
        connection.ask(consent.Grant(consent=connection.keyring.sign(granted)), Done)
        return granted

    def list(self) -> tuple[GrantStatus, ...]:
        """Those given and those received."""
        return self._connection.ask(consent.ListGrants(), consent.GrantList).grants

    def revoke(self, grant: str) -> None:
        """Jobs that run under it are stopped."""
        self._connection.await_workers(
            consent.Revoke(order=self._connection.order("revoke", grant)), f"revoked {grant}"
        )
