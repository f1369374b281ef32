"""The `warifu` command. It imports neither numpy nor pydantic until a command needs them, so `--help` is quick."""

import signal
import sys
import threading
from typing import Annotated, NoReturn

import typer

from ..schemas.errors import WarifuError
from ..schemas.wording import Phrase
from .display import say, show
from .listing import ListedGroup

app = typer.Typer(cls=ListedGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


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
    """Do whole studies on data that no server can read. Without a profile, all parties run in this process."""


def _fail(error: WarifuError) -> NoReturn:
    hint = " It goes before the command." if error.field == "profile" else ""
    say(Phrase("Error: ", error.message, hint))
    sys.exit(error.exit_status)


def _unwind_on_signals() -> None:
    """Clean up when told to stop, or when the terminal closes. Python would leave keys, shares and uploads on disk."""
    for ending in signal.Signals:
        if ending.name in ("SIGTERM", "SIGHUP") and signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, lambda number, _: sys.exit(128 + number))


def main() -> None:
    """Run the command, and turn any expected failure into a sentence and an exit status."""
    sys.stdout.reconfigure(encoding="utf-8")  # pyright: ignore[reportAttributeAccessIssue]
    if threading.current_thread() is threading.main_thread():
        _unwind_on_signals()
    try:
        app(prog_name="warifu")
    except WarifuError as error:
        _fail(error)
    except ValueError as error:
        from pydantic import ValidationError

        from ..schemas.wire import as_input_error

        if not isinstance(error, ValidationError):
            raise
        _fail(as_input_error(error))
    except OSError as error:
        _fail(WarifuError(f"{error.filename or 'The system'}: {error.strerror or error}."))
    except MemoryError:
        _fail(WarifuError("This machine ran out of memory.", remedy="Use fewer rows or a smaller model."))
