"""Who belongs to a cluster, and what each party's folder says about it."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from .errors import InputError
from .wire import Id, Name, Record

COORDINATOR = "coordinator"
ADMIN = "admin"
EMBEDDED = "embedded"
"""In place of a broker's address: the parties run inside whichever command uses the cluster."""
MIN_WORKERS, MAX_WORKERS = 2, 10
MAX_GATEWAYS = 100

Role = Literal["coordinator", "worker", "gateway", "user"]
UserRole = Literal["admin", "owner", "researcher", "student"]
PublicKey = Annotated[bytes, Field(min_length=32, max_length=32)]


class Member(Record):
    name: Name
    role: Role
    signing_key: PublicKey
    exchange_key: PublicKey
    user_role: UserRole | None = None


class Membership(Record, tag="Membership"):
    """The servers and the admin, who signs it. Other users each have a `Credential`."""

    cluster: Id
    members: tuple[Member, ...]
    serial: int = 0
    """It rises when a gateway is added or removed."""

    def lasting(self) -> "Membership":
        return self.replace(serial=0, members=tuple(member for member in self.members if member.role != "gateway"))

    def names(self, role: Role) -> tuple[str, ...]:
        return tuple(member.name for member in self.members if member.role == role)


def check_membership(membership: Membership) -> None:
    names, members = membership.names, membership.members
    if len({each.name for each in members}) < len(members) or len({each.signing_key for each in members}) < len(
        members
    ):
        raise InputError("Two parties have the same name or the same keys.")
    if (names("coordinator"), names("user")) != ((COORDINATOR,), (ADMIN,)) or not (
        MIN_WORKERS <= len(names("worker")) <= MAX_WORKERS and 1 <= len(names("gateway")) <= MAX_GATEWAYS
    ):
        raise InputError(
            f"A cluster has an admin, a coordinator, {MIN_WORKERS} to {MAX_WORKERS} workers and 1 to "
            f"{MAX_GATEWAYS} gateways."
        )


class PartySettings(Record):
    """The `settings.json` of a party's folder. Its operator may edit it."""

    format_version: Literal[1] = 1
    name: Name
    admin_key: str
    """The admin's public signing key in hex, which is all that a party takes on trust."""
    broker: str
    redis: str | None = None
    authority: str | None = None
    """Certificates in PEM, to verify the broker and Redis with. Default: the system's."""
    own_account: bool = False
    """The broker has the cluster's definitions, and lets this party declare only its own queues."""
    metrics: str | None = None
    """[HOST:]PORT for Prometheus."""
    serves: tuple[UserRole, ...] = get_args(UserRole)
    """The roles whose users a gateway signs in."""
    learns_from_use: bool = True
    """Whether a gateway keeps access records, and offers them to the admin's job `suggest`."""
    deadline_seconds: Annotated[float, Field(gt=0, le=240)] = 60.0
    """How long to wait for another party before giving up on it. A request goes stale after 300."""
