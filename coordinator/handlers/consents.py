"""Requests to read a job that awaits consent, and to give, list and revoke standing grants."""

from ...party.keys import Keyring
from ...schemas.consent import ConsentRequest, Grant, GrantList, ListGrants, Revoke, ShowRequest, Terms
from ...schemas.errors import InputError
from ...schemas.people import Ordered
from ...schemas.wording import action, phrase
from ..lifecycle.consents import ConsentSettler
from ..orders.checking import checked_order
from ..stores.consents import ConsentStore
from ..stores.inboxes import InboxStore
from ..stores.items import ItemStore
from ..stores.jobs import JobStore
from ..stores.orders import OrderStore
from ..stores.users import UserStore
from .routing import UserRequest, recorded, repeatable


class ConsentHandler:
    """Serves the owners of secret tables. Their answer about one job goes to `InboxHandler`."""

    def __init__(
        self,
        keyring: Keyring,
        consents: ConsentStore,
        items: ItemStore,
        users: UserStore,
        inboxes: InboxStore,
        jobs: JobStore,
        orders: OrderStore,
        settler: ConsentSettler,
    ) -> None:
        self._keyring = keyring
        self._consents = consents
        self._items = items
        self._users = users
        self._inboxes = inboxes
        self._jobs = jobs
        self._orders = orders
        self._settler = settler

    @repeatable("show a request")
    def show_request(self, request: UserRequest, message: ShowRequest) -> ConsentRequest:
        """Return the signed job behind a request for consent, with what the owner needs to check it."""
        owner = request.user.name
        entry, job_id = self._inboxes.get(owner, message.id)
        if entry.kind != "consent":
            raise InputError("That entry is no request for consent.")
        return ConsentRequest(
            job=self._jobs.signed_job(job_id),
            submitter=self._users.active(entry.sender),
        )

    @recorded("grant")
    def grant(self, request: UserRequest, message: Grant) -> None:
        """Record a standing grant, tell its holder, and queue the waiting jobs that it covers."""
        owner = request.user.name
        grant = self._settler.add(owner, message.consent)
        if not isinstance(grant.scope, Terms):
            raise InputError("A standing grant needs terms.")
        table = self._items.secret_table(owner, grant.table)
        assert table is not None, "the settler has checked that it is the owner's"
        holder = self._users.active(grant.user).name
        request.log_as(f"{table.path} to {holder}, as {grant.id}", holder)
        news = phrase(
            "{} lets you train on {} without asking. {} has the terms.", owner, table.path, action("grant list")
        )
        self._inboxes.notify(holder, owner, table.path, news)
        self._settler.settle_jobs_on(grant.table)

    @recorded("revoke")
    def revoke(self, request: UserRequest, message: Revoke) -> Ordered:
        """Revoke a grant, here and at the workers, and stop the jobs that run under it."""
        owner = request.user.name
        grant_id = checked_order(self._keyring, message.order, owner, "revoke").subject
        request.log_as(f"grant {grant_id}")
        holder = self._settler.revoke(owner, grant_id)
        request.concerns.add(holder)
        self._orders.add(message.order)
        self._settler.stop_jobs_revoked_by(owner)
        return Ordered()

    @repeatable("list grants")
    def list_grants(self, request: UserRequest, message: ListGrants) -> GrantList:
        return GrantList(grants=self._consents.grants(request.user.name, message.one_job_too))
