"""The forms of a table's owner: adding, sharing, granting, budgets and deleting."""

from collections.abc import Sequence

from ...learning.learners.registry import learners
from ...learning.privacy.options import GrantOptions
from ...schemas.errors import InputError
from ...tables.pooling.cards import Card
from ...tables.pooling.storing import StoringOptions
from ...tables.reading.options import Reading
from .base import Form, Outcome, Submission
from .fields import ARGUMENT, NO_FLAG, Field, fields_of

COLUMNS = "Columns"
_PATH = Field("path", "hidden", required=True, flag=ARGUMENT)
_READERS = Field("readers", "checks", flag=NO_FLAG)
"""Those whom the review has named as seeing the card at once."""
_STORING = fields_of(StoringOptions.model_fields, COLUMNS)
_REPLACING = "Replacing a table"
_OF_NEW_TABLE = [
    Field(
        "file", "file", "Table", "CSV, TSV, Excel or Parquet. It is read on this machine.", required=True, flag=ARGUMENT
    ),
    Field("path", label="Name", help="SPACE/NAME. Your own space has your name.", required=True, flag="--as"),
    _STORING.pop("budget").but(group=""),
    _STORING.pop("new_card").but(group=_REPLACING),
    Field("replace", "switch", help="Replace a table of that name.", group=_REPLACING),
    *_STORING.values(),
    *fields_of(Reading.model_fields).values(),
]


def _review(sent: Submission) -> Outcome:
    return Outcome(shown=sent.user.actor().data.review(**sent.keywords), keeps_values=True)


def _add(sent: Submission) -> Outcome:
    reviewed = set(sent.keywords.pop(_READERS.name, ()))

    def check_readers(_card: Card, readers: Sequence[str]) -> bool:
        if others := sorted(set(readers) - reviewed):
            cause = f"Since the table was read, {', '.join(others)} got access, and would see its card at once."
            raise InputError(cause, remedy="Read it again.")
        return True

    added = sent.user.actor().data.add(secret=True, on_card=check_readers, **sent.keywords)
    if added.waiting:
        return Outcome(f"{added.path} will be added once {', '.join(added.waiting)} agree.", "tables.listing")
    message = f"{added.path} is stored as shares. No server can read it, and only you can get it back."
    return Outcome(message, "tables.table", {"path": added.path})


def _share(sent: Submission) -> Outcome:
    sent.user.actor().data.share(**sent.keywords)
    return Outcome(f"It is shared with {sent.keywords['user']}.")


def _unshare(sent: Submission) -> Outcome:
    message = f"It is no longer shared with {sent.keywords['user']}."
    if sent.user.actor().data.unshare(**sent.keywords):
        message += " They still see it, as it is public or in their space."
    return Outcome(message)


def _grant(sent: Submission) -> Outcome:
    grant = sent.user.actor().grants.add(**sent.keywords)
    return Outcome(f"{grant.user} may run {grant.jobs:,} private jobs without asking, as far as the budget allows.")


def _revoke(sent: Submission) -> Outcome:
    sent.user.actor().grants.revoke(**sent.keywords)
    return Outcome("The grant is revoked, and every worker has acknowledged it.")


def _set_budget(sent: Submission) -> Outcome:
    budget = sent.user.actor().data.budget(sent.keywords["path"], sent.keywords["budget"])
    return Outcome(f"The budget is now ε = {budget.total:g}.")


def _delete(sent: Submission) -> Outcome:
    deletion = sent.user.actor().data.delete(**sent.keywords)
    message = f"Deleted {', '.join(deletion.deleted)}."
    if deletion.waiting:
        message += f" {', '.join(deletion.waiting)} will erase their shares when they return."
    return Outcome(message, "tables.listing")


_GRANT = fields_of(GrantOptions.model_fields)
_GRANT["learners"] = _GRANT["learners"].but(kind="checks", choices=tuple(learners()), help="Only these learners.")

FORMS = [
    Form("review", "data add --secret", "Read the table", _OF_NEW_TABLE, _review),
    Form("add", "data add --secret", "Store it as shares", [*_OF_NEW_TABLE, _READERS], _add),
    Form(
        "share",
        "data share",
        "Share",
        [_PATH, Field("user", "choice", "Share with", required=True, flag="--with")],
        _share,
    ),
    Form("unshare", "data unshare", "Stop sharing", [_PATH, Field("user", "hidden", flag="--with")], _unshare),
    Form(
        "grant",
        "grant add",
        "Grant",
        [_PATH, Field("user", "choice", "Grant to", required=True, flag="--to"), *_GRANT.values()],
        _grant,
    ),
    Form("revoke", "grant revoke", "Revoke", [Field("grant", "hidden", flag=ARGUMENT)], _revoke),
    Form(
        "budget",
        "data budget",
        "Set the budget",
        [_PATH, Field("budget", "float", "New total ε", "From 0 to 100.", required=True, flag="--set")],
        _set_budget,
    ),
    Form(
        "delete",
        "data delete",
        "Delete",
        [_PATH, Field("sure", "switch", "Delete it for good", "Jobs and kept models on it end too.", required=True)],
        _delete,
        is_dangerous=True,
    ),
]
