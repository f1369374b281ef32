"""Runs the `warifu` command, in this process or in a new one.

The upgrade tests also import this file under an earlier release.
"""

import io
import subprocess
import sys
from contextlib import chdir
from unittest.mock import patch

from servers import WARIFU

_NEED_A_PROCESS = {"serve", "up", "offer", "reproduce"}
"""These commands handle signals, import an operator's module or start a pool, and so would change this process."""
_TIMEOUT_SECONDS = 200


def run_command(arguments, folder):
    """Run the command in a folder, and return a `CompletedProcess` with its output as text.

    Most commands run in this process, which saves the second that Python takes to import warifu.
    """
    arguments = [str(argument) for argument in arguments]
    if _NEED_A_PROCESS.isdisjoint(arguments):
        return _run_here(arguments, folder)
    return subprocess.run(
        [*WARIFU, *arguments],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=_TIMEOUT_SECONDS,
    )


def _run_here(arguments, folder):
    from warifu.cli.main import main

    stdout = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    stderr = io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace", write_through=True)
    status = 0
    with (
        chdir(folder),
        patch.multiple(sys, argv=["warifu", *arguments], stdin=io.StringIO(), stdout=stdout, stderr=stderr),
    ):
        try:
            main()
        except SystemExit as exit_request:
            status = exit_request.code or 0
    printed = stdout.buffer.getvalue().decode()
    messages = stderr.buffer.getvalue().decode()
    return subprocess.CompletedProcess(arguments, status, printed, messages)
