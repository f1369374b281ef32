"""Serves the console on loopback, under a token that lasts for one start."""

import html
import logging
import secrets
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from waitress.server import create_server

from ..schemas.errors import InputError
from .app import create_app
from .guard import LOOPBACK, Guard
from .seats import Seats
from .uploads import MAX_REQUEST_BYTES

_THREADS = 16
_TOKEN_BYTES = 24


class RunningConsole:
    """A console that listens already. Whatever it opens is closed with `stack`."""

    def __init__(self, seats: Seats, port: int, stack: ExitStack) -> None:
        try:
            listener = stack.enter_context(socket.create_server((LOOPBACK, port)))
        except OSError as error:
            cause = f"Port {port} cannot be used: {error.strerror}."
            raise InputError(cause, field="port", remedy="Choose another.") from None
        token = secrets.token_urlsafe(_TOKEN_BYTES)
        port = listener.getsockname()[1]
        self.address = f"http://{LOOPBACK}:{port}/{token}/"
        self.seats = seats
        self._stack = stack
        logging.getLogger("waitress").setLevel(logging.CRITICAL)  # its lines would have the token
        self._server = create_server(
            Guard(create_app(seats), port, token),
            sockets=[listener],
            threads=_THREADS,
            ident="warifu",
            max_request_body_size=MAX_REQUEST_BYTES,
            # Beyond these, waitress would put an upload or a result in a temporary file.
            inbuf_overflow=MAX_REQUEST_BYTES,
            outbuf_overflow=MAX_REQUEST_BYTES,
        )

    def open_browser(self) -> None:
        """Open the console through a private file, since other users can read a browser's command line."""
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="warifu-"))
        page = Path(folder) / "console.html"
        page.write_text(f'<!DOCTYPE html><meta http-equiv="refresh" content="0;url={html.escape(self.address)}">')
        # A browser in the terminal would not return, and the console must serve it meanwhile.
        threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()

    def serve(self) -> None:
        """Answer requests until the process is interrupted."""
        self._server.run()


@contextmanager
def running_console(profile: str | None, port: int = 0) -> Iterator[RunningConsole]:
    """Yield a console for a profile, or without one for a practice consortium."""
    with ExitStack() as stack:
        seats = stack.enter_context(closing(Seats(profile)))
        yield RunningConsole(seats, port, stack)
