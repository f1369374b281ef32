"""Finds the item that a request names, and shows a user only what they may know of it."""

from ...schemas.catalogue import Item, split_path
from ...schemas.errors import InputError, NotPermittedError
from ...schemas.wording import action, phrase
from ..rights import Access
from ..stores.items import ItemStore, StoredItem
from ..stores.spaces import SpaceStore
from .routing import UserRequest


class ItemLookup:
    """The checks that every handler of items makes in the same way."""

    def __init__(self, items: ItemStore, spaces: SpaceStore) -> None:
        self._items = items
        self._spaces = spaces

    def find(self, request: UserRequest, typed_path: str, needs: Access = Access.VIEW) -> StoredItem:
        """Return the item at a path, or refuse unless the user has this access to it.

        To an outsider, an item that exists looks like one that does not.
        """
        user = request.user.name
        request.log_as(typed_path)
        space, name = split_path(typed_path)
        path = f"{space}/{name}"
        item = self._items.at_path(user, path)
        if item:
            request.log_as(path, item.owner)
        if item is None or item.access is Access.NONE:
            error_type = InputError if self._spaces.is_member(space, user) else NotPermittedError
            raise error_type(
                f"{user} has access to no item {path}.", remedy=phrase("{} shows the items.", action("data list"))
            )
        if item.access < needs:
            raise NotPermittedError(f"{user} may not {request.action} {path}.", remedy=f"Ask its owner, {item.owner}.")
        return item

    def describe(self, item: StoredItem) -> Item:
        """Return an item as the user for whom it was looked up may see it."""
        is_own = item.access is Access.OWN
        return Item(
            id=item.id,
            path=item.path,
            owner=item.owner,
            secret=item.secret,
            size=item.size,
            checksum=item.checksum if is_own or not item.secret else b"",
            added_at=item.added_at,
            published=item.published,
            confirmed=item.confirmed,
            shared_with=tuple(self._items.invited_users(item.id)) if is_own else (),
        )


def log_download(request: UserRequest, item: StoredItem) -> None:
    """Name an item that was asked for by its id in the log, without telling an outsider its path."""
    subject = item.id if item.access is Access.NONE else item.path
    request.log_as(subject, item.owner)
