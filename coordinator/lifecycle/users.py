"""The life of a user: enrolled, perhaps restored after a backup, and removed."""

import time

from ...party.keys import Keyring
from ...party.roster import removed_error
from ...schemas.cluster import ADMIN
from ...schemas.errors import NotPermittedError
from ...schemas.people import Credential, Order
from ...schemas.wire import Signed
from ..stores.audit import AuditLog
from ..stores.inboxes import InboxStore
from ..stores.items import ItemStore
from ..stores.jobs import JobStore
from ..stores.orders import OrderStore
from ..stores.spaces import SpaceStore
from ..stores.users import UserStore
from ..transactions import Transactions
from .consents import ConsentSettler
from .items import ItemLifecycle
from .jobs import JobLifecycle


class UserLifecycle:
    """Lets users in and removes them, and keeps the keyring in step."""

    def __init__(
        self,
        transactions: Transactions,
        keyring: Keyring,
        users: UserStore,
        spaces: SpaceStore,
        items: ItemStore,
        inboxes: InboxStore,
        jobs: JobStore,
        orders: OrderStore,
        audit: AuditLog,
        job_lifecycle: JobLifecycle,
        item_lifecycle: ItemLifecycle,
        settler: ConsentSettler,
    ) -> None:
        self._transactions = transactions
        self._keyring = keyring
        self._users = users
        self._spaces = spaces
        self._items = items
        self._inboxes = inboxes
        self._jobs = jobs
        self._orders = orders
        self._audit = audit
        self._job_lifecycle = job_lifecycle
        self._item_lifecycle = item_lifecycle
        self._settler = settler

    def load(self) -> None:
        """Give the keyring the keys of every user who has joined. A new cluster gets its admin first."""
        with self._transactions.transaction():
            self._users.add_admin()
            self._spaces.create_personal(ADMIN)
        for user in self._users.all():
            if user.credential:
                self._keyring.admit(self._keyring.credential_holder(user.credential))

    def enrol(self, credential: Signed) -> None:
        """Let in a newcomer who presents a credential. Presenting the same one again changes nothing."""
        newcomer = self._keyring.credential_holder(credential)
        name = newcomer.name
        with self._transactions.transaction():
            known = self._users.get(name)
            if known and known.state == "removed":
                raise removed_error(name).concerning(name)
            if known is None or known.credential != credential:
                self._check_invitation(name, Credential.unpack(credential.content).invitation)
                self._users.activate(name, credential)
                self._orders.add(self._keyring.sign(Order(action="enrol", subject=name, credential=credential)))
                self._audit.write(name, "join", name, [name])
        self._keyring.admit(newcomer)

    def _check_invitation(self, name: str, invitation: Signed) -> None:
        """Refuse an invitation that is used, replaced or expired."""
        if not self._users.is_invited_by(name, invitation):
            fault = "has been used, or replaced by a newer one"
        elif time.time() > self._keyring.invitation(invitation).expires_at:
            fault = "has expired"
        else:
            return
        error = NotPermittedError(f"The invitation for {name} {fault}.", remedy="Ask the admin for another.")
        raise error.concerning(name)

    def restore(self, credential: Signed) -> None:
        """Let in again a user who joined after the backup that the coordinator was restored from."""
        user = self._keyring.credential_holder(credential)
        self._keyring.admit(user)
        self._users.restore(user, credential)
        self._spaces.create_personal(user.name)

    def remove(self, name: str, purge: bool) -> None:
        """Remove a user, and end their jobs and those on their tables. With `purge`, delete their items too."""
        self._users.mark_removed(name)
        for job_id in self._jobs.open_jobs_of(name):
            self._job_lifecycle.refuse(job_id, f"{name} was removed.")
        for space in self._spaces.names_joined_by(name):
            self._item_lifecycle.leave_space(name, space)
        if purge:
            for item in self._items.owned_by(name):
                self._item_lifecycle.delete(item, ADMIN, erase_order=None, offers_copies=True)
        self._inboxes.forget_user(name)
        self._settler.stop_jobs_without_access(f"{name}, who owns one of its tables, was removed.")
