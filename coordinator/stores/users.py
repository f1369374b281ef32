"""The cluster's users: who is invited, who has joined and who was removed."""

from ...party.database import Database, Row
from ...party.roster import removed_error
from ...schemas.cluster import ADMIN, Member, UserRole
from ...schemas.errors import InputError
from ...schemas.people import User
from ...schemas.wire import Signed
from ...schemas.wording import action, phrase

HOW_TO_LIST_USERS = phrase("{} shows the users.", action("user list"))

_SELECT_USERS = "SELECT name, role, state, credential FROM users"


class UserStore:
    """Owns the table `users`. A removed user keeps their row, so that nobody gets their name again."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[User]:
        """Return the users in every state, by name."""
        return [_user(row) for row in self._database.query(f"{_SELECT_USERS} ORDER BY name")]

    def get(self, name: str) -> User | None:
        """Return the user of this name, in whatever state."""
        row = self._database.first(f"{_SELECT_USERS} WHERE name = ?", name)
        return _user(row) if row else None

    def active(self, name: str) -> User:
        """Return a user whom a request names, or refuse unless they have joined and not been removed."""
        user = self.get(name)
        if user is None or user.state != "active":
            raise InputError(f"There is no user {name[:64]!r}, or they have not joined.", remedy=HOW_TO_LIST_USERS)
        return user

    def refuse_removed(self, name: str) -> None:
        """Refuse the sender of a request unless they are active. This is the paper's second stage of signing in."""
        if self._database.column("SELECT state FROM users WHERE name = ?", name) != ["active"]:
            raise removed_error(name)

    def is_invited_by(self, name: str, invitation: Signed) -> bool:
        """Return whether this is the user's latest invitation, and they have not used it."""
        statement = "SELECT 1 FROM users WHERE name = ? AND state = 'invited' AND invitation = ?"
        return bool(self._database.first(statement, name, invitation.pack()))

    def add_admin(self) -> None:
        """Add the admin, who needs no invitation, unless they are there already."""
        self._database.insert("users", "IGNORE", name=ADMIN, role="admin", state="active")

    def invite(self, name: str, role: UserRole, invitation: Signed) -> None:
        """Record an invitation, in place of any earlier one for that name."""
        self._database.insert("users", "REPLACE", name=name, role=role, state="invited", invitation=invitation.pack())

    def activate(self, name: str, credential: Signed) -> None:
        """Record that an invited user has joined."""
        statement = "UPDATE users SET state = 'active', credential = ? WHERE name = ?"
        self._database.query(statement, credential.pack(), name)

    def restore(self, user: Member, credential: Signed) -> None:
        """Add a user who joined after the last backup. One who is known to be removed stays removed."""
        self._database.query("DELETE FROM users WHERE name = ? AND state = 'invited'", user.name)
        self._database.insert(
            "users", "IGNORE", name=user.name, role=user.user_role, state="active", credential=credential.pack()
        )

    def mark_removed(self, name: str) -> None:
        """Record a removal. After a restore the user may be unknown, and then gets a row with the lowest role."""
        self._database.insert("users", "IGNORE", name=name, role="student", state="removed")
        self._database.query("UPDATE users SET state = 'removed' WHERE name = ?", name)


def _user(row: Row) -> User:
    credential = Signed.unpack(row["credential"]) if row["credential"] else None
    return User(name=row["name"], role=row["role"], state=row["state"], credential=credential)
