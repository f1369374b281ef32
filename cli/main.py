"""The `warifu` command. A command imports the client and the readers of tables when it runs, so `--help` is quick."""

import sys
from typing import Annotated, NoReturn

import typer
from pydantic import ValidationError

from ..learning.programs.registry import analyses
from ..learning.programs.train import Train
from ..schemas.errors import WarifuError
from ..schemas.wire import as_input_error, software_version
from ..schemas.wording import Phrase
from .commands import cluster, codebook, consent, data, federated, jobs, models, papers, parties, people, training
from .commands.analyses import command_of
from .display import say, show
from .signatures import Command

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        show(f"warifu {software_version()}")
        raise typer.Exit


@app.callback()
def _options(
    profile: Annotated[
        str | None,
        typer.Option(metavar="DIR", envvar="WARIFU_PROFILE", help="Act as this user on a cluster."),
    ] = None,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True)] = False,
) -> None:
    """Train models on data that no server can read. Without a profile, all parties run in this process."""


def _add(heading: str | None, commands: list[Command], groups: dict[str, typer.Typer]) -> None:
    for command in commands:
        app.command(rich_help_panel=heading)(command)
    for name, group in groups.items():
        app.add_typer(group, name=name, rich_help_panel=heading)


_add(
    None,
    [training.demo, training.train, codebook.codebook, models.predict, models.rules, models.export],
    {"job": jobs.app},
)
for _name, _analysis in analyses().items():
    if _analysis is not Train:
        app.command(_name)(command_of(_analysis))
_add(
    "Users and data",
    [people.join, consent.inbox, consent.approve, consent.reject, consent.always, consent.log],
    {"user": people.users, "space": people.spaces, "data": data.app, "grant": consent.grants},
)
_add("Federated training", [federated.offer, federated.federate, federated.simulate], {})
_add("The papers", [papers.reproduce, papers.leak_test], {})
_add(
    "Running a cluster",
    [cluster.init, cluster.up, cluster.serve, cluster.status],
    {"party": parties.party, "gateway": parties.gateway},
)


def _fail(error: WarifuError) -> NoReturn:
    hint = " It goes before the command." if error.field == "profile" else ""
    say(Phrase("Error: ", error.message, hint))
    sys.exit(error.exit_status)


def main() -> None:
    """Run the command, and turn any expected failure into a sentence and an exit status."""
    sys.stdout.reconfigure(encoding="utf-8")  # pyright: ignore[reportAttributeAccessIssue]
    try:
        app(prog_name="warifu")
    except WarifuError as error:
        _fail(error)
    except ValidationError as error:
        _fail(as_input_error(error))
    except OSError as error:
        _fail(WarifuError(f"{error.filename or 'The system'}: {error.strerror or error}."))
    except MemoryError:
        _fail(WarifuError("This machine ran out of memory.", remedy="Use fewer rows or a smaller model."))
