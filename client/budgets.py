"""A secret table's privacy budget and the jobs on it, as its workers state them."""

import time
from dataclasses import dataclass

from ..learning.privacy.accounting import DEFAULT_EPSILON, epsilon_of, over_budget, rho_of
from ..learning.privacy.options import budget_rho
from ..party import contexts
from ..schemas.budgets import CHARGES_PER_PAGE, Charge, SetBudget, ShowBudget, Statement, Statements
from ..schemas.people import Order
from .connection import Connection
from .stored import StoredTable


@dataclass(frozen=True)
class Budget:
    """How much privacy loss a table allows in its life, and how much of that is spent.

    Epsilons do not add up: five jobs of 3 spend about 7.5.
    """

    total_rho: int
    spent_rho: int

    @property
    def total(self) -> float:
        return epsilon_of(self.total_rho)

    @property
    def spent(self) -> float:
        return epsilon_of(self.spent_rho)

    @property
    def usual_jobs_left(self) -> int:
        """How many more jobs of the default epsilon fit."""
        return max(0, self.total_rho - self.spent_rho) // rho_of(DEFAULT_EPSILON)

    def check_room(self, path: str, rho: int) -> None:
        """Refuse a job that the workers would refuse for its cost."""
        if self.spent_rho + rho > self.total_rho:
            raise over_budget(path, self.total_rho, self.spent_rho, rho)


def _statements(connection: Connection, stored: StoredTable, skip: int | None) -> list[Statement]:
    keyring = connection.keyring
    sealed = connection.ask(ShowBudget(path=stored.path, skip=skip), Statements).sealed
    context = contexts.statement(stored.table.id)
    return [Statement.unpack(keyring.unseal(worker, context, sealed.get(worker, b""))) for worker in keyring.workers]


def budget_of(connection: Connection, stored: StoredTable) -> Budget:
    """Return a table's budget. Where a restored worker lags behind, the strictest account counts."""
    statements = _statements(connection, stored, skip=None)
    return Budget(min(each.total for each in statements), max(each.spent for each in statements))


def jobs_on(connection: Connection, stored: StoredTable) -> list[Charge]:
    """Return every job that any worker has admitted on an owner's table or its earlier versions, oldest first."""
    charges: dict[bytes, Charge] = {}
    skip = 0
    is_full = True
    while is_full:
        pages = [statement.charges for statement in _statements(connection, stored, skip)]
        charges |= {charge.job_digest: charge for page in pages for charge in page}
        is_full = any(len(page) == CHARGES_PER_PAGE for page in pages)
        skip += CHARGES_PER_PAGE
    return sorted(charges.values(), key=lambda charge: charge.at)


def set_budget(connection: Connection, path: str, epsilon: float) -> None:
    """Order the workers to give the user's table at a path this budget in all."""
    order = Order(action="budget", subject=path, rho=budget_rho(epsilon), at=time.time())
    connection.await_workers(SetBudget(order=connection.keyring.sign(order)), f"set the budget of {path}")
