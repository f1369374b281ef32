"""`job`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...schemas.errors import InputError, WarifuError
from ..display import say, show_json, show_records, show_table, when
from ..options import Json, ModelOut, Plot, cluster_client

if TYPE_CHECKING:
    from ...client import Client, FederatedJob
    from ...schemas.jobs import JobStatus

app = typer.Typer(help="Follow, collect and cancel your jobs on a cluster.", no_args_is_help=True)

JobId = Annotated[str, typer.Argument(metavar="ID", show_default=False)]


def _show_statuses(statuses: "list[JobStatus]") -> None:
    rows = [("id", "state", "learner", "rows", "step", "submitted", "")]
    for job in statuses:
        submitted = when(job.submitted_at)
        rows.append((job.id, job.state, job.learner, f"{job.rows:,}", f"{job.step}/{job.steps}", submitted, job.note))
    show_table(rows)


def _show_status(status: "JobStatus", as_json: bool) -> None:
    show_json(status.model_dump(exclude={"refusal"})) if as_json else _show_statuses([status])


@app.command("list")
def list_jobs(context: typer.Context, as_json: Json = False) -> None:
    """Your jobs, newest first."""
    with cluster_client(context) as client:
        statuses = client.jobs()
    show_json([status.model_dump(exclude={"refusal"}) for status in statuses]) if as_json else _show_statuses(statuses)


@app.command()
def show(context: typer.Context, job: JobId, as_json: Json = False) -> None:
    """A job's state and step."""
    with cluster_client(context) as client:
        _show_status(client.handle(job).status(), as_json)


@app.command()
def wait(context: typer.Context, job: JobId, out: ModelOut = None, plot: Plot = None, as_json: Json = False) -> None:
    """Wait for a job, and open its model."""
    from ...client import FederatedJob
    from ...tables.files import check_writable
    from ..outcome import collect, collect_federated

    for path in filter(None, (out, plot)):
        check_writable(path)
    with cluster_client(context) as client:
        if isinstance(found := client.job(job), FederatedJob):
            collect_federated(found, out, plot, as_json)
        else:
            collect(found, out, plot, as_json)


def _federated(client: "Client", job: str) -> "FederatedJob":
    from ...client import FederatedJob

    if not isinstance(found := client.job(job), FederatedJob):
        raise InputError(f"Only a federated job has versions. `warifu job wait {job}` gets this one's model.")
    return found


@app.command()
def versions(context: typer.Context, job: JobId, as_json: Json = False) -> None:
    """A federated job's versions that are kept, and how many merges each gateway's model lags."""
    with cluster_client(context) as client:
        found = _federated(client, job).versions()
    if as_json:
        return show_json(found.model_dump())
    show_records([each.model_dump() for each in found.versions], ["number", "at", "ages"], False)
    say(f"Now: {', '.join(f'{name} {age}' for name, age in found.ages.items())}")
    for name, trouble in found.troubles.items():
        say(f"{name}: {trouble}")


@app.command()
def fetch(
    context: typer.Context,
    job: JobId,
    out: Annotated[Path, typer.Option(metavar="MODEL", show_default=False)],
    version: Annotated[int | None, typer.Option(metavar="N", min=0, help="Default: the latest.")] = None,
) -> None:
    """Save a version of a federated job, also while it runs or after it has failed."""
    with cluster_client(context) as client:
        model = _federated(client, job).fetch(version)
    model.save(out)
    say(f"Wrote version {model.report.steps} to {out}.")


@app.command()
def cancel(context: typer.Context, job: JobId, as_json: Json = False) -> None:
    """Stop a job, and delete the table that was uploaded for it."""
    with cluster_client(context) as client:
        status = client.handle(job).cancel()
    if status.state != "cancelled":
        raise WarifuError(f"Job {job} had already ended: its state is {status.state}.")
    _show_status(status, as_json)


@app.command()
def forget(context: typer.Context, job: JobId) -> None:
    """Delete the model that a --keep-shared job left with the workers."""
    with cluster_client(context) as client:
        client.handle(job).forget()
    say(f"No worker keeps a model from job {job} now.")
