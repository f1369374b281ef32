"""The command `console`."""

import logging
import sys
from contextlib import suppress
from typing import Annotated

import typer

from ..display import say, show
from ..options import profile_of


def console(
    context: typer.Context,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="Default: any free one.", show_default=False)
    ] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Open warifu in your browser. Without a profile, a practice consortium."""
    from ...console.serving import running_console

    errors = logging.StreamHandler()
    errors.setLevel(logging.ERROR)
    logging.getLogger("warifu").addHandler(errors)
    with running_console(profile_of(context), port) as running:
        show(running.address)
        sys.stdout.flush()
        say("Whoever has that address acts as you, so keep it to yourself. Ctrl-C ends the console.")
        if not no_browser:
            running.open_browser()
        with suppress(KeyboardInterrupt):
            running.serve()
