"""The commands of a study: one for each analysis, and `study` for a whole plan."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic.fields import FieldInfo

from ...learning.privacy.options import Privacy
from ...learning.statistics.options import CohortOptions
from ...learning.statistics.registry import STATISTICS, statistic_named
from ...tables.linking.options import Joining
from ...tables.reading.options import Reading
from ..display import say
from ..options import Json, ModelFile, profile_for_model, profile_of
from ..signatures import Command, with_options, without_parameter
from ..tuning import tuned_for_tables
from .analyses import (
    AllowRare,
    Categorical,
    Detach,
    Ignore,
    Tables,
    Workers,
    announce,
    check_detach,
    joined_files,
    protocol_option,
)

if TYPE_CHECKING:
    from ...client import Client, Job

Protocol = Annotated[str, protocol_option("secure (default), or plain floats.")]
Charts = Annotated[Path | None, typer.Option(metavar="PNG", help="Draw the result's charts.")]


def _declared(command: str) -> Mapping[str, FieldInfo]:
    """Return an analysis's flags: its own, and then those for its tables and its privacy."""
    flags = statistic_named(command).options.offered()
    return flags | Reading.model_fields | Joining.model_fields | Privacy.model_fields | flags


def _run(
    start: "Callable[[Client], Job[Any]]",
    profile: str | None,
    inputs: list[Path],
    protocol: str,
    workers: int | None,
    detach: bool,
    as_json: bool,
    out: Path | None = None,
    plot: Path | None = None,
) -> None:
    """Start a job, and deliver its result unless the user detaches."""
    from ...client import connect
    from ...tables.files import check_outputs
    from ..outcome import collect

    check_detach(detach, profile, protocol)
    check_outputs([out, plot], *inputs)
    with connect(profile, workers=workers) as client:
        job = start(client)
        announce(job, profile, detach, as_json)
        if not detach:
            collect(job, out, plot, as_json)
        elif out or plot:
            flag = f"--out {out}" if out else f"--plot {plot}"
            say(f"Nothing is written yet. `warifu job wait {job.id} {flag}` does that.")


def _command_of(name: str) -> Command:
    """Return the command that runs one analysis."""

    @with_options(_declared(name))
    @tuned_for_tables()
    def command(
        context: typer.Context,
        model: ModelFile,
        data: Tables,
        *,
        options: dict[str, Any],
        ignore: Ignore = None,
        categorical: Categorical = None,
        allow_rare: AllowRare = None,
        plot: Charts = None,
        protocol: Protocol = "secure",
        workers: Workers = None,
        detach: Detach = False,
        as_json: Json = False,
    ) -> None:
        options |= {"ignore": ignore or (), "categorical": categorical or (), "allow_rare": allow_rare or ()}

        def start(client: "Client") -> "Job[Any]":
            if model:
                return client.evaluate(model, data, protocol=protocol, **options)
            return client.submit(name, data, protocol=protocol, **options)

        inputs = [*map(Path, [*data, *joined_files(options)]), *filter(None, [model])]
        profile = profile_for_model(context, model) if model else profile_of(context)
        _run(start, profile, inputs, protocol, workers, detach, as_json, plot=plot)

    command.__doc__ = inspect.cleandoc(statistic_named(name).__doc__ or "").partition("\n")[0]
    return command if name == "evaluate" else without_parameter(command, "model")


def __getattr__(name: str) -> Command:
    """Make an analysis's command when it is called for, so that the others are not imported."""
    if name not in STATISTICS:
        raise AttributeError(name)
    return _command_of(name)


_OF_FILES = {name: field for name, field in Reading.model_fields.items() if name != "columns"}


@with_options({**CohortOptions.model_fields, **_OF_FILES, **Joining.model_fields, **Privacy.model_fields})
@tuned_for_tables()
def study(
    context: typer.Context,
    plan: Annotated[Path, typer.Argument(metavar="PLAN.toml", help="The tables, the purpose and the analyses.")],
    *,
    out: Annotated[Path | None, typer.Option(metavar="REPORT.html", help="Write the report to this file.")] = None,
    table: Annotated[
        list[str] | None, typer.Option(metavar="DATA", help="Use this in place of the plan's tables. Repeatable.")
    ] = None,
    options: dict[str, Any],
    protocol: Protocol = "secure",
    workers: Workers = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Run all analyses of a plan, which each owner approves once, and write one report."""
    from ...tables.studies.plan_files import read_plan

    written = read_plan(plan)
    if table:
        written = written._replace(tables=table)

    def start(client: "Client") -> "Job[Any]":
        return client.study(written, protocol=protocol, **options)

    _run(
        start,
        profile_of(context),
        [plan, *written.files, *map(Path, joined_files(options))],
        protocol,
        workers,
        detach,
        as_json,
        out=out,
    )
