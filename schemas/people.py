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


class SignIn(Message):
    exchange_key: PublicKey
    membership_serial: int


class SignedIn(Message):
    """The two fresh keys give the session's key."""

    session: Id
    exchange_key: PublicKey
    idle_seconds: float
    load: int
    """How many sessions were in use lately."""
    membership: Signed | None = None
    """If it is later than the user's."""


class SignOut(Message):
    pass


class Enrol(Message):
    """The gateway passes it on to the coordinator."""

    credential: Signed


class Welcome(Message):
    membership: Signed


# Between a user and the coordinator.


class Invite(Message):
    invitation: Signed


class ListUsers(Message):
    name: Text | None = None


class UserList(Message):
    users: tuple[User, ...]


class RemoveUser(Message):
    order: Signed


class SetGateways(Message):
    order: Signed


class ForgetModel(Message):
    order: Signed


class Ordered(Message):
    waiting: tuple[Name, ...] = ()
    """The workers that have not acknowledged. They get the order when they return."""


# Between the coordinator and another server.


class TakeOrders(Message):
    after: bytes | None
    """The id of the order before these, or empty at the start. None only asks how far the server is."""
    orders: tuple[Signed, ...] = ()


class OrdersTaken(Message):
    through: bytes
    count: int
    """Of all that it has."""


class ListOrders(Message):
    skip: int


class OrderList(Message):
    orders: tuple[Signed, ...]


class Incident(Message):
    """A refusal for the log."""

    actor: Text
    action: Text
    reason: Text
    owner: Name | None = None
