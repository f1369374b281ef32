"""The spaces that hold items, their members, and the standing approvals that users give for them."""

import re

from ...party.database import Database
from ...schemas.catalogue import ApprovalStep, Space, SpaceKind, StandingApproval
from ...schemas.errors import InputError, NotPermittedError
from ...schemas.wire import check_name
from ...schemas.wording import action, phrase

_RESERVED_NAMES = re.compile(r"(worker|gateway)-\d+|.*-fleeting|users?|user-[0-9a-f]{32}|workers|coordinator|set-aside")
"""Those of servers and of the broker's queues."""


class SpaceStore:
    """Owns the tables `spaces`, `members` and `standing`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    # Spaces.

    def create(self, name: str, kind: SpaceKind, founder: str) -> None:
        """Create a space with its founder as a member, unless it exists."""
        self._database.insert("spaces", "IGNORE", name=name, kind=kind, founder=founder)
        self.add_member(name, founder)

    def create_personal(self, user: str) -> None:
        """Create the space that bears a user's name."""
        self.create(user, "personal", user)

    def check_name_is_free(self, name: str) -> None:
        """Refuse a name that a new space or user cannot have. Every user has a space, so this covers both."""
        check_name(name)
        if _RESERVED_NAMES.fullmatch(name) or self.get(name):
            raise InputError(f"The name {name} is taken, and a name is never used twice.", remedy="Choose another.")

    def get(self, name: str) -> Space | None:
        """Return the space of this name, with its members."""
        row = self._database.first("SELECT name, kind, founder FROM spaces WHERE name = ?", name)
        if row is None:
            return None
        members = self._database.column("SELECT user FROM members WHERE space = ? ORDER BY user", name)
        return Space(**row, members=tuple(members))

    def get_as_member(self, user: str, name: str) -> Space:
        """Return a space, or refuse unless the user belongs to it."""
        space = self.get(name)
        if space is None or user not in space.members:
            raise NotPermittedError(
                f"{user} belongs to no space {name[:64]!r}.",
                remedy=phrase("{} shows the spaces.", action("space list")),
            )
        return space

    def count_founded_by(self, user: str) -> int:
        """Return how many spaces a user has founded, their personal one included."""
        return self._database.column("SELECT count(*) FROM spaces WHERE founder = ?", user)[0]

    # Members.

    def names_joined_by(self, user: str) -> list[str]:
        """Return the names of the spaces that a user belongs to, in order."""
        return self._database.column("SELECT space FROM members WHERE user = ? ORDER BY space", user)

    def is_member(self, space: str, user: str) -> bool:
        return bool(self._database.first("SELECT 1 FROM members WHERE space = ? AND user = ?", space, user))

    def add_member(self, space: str, user: str) -> bool:
        """Make a user a member, and return whether they are new."""
        return self._database.insert("members", "IGNORE", space=space, user=user)

    def remove_member(self, space: str, user: str) -> None:
        self._database.query("DELETE FROM members WHERE space = ? AND user = ?", space, user)

    # Standing approvals. One with an empty space holds in every space.

    def has_approval(self, user: str, step: ApprovalStep, space: str) -> bool:
        """Return whether a user has approved this step in this space once and for all."""
        statement = "SELECT 1 FROM standing WHERE user = ? AND step = ? AND space IN ('', ?)"
        return bool(self._database.first(statement, user, step, space))

    def approvals(self, user: str) -> tuple[StandingApproval, ...]:
        """Return all of a user's standing approvals."""
        rows = self._database.query("SELECT step, space FROM standing WHERE user = ? ORDER BY step, space", user)
        return tuple(StandingApproval(**row) for row in rows)

    def add_approval(self, user: str, approval: StandingApproval) -> None:
        self._database.insert("standing", "IGNORE", user=user, step=approval.step, space=approval.space)

    def remove_approval(self, user: str, approval: StandingApproval) -> None:
        """End a standing approval. Ending it for every space also ends those that were given for single spaces."""
        statement = "DELETE FROM standing WHERE user = ? AND step = ? AND ? IN ('', space)"
        self._database.query(statement, user, approval.step, approval.space)
