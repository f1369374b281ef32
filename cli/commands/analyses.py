"""Makes the command of any program that users can start on tables, from the options that it declares.

`train` has a command of its own, because it also writes files, and shares the rest of this one.
"""

import inspect
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...learning.learners.options import RUNNING
from ...learning.privacy.options import Privacy
from ...learning.programs.base import Analysis
from ...schemas.errors import InputError
from ...tables.pooling.options import Pooling
from ...tables.pooling.storing import ColumnOptions
from ..display import say, show, show_json
from ..options import Json, option, profile_of, with_reading
from ..signatures import Command, flag_for, with_options
from ..tuning import tuned_for_tables

if TYPE_CHECKING:
    from ...client import Job

Tables = Annotated[
    list[str], typer.Argument(help="CSV, TSV, xlsx or Parquet files, or warifu://SPACE/NAME.", show_default=False)
]
_OF_COLUMNS = ColumnOptions.model_fields
Ignore = Annotated[list[str] | None, flag_for("ignore", _OF_COLUMNS)]
Categorical = Annotated[list[str] | None, flag_for("categorical", _OF_COLUMNS)]
AllowRare = Annotated[list[str] | None, flag_for("allow_rare", _OF_COLUMNS)]
Workers = Annotated[int | None, option(RUNNING, "Q", "Workers of the embedded default, 2 to 10. Default: 3.")]
Detach = Annotated[bool, typer.Option("--detach", help="Only submit, and print the job's id.", rich_help_panel=RUNNING)]


def protocol_option(text: str) -> typer.models.OptionInfo:
    return option(RUNNING, "NAME", text)


def check_detach(detach: bool, profile: str | None, protocol: str) -> None:
    """Refuse to detach from a job that would end with this command."""
    if detach and (not profile or protocol == "plain"):
        raise InputError("--detach needs a job on a cluster. Put --profile DIR before the command.")


def joined_files(options: dict[str, Any]) -> list[str]:
    """Return the tables that a command's flags join, which no output may replace."""
    return [*options.get("join", ()), *options.get("left_join", ())]


def announce(job: "Job[Any]", profile: str | None, detach: bool, as_json: bool) -> None:
    """Say how a new job's tables were read, and how to come back to it."""
    from ..outcome import say_summary

    say_summary(job.summary)
    if detach and as_json:
        show_json({"job": job.id})
    elif detach:
        show(job.id)
    elif profile and job.protocol != "plain":
        say(f"Submitted. If you leave, the job goes on, and `warifu job wait {job.id}` collects it.")


def command_of(analysis: type[Analysis]) -> Command:
    """Return a command that runs a program on tables, and prints its result."""

    @with_options({**analysis.declared_options(), **Pooling.model_fields, **Privacy.model_fields})
    @with_reading
    @tuned_for_tables()
    def command(
        context: typer.Context,
        data: Tables,
        *,
        options: dict[str, Any],
        ignore: Ignore = None,
        categorical: Categorical = None,
        allow_rare: AllowRare = None,
        reading: dict[str, Any],
        protocol: Annotated[str, protocol_option("secure (default), or plain floats.")] = "secure",
        workers: Workers = None,
        detach: Detach = False,
        as_json: Json = False,
    ) -> None:
        from ...client import connect
        from ..outcome import collect

        profile = profile_of(context)
        check_detach(detach, profile, protocol)
        with connect(profile, workers=workers) as client:
            job = client.submit(
                analysis.command,
                data,
                protocol=protocol,
                ignore=ignore or (),
                categorical=categorical or (),
                allow_rare=allow_rare or (),
                **reading,
                **options,
            )
            announce(job, profile, detach, as_json)
            if not detach:
                collect(job, None, None, as_json)

    command.__doc__ = inspect.cleandoc(analysis.__doc__ or "").partition("\n")[0]
    return command
