"""The forms that invite, enrol and remove users."""

from .base import Form, Outcome, Submission
from .fields import ARGUMENT, NO_FLAG, Field


def _invite(sent: Submission) -> Outcome:
    return Outcome(f"{sent.keywords['name']} is invited.", shown=sent.user.actor().users.invite(**sent.keywords))


def _remove(sent: Submission) -> Outcome:
    sent.user.actor().users.remove(sent.keywords["name"], sent.keywords.get("purge", False))
    return Outcome(f"{sent.keywords['name']} is removed, and every worker has acknowledged it.")


def _join(sent: Submission) -> Outcome:
    seat = sent.seats.join(**{"directory": ""} | sent.keywords)
    message = f"Welcome. You are {seat.name}, with the role {seat.role}."
    if not seat.is_practice:
        message += f" Back up {seat.profile}, since your keys are nowhere else."
    return Outcome(message, "home.overview", {"user": seat.name})


FORMS = [
    Form(
        "invite",
        "user invite",
        "Invite",
        [
            Field("name", help="Lower-case letters, digits and dashes.", required=True, flag=ARGUMENT),
            Field("role", "choice", required=True, choices=("owner", "researcher", "student")),
            Field("hours", "float", help="How long the token lasts. Default: 72."),
        ],
        _invite,
    ),
    Form(
        "remove",
        "user remove",
        "Remove",
        [
            Field("name", "choice", "User", required=True, flag=ARGUMENT),
            Field("purge", "switch", help="Also delete their files, tables and models."),
            Field("sure", "switch", "End their access for good", required=True, flag=NO_FLAG),
        ],
        _remove,
        is_dangerous=True,
    ),
    Form(
        "join",
        "join",
        "Join",
        [
            Field("token", "secret", help="The admin has sent it to you. It works once.", required=True),
            Field("directory", label="Folder for your keys", help="A new folder on this machine.", flag=ARGUMENT),
            Field("certificate", help="The PEM file with its key, if the broker asks for one.", group="Certificate"),
        ],
        _join,
    ),
]
