"""`init`, `serve`, `up` and `status`."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from ...schemas.errors import WarifuError
from ..display import log_to_stderr, say, show_json, show_records
from ..options import Json, cluster_client

Directory = Annotated[Path, typer.Argument(metavar="DIR", show_default=False)]


def init(
    directory: Directory,
    workers: Annotated[int, typer.Option(metavar="Q", help="2 to 10.")] = 3,
    gateways: Annotated[int, typer.Option(metavar="N")] = 3,
    broker: Annotated[str, typer.Option(metavar="URL")] = "amqp://guest:guest@localhost:5672/%2F",
    redis: Annotated[
        str | None, typer.Option(metavar="URL", help="For federated jobs. Only the coordinator gets it.")
    ] = None,
    definitions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a broker account for each party here.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a trial cluster: a folder with keys for each party, and the profile `admin`."""
    from ...brokers.rabbit.broker import check_url
    from ...local.setup import init_cluster

    check_url(broker)
    if redis:
        from ...brokers.redis_store import client_for

        client_for(redis).close()
    names = init_cluster(directory, workers, gateways, broker, redis, definitions)
    if as_json:
        show_json({name: str(directory / name) for name in names})
    say(f"Wrote {', '.join(names)} in {directory}.")
    say(f"Start them with `warifu up {directory}`, and then try `warifu --profile {directory / 'admin'} demo`.")


def serve(folder: Annotated[Path, typer.Argument(metavar="DIR/PARTY", show_default=False)]) -> None:
    """Run the party that a folder holds."""
    from ...local import monitoring, serving
    from ...party.folders import read_folder

    log_to_stderr(logging.INFO)
    if not sys.stderr.isatty():
        logging.getLogger().handlers[0].setFormatter(monitoring.JsonLines(read_folder(folder).settings.name))
    serving.serve(folder)


def up(directory: Directory) -> None:
    """Run every party in a folder, each as its own process, until Ctrl-C."""
    from ...local.processes import run_all

    # -P keeps the working directory off the module path.
    run_all(directory, [sys.executable, "-P", "-m", __package__ or "", "serve"])


def status(context: typer.Context, as_json: Json = False) -> None:
    """Ask every party whether it is up. Exits 0 when all answer."""
    from ...schemas.wire import software_version

    with cluster_client(context) as client:
        found = client.connection.status()
    parties = found.parties
    for warning in found.warnings:
        say(f"Warning: {warning}")
    if len({party.version for party in parties if party.answers} | {software_version()}) > 1:
        say(f"Warning: Not every party runs this warifu {software_version()}. A job needs the same version everywhere.")
    columns = ["party", "health", "version", "queue_depth", *["answers"] * as_json]
    show_records([party.model_dump() for party in parties], columns, as_json)
    if silent := [party.party for party in parties if not party.answers]:
        hint = " Workers answer through the coordinator, and it through a gateway." * ("coordinator" in silent)
        raise WarifuError(f"No answer from {', '.join(silent)}.{hint} Start what is down with `warifu serve`.")
