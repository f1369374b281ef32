"""Users and spaces."""

import re
import time

from ...party.roster import removed_error
from ...schemas import catalogue, people
from ...schemas.cluster import ADMIN, Member
from ...schemas.errors import InputError, NotPermittedError
from ...schemas.people import Credential, Order, Ordered, UserList, Welcome
from ...schemas.wire import Signed, check_name
from ..office import Office
from ..rights import Right, require
from ..stores.items import Items
from .routing import Visit, answers, records

MAX_SPACES_PER_USER = 1000
_RESERVED = re.compile(r"(worker|gateway)-\d+|.*-fleeting|users?|user-[0-9a-f]{32}|workers|coordinator|set-aside")


class PeopleDesk(Items):
    def __init__(self, office: Office) -> None:
        super().__init__(office)
        with self.database.transaction():
            self.database.insert("users", "IGNORE", name=ADMIN, role="admin", state="active")
            self._found(ADMIN, "personal", ADMIN)
        for credential in self.database.column("SELECT credential FROM users WHERE credential IS NOT NULL"):
            self.keyring.admit(self.keyring.holder(Signed.unpack(credential)))

    def check(self, user: Member) -> None:
        """The paper's second stage of signing in, for every request."""
        if self.database.column("SELECT state FROM users WHERE name = ?", user.name) != ["active"]:
            raise removed_error(user.name)

    def _found(self, name: str, kind: str, founder: str) -> None:
        self.database.insert("spaces", "IGNORE", name=name, kind=kind, founder=founder)
        self.database.insert("members", "IGNORE", space=name, user=founder)

    def _check_free(self, name: str) -> None:
        check_name(name)
        if _RESERVED.fullmatch(name) or self.catalogue.space(name):
            raise InputError(f"The name {name} is taken, and a name is never used twice. Choose another.")

    @records("invite")
    def invite(self, visit: Visit, message: people.Invite) -> None:
        require(visit.user, Right.MANAGE_USERS)
        invitation = self.keyring.invitation(message.invitation)
        name = invitation.name
        visit.about(f"{name} as {invitation.role}")
        # A new invitation takes the place of an unused one.
        if [user.state for user in self.catalogue.users(name)] != ["invited"]:
            self._check_free(name)
        self.database.insert(
            "users", "REPLACE", name=name, role=invitation.role, state="invited", invitation=message.invitation.pack()
        )
        self._found(name, "personal", name)

    def enrol(self, signed: Signed) -> Welcome:
        user, invitation = self.keyring.holder(signed), Credential.unpack(signed.content).invitation
        with self.database.transaction():
            row = self.database.first("SELECT * FROM users WHERE name = ?", user.name)
            if row and row["state"] == "removed":
                raise removed_error(user.name).concerning(user.name)
            if not row or row["credential"] != signed.pack():
                if not row or (row["state"], row["invitation"]) != ("invited", invitation.pack()):
                    why = "has been used, or replaced by a newer one"
                elif time.time() > self.keyring.invitation(invitation).expires_at:
                    why = "has expired"
                else:
                    why = None
                if why:
                    raise NotPermittedError(
                        f"The invitation for {user.name} {why}. Ask the admin for another."
                    ).concerning(user.name)
                self.database.query(
                    "UPDATE users SET state = 'active', credential = ? WHERE name = ?", signed.pack(), user.name
                )
                self.journal.add(self.keyring.sign(Order(action="enrol", subject=user.name, credential=signed)))
                self.office.audit.write(user.name, "join", user.name, [user.name])
        self.keyring.admit(user)
        return Welcome(membership=self.office.rpc.membership)

    @answers("list users")
    def list_users(self, visit: Visit, message: people.ListUsers) -> UserList:
        if message.name is not None:
            return UserList(users=(self.catalogue.active_user(message.name),))
        return UserList(
            users=tuple(user for user in self.catalogue.users() if visit.name == ADMIN or user.state == "active")
        )

    @records("remove")
    def remove(self, visit: Visit, message: people.RemoveUser) -> Ordered:
        require(visit.user, Right.MANAGE_USERS)
        order = self.journal.checked(message.order, ADMIN, "remove", "purge")
        name, visit.action = order.subject, order.action
        visit.about(name)
        if name == ADMIN:
            raise InputError("The admin cannot be removed.")
        if not self.catalogue.users(name):
            raise InputError(f"There is no user {name[:64]!r}. `warifu user list` shows the users.")
        self.journal.add(message.order)
        self.dismiss(name, order.action == "purge")
        return Ordered()

    def restore_user(self, credential: Signed) -> None:
        self.keyring.admit(user := self.keyring.holder(credential))
        self.database.query("DELETE FROM users WHERE name = ? AND state = 'invited'", user.name)
        self.database.insert(
            "users", "IGNORE", name=user.name, role=user.user_role, state="active", credential=credential.pack()
        )
        self._found(user.name, "personal", user.name)

    @records("change the gateways")
    def change_gateways(self, visit: Visit, message: people.SetGateways) -> Ordered:
        require(visit.user, Right.MANAGE_USERS)
        order = self.journal.checked(message.order, ADMIN, "gateways")
        visit.about(order.subject)
        self.journal.add(message.order)
        # The second test is for a request that comes again after a crash between the file and this record.
        if not order.credential or not (
            self.set_gateways(order.credential) or order.credential == self.office.rpc.membership
        ):
            raise InputError("The gateways have just been changed. Run this again.")
        return Ordered()

    def set_gateways(self, membership: Signed) -> bool:
        self.database.on_commit(self.journal.start)
        return self.office.rpc.adopt(membership)

    def dismiss(self, name: str, purge: bool) -> None:
        self.database.query("UPDATE users SET state = 'removed' WHERE name = ?", name)
        for job in self.office.ledger.open_jobs(name):
            self.office.ledger.refuse(job, f"{name} was removed.")
        for space in self.database.column("SELECT space FROM members WHERE user = ?", name):
            self.leave(name, space)
        for found in self.catalogue.where(name, "owner = ?1") if purge else ():
            self.delete(found, ADMIN, None, copies=True)
        self.database.query("DELETE FROM inbox WHERE user = ?1 OR (sender = ?1 AND kind = 'columns')", name)
        self.office.consents.end_lost_access(f"{name}, who owns one of its tables, was removed.")

    @records("create a space")
    def create_space(self, visit: Visit, message: catalogue.CreateSpace) -> None:
        visit.about(message.name)
        require(visit.user, Right.CREATE_SPACES)
        self._check_free(message.name)
        if len(self.database.query("SELECT 1 FROM spaces WHERE founder = ?", visit.name)) > MAX_SPACES_PER_USER:
            raise InputError(f"A user may create {MAX_SPACES_PER_USER:,} spaces.")
        self._found(message.name, message.kind, visit.name)
        for user in message.members:
            self._admit(visit, message.name, user)

    def _admit(self, visit: Visit, space: str, user: str) -> None:
        visit.concerns.add(self.catalogue.active_user(user).name)
        if self.database.insert("members", "IGNORE", space=space, user=user):
            self.inboxes.notify(user, visit.name, space, f"{visit.name} made you a member of {space}.")

    @records("add a member")
    def set_member(self, visit: Visit, message: catalogue.SetMember) -> None:
        visit.about(f"{message.user} in {message.space}")
        visit.action = visit.action if message.on else "remove a member"
        space = self.catalogue.own_space(visit.name, message.space)
        visit.concerns.update(space.members)
        if space.kind == "personal":
            raise NotPermittedError("A personal space has no other members. Use `warifu data share`.")
        # Once the founder has gone, the members decide.
        if space.founder in set(space.members) - {visit.name} and (message.on or message.user != visit.name):
            raise NotPermittedError(f"Only {space.founder} chooses the members of {space.name}.")
        if message.on:
            self._admit(visit, space.name, message.user)
            for member in set(space.members) - {message.user}:
                self.inboxes.notify(member, visit.name, space.name, f"{message.user} is now a member of {space.name}.")
        elif message.user in space.members:
            self.leave(message.user, space.name)
            self.office.consents.end_lost_access(f"{message.user} is no longer a member of {space.name}.")
        else:
            raise InputError(f"{message.user[:64]!r} is no member of {space.name}.")

    @answers("list spaces")
    def list_spaces(self, visit: Visit, message: catalogue.ListSpaces) -> catalogue.SpaceList:
        names = self.database.column("SELECT space FROM members WHERE user = ? ORDER BY space", visit.name)
        return catalogue.SpaceList(spaces=tuple(filter(None, map(self.catalogue.space, names))))
