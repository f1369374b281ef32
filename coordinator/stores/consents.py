"""The consents that owners have signed: those for one job, and standing grants."""

from typing import NamedTuple

from ...party.database import Database
from ...schemas.consent import Consent, GrantStatus, Terms
from ...schemas.errors import InputError
from ...schemas.wire import Signed
from ...schemas.wording import action, phrase


class RevokedConsent(NamedTuple):
    """Whom a consent was given to, and for which table."""

    user: str
    table: str


class ConsentStore:
    """Owns the table `consents`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, consent: Consent, signed: Signed) -> None:
        """Record a consent whose signer is known to own the table."""
        is_new = self._database.insert(
            "consents",
            "IGNORE",
            id=consent.id,
            table_id=consent.table,
            owner=signed.signer,
            user=consent.user,
            signed=signed.pack(),
            standing=isinstance(consent.scope, Terms),
        )
        if not is_new:
            raise InputError(f"Another consent has the id {consent.id}.")

    def revoke(self, owner: str, consent_id: str) -> RevokedConsent:
        """Mark a consent as revoked, or refuse unless the owner gave it."""
        statement = "SELECT user, table_id FROM consents WHERE id = ? AND owner = ?"
        with self._database.transaction():
            self._database.query("UPDATE consents SET revoked = 1 WHERE id = ? AND owner = ?", consent_id, owner)
            row = self._database.first(statement, consent_id, owner)
        if row is None:
            raise InputError(
                f"{owner} has given no grant {consent_id[:40]!r}.",
                remedy=phrase("{} shows the grants.", action("grant list")),
            )
        return RevokedConsent(row["user"], row["table_id"])

    def spend(self, consent_id: str) -> None:
        """Count one more job against a consent."""
        self._database.query("UPDATE consents SET jobs_used = jobs_used + 1 WHERE id = ?", consent_id)

    def delete_for_table(self, table_id: str) -> None:
        self._database.query("DELETE FROM consents WHERE table_id = ?", table_id)

    def unspent(self, table_id: str, user: str) -> list[Consent]:
        """Return a user's consents for a table that are neither revoked nor used up, with standing grants last."""
        statement = (
            "SELECT signed, jobs_used FROM consents WHERE table_id = ? AND user = ? AND NOT revoked ORDER BY standing"
        )
        unspent = []
        for row in self._database.query(statement, table_id, user):
            consent = _consent(row["signed"])
            if row["jobs_used"] < consent.jobs:
                unspent.append(consent)
        return unspent

    def of_job(self, job_id: str) -> tuple[Signed, ...]:
        """Return the consents that a queued or running job was admitted under."""
        statement = "SELECT signed FROM uses JOIN consents ON id = consent WHERE job = ?"
        return tuple(Signed.unpack(packed) for packed in self._database.column(statement, job_id))

    def grants(self, user: str, one_job_too: bool) -> tuple[GrantStatus, ...]:
        """Return the unrevoked grants that a user has given or received, oldest first."""
        statement = (
            "SELECT signed, path, consents.owner, jobs_used FROM consents JOIN items ON items.id = table_id "
            "WHERE (standing OR ?2) AND NOT revoked AND ?1 IN (consents.owner, user) ORDER BY consents.rowid"
        )
        return tuple(
            GrantStatus(consent=_consent(signed), path=path, owner=owner, jobs_used=jobs_used)
            for signed, path, owner, jobs_used in self._database.query(statement, user, one_job_too)
        )


def _consent(packed: bytes) -> Consent:
    return Consent.unpack(Signed.unpack(packed).content)
