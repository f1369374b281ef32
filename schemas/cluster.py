"""Who belongs to a cluster, and what each party's folder says about it."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from .errors import InputError
from .wire import Id, Name, Record

COORDINATOR = "coordinator"
ADMIN = "admin"
EMBEDDED = "embedded"
"""In place of a broker's address: the parties run inside whichever command uses the cluster."""
MIN_WORKERS = 2
MAX_WORKERS = 10
MAX_GATEWAYS = 100

Role = Literal["coordinator", "worker", "gateway", "user"]
UserRole = Literal["admin", "owner", "researcher", "student"]
PublicKey = Annotated[bytes, Field(min_length=32, max_length=32)]


class Member(Record):
    """A party's name, role and public keys.

    Fingerprints on paper and in tokens are digests of its packed bytes, so its fields must not change.
    """

    name: Name
    role: Role
    signing_key: PublicKey
    exchange_key: PublicKey
    user_role: UserRole | None = None


class Membership(Record, tag="Membership"):
    """The list of a cluster's servers and its admin, who signs it. Other users each have a `Credential`.

    A token holds a digest of `without_gateways().pack()`, so its fields must not change.
    """

    cluster: Id
    members: tuple[Member, ...]
    serial: int = 0
    """A number that rises when a gateway is added or removed."""

    def without_gateways(self) -> "Membership":
        """Return the part that never changes, which is all but the gateways."""
        members = tuple(member for member in self.members if member.role != "gateway")
        return self.replace(serial=0, members=members)

    def names(self, role: Role) -> tuple[str, ...]:
        """Return the names of the members that have a role, in order."""
        return tuple(member.name for member in self.members if member.role == role)


def check_membership(membership: Membership) -> None:
    """Refuse a membership that repeats a party, or has the wrong number of some role."""
    members = membership.members
    names = {member.name for member in members}
    signing_keys = {member.signing_key for member in members}
    if len(names) < len(members) or len(signing_keys) < len(members):
        raise InputError("Two parties have the same name or the same keys.")
    is_complete = (
        membership.names("coordinator") == (COORDINATOR,)
        and membership.names("user") == (ADMIN,)
        and MIN_WORKERS <= len(membership.names("worker")) <= MAX_WORKERS
        and 1 <= len(membership.names("gateway")) <= MAX_GATEWAYS
    )
    if not is_complete:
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
    certificate: str | None = None
    """The path of a PEM file with this party's certificate and its key, for a broker that asks for one."""
    own_account: bool = False
    """Whether the broker has the cluster's definitions, and lets this party declare only its own queues."""
    metrics: str | None = None
    """Where to serve Prometheus metrics, as [HOST:]PORT."""
    serves: tuple[UserRole, ...] = get_args(UserRole)
    """The roles whose users a gateway signs in."""
    learns_from_use: bool = True
    """Whether a gateway keeps access records, and offers them to the admin's job `suggest`."""
    deadline_seconds: Annotated[float, Field(gt=0, le=240)] = 60.0
    """How long to wait for another party before giving up on it. A request goes stale after 300."""
