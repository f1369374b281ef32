"""Who may do what (section 4.1.1 of the InFeMo paper). These rules touch no database."""

from enum import Enum, IntEnum

from ..schemas.catalogue import SpaceKind
from ..schemas.cluster import Member, UserRole
from ..schemas.errors import NotPermittedError


class Right(Enum):
    """Something that a role allows. Each value completes the words "may not"."""

    MANAGE_USERS = "manage users and gateways"
    MANAGE_JOBS = "list or cancel other users' jobs"
    MAKE_PUBLIC = "publish or confirm items"
    CREATE_SPACES = "create spaces"
    STORE_TABLES = "store secret tables"
    ASK_TO_TRAIN = "train on other people's tables"


_RESEARCHER_RIGHTS = {Right.CREATE_SPACES, Right.STORE_TABLES, Right.ASK_TO_TRAIN}
_RIGHTS: dict[UserRole | None, set[Right]] = {
    "student": set(),
    "researcher": _RESEARCHER_RIGHTS,
    "owner": _RESEARCHER_RIGHTS | {Right.MAKE_PUBLIC},
    "admin": set(Right),
}


def has_right(user: Member, right: Right) -> bool:
    """Return whether a user's role has a right."""
    return right in _RIGHTS[user.user_role]


def require(user: Member, right: Right) -> None:
    """Refuse a user whose role lacks the right, and name the roles that have it."""
    if not has_right(user, right):
        roles = " or ".join(str(role) for role, rights in _RIGHTS.items() if right in rights)
        raise NotPermittedError(
            f"{user.name} has the role {user.user_role}, and may not {right.value}. That takes: {roles}."
        )


class Access(IntEnum):
    """What one user may do with one item. Each level includes those before it."""

    NONE = 0
    VIEW = 1
    """Read a file, or ask to train on a secret table."""
    MANAGE = 2
    """Replace and delete the item."""
    OWN = 3
    """Give others access to the item, and publish it."""


def access_level(*, owns: bool, secret: bool, space: SpaceKind, member: bool, invited: bool, public: bool) -> Access:
    """Return a user's access to an item.

    `member` is of the item's space, and `invited` means that the owner gave this user access. This is the paper's
    second-level check: a project's members get all its items, and others only the `public` ones.
    """
    if owns:
        return Access.OWN
    if member and space == "project" and not secret:
        return Access.MANAGE
    if member or invited or public:
        return Access.VIEW
    return Access.NONE
