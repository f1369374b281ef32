"""Who may do what (section 4.1.1 of the InFeMo paper). These rules touch no database."""

from enum import Enum, IntEnum

from ..schemas.catalogue import SpaceKind
from ..schemas.cluster import Member, UserRole
from ..schemas.errors import NotPermittedError


class Right(Enum):
    MANAGE_USERS = "manage users and gateways"
    MAKE_PUBLIC = "publish or confirm items"
    CREATE_SPACES = "create spaces"
    STORE_TABLES = "store secret tables"
    ASK_TO_TRAIN = "train on other people's tables"


_RESEARCHER = {Right.CREATE_SPACES, Right.STORE_TABLES, Right.ASK_TO_TRAIN}
_RIGHTS: dict[UserRole | None, set[Right]] = {
    "student": set(),
    "researcher": _RESEARCHER,
    "owner": _RESEARCHER | {Right.MAKE_PUBLIC},
    "admin": set(Right),
}


def require(user: Member, right: Right) -> None:
    if right not in _RIGHTS[user.user_role]:
        roles = " or ".join(str(role) for role, rights in _RIGHTS.items() if right in rights)
        raise NotPermittedError(
            f"{user.name} has the role {user.user_role}, and may not {right.value}. That takes: {roles}."
        )


class Access(IntEnum):
    NONE = 0
    VIEW = 1
    """Read a file, or ask to train on a secret table."""
    MANAGE = 2
    """Also replace and delete."""
    OWN = 3
    """Also share and publish."""


def access(*, owns: bool, secret: bool, space: SpaceKind, member: bool, shared: bool, public: bool) -> Access:
    """The second-level check gives a project's members all its items, and others only the `public` ones."""
    if owns:
        return Access.OWN
    if member and space == "project" and not secret:
        return Access.MANAGE
    return Access.VIEW if member or shared or public else Access.NONE
