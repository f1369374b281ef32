"""Requests to read an inbox and to answer its questions, one by one or through a standing approval."""

from ...schemas.catalogue import Answer, Answered, Entry, Inbox, ListInbox, ListStanding, SetStanding, StandingList
from ...schemas.errors import InputError
from ..lifecycle.consents import ConsentSettler
from ..lifecycle.items import ItemLifecycle
from ..lifecycle.jobs import JobLifecycle
from ..stores.inboxes import InboxStore
from ..stores.items import ItemStore
from ..stores.jobs import JobStore
from ..stores.spaces import SpaceStore
from .routing import UserRequest, recorded, repeatable


class InboxHandler:
    """Acts on users' answers to what they were asked."""

    def __init__(
        self,
        inboxes: InboxStore,
        items: ItemStore,
        spaces: SpaceStore,
        jobs: JobStore,
        item_lifecycle: ItemLifecycle,
        job_lifecycle: JobLifecycle,
        settler: ConsentSettler,
    ) -> None:
        self._inboxes = inboxes
        self._items = items
        self._spaces = spaces
        self._jobs = jobs
        self._item_lifecycle = item_lifecycle
        self._job_lifecycle = job_lifecycle
        self._settler = settler

    @repeatable("inbox")
    def list_entries(self, request: UserRequest, message: ListInbox) -> Inbox:
        """Return the user's entries, or the one that they name."""
        if message.id is None:
            return self._inboxes.page(request.user.name, message.skip)
        return Inbox(entries=(self._inboxes.get(request.user.name, message.id).entry,))

    @recorded("answer")
    def answer(self, request: UserRequest, message: Answer) -> Answered:
        """Remove an entry from the inbox, act on the answer, and say what came of it."""
        user = request.user.name
        entry, about = self._inboxes.get(user, message.id)
        if entry.kind == "notice":
            request.action = "dismiss"
            request.log_as(entry.subject)
        else:
            request.action = f"approve {entry.kind}" if message.yes else f"reject {entry.kind}"
            request.log_as(entry.subject, entry.sender)
        self._inboxes.remove(entry.id)

        match entry.kind:
            case "consent":
                request.log_as(f"job {about} on {entry.subject}")
                outcome = self._answer_consent(user, entry, about, message)
            case "addition":
                outcome = self._answer_addition(user, entry, about, message)
            case "copy":
                outcome = self._answer_copy(user, entry, about, message.yes)
            case "columns" if not message.yes:  # a client approves this by giving access
                news = _declined(user, message, f" to show you the columns of {entry.subject}")
                self._inboxes.notify(entry.sender, user, entry.subject, news)
                outcome = "Declined."
            case _:
                outcome = "Dismissed."
        return Answered(text=outcome)

    def _answer_consent(self, owner: str, entry: Entry, job_id: str, answer: Answer) -> str:
        if not answer.yes:
            self._job_lifecycle.refuse(job_id, _declined(owner, answer))
            return f"Job {job_id} will not run."
        for signed in answer.consents:
            self._settler.add(owner, signed)
        self._settler.settle(job_id)
        if owner in self._inboxes.awaited_users(job_id, "consent"):
            raise InputError("The consent does not cover this job.", remedy="Check this machine's clock.")
        waiting_note = self._jobs.status(job_id, entry.sender).note
        if waiting_note:
            return f"Approved. {waiting_note}"
        return f"Approved. Job {job_id} will now run."

    def _answer_addition(self, member: str, entry: Entry, item_id: str, answer: Answer) -> str:
        path = entry.subject
        if not answer.yes:
            proposal = self._items.proposal(item_id)
            if proposal:
                self._item_lifecycle.withdraw(proposal, _declined(member, answer))
            return f"{path} will not be added."
        awaited = self._inboxes.awaited_users(item_id, "addition")
        if awaited:
            return f"Approved. {path} still waits for {', '.join(awaited)}."
        self._item_lifecycle.settle(item_id)
        if self._items.by_id(member, item_id) is None:
            return f"{path} changed in the meantime, so nothing was added."
        self._inboxes.notify(entry.sender, member, path, f"All members agreed, and {path} is added.")
        return f"{path} is added."

    def _answer_copy(self, reader: str, entry: Entry, file_id: str, yes: bool) -> str:
        if not yes:
            self._item_lifecycle.delete_unused_files()
            return "No copy is kept."
        copy_path = self._item_lifecycle.keep_copy(reader, entry.subject, file_id)
        return f"Your copy is {copy_path}."

    @recorded("give standing approval")
    def set_standing_approval(self, request: UserRequest, message: SetStanding) -> None:
        """Give or end a standing approval."""
        approval = message.standing
        request.log_as(f"{approval.step} in {approval.space or 'every space'}")
        if not message.on:
            request.action = "end standing approval"
            self._spaces.remove_approval(request.user.name, approval)
            return
        if approval.space and self._spaces.get(approval.space) is None:
            raise InputError(f"There is no space {approval.space[:64]!r}.", field="space")
        self._spaces.add_approval(request.user.name, approval)

    @repeatable("list standing approvals")
    def list_standing_approvals(self, request: UserRequest, message: ListStanding) -> StandingList:
        return StandingList(standing=self._spaces.approvals(request.user.name))


def _declined(user: str, answer: Answer, what: str = "") -> str:
    """Return what the asker is told of a no."""
    return f"{user} declined{what}: {answer.reason!r}" if answer.reason else f"{user} declined{what}."
