"""`client.data`: adding, fetching, deleting and giving access to repository files and secret tables."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..learning.privacy.options import budget_rho
from ..learning.training.stacking import carded_cell_bound
from ..party import contexts
from ..party.keys import digest, new_id
from ..schemas import catalogue, consent, control
from ..schemas.budgets import Charge
from ..schemas.catalogue import MAX_FILE_BYTES, AddItem, ChangePreview, Item, ItemList, ItemView, split_path
from ..schemas.control import Done
from ..schemas.errors import BadMessageError, InputError, NotPermittedError
from ..schemas.people import Ordered, User
from ..schemas.wire import Signed
from ..schemas.wording import phrase
from ..tables.encoding import Summary
from ..tables.files import check_writable, whole_file
from ..tables.pooling.carding import CardedTable, Choices, card_table
from ..tables.pooling.cards import Card
from ..tables.reading.frames import as_parquet
from ..tables.reading.options import Reading
from ..tables.reading.sources import Source, seems_a_table
from . import budgets, transfers
from .connection import Connection
from .stored import StoredTable, cards_of, full_path
from .transfers import LocalFile, OnTransfer, unwatched

Decision = bool | Callable[[str], bool]
"""A yes or no, or a function that gets the question and answers it."""

OnCard = Callable[[Card, Sequence[str]], bool]
"""Is shown a table's card, and the users who will see it at once. It returns whether to go on."""


@dataclass(frozen=True)
class Addition:
    """What came of adding an item."""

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
    """How a secret table was read."""


@dataclass(frozen=True)
class Review:
    """What adding a secret table would store and show."""

    path: str
    summary: Summary
    card: Card
    readers: tuple[str, ...]
    """The other users who would see the card at once."""


@dataclass(frozen=True)
class Deletion:
    """What came of deleting an item."""

    deleted: tuple[str, ...]
    duplicates: tuple[str, ...]
    """The user's own items with the same content, which stay."""
    told: tuple[str, ...]
    """The other users who had access."""
    waiting: tuple[str, ...]
    """Workers that are away. They delete their shares when they return."""


def _agrees(decision: Decision, question: str) -> bool:
    return decision if isinstance(decision, bool) else decision(question)


def _check_kind(source: Source, secret: bool, readable: bool) -> None:
    """Refuse to send a table's rows to the coordinator, unless the user has said so."""
    if secret and readable:
        raise InputError(phrase("Give {secret} or {readable}, not both."), field="readable")
    if not secret and not readable and seems_a_table(source):
        raise InputError(
            "That is a table, and the coordinator can read every repository file. Nothing was sent.",
            field="secret",
            remedy=phrase("Pass {secret} to store it as shares, or {readable} if its rows are not private."),
        )


def _choices(
    target: str | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    allow_rare: Sequence[str] = (),
    person: str | None = None,
    key: str | Sequence[str] = (),
    **reading: Any,
) -> Choices:
    choices = Choices(target, tuple(ignore), tuple(categorical), tuple(allow_rare), Reading.checked(**reading), person)
    return dataclasses.replace(choices, key=(key,) if isinstance(key, str) else tuple(key))


def _measured(file: Source) -> LocalFile:
    if isinstance(file, str | os.PathLike):
        return LocalFile.measure(Path(file), MAX_FILE_BYTES)
    return LocalFile.of_bytes(as_parquet(file))


def _paths(items: Sequence[Item]) -> tuple[str, ...]:
    return tuple(item.path for item in items)


