"""Requests to set and to show the privacy budget of a secret table. The workers keep it, and enforce it."""

from ...party.rpc_client import RpcClient
from ...schemas.budgets import GetStatement, SetBudget, ShowBudget, Statements
from ...schemas.errors import InputError
from ...schemas.people import Ordered
from ..orders.checking import checked_order
from ..orders.delivery import OrderDelivery
from ..rights import Access, Right, require
from ..stores.orders import OrderStore
from .lookup import ItemLookup
from .routing import UserRequest, recorded, repeatable


class BudgetHandler:
    """Passes owners' orders to the workers, and the workers' sealed statements back."""

    def __init__(
        self, rpc: RpcClient, lookup: ItemLookup, orders: OrderStore, delivery: OrderDelivery, patience_seconds: float
    ) -> None:
        self._rpc = rpc
        self._lookup = lookup
        self._orders = orders
        self._delivery = delivery
        self._patience_seconds = patience_seconds

    @recorded("set a budget")
    def set_budget(self, request: UserRequest, message: SetBudget) -> Ordered:
        """Record the order. It counts for whichever table of its signer has that path, now or later."""
        order = checked_order(self._rpc.keyring, message.order, request.user.name, "budget")
        request.log_as(order.subject)
        require(request.user, Right.STORE_TABLES)
        self._orders.add(message.order)
        return Ordered()

    @repeatable("list the jobs on")
    def show_budget(self, request: UserRequest, message: ShowBudget) -> Statements:
        """Return each worker's statement."""
        item = self._lookup.find(request, message.path, Access.VIEW if message.skip is None else Access.OWN)
        if not item.secret:
            raise InputError(f"{item.path} is a repository file, and only a secret table has a budget.")
        self._delivery.require_workers(self._patience_seconds)
        question = GetStatement(table=item.id, user=request.user.name, skip=message.skip)
        questions = dict.fromkeys(self._rpc.keyring.workers, question)
        replies = self._rpc.request_all(questions, Statements, self._patience_seconds)
        return Statements(sealed={worker: reply.sealed.get(worker, b"") for worker, reply in replies.items()})
