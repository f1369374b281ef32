"""Lets the processes of pytest-xdist use one server between them, through locks on files."""

import fcntl
import json
from contextlib import ExitStack, contextmanager


@contextmanager
def _locked(path, kind=fcntl.LOCK_EX):
    """Hold a lock on a file, and yield the open file."""
    with path.open("a") as file:
        fcntl.flock(file, kind)
        yield file


@contextmanager
def started_once(path, start):
    """Yield what the context `start()` yields, which must be fit for JSON, and enter it in one process only.

    The first process that asks enters the context and writes its value to `path`, where the others read it. That
    process leaves the context when the last of the others is done with it.
    """
    with _locked(path.with_suffix(".users"), fcntl.LOCK_SH) as users, ExitStack() as stack:
        with _locked(path.with_suffix(".starting")):
            if not path.exists():
                path.write_text(json.dumps(stack.enter_context(start())))
                stack.callback(path.unlink)
                stack.callback(fcntl.flock, users, fcntl.LOCK_EX)  # waits for the other users
        yield json.loads(path.read_text())
