"""The commands with which owners control their data: `inbox`, `approve`, `reject`, `always`, `grant` and `log`."""

import sys
import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from ...schemas.errors import InputError
from ...schemas.wording import for_command_line, worded
from ..display import aligned, ask, say, show, show_json, show_records, when
from ..options import ItemPath, Json, cluster_client

if TYPE_CHECKING:
    from ...client import Client
    from ...schemas.catalogue import Entry
    from ...schemas.consent import GrantStatus

grants = typer.Typer(help="Standing consent to training on your secret tables.", no_args_is_help=True)

Id = Annotated[str, typer.Argument(metavar="ID", show_default=False)]

_WARNING_WIDTH = 100


def _job_facts(client: "Client", entry: "Entry") -> dict[str, str]:
    """Return what an owner must know of the job that an entry asks consent for. Other entries have no facts."""
    if entry.kind != "consent":
        return {}
    try:
        return client.inbox.request(entry.id).facts()
    except InputError as error:  # it was settled a moment ago
        return {"gone": worded(error.message, for_command_line)}


def _warning_lines() -> list[str]:
    from ...client.permissions import WHAT_A_MODEL_REVEALS

    return textwrap.wrap(WHAT_A_MODEL_REVEALS, _WARNING_WIDTH)


def _entry_record(entry: "Entry", facts: dict[str, str]) -> dict[str, object]:
    record = entry.model_dump()
    if facts:
        record["job"] = facts
    return record


def inbox(context: typer.Context, as_json: Json = False) -> None:
    """What others ask of you, and what you were told."""
    with cluster_client(context) as client:
        entries = [(entry, _job_facts(client, entry)) for entry in client.inbox.list()]
    if as_json:
        show_json([_entry_record(entry, facts) for entry, facts in entries])
        return
    if not entries:
        say("Your inbox is empty.")
        return
    for entry, facts in entries:
        show(f"{entry.id}  {when(entry.created_at)}  {entry.text}")
        for line in aligned(facts.items()):
            show(f"    {line}")
    if any(facts for _, facts in entries):
        show()
        for line in _warning_lines():
            show(line)
    say("Answer or dismiss an entry with `warifu approve ID` or `warifu reject ID`.")


def approve(
    context: typer.Context, entry: Id, yes: Annotated[bool, typer.Option("--yes", help="Do not ask again.")] = False
) -> None:
    """Say yes to an entry of your inbox. For a job, that signs your consent to exactly that job."""
    with cluster_client(context) as client:
        facts = _job_facts(client, client.inbox.entry(entry))
        if facts:
            for line in [*aligned(facts.items()), "", *_warning_lines()]:
                say(line)
            must_confirm = not yes and sys.stdin.isatty()
            if must_confirm and not ask("Sign your consent?"):
                raise InputError("Nothing was signed. The request stays in your inbox.")
        say(client.inbox.approve(entry))


def reject(context: typer.Context, entry: Id) -> None:
    """Say no to an entry of your inbox."""
    with cluster_client(context) as client:
        say(client.inbox.reject(entry))


def always(
    context: typer.Context,
    step: Annotated[
        str | None, typer.Argument(help="accept-additions, replace-duplicates, delete-duplicates or keep-copies.")
    ] = None,
    space: Annotated[str, typer.Option(metavar="NAME", help="Only in this space.", show_default=False)] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Ask again from now on.")] = False,
    as_json: Json = False,
) -> None:
    """Approve a routine step once and for all, and list what you have approved."""
    with cluster_client(context) as client:
        if step:
            client.inbox.always(step, space, on=not undo)
        approvals = client.inbox.standing()
    records = [{"step": approval.step, "space": approval.space or "*"} for approval in approvals]
    show_records(records, ["step", "space"], as_json)


@grants.command("add")
def add_grant(
    context: typer.Context,
    path: ItemPath,
    user: Annotated[str, typer.Option("--to", metavar="USER", show_default=False)],
    jobs: Annotated[int, typer.Option(metavar="N", help="How many jobs it covers.")] = 10,
    days: Annotated[float, typer.Option(metavar="N", help="How long it lasts.")] = 30,
    learner: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this learner. Repeatable.")] = None,
    most_steps: Annotated[int | None, typer.Option(metavar="N", help="Of a job.")] = None,
    least_batch_size: Annotated[int | None, typer.Option(metavar="N")] = None,
    only_kept: Annotated[bool, typer.Option("--only-kept", help="Only models that stay in shares.")] = False,
    as_json: Json = False,
) -> None:
    """Let a user train on a secret table without asking each time."""
    with cluster_client(context) as client:
        grant = client.grants.add(
            path,
            user,
            jobs=jobs,
            days=days,
            learners=learner or (),
            most_steps=most_steps,
            least_batch_size=least_batch_size,
            only_kept=only_kept,
        )
    if as_json:
        show_json({"id": grant.id})
    else:
        show(grant.id)
    for line in _warning_lines():
        say(line)
    say(f"It covers {jobs:,} jobs until {when(grant.expires_at)}. `warifu grant revoke {grant.id}` ends it.")


def _grant_record(grant: "GrantStatus") -> dict[str, object]:
    consent = grant.consent.model_dump(exclude_defaults=True)  # so that the terms list only what they restrict
    return consent | {
        "table": grant.path,
        "owner": grant.owner,
        "jobs_used": grant.jobs_used,
        "terms": consent["scope"],
    }


@grants.command("list")
def list_grants(context: typer.Context, as_json: Json = False) -> None:
    """The grants that you have given or received."""
    with cluster_client(context) as client:
        records = [_grant_record(grant) for grant in client.grants.list()]
    show_records(records, ["id", "table", "owner", "user", "jobs_used", "jobs", "expires_at", "terms"], as_json)


@grants.command()
def revoke(context: typer.Context, grant: Id) -> None:
    """End a grant, and stop the jobs that run under it."""
    with cluster_client(context) as client:
        client.grants.revoke(grant)
    say(f"Grant {grant} is revoked, and every worker has acknowledged it.")


def log(
    context: typer.Context,
    last: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the newest events.")] = None,
    as_json: Json = False,
) -> None:
    """Who did what with you and your data, refusals included. Fails if the log has been rewritten."""
    with cluster_client(context) as client:
        records = [event.model_dump() for event in client.log(last)]
    show_records(records, ["at", "actor", "action", "subject", "witness", "refusal"], as_json)
