"""`client.data`: the catalogue of repository files and secret tables."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..learning.training.folds import cell_bound
from ..party import contexts
from ..party.keys import digest, new_id
from ..schemas import catalogue, consent, control
from ..schemas.catalogue import MAX_FILE_BYTES, AddItem, ChangePreview, Item, ItemList, ItemView, split_path
from ..schemas.control import Done
from ..schemas.errors import BadMessageError, InputError
from ..schemas.people import Ordered
from ..schemas.wire import Signed
from ..tables.encoding import Reading, Summary
from ..tables.files import check_writable, whole_file
from ..tables.pooling.cards import Card, Choices, card_table
from . import transfers
from .connection import Connection
from .stored import StoredTable, cards_of
from .transfers import OnTransfer, unwatched

Decision = bool | Callable[[str], bool]
"""An answer, or what to ask for one."""


@dataclass(frozen=True)
class Addition:
    path: str
    secret: bool
    size: int
    sha256: str
    replaces: bool
    duplicates: tuple[str, ...]
    """Other items with the same content, among those that the user can read."""
    waiting: tuple[str, ...]
    """Members who have yet to agree."""
    summary: Summary | None


@dataclass(frozen=True)
class Deletion:
    deleted: tuple[str, ...]
    duplicates: tuple[str, ...]
    """The user's own items with the same content, which stay."""
    told: tuple[str, ...]
    waiting: tuple[str, ...]
    """Workers that are away. They delete their shares when they return."""


def _agrees(decision: Decision, question: str) -> bool:
    return decision if isinstance(decision, bool) else decision(question)


