"""Users: how they are invited, enrolled, signed in and removed."""

from typing import Annotated, Literal

from pydantic import Field

from .cluster import Member, PublicKey, UserRole
from .jobs import Rho
from .wire import Id, Index, Message, Name, Record, Signed, Text


class Invitation(Record, tag="Invitation"):
    """The admin's signed permission to join. Whoever has the private half of `key` may take the name, once."""

    name: Name
    role: UserRole
    key: PublicKey
    expires_at: float


class Credential(Record, tag="Credential"):
    """A user's own keys, signed with their invitation's key. So no server can make one or change one."""

    invitation: Signed
    signing_key: PublicKey
    exchange_key: PublicKey


class Token(Record):
    """All that a newcomer needs to reach the cluster, recognise it and join it."""

    broker: str
    authority: str | None
    own_account: bool
    cluster: Id
    fingerprint: bytes
    """The digest of the membership without its gateways, which may change."""
    gateways: Annotated[tuple[Member, ...], Field(min_length=1)]
    invitation: Signed
    secret: PublicKey
    """The private half of the invitation's key."""


class User(Record):
    """A user as the coordinator lists them."""

    name: Name
    role: UserRole
    state: Literal["invited", "active", "removed"]
    credential: Signed | None


class Order(Record, tag="Order"):
    """A signed instruction that the servers must heed from now on. Each checks that the signer may give it."""

    action: Literal[
        "enrol",
        "remove",
        "purge",
        "revoke",
        "keep",
        "erase",
        "forget",
        "hand back",
        "describe",
        "gateways",
        "budget",
        "unshare",
        "unpublish",
        "unconfirm",
        "delete",
        "leave",
    ]
    subject: Text
    """A user's name, a task's or a space's, a table's path, or the id of a consent, an item or a job."""
    credential: Signed | None = None
    """The credential of the user to enrol, or the membership with the new gateways."""
    user: Name | None = None
    """Who loses their access to an item, or their place in a space."""
    rho: Rho | None = None
    """A table's whole budget."""
    at: float | None = None
    """When it was given, if the same may be ordered again later."""


# Between a user and a gateway.


class SignIn(Message, tag="sign-in"):
    """Opens a session with a fresh key of the user's."""

    exchange_key: PublicKey
    membership_serial: int


class SignedIn(Message, tag="signed-in"):
    """Grants a session. Its key comes from the user's fresh key and this one of the gateway's."""

    session: Id
    exchange_key: PublicKey
    idle_seconds: float
    load: int
    """How many sessions were in use lately."""
    membership: Signed | None = None
    """The gateway's membership, if it is later than the user's."""


class SignOut(Message, tag="sign-out"):
    """Ends the session that it is sent in."""


class Enrol(Message, tag="enrol"):
    """Presents a newcomer's credential. The gateway passes it on to the coordinator."""

    credential: Signed


class Welcome(Message, tag="welcome"):
    """Gives an enrolled newcomer the cluster's membership."""

    membership: Signed


# Between a user and the coordinator.


class Invite(Message, tag="invite"):
    """Registers an invitation, in place of any earlier one for that name."""

    invitation: Signed


class ListUsers(Message, tag="list-users"):
    """Asks for every user, or for the one with this name."""

    name: Text | None = None


class UserList(Message, tag="user-list"):
    """The reply to `ListUsers`."""

    users: tuple[User, ...]


class RemoveUser(Message, tag="remove-user"):
    """Carries the admin's order to remove or purge a user."""

    order: Signed


class SetGateways(Message, tag="set-gateways"):
    """Carries the admin's order that changes the gateways."""

    order: Signed


class ForgetModel(Message, tag="forget-model"):
    """Carries a submitter's order to delete a model that was kept in shares."""

    order: Signed


class Ordered(Message, tag="ordered"):
    """Confirms that the coordinator has recorded an order."""

    waiting: tuple[Name, ...] = ()
    """The workers that have not acknowledged. They get the order when they return."""


# Between the coordinator and another server.


class TakeOrders(Message, tag="take-orders"):
    """Passes on orders, in the sequence in which the coordinator recorded them."""

    after: bytes | None
    """The id of the order before these, or empty at the start. None only asks how far the server is."""
    orders: tuple[Signed, ...] = ()


class OrdersTaken(Message, tag="orders-taken"):
    """Says how far a server has come in the sequence of orders."""

    through: bytes
    """The id of the order to go on from."""
    count: int
    """How many orders the server holds in all."""


class ListOrders(Message, tag="list-orders"):
    """Asks a server for the orders that it holds, which a restored coordinator may lack."""

    skip: Index


class OrderList(Message, tag="order-list"):
    """One page of the reply to `ListOrders`."""

    orders: tuple[Signed, ...]


class Incident(Message, tag="incident"):
    """Reports a refusal, for the cluster's log."""

    actor: Text
    action: Text
    reason: Text
    owner: Name | None = None
