"""Requests that change who has access to an item."""

from ...party.keys import Keyring
from ...schemas.catalogue import AskForColumns, Confirm, GiveAccess, Publish, TakeAccess
from ...schemas.errors import InputError
from ...schemas.people import Ordered
from ...schemas.wording import action, phrase
from ..lifecycle.consents import ConsentSettler
from ..lifecycle.withdrawals import Withdrawals
from ..orders.checking import checked_order
from ..rights import Access, Right, require
from ..stores.inboxes import InboxStore
from ..stores.items import ItemStore, StoredItem
from ..stores.orders import OrderStore
from ..stores.users import UserStore
from .lookup import ItemLookup
from .routing import UserRequest, recorded


class AccessHandler:
    """Gives and takes away access to items, for one user or for all."""

    def __init__(
        self,
        keyring: Keyring,
        lookup: ItemLookup,
        items: ItemStore,
        users: UserStore,
        inboxes: InboxStore,
        orders: OrderStore,
        settler: ConsentSettler,
        withdrawals: Withdrawals,
    ) -> None:
        self._keyring = keyring
        self._lookup = lookup
        self._items = items
        self._users = users
        self._inboxes = inboxes
        self._orders = orders
        self._settler = settler
        self._withdrawals = withdrawals

    @recorded("ask for columns")
    def ask_for_columns(self, request: UserRequest, message: AskForColumns) -> None:
        """Ask a table's owner to seal its columns to the user, unless they have been asked already."""
        user = request.user.name
        item = self._lookup.find(request, message.path)
        require(request.user, Right.ASK_TO_TRAIN)
        if not self._inboxes.has_asked(user, item.id):
            text = f"{user} asks to see the columns of {item.path}, to prepare a job. Approving shares it."
            self._inboxes.post(item.owner, "columns", sender=user, subject=item.path, text=text, about=item.id)

    @recorded("share")
    def give_access(self, request: UserRequest, message: GiveAccess) -> None:
        """Give one user access to an item. That also answers their request to see its columns."""
        owner = request.user.name
        item = self._lookup.find(request, message.path, Access.OWN)
        reader = self._users.active(message.user).name
        request.log_as(f"{item.path} with {reader}", reader)
        if item.id != message.id:
            raise InputError(f"{item.path} has just been replaced, so it was not shared.")
        if reader == owner:
            raise InputError(f"{item.path} is your own.")
        if message.card:
            self._items.set_card(item.id, reader, message.card)
        self._inboxes.withdraw_sent_by(reader, item.id, "columns")
        if self._items.give_access(item.id, reader):
            use = "ask to train on it" if item.secret else "read it"
            self._inboxes.notify(reader, owner, item.path, f"{owner} shared {item.path}. You can {use}.")

    @recorded("unshare")
    def take_access(self, request: UserRequest, message: TakeAccess) -> Ordered | None:
        """Take away one user's access to an item, revoke their consents, and stop the jobs that needed either."""
        owner = request.user.name
        item = self._lookup.find(request, message.path, Access.OWN)
        request.log_as(f"{item.path} with {message.user}")
        if self._users.get(message.user) is None:
            raise InputError(
                f"There is no user {message.user[:64]!r}.",
                remedy=phrase("{} shows whom an item is shared with.", action("data list")),
            )
        if self._items.take_access(item.id, message.user):
            request.concerns.add(message.user)
            self._withdrawals.record("unshare", item.id, message.user)
        for signed in message.revocations:
            order = checked_order(self._keyring, signed, owner, "revoke")
            self._settler.revoke(owner, order.subject)
            self._orders.add(signed)
        self._settler.stop_jobs_without_access(f"{owner} no longer shares {item.path}.")
        return Ordered() if item.secret else None

    @recorded("publish")
    def publish(self, request: UserRequest, message: Publish) -> None:
        """Let every user see an item, or end that."""
        item = self._lookup.find(request, message.path, Access.OWN)
        if message.on:
            require(request.user, Right.MAKE_PUBLIC)
        else:
            request.action = "unpublish"
            self._withdrawals.record("unpublish", item.id)
        self._items.set_published(item.id, message.on)
        self._notify_owner(request, item)
        self._settler.stop_jobs_without_access(f"{item.path} is no longer published.")

    @recorded("confirm")
    def confirm(self, request: UserRequest, message: Confirm) -> None:
        """Let users outside a project see one of its items, or end that."""
        item = self._lookup.find(request, message.path, Access.MANAGE)
        if item.space_kind != "project":
            raise InputError(
                "Only a project's items are confirmed.", remedy=phrase("Use {} for others.", action("data publish"))
            )
        if message.on:
            require(request.user, Right.MAKE_PUBLIC)
        else:
            request.action = "unconfirm"
            self._withdrawals.record("unconfirm", item.id)
        self._items.set_confirmed(item.id, message.on)
        self._notify_owner(request, item)
        self._settler.stop_jobs_without_access(f"{item.path} is no longer confirmed.")

    def _notify_owner(self, request: UserRequest, item: StoredItem) -> None:
        actor = request.user.name
        self._inboxes.notify(item.owner, actor, item.path, f"{actor} {request.action}ed {item.path}.")
