"""Requests to add and to delete items, and previews of what either would meet."""

from collections.abc import Iterable
from typing import NamedTuple

from ...party.keys import Keyring
from ...schemas.catalogue import (
    Added,
    AddItem,
    ChangePreview,
    DeleteItem,
    PreviewAddition,
    PreviewDeletion,
    Space,
    split_path,
)
from ...schemas.errors import InputError, NotPermittedError
from ...schemas.jobs import Table
from ...schemas.people import Ordered, User
from ...schemas.wording import phrase
from ..lifecycle.items import ItemLifecycle, passes_on_access
from ..orders.checking import checked_order
from ..rights import Access, Right, require
from ..stores.files import FileStore
from ..stores.inboxes import InboxStore
from ..stores.items import ItemStore, Proposal, StoredItem
from ..stores.spaces import SpaceStore
from ..stores.tables import TableStore
from ..stores.usage import UsageStore
from ..stores.users import UserStore
from .lookup import ItemLookup
from .routing import UserRequest, recorded, repeatable


class _Destination(NamedTuple):
    """Where a new item is to go, and what is there now."""

    path: str
    space: Space
    existing: StoredItem | None


class ChangeHandler:
    """Checks additions and deletions, and asks the members whose agreement an addition needs."""

    def __init__(
        self,
        keyring: Keyring,
        lookup: ItemLookup,
        items: ItemStore,
        spaces: SpaceStore,
        users: UserStore,
        inboxes: InboxStore,
        files: FileStore,
        tables: TableStore,
        usage: UsageStore,
        item_lifecycle: ItemLifecycle,
    ) -> None:
        self._keyring = keyring
        self._lookup = lookup
        self._items = items
        self._spaces = spaces
        self._users = users
        self._inboxes = inboxes
        self._files = files
        self._tables = tables
        self._usage = usage
        self._item_lifecycle = item_lifecycle

    # Adding.

    @repeatable("add")
    def preview_addition(self, request: UserRequest, message: PreviewAddition) -> ChangePreview:
        """Return what a new item would replace, and who else would have access to it."""
        user = request.user.name
        path, space, existing = self._destination(request, message.path, message.secret)
        readers = list(space.members)
        if existing and passes_on_access(existing, user, message.secret):
            readers += self._items.invited_users(existing.id)
        return ChangePreview(
            path=path,
            existing=self._lookup.describe(existing) if existing else None,
            others=self._other_active_users(user, readers),
            approved=self._spaces.has_approval(user, "replace-duplicates", space.name),
        )

    @recorded("add")
    def add(self, request: UserRequest, message: AddItem) -> Added:
        """Propose a finished upload as an item. It is placed at once if nobody needs to be asked."""
        user = request.user.name
        destination = self._destination(request, message.path, secret=message.keep is not None)
        proposal = self._checked_proposal(user, message, destination)
        if proposal.secret:
            size = self._claim_table(proposal)
        else:
            size = self._files.finish_upload(user, message.id, message.checksum)
        self._items.propose(proposal, size, message.checksum, message.cards)

        approvers = self._approvers(user, destination)
        self._ask_approvers(approvers, proposal, size, destination.existing)
        if approvers:
            request.action = "propose"
        elif destination.existing:
            request.action = "replace"
        self._usage.note_use(user, proposal.path)
        self._item_lifecycle.settle(proposal.id)
        return Added(waiting=approvers)

    def _destination(self, request: UserRequest, typed_path: str, secret: bool) -> _Destination:
        """Return the place that a path names, or refuse unless the user may add such an item there."""
        user = request.user.name
        request.log_as(typed_path)
        space_name, name = split_path(typed_path)
        path = f"{space_name}/{name}"
        request.log_as(path)
        named_space = self._spaces.get(space_name)
        if named_space:  # its founder learns of an outsider's try too
            request.concerns.add(named_space.founder)
        space = self._spaces.get_as_member(user, space_name)
        if secret:
            require(request.user, Right.STORE_TABLES)
        existing = self._items.at_path(user, path)
        if existing:
            request.concerns.add(existing.owner)
            if existing.secret and existing.access < Access.OWN:
                raise NotPermittedError(f"{path} is a secret table of {existing.owner}.", remedy="Choose another name.")
        return _Destination(path, space, existing)

    def _checked_proposal(self, user: str, message: AddItem, destination: _Destination) -> Proposal:
        """Return the proposal that a request makes, or refuse unless it names and may erase what it replaces."""
        path, space, existing = destination
        if existing and existing.id != message.replaces:
            raise InputError(
                f"{path} exists, or has just changed.",
                field="replace",
                remedy=phrase("Add it again with {replace}, or choose another name."),
            )
        erase_order = None
        if existing and existing.secret:
            checked_order(self._keyring, message.erase, user, "erase", subject=existing.id)
            erase_order = message.erase
        if self._items.exists(message.id):
            raise InputError("That upload is an item already.")
        return Proposal(
            id=message.id,
            path=path,
            space=space.name,
            owner=user,
            secret=message.keep is not None,
            replaces=message.replaces,
            keep_order=message.keep,
            erase_order=erase_order,
            offers_copies=_offers_copies(message.copies, existing),
        )

    def _claim_table(self, proposal: Proposal) -> int:
        """Make an uploaded table a lasting one, and return the size of the file that it came from."""
        checked_order(self._keyring, proposal.keep_order, proposal.owner, "keep", subject=proposal.id)
        table = Table.unpack(self._tables.touch(proposal.id, proposal.owner).content)
        if table.path != proposal.path:
            raise InputError("The table was uploaded under another name.")
        self._tables.set_temporary(table.id, False)
        return table.file_bytes

    def _approvers(self, user: str, destination: _Destination) -> tuple[str, ...]:
        """Return who must agree to an addition. Only a shared space needs that.

        The owner of an item that would be replaced is always asked, even if they have left the space or have given
        a standing approval.
        """
        _, space, existing = destination
        if space.kind != "shared":
            return ()
        replaced_owners = [existing.owner] if existing else []
        others = self._other_active_users(user, [*space.members, *replaced_owners])
        return tuple(
            other.name
            for other in others
            if other.name in replaced_owners
            or not self._spaces.has_approval(other.name, "accept-additions", space.name)
        )

    def _ask_approvers(
        self, approvers: Iterable[str], proposal: Proposal, size: int, existing: StoredItem | None
    ) -> None:
        details = f"{size:,} bytes, secret" if proposal.secret else f"{size:,} bytes"
        instead = f", in place of the one that {existing.owner} added" if existing else ""
        text = f"{proposal.owner} asks to add {proposal.path} ({details}){instead}."
        for approver in approvers:
            self._inboxes.post(
                approver, "addition", sender=proposal.owner, subject=proposal.path, text=text, about=proposal.id
            )

    # Deleting.

    @repeatable("delete")
    def preview_deletion(self, request: UserRequest, message: PreviewDeletion) -> ChangePreview:
        """Return an item that the user may delete, and who else would lose it."""
        item = self._lookup.find(request, message.path, Access.MANAGE)
        readers = self._other_active_users(request.user.name, self._items.readers(item))
        return ChangePreview(
            path=item.path,
            existing=self._lookup.describe(item),
            others=tuple(reader.replace(credential=None) for reader in readers),
        )

    @recorded("delete")
    def delete(self, request: UserRequest, message: DeleteItem) -> Ordered | None:
        """Delete an item, if it is still the one that the user saw."""
        user = request.user.name
        item = self._lookup.find(request, message.path, Access.MANAGE)
        if item.id != message.id:
            raise InputError(f"{item.path} has just been replaced, so it was not deleted.")
        if item.secret:
            checked_order(self._keyring, message.erase, user, "erase", subject=item.id)
        self._item_lifecycle.delete(item, user, message.erase, _offers_copies(message.copies, item))
        return Ordered() if item.secret else None

    def _other_active_users(self, user: str, names: Iterable[str]) -> tuple[User, ...]:
        """Return the active users among these, apart from `user`, by name."""
        others = (self._users.get(name) for name in sorted(set(names) - {user}))
        return tuple(other for other in others if other and other.state == "active")


def _offers_copies(wanted: bool, item: StoredItem | None) -> bool:
    """Return whether an item's readers may keep a copy. A member cannot deny its owner that chance."""
    return wanted or (item is not None and item.access < Access.OWN)
