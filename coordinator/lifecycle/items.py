"""The life of an item: proposed, placed and deleted (sections 4.1.2 and 4.1.3 of the InFeMo paper)."""

from ...schemas.wire import Signed
from ..stores import retention
from ..stores.consents import ConsentStore
from ..stores.files import FileStore
from ..stores.inboxes import InboxStore
from ..stores.items import ItemStore, Proposal, StoredItem
from ..stores.jobs import JobStore
from ..stores.orders import OrderStore
from ..stores.spaces import SpaceStore
from ..stores.tables import TableStore
from ..transactions import Transactions
from .jobs import JobLifecycle
from .withdrawals import Withdrawals

_MAX_STEM_BYTES = 190
"""How much of a file's name a numbered copy keeps, so that its own name is not too long."""


class ItemLifecycle:
    """Places and deletes items, and tells everyone whom that affects."""

    def __init__(
        self,
        transactions: Transactions,
        items: ItemStore,
        spaces: SpaceStore,
        inboxes: InboxStore,
        files: FileStore,
        tables: TableStore,
        consents: ConsentStore,
        orders: OrderStore,
        jobs: JobStore,
        job_lifecycle: JobLifecycle,
        withdrawals: Withdrawals,
    ) -> None:
        self._transactions = transactions
        self._items = items
        self._spaces = spaces
        self._inboxes = inboxes
        self._files = files
        self._tables = tables
        self._consents = consents
        self._orders = orders
        self._jobs = jobs
        self._job_lifecycle = job_lifecycle
        self._withdrawals = withdrawals

    # Proposals.

    def settle(self, item_id: str) -> None:
        """Place a proposed item, once nobody's answer is awaited."""
        proposal = self._items.proposal(item_id)
        if proposal is None or self._inboxes.awaited_users(item_id, "addition"):
            return
        old = self._items.at_path(proposal.owner, proposal.path)
        path_changed = old is not None and old.id != proposal.replaces
        if path_changed or not self._spaces.is_member(proposal.space, proposal.owner):
            self.withdraw(proposal, "The space changed while the others were asked. Add it again.")
            return
        if old:
            if passes_on_access(old, proposal.owner, proposal.secret):
                self._items.inherit_access(item_id, old)
            self.delete(old, proposal.owner, proposal.erase_order, proposal.offers_copies, verb="replaced")
        self._items.place(item_id)
        if proposal.keep_order:
            self._orders.add(proposal.keep_order)

    def withdraw(self, proposal: Proposal, reason: str) -> None:
        """Drop a proposal and its upload, and tell its owner why."""
        self._items.delete(proposal.id)
        self._inboxes.withdraw(proposal.id, "addition")
        text = f"{proposal.path} was not added. {reason}"
        self._inboxes.post(proposal.owner, "notice", sender=proposal.owner, subject=proposal.path, text=text)
        if proposal.secret:
            self._tables.set_temporary(proposal.id, True)
            self._tables.discard(proposal.id, proposal.owner)
        self.delete_unused_files()

    def leave_space(self, user: str, space: str) -> None:
        """Take a member out of a space. They are asked about its proposals no longer, and their own lapse."""
        self._spaces.remove_member(space, user)
        self._withdrawals.record("leave", space, user)
        for proposal in self._items.proposals_in(space):
            self._inboxes.withdraw_from(user, proposal.id, "addition")
            if proposal.owner == user:
                self.withdraw(proposal, "You left the space.")
            else:
                self.settle(proposal.id)

    def expire(self) -> None:
        """Withdraw the proposals that have waited too long for an answer."""
        days = retention.QUESTION_DAYS
        with self._transactions.transaction():
            for proposal in self._items.proposals_before(retention.days_ago(days)):
                self.withdraw(proposal, f"Not every member answered within {days} days.")

    # Deleting.

    def delete(
        self, item: StoredItem, actor: str, erase_order: Signed | None, offers_copies: bool, verb: str = "deleted"
    ) -> None:
        """Delete an item and tell its readers.

        A secret table needs an `erase_order`, unless the workers erase it under an order that is on record already.
        """
        readers = set(self._items.readers(item)) - {actor}
        self._items.delete(item.id)
        self._inboxes.withdraw(item.id, "columns")
        news = f"{actor} {verb} {item.path}."
        for reader in readers:
            if offers_copies and not item.secret:
                self._offer_copy(reader, item, actor, news)
            else:
                self._inboxes.notify(reader, actor, item.path, news)
        if item.secret:
            self._erase_table(item.id, erase_order, news)
        else:
            self._withdrawals.record("delete", item.id)
        self.delete_unused_files()

    def _offer_copy(self, reader: str, item: StoredItem, actor: str, news: str) -> None:
        """Ask a reader whether they want a copy of a deleted file, or make one if they always do."""
        if self._spaces.has_approval(reader, "keep-copies", item.space):
            copy_path = self.keep_copy(reader, item.path, item.content)
            self._inboxes.notify(reader, actor, item.path, f"{news} Your copy is {copy_path}.")
        else:
            offer = f"{news} Approve within {retention.COPY_DAYS} days to keep a copy in your own space."
            self._inboxes.post(reader, "copy", sender=actor, subject=item.path, text=offer, about=item.content)

    def _erase_table(self, table_id: str, erase_order: Signed | None, reason: str) -> None:
        """End the jobs and consents of a deleted secret table, and have the workers erase its shares."""
        for job_id in self._jobs.open_jobs_on(table_id):
            self._job_lifecycle.refuse(job_id, reason)
        self._consents.delete_for_table(table_id)
        self._tables.forget(table_id)
        if erase_order:
            self._orders.add(erase_order)

    def keep_copy(self, user: str, path: str, file_id: str) -> str:
        """Put a copy of a deleted file in a user's own space, under a name that is free, and return its path."""
        name = path.partition("/")[2]
        stem = name.encode()[-_MAX_STEM_BYTES:].decode(errors="ignore")
        copy_path = f"{user}/{name}"
        number = 1
        while self._items.at_path(user, copy_path):
            number += 1
            copy_path = f"{user}/{number}-{stem}"
        self._items.add_copy(user, copy_path, file_id)
        return copy_path

    def delete_unused_files(self) -> None:
        """Delete the files that nothing needs any more, but only once the change that freed them is committed."""
        self._transactions.on_commit(self._files.delete_unused)


def passes_on_access(old: StoredItem, new_owner: str, new_is_secret: bool) -> bool:
    """Return whether an item's readers get its replacement too. That takes the same owner and the same kind."""
    return old.owner == new_owner and old.secret == new_is_secret
