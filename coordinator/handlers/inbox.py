"""Users' answers to what they were asked."""

from ...party.database import Row
from ...schemas import catalogue
from ...schemas.catalogue import Answer, Answered, Inbox, StandingApproval, StandingList
from ...schemas.errors import InputError
from ..stores.items import Items
from .routing import Visit, answers, records


class InboxDesk(Items):
    @answers("inbox")
    def inbox(self, visit: Visit, message: catalogue.ListInbox) -> Inbox:
        if message.id is None:
            return Inbox(entries=self.inboxes.entries(visit.name))
        entry = self.inboxes.entry(visit.name, message.id)
        return Inbox(entries=(catalogue.Entry(**{name: entry[name] for name in catalogue.Entry.model_fields}),))

    @records("answer")
    def answer(self, visit: Visit, message: Answer) -> Answered:
        entry = self.inboxes.entry(visit.name, message.id)
        visit.action = (
            "dismiss" if entry["kind"] == "notice" else f"{'approve' if message.yes else 'reject'} {entry['kind']}"
        )
        visit.about(entry["subject"], *[entry["sender"]] * (entry["kind"] != "notice"))
        self.inboxes.remove(message.id)
        match entry["kind"], message.yes:
            case "consent", _:
                text = self._consent(visit, entry, message)
            case "addition", _:
                text = self._addition(visit, entry, message.yes)
            case "copy", True:
                text = f"Your copy is {self.keep_copy(visit.name, entry['subject'], entry['about'])}."
            case "copy", False:
                self.database.on_commit(self.office.repository.collect)
                text = "No copy is kept."
            case "columns", False:
                refusal = f"{visit.name} declined to show you the columns of {entry['subject']}."
                self.inboxes.notify(entry["sender"], visit.name, entry["subject"], refusal)
                text = "Declined."
            case _:
                text = "Dismissed."
        return Answered(text=text)

    def _consent(self, visit: Visit, entry: Row, message: Answer) -> str:
        job, ledger = entry["about"], self.office.ledger
        visit.about(f"job {job} on {entry['subject']}")
        if not message.yes:
            ledger.refuse(job, f"{visit.name} declined.")
            return f"Job {job} will not run."
        for signed in message.consents:
            self.office.consents.add(visit.name, signed)
        self.office.consents.settle(job)
        if visit.name in self.inboxes.asked(job, "consent"):
            raise InputError("The consent does not cover this job. Check this machine's clock.")
        return f"Approved. {ledger.status(job, entry['sender']).note or f'Job {job} will now run.'}"

    def _addition(self, visit: Visit, entry: Row, yes: bool) -> str:
        item, path = entry["about"], entry["subject"]
        if not yes:
            self.withdraw(self.database.query("SELECT * FROM items WHERE id = ?", item)[0], f"{visit.name} declined.")
            return f"{path} will not be added."
        if waiting := self.inboxes.asked(item, "addition"):
            return f"Approved. {path} still waits for {', '.join(waiting)}."
        self.settle(item)
        if not self.catalogue.where(visit.name, "id = ?2", item):
            return f"{path} changed in the meantime, so nothing was added."
        self.inboxes.notify(entry["sender"], visit.name, path, f"All members agreed, and {path} is added.")
        return f"{path} is added."

    @records("give standing approval")
    def set_standing(self, visit: Visit, message: catalogue.SetStanding) -> None:
        step, space = message.standing.step, message.standing.space
        visit.about(f"{step} in {space or 'every space'}")
        if not message.on:
            visit.action = "end standing approval"
            self.database.query(
                "DELETE FROM standing WHERE user = ? AND step = ? AND ? IN ('', space)", visit.name, step, space
            )
            return
        if space and not self.catalogue.space(space):
            raise InputError(f"There is no space {space[:64]!r}.")
        self.database.insert("standing", "IGNORE", user=visit.name, step=step, space=space)

    @answers("list standing approvals")
    def list_standing(self, visit: Visit, message: catalogue.ListStanding) -> StandingList:
        rows = self.database.query("SELECT step, space FROM standing WHERE user = ? ORDER BY step, space", visit.name)
        return StandingList(standing=tuple(StandingApproval(**row) for row in rows))