class DataCatalogue:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._ask, self._keyring = connection, connection.ask, connection.keyring

    def _items(self, size: int | None = None) -> Iterator[Item]:
        page = ItemList(items=(), more=True)
        while page.more:
            page = self._ask(catalogue.ListItems(after=page.items[-1].path if page.items else "", size=size), ItemList)
            yield from map(self._opened, page.items)

    def _opened(self, item: Item) -> Item:
        if not (item.secret and item.checksum):
            return item
        return item.replace(
            checksum=self._keyring.unseal(self._keyring.name, contexts.checksum(item.id), item.checksum)
        )

    def _duplicates(self, path: str, size: int, checksum: bytes) -> tuple[Item, ...]:
        """Compared here, and only with what the user can read anyway. So it says nothing of a stranger's items."""
        return tuple(item for item in self._items(size) if item.checksum == checksum and item.path != path)

    def list(self) -> tuple[Item, ...]:
        return tuple(self._items())

    def suggest(self, count: int = 10) -> tuple[Item, ...]:
        return tuple(map(self._opened, self._ask(catalogue.Suggest(count=count), ItemList).items))

    def add(
        self,
        file: str | os.PathLike[str],
        path: str,
        *,
        secret: bool = False,
        replace: Decision = False,
        copies: bool = True,
        target: str | None = None,
        ignore: Sequence[str] = (),
        categorical: Sequence[str] = (),
        allow_rare: Sequence[str] = (),
        decimal: str | None = None,
        sheet: str | None = None,
        on_transfer: OnTransfer = unwatched,
    ) -> Addition:
        """`copies` is as in `delete`, for what is replaced. The options after it say how to read a secret table."""
        choices = Choices(target, tuple(ignore), tuple(categorical), tuple(allow_rare), Reading(decimal, sheet))
        if not secret and choices != Choices():
            raise InputError("Options for reading a table need --secret. A repository file is stored as it is.")
        file, plan = Path(file), self._ask(catalogue.PreviewAddition(path=path, secret=secret), ChangePreview)
        if file.is_file() and file.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{file} is larger than {MAX_FILE_BYTES >> 30} GB, which is the limit. Split it.")
        (size, checksum), old = transfers.measure(file), plan.existing and self._opened(plan.existing)
        if old:
            self._check_replacement(plan, old, checksum, replace)
        duplicates = tuple(item.path for item in self._duplicates(plan.path, size, checksum))
        # Whoever replaces a file with a secret table does not want its rows handed out.
        request = AddItem(
            id=new_id(), path="/".join(split_path(path)), checksum=checksum, replaces=old and old.id,
            erase=self._erase_order(path, old) if old and old.secret else None, copies=copies and not secret,
        )  # fmt: skip
        undo = control.DeleteTable(table=request.id) if secret else catalogue.DropFile(id=request.id)
        with transfers.undone_on_failure(self._connection, undo):
            summary = None
            if secret:
                request, summary = self._send_table(request, plan, file, size, choices, on_transfer)
            else:
                transfers.send_file(self._connection, request.id, file, size, checksum, on_transfer)
            waiting = self._ask(request, catalogue.Added).waiting
        self._connection.note_use(plan.path)
        return Addition(plan.path, secret, size, checksum.hex(), bool(old), duplicates, waiting, summary)

    def _check_replacement(self, plan: ChangePreview, old: Item, checksum: bytes, replace: Decision) -> None:
        content = "the same content" if old.checksum == checksum else "other content"
        whose = "" if old.owner == self._keyring.name else f", from {old.owner}"
        seen = (
            " It is published."
            if old.published
            else f" It is shared with {', '.join(old.shared_with)}." * bool(old.shared_with)
        )
        found = f"{plan.path} exists, with {content}{whose}.{seen}"
        if not (plan.approved and not whose) and not _agrees(replace, f"{found} Replace it?"):
            raise InputError(f"{found} Pass --replace, or choose another name.")

    def _send_table(
        self, request: AddItem, plan: ChangePreview, file: Path, size: int, choices: Choices, on_transfer: OnTransfer
    ) -> tuple[AddItem, Summary]:
        keyring, context = self._keyring, contexts.rows_without_target(request.id)
        carded = card_table(
            file, choices, lambda rows: {w: keyring.seal(w, context, rows) for w in keyring.workers}, discreet=True
        )
        # A rounded mean can put a cell a little beyond the bound of a standardised column.
        bound = cell_bound(math.ceil(1.1 * carded.card.rows) + 1)
        table = transfers.describe_table(keyring, carded.matrix, bound, request.id).replace(
            path=request.path, file_bytes=size
        )
        signed = keyring.sign(table)
        stored = StoredTable(request.path, table, digest(signed.content), carded.card)
        readers = [keyring.name, *(self._connection.trust(user).name for user in plan.others)]
        transfers.send_table(
            self._connection, signed, carded.matrix, transfers.table_file(file, size, request.checksum), on_transfer
        )
        return request.replace(
            checksum=keyring.seal(keyring.name, contexts.checksum(table.id), request.checksum),
            keep=self._connection.order("keep", table.id),
            cards={reader: stored.card_for(keyring, reader) for reader in readers},
        ), carded.summary

    def card(self, path: str) -> Card:
        """A secret table's columns, as those whom it is shared with see them."""
        return cards_of([StoredTable.at(self._connection, path)], self._connection)[0]

    def get(self, path: str, out: str | os.PathLike[str] | None = None, on_transfer: OnTransfer = unwatched) -> Item:
        """Without `out` the file gets the item's name, and replaces nothing."""
        view = self._ask(catalogue.FetchItem(path=path), ItemView)
        item, file = self._opened(view.item), Path(split_path(path)[1] if out is None else out)
        if out is None and os.path.lexists(file):
            raise InputError(f"{file} exists. Pass --out, to replace it or to name another file.")
        check_writable(file)
        if item.secret:
            stored = StoredTable.of(self._connection, path, view)
            pieces = transfers.table_pieces(self._connection, stored.table, stored.version, on_transfer)
        else:
            pieces = transfers.file_pieces(self._connection, item, on_transfer)
        self._connection.note_use(item.path)
        with whole_file(file) as output:
            output.writelines(transfers.checked(pieces, item.checksum, item.path))
        return item

    def delete(
        self, path: str, *, sure: Decision = True, duplicates: Decision = False, copies: bool = True
    ) -> Deletion:
        """Without `copies`, the others who had access cannot keep the file."""
        plan = self._ask(catalogue.PreviewDeletion(path=path), ChangePreview)
        if not plan.existing or plan.existing.path != "/".join(split_path(path)):
            raise BadMessageError(f"The coordinator answered with another item than {path}.")
        item, told = self._opened(plan.existing), tuple(user.name for user in plan.others)
        if not _agrees(sure, f"Delete {item.path} for good?"):
            raise InputError(f"{item.path} was not deleted. Pass --yes to delete it.")
        same = [
            each for each in self._duplicates(item.path, item.size, item.checksum) if each.owner == self._keyring.name
        ]
        standing = self._ask(catalogue.ListStanding(), catalogue.StandingList).standing if same else ()
        spaces = {each.space for each in standing if each.step == "delete-duplicates"}
        # Deleting the readable copy of a secret table is no routine reason to erase the table.
        left = [each for each in same if each.secret != item.secret or not spaces & {"", split_path(each.path)[0]}]
        if left and _agrees(
            duplicates, f"You also have it as {', '.join(each.path for each in left)}. Delete that too?"
        ):
            left = []
        doomed = [item, *(each for each in same if each not in left)]
        waiting = {worker for each in doomed for worker in self._delete(each, copies)}
        return Deletion(
            tuple(each.path for each in doomed), tuple(each.path for each in left), told, tuple(sorted(waiting))
        )

    def _delete(self, item: Item, copies: bool) -> tuple[str, ...]:
        request = catalogue.DeleteItem(path=item.path, id=item.id, erase=None, copies=copies)
        if item.secret:
            return self._ask(request.replace(erase=self._erase_order(item.path, item)), Ordered).waiting
        self._ask(request, Done)
        return ()

    def _erase_order(self, path: str, item: Item) -> Signed:
        """Only for the table that this user has signed under that path."""
        if StoredTable.at(self._connection, path).table.id != item.id:
            raise InputError(f"{path} has just been replaced, so it was left as it is.")
        return self._connection.order("erase", item.id)

    def share(self, path: str, user: str) -> Item:
        """They can then read a file, or ask to train on a secret table."""
        view, card = self._ask(catalogue.ShowItem(path=path), ItemView), None
        if view.item.secret and view.item.owner == self._keyring.name:
            card = StoredTable.of(self._connection, path, view).card_for(
                self._keyring, self._connection.user(user).name
            )
        self._ask(catalogue.ShareItem(path=path, id=view.item.id, user=user, card=card), Done)
        return view.item

    def unshare(self, path: str, user: str) -> bool:
        """Also revokes all consent to them. Returns whether they keep access, as a member or because it is public."""
        given, path = (
            self._ask(consent.ListGrants(one_job_too=True), consent.GrantList).grants,
            "/".join(split_path(path)),
        )
        ids = [each.consent.id for each in given if (each.path, each.consent.user) == (path, user)]
        request = catalogue.UnshareItem(
            path=path, user=user, revocations=tuple(self._connection.order("revoke", each) for each in ids)
        )
        plan = self._ask(catalogue.PreviewDeletion(path=path), ChangePreview)
        if plan.existing and plan.existing.secret:
            self._connection.await_workers(request, f"unshared {path}")
        else:
            self._ask(request, Done)
        return user in [other.name for other in self._ask(catalogue.PreviewDeletion(path=path), ChangePreview).others]

    def publish(self, path: str, on: bool = True) -> None:
        self._ask(catalogue.Publish(path=path, on=on), Done)

    def confirm(self, path: str, on: bool = True) -> None:
        """Show a project's item to users outside it."""
        self._ask(catalogue.Confirm(path=path, on=on), Done)
