"""The command `job`, which lists, collects and cancels a user's jobs on a cluster."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...schemas.errors import InputError, WarifuError
from ...schemas.jobs import JobState, JobStatus
from ...schemas.showing import when
from ...schemas.wording import for_command_line
from ..display import say, show_json, show_records, show_table
from ..options import Json, cluster_client

if TYPE_CHECKING:
    from ...client import Client, FederatedJob

app = typer.Typer(help="Follow, collect and cancel your jobs on a cluster.", no_args_is_help=True)

JobId = Annotated[str, typer.Argument(metavar="ID", show_default=False)]


def _as_json(status: JobStatus) -> dict[str, Any]:
    return status.model_dump(exclude={"refusal"}) | {"note": status.news(for_command_line)}


def _show_statuses(statuses: list[JobStatus], everyone: bool = False) -> None:
    rows = [("id", "state", "learner", "rows", "step", "submitted", "")]
    for job in statuses:
        step = f"{job.step}/{job.steps}"
        rows.append(
            (job.id, job.state, job.learner, f"{job.rows:,}", step, when(job.submitted_at), job.news(for_command_line))
        )
    submitters = ["user", *(job.submitter for job in statuses)]
    show_table([(user, *row) for user, row in zip(submitters, rows, strict=True)] if everyone else rows)


def _show_status(status: JobStatus, as_json: bool) -> None:
    if as_json:
        show_json(_as_json(status))
    else:
        _show_statuses([status])


@app.command("list")
def list_jobs(
    context: typer.Context,
    everyone: Annotated[bool, typer.Option("--all", help="As the admin, all users' unfinished jobs.")] = False,
    as_json: Json = False,
) -> None:
    """List your jobs, newest first."""
    with cluster_client(context) as client:
        statuses = client.jobs(everyone)
    if as_json:
        show_json([_as_json(status) for status in statuses])
    else:
        _show_statuses(statuses, everyone)


@app.command()
def show(context: typer.Context, job: JobId, as_json: Json = False) -> None:
    """Show a job's state and step."""
    with cluster_client(context) as client:
        _show_status(client.handle(job).status(), as_json)


@app.command()
def wait(
    context: typer.Context,
    job: JobId,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the model, or a study's report.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="PNG", help="Draw the loss, or a result's charts.")] = None,
    as_json: Json = False,
) -> None:
    """Wait for a job, and open its result."""
    from ...client import FederatedJob
    from ...tables.files import check_outputs
    from ..outcome import collect, collect_federated

    check_outputs([out, plot])
    with cluster_client(context) as client:
        found = client.job(job, warn=say)
        if isinstance(found, FederatedJob):
            collect_federated(found, out, plot, as_json)
        else:
            collect(found, out, plot, as_json)


def _federated_job(client: "Client", job: str) -> "FederatedJob":
    from ...client import FederatedJob

    found = client.job(job)
    if not isinstance(found, FederatedJob):
        raise InputError(f"Only a federated job has versions. `warifu job wait {job}` gets this one's model.")
    return found


@app.command()
def versions(context: typer.Context, job: JobId, as_json: Json = False) -> None:
    """List a federated job's versions that are kept, and how many merges each gateway's model lags."""
    with cluster_client(context) as client:
        found = _federated_job(client, job).versions()
    if as_json:
        show_json(found.model_dump())
        return
    show_records([each.model_dump() for each in found.versions], ["number", "at", "ages"], as_json=False)
    ages = ", ".join(f"{gateway} {age}" for gateway, age in found.ages.items())
    say(f"Now: {ages}")
    for gateway, trouble in found.troubles.items():
        say(f"{gateway}: {trouble}")


@app.command()
def fetch(
    context: typer.Context,
    job: JobId,
    out: Annotated[Path, typer.Option(metavar="MODEL", show_default=False)],
    version: Annotated[int | None, typer.Option(metavar="N", min=0, help="Default: the latest.")] = None,
) -> None:
    """Save a version of a federated job, also while it runs or after it has failed."""
    with cluster_client(context) as client:
        model = _federated_job(client, job).fetch(version)
    model.save(out)
    say(f"Wrote version {model.report.steps} to {out}.")


@app.command()
def cancel(context: typer.Context, job: JobId, as_json: Json = False) -> None:
    """Stop a job, and delete the table that was uploaded for it. The admin can stop anyone's."""
    with cluster_client(context) as client:
        status = client.handle(job).cancel()
    if status.state is not JobState.CANCELLED:
        raise WarifuError(f"Job {job} had already ended: its state is {status.state}.")
    _show_status(status, as_json)


@app.command()
def forget(context: typer.Context, job: JobId) -> None:
    """Delete the model that a --keep-shared job left with the workers."""
    with cluster_client(context) as client:
        client.handle(job).forget()
    say(f"No worker keeps a model from job {job} now.")
