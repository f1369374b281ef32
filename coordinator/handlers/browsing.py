"""Requests to list, suggest and show items, and to begin a download."""

import itertools
import time

from ...learning.federated.suggestions import rank
from ...schemas.catalogue import FetchItem, ItemList, ItemView, ListItems, ShowItem, Suggest
from ...schemas.errors import NotPermittedError
from ..rights import Access
from ..stores.items import ItemStore, StoredItem
from ..stores.tables import TableStore
from ..stores.usage import UsageStore
from ..stores.users import UserStore
from ..transactions import Transactions
from .lookup import ItemLookup
from .routing import UserRequest, recorded, repeatable

_ITEMS_PER_PAGE = 2000


class BrowsingHandler:
    """Shows users the items that they have access to."""

    def __init__(
        self,
        transactions: Transactions,
        lookup: ItemLookup,
        items: ItemStore,
        users: UserStore,
        tables: TableStore,
        usage: UsageStore,
    ) -> None:
        self._transactions = transactions
        self._lookup = lookup
        self._items = items
        self._users = users
        self._tables = tables
        self._usage = usage

    @repeatable("list")
    def list_items(self, request: UserRequest, message: ListItems) -> ItemList:
        """Return one page of the items that the user may see."""
        visible = self._items.visible(request.user.name, message.after, message.size)
        page = tuple(self._lookup.describe(item) for item in itertools.islice(visible, _ITEMS_PER_PAGE))
        return ItemList(items=page, more=len(page) == _ITEMS_PER_PAGE)

    @repeatable("suggest")
    def suggest(self, request: UserRequest, message: Suggest) -> ItemList:
        """Return the items that the user is likeliest to want next. Among equals, the newest comes first."""
        user = request.user.name
        newest_first = sorted(self._items.visible(user), key=lambda item: -item.added_at)
        by_path = {item.path: item for item in newest_first}
        ranked = rank(list(by_path), self._usage.history(user), time.time(), self._usage.suggestion_weights())
        return ItemList(items=tuple(self._lookup.describe(by_path[path]) for path in ranked[: message.count]))

    @repeatable("show")
    def show(self, request: UserRequest, message: ShowItem) -> ItemView:
        """Return an item, with a secret table's columns if its owner has sealed them to the user."""
        with self._transactions.transaction():
            item = self._lookup.find(request, message.path)
            return self._view(item, self._items.card(item.id, request.user.name))

    @recorded("get")
    def fetch(self, request: UserRequest, message: FetchItem) -> ItemView:
        """Log the start of a download, and return what the client needs for it."""
        item = self._lookup.find(request, message.path)
        if item.secret and item.access < Access.OWN:
            raise NotPermittedError(
                f"{item.path} is a secret table, which only {item.owner} can get back.",
                remedy="You can ask to train on it.",
            )
        self._usage.note_use(request.user.name, item.path)
        return self._view(item, card=None)

    def _view(self, item: StoredItem, card: bytes | None) -> ItemView:
        owner = self._users.get(item.owner)
        assert owner is not None, "users are never deleted"
        table = self._tables.signed(item.id) if item.secret else None
        return ItemView(item=self._lookup.describe(item), owner=owner, table=table, card=card)
