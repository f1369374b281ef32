"""The commands with which owners control their data: `inbox`, `approve`, `reject`, `always`, `grant` and `log`."""

import sys
import textwrap
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...learning.privacy.options import GrantOptions
from ...schemas.errors import BadMessageError, InputError
from ...schemas.showing import when
from ...schemas.wording import for_command_line, worded
from ..display import aligned, ask, say, show, show_json, show_records
from ..options import ItemPath, Json, cluster_client
from ..signatures import with_options

if TYPE_CHECKING:
    from ...client import Client
    from ...schemas.catalogue import Entry
    from ...schemas.consent import GrantStatus

grants = typer.Typer(help="Standing consent to training on your secret tables.", no_args_is_help=True)

Id = Annotated[str, typer.Argument(metavar="ID", show_default=False)]

_FACT_WIDTH = 90
_SHOWN_ID_DIGITS = 16


def _job_facts(client: "Client", entry: "Entry") -> dict[str, str]:
    """Return what an owner must know of the job that an entry asks consent for. Other entries have no facts."""
    if entry.kind != "consent":
        return {}
    try:
        return client.inbox.request(entry.id).facts()
    except InputError as error:  # it was settled a moment ago
        return {"gone": worded(error.message, for_command_line)}
    except BadMessageError as error:
        return {"invalid": worded(error.message, for_command_line)}


def _fact_lines(facts: dict[str, str]) -> list[str]:
    """Return facts beside their headings, wrapped for a terminal."""
    rows = []
    for heading, text in facts.items():
        first, *others = textwrap.wrap(text, _FACT_WIDTH, break_long_words=False) or [""]
        rows += [(heading, first), *(("", line) for line in others)]
    return aligned(rows)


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
        show(f"{entry.id[:_SHOWN_ID_DIGITS]}  {when(entry.created_at)}  {entry.text}")
        for line in _fact_lines(facts):
            show(f"    {line}")
    say("Answer or dismiss an entry with `warifu approve ID` or `warifu reject ID`. Six digits are enough.")


def approve(
    context: typer.Context,
    entry: Id,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask again.")] = False,
    exact: Annotated[bool, typer.Option("--exact", help="Allow a result without noise.")] = False,
    reveal_rows: Annotated[
        bool,
        typer.Option("--reveal-rows", help="Allow an exact join to the submitter's own table, which can show rows."),
    ] = False,
) -> None:
    """Say yes to an entry of your inbox. For a job, that signs your consent to exactly that job."""
    with cluster_client(context) as client:
        found = client.inbox.entry(entry)
        facts = _job_facts(client, found)
        if facts:
            for line in _fact_lines(facts):
                say(line)
            must_confirm = not yes and sys.stdin.isatty()
            if must_confirm and not ask("Sign your consent?"):
                raise InputError("Nothing was signed. The request stays in your inbox.")
        say(client.inbox.approve(found.id, exact=exact, reveal_rows=reveal_rows))


def reject(
    context: typer.Context,
    entry: Id,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What the asker is told.", show_default=False)] = "",
) -> None:
    """Say no to an entry of your inbox."""
    with cluster_client(context) as client:
        say(client.inbox.reject(entry, reason))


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
@with_options(GrantOptions.model_fields)
def add_grant(
    context: typer.Context,
    path: ItemPath,
    user: Annotated[str, typer.Option("--to", metavar="USER", show_default=False)],
    options: dict[str, Any],
    as_json: Json = False,
) -> None:
    """Let a user run private jobs on a secret table without asking each time."""
    with cluster_client(context) as client:
        grant = client.grants.add(path, user, **options)
    if as_json:
        show_json({"id": grant.id})
    else:
        show(grant.id)
    say(f"It covers {grant.jobs:,} private jobs until {when(grant.expires_at)}, as far as the table's budget allows.")
    say(f"An exact result still needs your approval. `warifu grant revoke {grant.id}` ends it.")


def _grant_record(client: "Client", grant: "GrantStatus") -> dict[str, object]:
    return grant.consent.model_dump() | {
        "table": grant.path,
        "owner": grant.owner,
        "jobs_used": grant.jobs_used,
        "terms": client.grants.terms(grant),
    }


@grants.command("list")
def list_grants(context: typer.Context, as_json: Json = False) -> None:
    """The grants that you have given or received."""
    with cluster_client(context) as client:
        records = [_grant_record(client, grant) for grant in client.grants.list()]
    show_records(records, ["id", "table", "owner", "user", "jobs_used", "jobs", "expires_at", "terms"], as_json)


@grants.command()
def revoke(context: typer.Context, grant: Id) -> None:
    """End a grant, with the jobs that run under it and the models that they left in shares."""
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
