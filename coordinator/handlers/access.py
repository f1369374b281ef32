"""Seeing, reading and sharing items."""

import itertools
import time

import numpy as np

from ...learning.federated.suggestions import FIRST_WEIGHTS, rank
from ...schemas import catalogue
from ...schemas.catalogue import ItemList, ItemView, Part, parts_of
from ...schemas.errors import InputError, NotPermittedError
from ...schemas.federation import SUGGEST
from ...schemas.people import Ordered
from ..office import Desk
from ..rights import Access, Right, require
from ..stores.catalogue import Found
from .routing import Visit, answers, records

_ITEMS_A_PAGE = 2000


class AccessDesk(Desk):
    @answers("list")
    def list_items(self, visit: Visit, message: catalogue.ListItems) -> ItemList:
        page = list(itertools.islice(self.catalogue.visible(visit.name, message.after, message.size), _ITEMS_A_PAGE))
        return ItemList(items=tuple(map(self.catalogue.item, page)), more=len(page) == _ITEMS_A_PAGE)

    @answers("suggest")
    def suggest(self, visit: Visit, message: catalogue.Suggest) -> ItemList:
        history = self.database.query("SELECT path, at FROM accesses WHERE user = ? ORDER BY at", visit.name)
        newest_first = sorted(self.catalogue.visible(visit.name), key=lambda found: -found["added_at"])
        visible = {found["path"]: found for found in newest_first}
        learned = self.database.column("SELECT weights FROM learned WHERE task = ?", SUGGEST)
        weights = np.frombuffer(learned[0]) if learned else FIRST_WEIGHTS
        paths = rank(list(visible), [(path, at) for path, at in history], time.time(), weights)[: message.count]
        return ItemList(items=tuple(self.catalogue.item(visible[path]) for path in paths))

    def _view(self, visit: Visit, found: Found) -> ItemView:
        cards = self.database.column("SELECT sealed FROM cards WHERE item = ? AND user = ?", found["id"], visit.name)
        return ItemView(
            item=self.catalogue.item(found),
            owner=self.catalogue.users(found["owner"])[0],
            table=self.office.shelf.signed(found["id"]) if found["secret"] else None,
            card=next(iter(cards), None),
        )

    @answers("show")
    def show(self, visit: Visit, message: catalogue.ShowItem) -> ItemView:
        with self.database.transaction():
            return self._view(visit, self.catalogue.find(visit, message.path))

    @records("get")
    def fetch(self, visit: Visit, message: catalogue.FetchItem) -> ItemView:
        found = self.catalogue.find(visit, message.path)
        if found["secret"] and found.access < Access.OWN:
            raise NotPermittedError(
                f"{found['path']} is a secret table, which only {found['owner']} can get back. "
                "You can ask to train on it."
            )
        self.catalogue.note_access(visit.name, found["path"])
        return self._view(visit, found).replace(card=None)

    @answers("get")
    def part(self, visit: Visit, message: catalogue.GetPart) -> Part:
        for found in self.catalogue.where(visit.name, "NOT secret AND id = ?2", message.item):
            visit.about(found["path"] if found.access else message.item, found["owner"])
            if found.access and message.index < parts_of(found["size"]):
                return Part(data=self.office.repository.part(found["content"], message.index))
        raise NotPermittedError("The file has been deleted or replaced, or you have no access to it.")

    @records("ask for columns")
    def ask_for_columns(self, visit: Visit, message: catalogue.AskForColumns) -> None:
        found = self.catalogue.find(visit, message.path)
        require(visit.user, Right.ASK_TO_TRAIN)
        if not self.database.first("SELECT 1 FROM inbox WHERE about = ? AND sender = ?", found["id"], visit.name):
            text = f"{visit.name} asks to see the columns of {found['path']}, to prepare a job. Approving shares it."
            self.inboxes.post(found["owner"], "columns", visit.name, found["path"], text, found["id"])

    @records("share")
    def share(self, visit: Visit, message: catalogue.ShareItem) -> None:
        found, user = (
            self.catalogue.find(visit, message.path, Access.OWN),
            self.catalogue.active_user(message.user).name,
        )
        visit.about(f"{found['path']} with {user}", user)
        if found["id"] != message.id:
            raise InputError(f"{found['path']} has just been replaced, so it was not shared.")
        if user == visit.name:
            raise InputError(f"{found['path']} is your own.")
        if message.card:
            self.database.insert("cards", "REPLACE", item=found["id"], user=user, sealed=message.card)
        self.database.query("DELETE FROM inbox WHERE about = ? AND kind = 'columns' AND sender = ?", found["id"], user)
        if self.database.insert("shares", "IGNORE", item=found["id"], user=user):
            may = "ask to train on it" if found["secret"] else "read it"
            self.inboxes.notify(user, visit.name, found["path"], f"{visit.name} shared {found['path']}. You can {may}.")

    @records("unshare")
    def unshare(self, visit: Visit, message: catalogue.UnshareItem) -> Ordered | None:
        found = self.catalogue.find(visit, message.path, Access.OWN)
        visit.about(f"{found['path']} with {message.user}")
        if not self.catalogue.users(message.user):
            raise InputError(
                f"There is no user {message.user[:64]!r}. `warifu data list` shows whom an item is shared with."
            )
        if self.database.query("DELETE FROM shares WHERE item = ? AND user = ? RETURNING 1", found["id"], message.user):
            visit.concerns.add(message.user)
        for order in message.revocations:
            self.office.consents.revoke(visit.name, self.journal.checked(order, visit.name, "revoke").subject)
            self.journal.add(order)
        self.office.consents.end_lost_access(f"{visit.name} no longer shares {found['path']}.")
        return Ordered() if found["secret"] else None

    @records("publish")
    def publish(self, visit: Visit, message: catalogue.Publish) -> None:
        self._set(visit, self.catalogue.find(visit, message.path, Access.OWN), "published", message.on)

    @records("confirm")
    def confirm(self, visit: Visit, message: catalogue.Confirm) -> None:
        found = self.catalogue.find(visit, message.path, Access.MANAGE)
        if found["kind"] != "project":
            raise InputError("Only a project's items are confirmed. Use `warifu data publish` for others.")
        self._set(visit, found, "confirmed", message.on)

    def _set(self, visit: Visit, found: Found, flag: str, on: bool) -> None:
        if on:
            require(visit.user, Right.MAKE_PUBLIC)
        else:
            visit.action = f"un{visit.action}"
        self.database.query(f"UPDATE items SET {flag} = ? WHERE id = ?", on, found["id"])
        self.inboxes.notify(
            found["owner"], visit.name, found["path"], f"{visit.name} {visit.action}ed {found['path']}."
        )
        self.office.consents.end_lost_access(f"{found['path']} is no longer {flag}.")
