"""Charges federated jobs to their offer's privacy budget.

The gateway enforces the budget from its own ledger. The workers hold copies of its charges, so that a gateway which is
restored from a backup forgets none.
"""

import time
from collections.abc import Sequence

from ..party.ledger import Account, Ledger
from ..party.rpc_client import RpcClient
from ..schemas.budgets import CHARGES_PER_PAGE, Charge, DepositCharges, Deposited
from ..schemas.federation import Federation


class Spending:
    """One job's charge at one gateway. For a private job it is the `Allowance`."""

    def __init__(self, gateway: RpcClient, ledger: Ledger, job: Federation, job_digest: bytes) -> None:
        self._gateway = gateway
        self._ledger = ledger
        self._job = job
        self._account = Account(gateway.keyring.name, job.task)
        self._charge = Charge(
            job_digest=job_digest,
            job=job.id,
            submitter=job.submitter,
            at=time.time(),
            kind=str(job.training["learner"])[:100] if job.training else "own class",
            purpose=job.purpose,
            rho=job.privacy.rho if job.privacy else 0,
            exact=job.privacy is None,
        )

    def charge(self) -> None:
        """Charge the whole job before its first step, or refuse it. Joining it again costs nothing."""
        if self._job.privacy:
            self._fetch_copies()
        self._ledger.charge([(self._account, self._charge)])

    def take_step(self) -> bool:
        merges = self._job.plan.merges
        return self._deposit(self._ledger.count_draws(self._account, self._charge.job_digest, 1, limit=merges))

    def take_score(self) -> bool:
        limit = self._job.plan.merges + 1
        return self._deposit(self._ledger.count_draws(self._account, self._charge.job_digest, limit, limit))

    def _deposit(self, charge: Charge | None) -> bool:
        """Have every worker record a charge, before anything that it pays for leaves. Return whether there is one."""
        if charge:
            self._ask_workers([charge])
        return charge is not None

    def _fetch_copies(self) -> None:
        skip = 0
        is_full = True
        while is_full:
            pages = self._ask_workers([], skip)
            for page in pages:
                self._ledger.merge(self._account, page.charges)
            is_full = any(len(page.charges) == CHARGES_PER_PAGE for page in pages)
            skip += CHARGES_PER_PAGE

    def _ask_workers(self, charges: Sequence[Charge], skip: int | None = None) -> list[Deposited]:
        gateway = self._gateway
        deposit = DepositCharges(task=self._job.task, charges=tuple(charges), skip=skip)
        deposits = dict.fromkeys(gateway.keyring.workers, deposit)
        return list(gateway.request_all(deposits, Deposited, gateway.folder.settings.deadline_seconds).values())
