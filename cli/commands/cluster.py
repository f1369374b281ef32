"""The commands that create, run and watch a cluster: `init`, `doctor`, `serve`, `up` and `status`."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from ...schemas.errors import WarifuError
from ...schemas.wording import Phrase, for_command_line, worded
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
        _check_redis_url(redis)
    names = init_cluster(directory, workers, gateways, broker, redis, definitions)
    if as_json:
        show_json({name: str(directory / name) for name in names})
    say(f"Wrote {', '.join(names)} in {directory}.")
    say(f"Start them with `warifu up {directory}`, and then try `warifu --profile {directory / 'admin'} demo`.")


def _check_redis_url(url: str) -> None:
    from ...brokers.redis_store import client_for

    client_for(url).close()  # making a client parses the address, and connects to nothing


def serve(folder: Annotated[Path, typer.Argument(metavar="DIR/PARTY", show_default=False)]) -> None:
    """Run the party that a folder holds."""
    from ...local import monitoring, serving
    from ...party.folders import read_folder

    log_to_stderr(logging.INFO)
    if not sys.stderr.isatty():
        party_name = read_folder(folder).settings.name
        logging.getLogger().handlers[0].setFormatter(monitoring.JsonLines(party_name))
    serving.serve(folder)


def doctor(
    folder: Annotated[Path, typer.Argument(metavar="DIR/PARTY", show_default=False)], as_json: Json = False
) -> None:
    """Check one party's set-up before it is served. Exits 0 when all is well."""
    from ...local.doctor import examine

    findings = examine(folder)
    records = [each._asdict() | {"text": worded(each.text, for_command_line)} for each in findings]
    show_records(records, ["check", "passed", "text"], as_json)
    if failed := [each.check for each in findings if not each.passed]:
        raise WarifuError(f"These checks failed: {', '.join(failed)}.")


def up(directory: Directory) -> None:
    """Run every party in a folder, each as its own process, until Ctrl-C."""
    from ...local.processes import run_all

    # -P keeps the working directory off the module path.
    run_all(directory, [sys.executable, "-P", "-m", "warifu.cli", "serve"])


def status(context: typer.Context, as_json: Json = False) -> None:
    """Ask every party whether it is up. Exits 0 when all answer."""
    from ...schemas.cluster import COORDINATOR
    from ...schemas.wire import software_version

    with cluster_client(context) as client:
        cluster = client.connection.status()
    for warning in cluster.warnings:
        say(Phrase("Warning: ", warning))
    if any(party.answers and party.version != software_version() for party in cluster.parties):
        say(f"Warning: Not every party runs this warifu {software_version()}. A job needs the same version everywhere.")

    columns = ["party", "health", "version", "queue_depth"]
    if as_json:
        columns.append("answers")
    show_records([party.model_dump() for party in cluster.parties], columns, as_json)

    silent = [party.party for party in cluster.parties if not party.answers]
    if silent:
        cause = f"No answer from {', '.join(silent)}."
        if COORDINATOR in silent:
            cause += " Workers answer through the coordinator, and it through a gateway."
        raise WarifuError(cause, remedy="Start what is down with `warifu serve`.")
