"""Requests about who belongs to the cluster: inviting, listing and removing users, and changing the gateways."""

from ...party.rpc_client import RpcClient
from ...schemas.cluster import ADMIN
from ...schemas.errors import InputError
from ...schemas.people import Invite, ListUsers, Ordered, RemoveUser, SetGateways, UserList
from ...schemas.wire import Signed
from ..lifecycle.users import UserLifecycle
from ..orders.checking import checked_order
from ..orders.delivery import OrderDelivery
from ..rights import Right, require
from ..stores.orders import OrderStore
from ..stores.spaces import SpaceStore
from ..stores.users import HOW_TO_LIST_USERS, UserStore
from ..transactions import Transactions
from .routing import UserRequest, recorded, repeatable


class MemberHandler:
    """Serves the admin's changes to the cluster's users and gateways."""

    def __init__(
        self,
        transactions: Transactions,
        rpc: RpcClient,
        users: UserStore,
        spaces: SpaceStore,
        orders: OrderStore,
        user_lifecycle: UserLifecycle,
        delivery: OrderDelivery,
    ) -> None:
        self._transactions = transactions
        self._rpc = rpc
        self._keyring = rpc.keyring
        self._users = users
        self._spaces = spaces
        self._orders = orders
        self._user_lifecycle = user_lifecycle
        self._delivery = delivery

    @recorded("invite")
    def invite(self, request: UserRequest, message: Invite) -> None:
        """Reserve a name for a newcomer. A new invitation takes the place of an unused one."""
        require(request.user, Right.MANAGE_USERS)
        invitation = self._keyring.invitation(message.invitation)
        request.log_as(f"{invitation.name} as {invitation.role}")
        known = self._users.get(invitation.name)
        if known is None or known.state != "invited":
            self._spaces.check_name_is_free(invitation.name)
        self._users.invite(invitation.name, invitation.role, message.invitation)
        self._spaces.create_personal(invitation.name)

    @repeatable("list users")
    def list_users(self, request: UserRequest, message: ListUsers) -> UserList:
        """Return the active users, or the one that is named. The admin's list also has the invited and the removed."""
        if message.name is not None:
            return UserList(users=(self._users.active(message.name),))
        is_admin = request.user.name == ADMIN
        return UserList(users=tuple(user for user in self._users.all() if is_admin or user.state == "active"))

    @recorded("remove")
    def remove_user(self, request: UserRequest, message: RemoveUser) -> Ordered:
        """Remove a user, here and at every other server."""
        require(request.user, Right.MANAGE_USERS)
        order = checked_order(self._keyring, message.order, ADMIN, "remove", "purge")
        name = order.subject
        request.action = order.action
        request.log_as(name)
        if name == ADMIN:
            raise InputError("The admin cannot be removed.")
        if self._users.get(name) is None:
            raise InputError(f"There is no user {name[:64]!r}.", remedy=HOW_TO_LIST_USERS)
        self._orders.add(message.order)
        self._user_lifecycle.remove(name, purge=order.action == "purge")
        return Ordered()

    @recorded("change the gateways")
    def set_gateways(self, request: UserRequest, message: SetGateways) -> Ordered:
        """Adopt a membership with other gateways, and pass it on to every server."""
        require(request.user, Right.MANAGE_USERS)
        order = checked_order(self._keyring, message.order, ADMIN, "gateways")
        request.log_as(order.subject)
        self._orders.add(message.order)
        if order.credential is None or not self._adopt(order.credential):
            raise InputError("The gateways have just been changed.", remedy="Run this again.")
        self._transactions.on_commit(self._delivery.start)
        return Ordered()

    def _adopt(self, membership: Signed) -> bool:
        """Adopt a newer signed list of the servers, and return whether it is now in force."""
        # It is in force already if the request comes again after a crash between writing the file and the commit.
        return self._rpc.adopt(membership) or membership == self._rpc.membership
