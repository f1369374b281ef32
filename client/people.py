"""`client.users`, `client.gateways` and `client.spaces`: who belongs to a cluster, and who works together."""

import time
from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ..party.keys import fingerprint, public_bytes
from ..schemas import catalogue, people
from ..schemas.catalogue import Space
from ..schemas.cluster import Member, check_membership
from ..schemas.control import Done
from ..schemas.errors import InputError
from ..schemas.people import Invitation, User
from ..schemas.wire import Signed, check_name, checked
from ..schemas.wording import action, phrase
from .connection import Connection
from .joining import write_token

_MAX_INVITATION_HOURS = 30 * 24


class Users:
    """The cluster's users. Only the admin invites and removes them."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def invite(self, name: str, role: str, hours: float = 72) -> str:
        """Return a token that lets one person take this name. It holds the broker's password, so send it privately."""
        if role not in ("owner", "researcher", "student"):
            raise InputError(phrase("{role} must be owner, researcher or student."), field="role")
        if not 0 < hours <= _MAX_INVITATION_HOURS:
            raise InputError(phrase("{hours} must be above 0, and at most {}.", _MAX_INVITATION_HOURS), field="hours")
        one_time_key = Ed25519PrivateKey.generate()
        invitation = Invitation(
            name=check_name(name), role=role, key=public_bytes(one_time_key), expires_at=time.time() + hours * 3600
        )
        signed = self._connection.keyring.sign(invitation)
        self._connection.ask(people.Invite(invitation=signed), Done)
        return write_token(self._connection.folder, signed, one_time_key)

    def list(self) -> tuple[User, ...]:
        """Return every user, with their role and state."""
        return self._connection.ask(people.ListUsers(), people.UserList).users

    def fingerprint(self, user: User) -> str | None:
        """Return the fingerprint of a user's verified key, or None if they have not joined."""
        has_joined = user.credential is not None or user.role == "admin"
        return fingerprint(self._connection.trust(user).signing_key) if has_joined else None

    def remove(self, name: str, purge: bool = False) -> None:
        """End a user's access for good.

        Their items stay unless they are purged. Nobody can train on their secret tables either way.
        """
        order = self._connection.order("purge" if purge else "remove", name)
        self._connection.await_workers(people.RemoveUser(order=order), f"removed {name}")


class Gateways:
    """The cluster's gateways, which the admin can change while it runs."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._keyring = connection.keyring

    def add(self, gateway: Member) -> Signed:
        """Add a gateway, and return the new membership, which its operator needs."""
        if gateway.role != "gateway":
            raise InputError("Only a gateway can be added. The workers hold the shares, so their number is fixed.")
        members = self._latest_members()
        if gateway in members:
            return self._connection.rpc.membership
        return self._set_members([*members, gateway], f"added {gateway.name}")

    def remove(self, name: str) -> None:
        """Have every server stop listening to a gateway."""
        members = self._latest_members()
        remaining = [member for member in members if member.name != name or member.role != "gateway"]
        if len(remaining) == len(members):
            raise InputError(
                f"There is no gateway {name[:64]!r}.", remedy=phrase("{} shows the parties.", action("status"))
            )
        self._set_members(remaining, f"removed {name}")

    def _latest_members(self) -> tuple[Member, ...]:
        self._connection.rpc.refresh()
        self._connection.user(self._keyring.name)  # any request will do, since signing in brings the membership
        return self._keyring.membership.members

    def _set_members(self, members: Sequence[Member], change: str) -> Signed:
        """Sign the next membership, and have every server adopt it."""
        old = self._keyring.membership
        membership = old.replace(members=tuple(members), serial=old.serial + 1)
        check_membership(membership)
        signed = self._keyring.sign(membership)
        order = self._keyring.sign(people.Order(action="gateways", subject=change, credential=signed))
        self._connection.await_workers(people.SetGateways(order=order), change)
        self._connection.rpc.adopt(signed)
        return signed


class Spaces:
    """The spaces in which several users keep items together."""

    def __init__(self, connection: Connection) -> None:
        self._ask = connection.ask

    def create(self, name: str, kind: str = "shared", members: Sequence[str] = ()) -> None:
        """Create a "shared" space, whose members agree to each addition, or a "project"."""
        self._ask(checked(catalogue.CreateSpace, name=name, kind=kind, members=tuple(members)), Done)

    def list(self) -> tuple[Space, ...]:
        """Return the spaces that the user belongs to."""
        return self._ask(catalogue.ListSpaces(), catalogue.SpaceList).spaces

    def add(self, space: str, user: str) -> None:
        """Make a user a member of a space."""
        self._ask(catalogue.SetMember(space=space, user=user, on=True), Done)

    def remove(self, space: str, user: str) -> None:
        """End a user's membership of a space."""
        self._ask(catalogue.SetMember(space=space, user=user, on=False), Done)