class DataCatalogue:
    """The items that a user can see, each named SPACE/NAME."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._ask = connection.ask
        self._keyring = connection.keyring

    # Looking.

    def list(self) -> tuple[Item, ...]:
        """Return every item that the user can see."""
        return tuple(self._items())

    def item(self, path: str) -> Item:
        """Return one item."""
        return self._with_plain_checksum(self._ask(catalogue.ShowItem(path=path), ItemView).item)

    def suggest(self, count: int = 10) -> tuple[Item, ...]:
        """Return the items that the user is likeliest to want next."""
        items = self._ask(catalogue.Suggest(count=count), ItemList).items
        return tuple(map(self._with_plain_checksum, items))

    def card(self, path: str) -> Card:
        """Return a secret table's columns, as the users with access see them."""
        (card,) = cards_of([StoredTable.at(self._connection, path)], self._connection)
        return card

    def budget(self, path: str, total: float | None = None) -> budgets.Budget:
        """Return a secret table's privacy budget. Its owner can first set it to a new `total` epsilon."""
        stored = StoredTable.at(self._connection, path)
        if total is not None:
            if stored.table.owner != self._keyring.name:
                raise NotPermittedError(f"Only {stored.table.owner} can set the budget of {stored.path}.")
            budgets.set_budget(self._connection, stored.path, total)
        return budgets.budget_of(self._connection, stored)

    def history(self, path: str) -> tuple[Charge, ...]:
        """Return every job that has used the user's secret table at a path, by the workers' own records."""
        return tuple(budgets.jobs_on(self._connection, StoredTable.at(self._connection, path)))

    def _items(self, size: int | None = None) -> Iterator[Item]:
        """Yield the visible items page by page, or only those of one size."""
        after = ""
        while True:
            page = self._ask(catalogue.ListItems(after=after, size=size), ItemList)
            yield from map(self._with_plain_checksum, page.items)
            if not page.more:
                return
            after = page.items[-1].path if page.items else ""

    def _with_plain_checksum(self, item: Item) -> Item:
        """Unseal a secret table's checksum, which only its owner gets."""
        if not (item.secret and item.checksum):
            return item
        checksum = self._keyring.unseal(self._keyring.name, contexts.checksum(item.id), item.checksum)
        return item.replace(checksum=checksum)

    def _duplicates(self, path: str, size: int, checksum: bytes) -> tuple[Item, ...]:
        """Return the other items with this content.

        They are compared here, and only among what the user can read anyway. So nothing shows of a stranger's items.
        """
        return tuple(item for item in self._items(size) if item.checksum == checksum and item.path != path)

    # Adding.

    def add(
        self,
        file: Source,
        path: str,
        *,
        secret: bool = False,
        readable: bool = False,
        budget: float | None = None,
        person: str | None = None,
        key: str | Sequence[str] = (),
        new_card: bool = False,
        on_card: OnCard = lambda card, readers: True,
        replace: Decision = False,
        copies: bool = True,
        target: str | None = None,
        ignore: Sequence[str] = (),
        categorical: Sequence[str] = (),
        allow_rare: Sequence[str] = (),
        on_transfer: OnTransfer = unwatched,
        **reading: Any,
    ) -> Addition:
        """Store a repository file, or with `secret` a table that the workers hold as shares.

        A table must be `secret`, or else `readable` by the coordinator. A DataFrame is stored as Parquet.
        `budget` is the epsilon that private jobs may spend of a secret table, and `person` the column that says whose
        each row is. `key` is the column or columns by which it can be joined. A replacement keeps the card, or needs
        `new_card`.
        `copies` is as in `delete`, for the item that is replaced. The options after it say how to read a secret table.
        """
        choices = _choices(target, ignore, categorical, allow_rare, person, key, **reading)
        _check_kind(file, secret, readable)
        if not secret and (choices != Choices() or budget is not None or new_card):
            raise InputError(
                phrase("Options for reading a table need {secret}. A repository file is stored as it is."),
                field="secret",
            )
        preview = self._preview_addition(path, secret)
        local = _measured(file)
        old = self._with_plain_checksum(preview.existing) if preview.existing else None
        if old:
            self._check_replacement(preview, old, local.checksum, replace)
        duplicates = self._duplicates(preview.path, local.size, local.checksum)
        item_id = new_id()
        carded = None
        if secret:
            carded = self._carded(item_id, file, choices, old, new_card)
            if not on_card(carded.card, [user.name for user in preview.others]):
                raise InputError(f"{preview.path} was not added.")
            if budget is not None:  # first, so that no job finds the table with a larger one
                budgets.set_budget(self._connection, preview.path, budget)

        request = AddItem(
            id=item_id,
            path=full_path(path),
            checksum=local.checksum,
            replaces=old.id if old else None,
            erase=self._erase_order(path, old) if old and old.secret else None,
            # Whoever replaces a file with a secret table does not want its rows handed out.
            copies=copies and not secret,
        )
        undo = control.DeleteTable(table=request.id) if secret else catalogue.DropFile(id=request.id)
        with transfers.undone_on_failure(self._connection, undo):
            if carded:
                request = self._send_table(request, preview.others, carded, local, on_transfer)
            else:
                transfers.send_file(self._connection, request.id, local, on_transfer)
            added = self._ask(request, catalogue.Added)
        self._connection.note_use(preview.path)
        return Addition(
            path=preview.path,
            secret=secret,
            size=local.size,
            sha256=local.checksum.hex(),
            replaces=old is not None,
            duplicates=_paths(duplicates),
            waiting=added.waiting,
            summary=carded.summary if carded else None,
        )

    def review(
        self,
        file: Source,
        path: str,
        *,
        budget: float | None = None,
        new_card: bool = False,
        replace: bool = False,
        **options: Any,
    ) -> Review:
        """Read a table as `add` would with `secret` and the same options, and send nothing of it."""
        if budget is not None:
            budget_rho(budget)
        preview = self._preview_addition(path, secret=True)
        old = preview.existing and self._with_plain_checksum(preview.existing)
        if old:
            self._check_replacement(preview, old, _measured(file).checksum, replace)
        carded = self._carded(new_id(), file, _choices(**options), old, new_card)
        return Review(preview.path, carded.summary, carded.card, tuple(user.name for user in preview.others))

    def _preview_addition(self, path: str, secret: bool) -> ChangePreview:
        try:
            return self._ask(catalogue.PreviewAddition(path=path, secret=secret), ChangePreview)
        except (InputError, NotPermittedError) as error:
            error.text = path
            raise

    def _check_replacement(self, preview: ChangePreview, old: Item, checksum: bytes, replace: Decision) -> None:
        """Refuse to replace an item, unless the user agrees now or has given standing approval."""
        is_own = old.owner == self._keyring.name
        if is_own and preview.approved:
            return
        content = "the same content" if old.checksum == checksum else "other content"
        origin = "" if is_own else f", from {old.owner}"
        situation = f"{preview.path} exists, with {content}{origin}."
        if old.published:
            situation += " It is published."
        elif old.shared_with:
            situation += f" It is shared with {', '.join(old.shared_with)}."
        if not _agrees(replace, f"{situation} Replace it?"):
            raise InputError(situation, field="replace", remedy=phrase("Pass {replace}, or choose another name."))

    def _carded(self, table_id: str, source: Source, choices: Choices, old: Item | None, new_card: bool) -> CardedTable:
        """Read a table that is to be stored, under the card of the one that it replaces."""
        keyring = self._keyring

        def seal_to_workers(row_numbers: bytes) -> dict[str, bytes]:
            context = contexts.rows_without_target(table_id)
            return {worker: keyring.seal(worker, context, row_numbers) for worker in keyring.workers}

        earlier = StoredTable.at(self._connection, old.path).card if old and old.secret else None
        carded = card_table(
            source, dataclasses.replace(choices, for_studies=True), seal_to_workers, discreet=True, earlier=earlier
        )
        if not new_card:
            carded.check_unchanged()
        return carded

    def _send_table(
        self, request: AddItem, others: Sequence[User], carded: CardedTable, file: LocalFile, on_transfer: OnTransfer
    ) -> AddItem:
        """Upload a table and its file as shares, and return the request that makes an item of it."""
        keyring = self._keyring
        bound = carded_cell_bound(carded.card.rows)
        table = transfers.describe_table(keyring, carded.matrix, bound, request.id, carded.key_column)
        table = table.replace(path=request.path, file_bytes=file.size, people=carded.people)
        signed = keyring.sign(table)
        stored = StoredTable(request.path, table, digest(signed.content), carded.card)
        readers = [keyring.name, *(self._connection.trust(user).name for user in others)]

        transfers.send_table(self._connection, signed, carded.matrix, file, on_transfer)
        self._ask(control.CheckTable(table=table.id), control.Done)
        return request.replace(
            checksum=keyring.seal(keyring.name, contexts.checksum(table.id), file.checksum),
            keep=self._connection.order("keep", table.id),
            cards={reader: stored.card_for(keyring, reader) for reader in readers},
        )

    # Fetching.

    def get(self, path: str, out: str | os.PathLike[str] | None = None, on_transfer: OnTransfer = unwatched) -> Item:
        """Download a file, or a secret table of the user's own, exactly as it was added.

        Without `out` the file gets the item's name, and replaces nothing.
        """
        view = self._ask(catalogue.FetchItem(path=path), ItemView)
        item = self._with_plain_checksum(view.item)
        _, name = split_path(path)
        file = Path(name if out is None else out)
        if out is None and os.path.lexists(file):
            raise InputError(
                f"{file} exists.", field="out", remedy=phrase("Pass {out}, to replace it or to name another file.")
            )
        check_writable(file)
        if item.secret:
            stored = StoredTable.of(self._connection, path, view)
            pieces = transfers.table_pieces(self._connection, stored.table, stored.version, on_transfer)
        else:
            pieces = transfers.file_pieces(self._connection, item, on_transfer)
        self._connection.note_use(item.path)
        with whole_file(file) as output:
            output.writelines(transfers.verified(pieces, item))
        return item

    # Deleting.

    def delete(
        self, path: str, *, sure: Decision = True, duplicates: Decision = False, copies: bool = True
    ) -> Deletion:
        """Delete an item, and with `duplicates` the user's other items of the same content.

        Without `copies`, the others who had access cannot keep the file.
        """
        preview = self._preview_deletion(path)
        if not preview.existing or preview.existing.path != full_path(path):
            raise BadMessageError(f"The coordinator answered with another item than {path}.")
        item = self._with_plain_checksum(preview.existing)
        if not _agrees(sure, f"Delete {item.path} for good?"):
            raise InputError(f"{item.path} was not deleted.", field="sure", remedy=phrase("Pass {sure} to delete it."))

        same_content = self._duplicates(item.path, item.size, item.checksum)
        own = [other for other in same_content if other.owner == self._keyring.name]
        kept = self._without_standing_approval(item, own)
        if kept and _agrees(duplicates, f"You also have it as {', '.join(_paths(kept))}. Delete that too?"):
            kept = ()
        deleted = [item, *(other for other in own if other not in kept)]
        waiting: set[str] = set()
        for each in deleted:
            waiting.update(self._delete(each, copies))
        return Deletion(
            deleted=_paths(deleted),
            duplicates=_paths(kept),
            told=tuple(user.name for user in preview.others),
            waiting=tuple(sorted(waiting)),
        )

    def _preview_deletion(self, path: str) -> ChangePreview:
        return self._ask(catalogue.PreviewDeletion(path=path), ChangePreview)

    def _without_standing_approval(self, item: Item, duplicates: Sequence[Item]) -> tuple[Item, ...]:
        """Return those duplicates of an item that may not be deleted without asking."""
        if not duplicates:
            return ()
        approvals = self._ask(catalogue.ListStanding(), catalogue.StandingList).standing
        spaces = {approval.space for approval in approvals if approval.step == "delete-duplicates"}
        everywhere = "" in spaces

        def is_approved(duplicate: Item) -> bool:
            space, _ = split_path(duplicate.path)
            # Deleting the readable copy of a secret table is no routine reason to erase the table.
            return duplicate.secret == item.secret and (everywhere or space in spaces)

        return tuple(duplicate for duplicate in duplicates if not is_approved(duplicate))

    def _delete(self, item: Item, copies: bool) -> tuple[str, ...]:
        """Delete one item, and return the workers that have yet to erase their shares of it."""
        erase = self._erase_order(item.path, item) if item.secret else None
        request = catalogue.DeleteItem(path=item.path, id=item.id, erase=erase, copies=copies)
        if item.secret:
            return self._ask(request, Ordered).waiting
        self._ask(request, Done)
        return ()

    def _erase_order(self, path: str, item: Item) -> Signed:
        """Sign the order to erase a table, but only if this user has signed that table under that path."""
        if StoredTable.at(self._connection, path).table.id != item.id:
            raise InputError(f"{path} has just been replaced, so it was left as it is.")
        return self._connection.order("erase", item.id)

    # Giving access.

    def share(self, path: str, user: str) -> Item:
        """Let a user read a file, or see a secret table's columns and ask to train on it."""
        view = self._ask(catalogue.ShowItem(path=path), ItemView)
        card = None
        if view.item.secret and view.item.owner == self._keyring.name:
            stored = StoredTable.of(self._connection, path, view)
            card = stored.card_for(self._keyring, self._connection.user(user).name)
        self._ask(catalogue.GiveAccess(path=path, id=view.item.id, user=user, card=card), Done)
        return view.item

    def unshare(self, path: str, user: str) -> bool:
        """End a user's access to an item, and revoke every consent that they have for it.

        Return whether they still see it, as a member of its space or because it is published.
        """
        grants = self._ask(consent.ListGrants(one_job_too=True), consent.GrantList).grants
        path = full_path(path)
        revocations = tuple(
            self._connection.order("revoke", grant.consent.id)
            for grant in grants
            if grant.path == path and grant.consent.user == user
        )
        request = catalogue.TakeAccess(path=path, user=user, revocations=revocations)
        item = self._preview_deletion(path).existing
        if item and item.secret:
            self._connection.await_workers(request, f"unshared {path}")
        else:
            self._ask(request, Done)
        return any(other.name == user for other in self._preview_deletion(path).others)

    def publish(self, path: str, on: bool = True) -> None:
        """Let every user read a file, or see that a secret table exists."""
        self._ask(catalogue.Publish(path=path, on=on), Done)

    def confirm(self, path: str, on: bool = True) -> None:
        """Show a project's item to users outside it."""
        self._ask(catalogue.Confirm(path=path, on=on), Done)
