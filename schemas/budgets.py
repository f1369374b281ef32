"""What jobs have spent of a table's or an offer's privacy budget, and the messages that set and show it."""

from typing import Annotated

from pydantic import Field

from .jobs import Purpose, Rho
from .wire import Id, Index, Message, Name, Record, Signed, Text

CHARGES_PER_PAGE = 1000


class Charge(Record):
    """One job that ran on a table or an offer."""

    job_digest: bytes
    job: Id
    submitter: Name
    at: float
    kind: Text
    """The learner, or else the kind of job."""
    purpose: Purpose
    rho: Rho
    """What it spent. An exact job spends nothing, and nor does an owner's own."""
    exact: bool
    draws: Index = 0
    """How many times a gateway has drawn noise for it."""


Charges = Annotated[tuple[Charge, ...], Field(max_length=CHARGES_PER_PAGE)]


class Statement(Record):
    """One server's account of a budget."""

    total: Rho
    spent: Rho
    charges: Charges
    """A page of the jobs, oldest first."""


# Between a user and the coordinator, which asks the workers.


class SetBudget(Message, tag="set-budget"):
    """Carries an owner's order that sets the budget of their table at a path. The reply is `Ordered`."""

    order: Signed


class ShowBudget(Message, tag="show-budget"):
    """Asks for the `Statements` of the table at a path."""

    path: Text
    skip: Index | None = None
    """List the jobs too, after this many. Only the owner may."""


class Statements(Message, tag="statements"):
    """Each worker's `Statement`, sealed to the user who asked."""

    sealed: dict[Name, bytes]


class GetStatement(Message, tag="get-statement"):
    """Asks a worker for its part of `Statements`."""

    table: Id
    user: Name
    skip: Index | None


# Between a gateway and a worker.


class DepositCharges(Message, tag="deposit-charges"):
    """Leaves copies of an offer's charges with a worker, from where a restored gateway gets them back."""

    task: Name
    charges: Charges
    skip: Index | None = None
    """Have the reply, a `Deposited`, list the copies after this many."""


class Deposited(Message, tag="deposited"):
    """A page of the charges that a worker holds for an offer, oldest first."""

    charges: Charges
