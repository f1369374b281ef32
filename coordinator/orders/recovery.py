"""Lets a coordinator that was restored from a backup catch up with the orders that were given since.

The other servers still have those orders. So no restore undoes a removal, a revocation, a deletion or a loss of access.
"""

from contextlib import suppress

from ...party.rpc_client import RpcClient
from ...schemas.cluster import ADMIN, COORDINATOR
from ...schemas.errors import InputError
from ...schemas.people import Order
from ...schemas.wire import Signed
from ..lifecycle.consents import ConsentSettler
from ..lifecycle.items import ItemLifecycle
from ..lifecycle.users import UserLifecycle
from ..stores.audit import AuditLog
from ..stores.items import ItemStore
from ..stores.orders import OrderStore
from ..transactions import Transactions


class OrderRecovery:
    """Applies orders that another server has and the coordinator lacks."""

    def __init__(
        self,
        transactions: Transactions,
        rpc: RpcClient,
        orders: OrderStore,
        items: ItemStore,
        audit: AuditLog,
        user_lifecycle: UserLifecycle,
        item_lifecycle: ItemLifecycle,
        settler: ConsentSettler,
    ) -> None:
        self._transactions = transactions
        self._rpc = rpc
        self._orders = orders
        self._items = items
        self._audit = audit
        self._user_lifecycle = user_lifecycle
        self._item_lifecycle = item_lifecycle
        self._settler = settler

    def recover(self, signed: Signed) -> None:
        """Obey, log and record an order, unless it is on record already."""
        with self._transactions.transaction():
            if self._orders.has(signed):
                return
            order = self._rpc.keyring.verify(Order, signed)
            self._obey(order, signed.signer)
            concerns = [] if signed.signer == COORDINATOR else [signed.signer]
            self._audit.write(signed.signer, f"{order.action} (recovered)", order.subject, concerns)
            self._orders.add(signed)

    def _obey(self, order: Order, signer: str) -> None:
        """Carry out an order. Like a worker, the coordinator takes the signer's word only about what is theirs."""
        match order.action:
            case "enrol" if order.credential:
                self._user_lifecycle.restore(order.credential)
            case "remove" | "purge" if signer == ADMIN:
                self._user_lifecycle.remove(order.subject, purge=order.action == "purge")
            case "revoke":
                with suppress(InputError):  # the grant is newer than the backup too
                    self._settler.revoke(signer, order.subject)
                self._settler.stop_jobs_revoked_by(signer)
            case "erase":
                table = self._items.secret_table(signer, order.subject)
                if table and table.owner == signer:
                    self._item_lifecycle.delete(table, signer, erase_order=None, offers_copies=False)
            case "gateways" if order.credential:
                self._rpc.adopt(order.credential)
            case "unshare" | "unpublish" | "unconfirm" | "delete" | "leave" if signer == COORDINATOR:
                self._withdraw(order)

    def _withdraw(self, order: Order) -> None:
        """Take an access away again. One that was given back since must be given once more."""
        match order.action:
            case "unshare" if order.user:
                self._items.take_access(order.subject, order.user)
            case "unpublish":
                self._items.set_published(order.subject, False)
            case "unconfirm":
                self._items.set_confirmed(order.subject, False)
            case "delete" if item := self._items.by_id(COORDINATOR, order.subject):
                self._item_lifecycle.delete(item, item.owner, erase_order=None, offers_copies=False)
            case "leave" if order.user:
                self._item_lifecycle.leave_space(order.user, order.subject)
        self._settler.stop_jobs_without_access("Its submitter has lost their access to a table.")
