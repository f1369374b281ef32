"""The forms that answer an entry of the inbox."""

from .base import Form, Outcome, Submission
from .fields import ARGUMENT, Field

_ENTRY = Field("entry", "hidden", required=True, flag=ARGUMENT)
_EXACT = Field(
    "exact", "switch", "I allow a result without noise", "I trust the submitter with what it can show.", required=True
)
_REVEAL = Field(
    "reveal_rows",
    "switch",
    "The submitter may see these rows",
    "No limit can keep this job from showing them.",
    required=True,
)


def _approve(sent: Submission) -> Outcome:
    return Outcome(sent.user.actor().inbox.approve(**sent.keywords), "inbox.listing")


def _reject(sent: Submission) -> Outcome:
    return Outcome(sent.user.actor().inbox.reject(**sent.keywords), "inbox.listing")


FORMS = [
    Form("approve", "approve", "Approve", [_ENTRY], _approve),
    Form("dismiss", "approve", "Dismiss", [_ENTRY], _approve),
    Form("approve-exact", "approve", "Approve the exact result", [_ENTRY, _EXACT], _approve, is_dangerous=True),
    Form("approve-rows", "approve", "Approve, and reveal rows", [_ENTRY, _EXACT, _REVEAL], _approve, is_dangerous=True),
    Form("reject", "reject", "Refuse", [_ENTRY, Field("reason", help="The asker reads it.")], _reject),
]
