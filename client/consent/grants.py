"""`client.grants`: standing consent to private jobs."""

import time
from collections.abc import Iterable, Sequence

from ...learning.learners.registry import learner_named
from ...learning.privacy.options import GRANT_DAYS, GRANT_JOBS
from ...party.keys import new_id
from ...schemas import consent
from ...schemas.catalogue import GiveAccess
from ...schemas.cluster import Member
from ...schemas.consent import Consent, GrantStatus, Span, Terms, gaps_digest
from ...schemas.control import Done
from ...schemas.errors import InputError
from ...schemas.options import given
from ...schemas.wire import checked, full_id
from ...schemas.wording import phrase
from ...tables.pooling.cards import CardColumn
from ...tables.reading.sheet import find_column
from ..connection import Connection
from ..stored import StoredTable

MAX_GRANT_DAYS = 3660
# More would not fit a signed consent.
_MAX_SPANS = 40
_MAX_GAP_LISTS = 20
_DAY_SECONDS = 86_400


def new_consent(stored: StoredTable, user: Member, scope: bytes | Terms, jobs: int, days: float) -> Consent:
    """Return a consent for its owner to sign."""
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


def _entries(stored: StoredTable, names: Iterable[str]) -> list[CardColumn]:
    by_name = {entry.name: entry for entry in stored.own_card().columns}
    return [by_name[find_column(stored.path, by_name, name)] for name in names]


def _spans(entries: Iterable[CardColumn], field: str) -> tuple[Span, ...]:
    """Return where some columns lie in a table's matrix."""
    spans: list[Span] = []
    for place in sorted({place for entry in entries for place in entry.places}):
        start = spans.pop()[0] if spans and spans[-1][1] == place else place
        spans.append((start, place + 1))
    if not 0 < len(spans) <= _MAX_SPANS:
        raise InputError(f"A grant can name 1 to {_MAX_SPANS} stretches of stored columns.", field=field)
    return tuple(spans)


def _column_terms(stored: StoredTable, columns: str | Sequence[str] | None, outcome: str | None) -> dict[str, object]:
    """Return the terms that limit a grant to some columns. A job may not pick its rows by the gaps of any other."""
    terms: dict[str, object] = {}
    targets = []
    if columns is not None:
        targets = _entries(stored, columns.split(",") if isinstance(columns, str) else columns)
        terms["columns"] = _spans(targets, "columns")
    if outcome is not None:
        targets = _entries(stored, [outcome])
        terms["outcome"] = _spans(targets, "outcome")
    if terms:
        lists = [each.gaps.sealed for entry in targets for each in (entry.numbers, entry.categories) if each]
        terms["gaps"] = tuple(gaps_digest(sealed) for sealed in lists if sealed)[:_MAX_GAP_LISTS]
    return terms


class Grants:
    """Lets other users run private jobs on one's tables without asking each time."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(
        self,
        path: str,
        user: str,
        *,
        jobs: int = GRANT_JOBS,
        days: float = GRANT_DAYS,
        learners: Sequence[str] = (),
        most_steps: int | None = None,
        least_batch_size: int | None = None,
        only_kept: bool = False,
        columns: str | Sequence[str] | None = None,
        outcome: str | None = None,
    ) -> Consent:
        """Let a user train on this version of a table without asking. It also gives them access to the table.

        With `columns`, a job may read only those and the outcome. With `outcome`, it must predict that column.
        """
        connection = self._connection
        keyring = connection.keyring
        stored = StoredTable.at(connection, path)
        if not 0 < days <= MAX_GRANT_DAYS:
            raise InputError(phrase("{days} must be above 0, and at most {:,}.", MAX_GRANT_DAYS), field="days")
        terms = checked(
            Terms,
            learners=tuple(learner_named(name).name for name in learners),
            only_kept=only_kept,
            **_column_terms(stored, columns, outcome),
            **given({"most_steps": most_steps, "least_batch_size": least_batch_size}),
        )
        granted = new_consent(stored, connection.user(user), terms, jobs, days)
        card = stored.card_for(keyring, user) if stored.table.owner == keyring.name else None
        connection.ask(GiveAccess(path=path, id=stored.table.id, user=user, card=card), Done)
        connection.ask(consent.Grant(consent=keyring.sign(granted)), Done)
        return granted

    def list(self) -> tuple[GrantStatus, ...]:
        """Return the grants that this user has given or received."""
        return self._connection.ask(consent.ListGrants(), consent.GrantList).grants

    def terms(self, grant: GrantStatus) -> dict[str, object]:
        """Return what a grant restricts, with columns by their names."""
        terms = grant.consent.model_dump(exclude_defaults=True, exclude={"scope": {"gaps"}})["scope"]
        for limit in terms.keys() & {"columns", "outcome"}:
            columns = StoredTable.at(self._connection, grant.path).own_card().columns
            places = {place for span in terms[limit] for place in range(*span)}
            terms[limit] = [entry.name for entry in columns if places.intersection(entry.places)]
        return terms

    def revoke(self, grant: str) -> None:
        """End a grant, and with it the jobs that run under it and the models that they left in shares."""
        grant = full_id(grant, (each.consent.id for each in self.list()))
        order = self._connection.order("revoke", grant)
        self._connection.await_workers(consent.Revoke(order=order), f"revoked {grant}")
