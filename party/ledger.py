"""A server's own record of the jobs on each table or offer, and of what they spent of its privacy budget."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..learning.privacy.accounting import DEFAULT_BUDGET, over_budget
from ..schemas.budgets import CHARGES_PER_PAGE, Charge, Statement
from .database import Database, Row

_FORMAT_1 = """
CREATE TABLE budgets (holder TEXT, name TEXT, rho INTEGER, set_at REAL, PRIMARY KEY (holder, name));
CREATE TABLE charges (
    holder TEXT, name TEXT, job_digest BLOB, job TEXT, submitter TEXT, at REAL, kind TEXT, purpose TEXT, rho INTEGER,
    exact INTEGER, draws INTEGER, UNIQUE (holder, name, job_digest)
)
"""
_MIGRATIONS = [_FORMAT_1]
_OF_ACCOUNT = "WHERE holder = ? AND name = ?"
_CHARGE_COLUMNS = ", ".join(Charge.model_fields)


class Account(NamedTuple):
    """What has a budget: an owner's table by its path, or a gateway's offer by its task.

    It goes by the name, so it outlasts a replacement, and a deletion too.
    """

    holder: str
    name: str


class Ledger:
    """The file `budgets.sqlite`. No charge is ever taken back."""

    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "budgets.sqlite", _MIGRATIONS)

    def close(self) -> None:
        self._database.close()

    def set_total(self, account: Account, rho: int, set_at: float) -> None:
        """Set an account's whole budget, unless it was set later than this."""
        self._database.query(
            "INSERT INTO budgets VALUES (?1, ?2, ?3, ?4) ON CONFLICT (holder, name) DO UPDATE "
            "SET rho = ?3, set_at = ?4 WHERE set_at <= ?4",
            *account,
            rho,
            set_at,
        )

    def statement(self, account: Account, skip: int | None = None) -> Statement:
        """Return an account's budget and what is spent. With `skip`, also a page of its charges."""
        with self._database.transaction():
            budget = self._database.first(f"SELECT rho FROM budgets {_OF_ACCOUNT}", *account)
            (spent,) = self._database.column(f"SELECT coalesce(sum(rho), 0) FROM charges {_OF_ACCOUNT}", *account)
            charges = () if skip is None else self.charges(account, skip)
        return Statement(total=budget["rho"] if budget else DEFAULT_BUDGET, spent=spent, charges=charges)

    def charges(self, account: Account, skip: int) -> tuple[Charge, ...]:
        """Return a page of an account's charges, oldest first."""
        statement = f"SELECT {_CHARGE_COLUMNS} FROM charges {_OF_ACCOUNT} ORDER BY rowid LIMIT ? OFFSET ?"
        rows = self._database.query(statement, *account, CHARGES_PER_PAGE, skip)
        return tuple(map(_charge_of, rows))

    def charge(self, charges: Sequence[tuple[Account, Charge]]) -> None:
        """Charge a job to all its accounts, or to none if one has too little left. Another attempt costs nothing."""
        with self._database.transaction():
            for account, charge in charges:
                before = self.statement(account)
                is_new = self._database.insert("charges", "IGNORE", **account._asdict(), **charge.model_dump())
                if is_new and charge.rho and before.spent + charge.rho > before.total:
                    raise over_budget(account.name, before.total, before.spent, charge.rho).concerning(account.holder)

    def count_draws(self, account: Account, job_digest: bytes, draws: int, limit: int) -> Charge | None:
        """Add to a job's draws of noise, up to a limit, and return its charge. Return None if it was at the limit."""
        of_job = f"{_OF_ACCOUNT} AND job_digest = ?"
        statement = f"UPDATE charges SET draws = min(draws + ?, ?) {of_job} AND draws < ?"
        with self._database.transaction():
            if not self._database.change(statement, draws, limit, *account, job_digest, limit):
                return None
            (row,) = self._database.query(f"SELECT {_CHARGE_COLUMNS} FROM charges {of_job}", *account, job_digest)
        return _charge_of(row)

    def merge(self, account: Account, charges: Iterable[Charge]) -> None:
        """Take in another server's copies of an account's charges."""
        with self._database.transaction():
            for charge in charges:
                self._database.insert("charges", "IGNORE", **account._asdict(), **charge.model_dump())
                self._database.query(
                    f"UPDATE charges SET draws = max(draws, ?) {_OF_ACCOUNT} AND job_digest = ?",
                    charge.draws,
                    *account,
                    charge.job_digest,
                )


def _charge_of(row: Row) -> Charge:
    return Charge.model_validate(dict(row) | {"exact": bool(row["exact"])})
