"""Adding and deleting items."""

import time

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
from ...schemas.wire import pack
from ..rights import Access, Right, require
from ..stores.catalogue import Found
from ..stores.items import Items
from .routing import Visit, answers, records


class ChangeDesk(Items):
    def _place(self, visit: Visit, path: str, secret: bool) -> tuple[str, Space, Found | None]:
        """The path, its space and what is there now, if the user may add there."""
        visit.about(path)
        name, rest = split_path(path)
        visit.about(path := f"{name}/{rest}", *([space.founder] if (space := self.catalogue.space(name)) else []))
        space = self.catalogue.own_space(visit.name, name)
        if secret:
            require(visit.user, Right.STORE_TABLES)
        if existing := self.catalogue.at(visit.name, path):
            visit.concerns.add(existing["owner"])
            if existing["secret"] and existing.access < Access.OWN:
                raise NotPermittedError(f"{path} is a secret table of {existing['owner']}. Choose another name.")
        return path, space, existing

    def _others(self, visit: Visit, names: list[str]) -> tuple[User, ...]:
        users = [user for name in sorted(set(names) - {visit.name}) for user in self.catalogue.users(name)]
        return tuple(user for user in users if user.state == "active")

    @answers("add")
    def plan_addition(self, visit: Visit, message: PreviewAddition) -> ChangePreview:
        path, space, existing = self._place(visit, message.path, message.secret)
        inherits = existing and (existing["owner"], existing["secret"]) == (visit.name, message.secret)
        shared = self.catalogue.shared_with(existing["id"]) if existing and inherits else []
        return ChangePreview(
            path=path,
            existing=self.catalogue.item(existing) if existing else None,
            others=self._others(visit, [*space.members, *shared]),
            approved=self.catalogue.approves(visit.name, "replace-duplicates", space.name),
        )

    @records("add")
    def add(self, visit: Visit, message: AddItem) -> Added:
        secret = message.keep is not None
        path, space, existing = self._place(visit, message.path, secret)
        if existing and existing["id"] != message.replaces:
            raise InputError(
                f"{path} exists, or has just changed. Add it again with --replace, or choose another name."
            )
        erase = message.erase if existing and existing["secret"] else None
        if existing and existing["secret"]:
            self.journal.checked(erase, visit.name, "erase", subject=existing["id"])
        if self.database.first("SELECT 1 FROM items WHERE id = ?", message.id):
            raise InputError("That upload is an item already.")
        size = (
            self._claim_table(visit, message, path)
            if secret
            else self.office.repository.finish(visit.name, message.id, message.checksum)
        )
        orders = [order and order.model_dump() for order in (message.keep, erase)]
        self.database.insert(
            "items", id=message.id, path=path, space=space.name, owner=visit.name, secret=secret, content=message.id,
            size=size, checksum=message.checksum, added_at=time.time(), pending=True, replaces=message.replaces,
            orders=pack([*orders, message.copies or bool(existing and existing.access < Access.OWN)]),

        )  # fmt: skip
        for user, card in message.cards.items():
            self.database.insert("cards", item=message.id, user=user, sealed=card)
        asked = self._ask_members(visit, space, message.id, existing, f"{path} ({size:,} bytes{', secret' * secret})")
        visit.action = "propose" if asked else "replace" if existing else "add"
        self.catalogue.note_access(visit.name, path)
        self.settle(message.id)
        return Added(waiting=asked)

    def _claim_table(self, visit: Visit, message: AddItem, path: str) -> int:
        self.journal.checked(message.keep, visit.name, "keep", subject=message.id)
        table = Table.unpack(self.office.shelf.touch(message.id, visit.name).content)
        if table.path != path:
            raise InputError("The table was uploaded under another name.")
        self.office.shelf.set_temporary(table.id, False)
        return table.file_bytes

    def _ask_members(self, visit: Visit, space: Space, item: str, existing: Found | None, what: str) -> tuple[str, ...]:
        """A standing approval covers additions, but not the replacement of one's own item."""
        owners = [existing["owner"]] if existing else []  # who may have left the space
        others = (
            [user.name for user in self._others(visit, [*space.members, *owners])] if space.kind == "shared" else []
        )
        asked = tuple(
            user
            for user in others
            if (existing and existing["owner"] == user)
            or not self.catalogue.approves(user, "accept-additions", space.name)
        )
        instead = f", in place of the one that {existing['owner']} added" if existing else ""
        for user in asked:
            self.inboxes.post(
                user, "addition", visit.name, visit.subject, f"{visit.name} asks to add {what}{instead}.", item
            )
        return asked

    @answers("delete")
    def plan_deletion(self, visit: Visit, message: PreviewDeletion) -> ChangePreview:
        found = self.catalogue.find(visit, message.path, Access.MANAGE)
        return ChangePreview(
            path=found["path"],
            existing=self.catalogue.item(found),
            others=tuple(
                user.replace(credential=None) for user in self._others(visit, self.catalogue.with_access(found))
            ),
        )

    @records("delete")
    def delete_item(self, visit: Visit, message: DeleteItem) -> Ordered | None:
        found = self.catalogue.find(visit, message.path, Access.MANAGE)
        if found["id"] != message.id:
            raise InputError(f"{found['path']} has just been replaced, so it was not deleted.")
        if found["secret"]:
            self.journal.checked(message.erase, visit.name, "erase", subject=found["id"])
        # A member cannot take away the owner's chance to keep their own file.
        self.delete(found, visit.name, message.erase, message.copies or found.access < Access.OWN)
        return Ordered() if found["secret"] else None
