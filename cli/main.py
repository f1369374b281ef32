"""The `warifu` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from ..schemas.errors import WarifuError
from ..schemas.wording import Phrase
from .commands import cluster, consent, data, federated, jobs, models, papers, parties, people, training
from .display import say, show

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        from ..schemas.wire import software_version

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


for command in (training.demo, training.train, models.predict, models.rules, models.export):
    app.command()(command)
app.add_typer(jobs.app, name="job")
_USERS = "Users and data"
for command in (people.join, consent.inbox, consent.approve, consent.reject, consent.always, consent.log):
    app.command(rich_help_panel=_USERS)(command)
for name, group in {"user": people.users, "space": people.spaces, "data": data.app, "grant": consent.grants}.items():
    app.add_typer(group, name=name, rich_help_panel=_USERS)
for command in (federated.offer, federated.federate, federated.simulate):
    app.command(rich_help_panel="Federated training")(command)
for command in (papers.reproduce, papers.leak_test):
    app.command(rich_help_panel="The papers")(command)
for command in (cluster.init, cluster.up, cluster.serve, cluster.status):
    app.command(rich_help_panel="Running a cluster")(command)
for name, group in {"party": parties.party, "gateway": parties.gateway}.items():
    app.add_typer(group, name=name, rich_help_panel="Running a cluster")


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # pyright: ignore[reportAttributeAccessIssue]
    try:
        app(prog_name="warifu")
    except WarifuError as error:
        say(Phrase("Error: ", error.message))
        sys.exit(error.exit_status)
    except ValueError as error:
        from pydantic import ValidationError

        from ..schemas.wire import as_input_error

        if not isinstance(error, ValidationError):
            raise
        say(Phrase("Error: ", as_input_error(error).message))
        sys.exit(2)
    except OSError as error:
        say(f"Error: {error.filename or 'The system'}: {error.strerror or error}.")
        sys.exit(1)
    except MemoryError:
        say("Error: This machine ran out of memory. Use fewer rows or a smaller model.")
        sys.exit(1)
