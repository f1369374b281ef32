"""Users: how they are invited, enrolled, signed in and removed."""

from typing import Annotated, Literal

from pydantic import Field

from .cluster import Member, PublicKey, UserRole
from .wire import Id, Message, Name, Record, Signed, Text


class Invitation(Record, tag="Invitation"):
    """Signed by the admin. Whoever has the private half of `key` may take the name, once."""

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
    """All that a newcomer needs."""

    broker: str
    authority: str | None
    own_account: bool
    cluster: Id
    fingerprint: bytes
    """Of the membership's members, but for the gateways, which may change."""
    gateways: Annotated[tuple[Member, ...], Field(min_length=1)]
    invitation: Signed
    secret: PublicKey


class User(Record):
    name: Name
    role: UserRole
    state: Literal["invited", "active", "removed"]
    credential: Signed | None


class Order(Record, tag="Order"):
    """Something that the servers must heed from now on. Each checks for itself that the signer may order it."""

    action: Literal[
        "enrol", "remove", "purge", "revoke", "keep", "erase", "forget", "hand back", "describe", "gateways"
    ]
    subject: Text
    """A user's name, or the id of a consent, a table or a job, or a task's name."""
    credential: Signed | None = None
    """Of the user to enrol, or the membership with other gateways."""


# Between a user and a gateway.


class SignIn(Message, tag="sign-in"):
    exchange_key: PublicKey
    membership_serial: int


class SignedIn(Message, tag="signed-in"):
    """The two fresh keys give the session's key."""

    session: Id
    exchange_key: PublicKey
    idle_seconds: float
    load: int
    """How many sessions were in use lately."""
    membership: Signed | None = None
    """If it is later than the user's."""


class SignOut(Message, tag="sign-out"):
    pass


class Enrol(Message, tag="enrol"):
    """The gateway passes it on to the coordinator."""

    credential: Signed


class Welcome(Message, tag="welcome"):
    membership: Signed


# Between a user and the coordinator.


class Invite(Message, tag="invite"):
    invitation: Signed


class ListUsers(Message, tag="list-users"):
    name: Text | None = None


class UserList(Message, tag="user-list"):
    users: tuple[User, ...]


class RemoveUser(Message, tag="remove-user"):
    order: Signed


class SetGateways(Message, tag="set-gateways"):
    order: Signed


class ForgetModel(Message, tag="forget-model"):
    order: Signed


class Ordered(Message, tag="ordered"):
    waiting: tuple[Name, ...] = ()
    """The workers that have not acknowledged. They get the order when they return."""


# Between the coordinator and another server.


class TakeOrders(Message, tag="take-orders"):
    after: bytes | None
    """The id of the order before these, or empty at the start. None only asks how far the server is."""
    orders: tuple[Signed, ...] = ()


class OrdersTaken(Message, tag="orders-taken"):
    through: bytes
    count: int
    """Of all that it has."""


class ListOrders(Message, tag="list-orders"):
    skip: int


class OrderList(Message, tag="order-list"):
    orders: tuple[Signed, ...]


class Incident(Message, tag="incident"):
    """A refusal for the log."""

    actor: Text
    action: Text
    reason: Text
    owner: Name | None = None
