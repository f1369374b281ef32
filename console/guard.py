"""Lets only the console's own user in, on a machine that others share.

The token is the first part of every path. A cookie would not do, as browsers send it to every port of a host, and so
to other users' programs.
"""

import secrets
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Request, Response

LOOPBACK = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Refuses a request without the token, from another origin, or under another host's name."""

    def __init__(self, app: WSGIApplication, port: int, token: str) -> None:
        self._app = app
        self._hosts = {f"{LOOPBACK}:{port}", f"localhost:{port}"}
        self._token = token

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def start_guarded(status: str, headers: list[tuple[str, str]], failure: Any = None) -> Any:
            return start_response(status, list((_HEADERS | dict(headers)).items()), failure)

        token, slash, rest = environ["PATH_INFO"].removeprefix("/").partition("/")
        if refusal := self._refusal(Request(environ), token):
            return Response(refusal, 403, mimetype="text/plain")(environ, start_guarded)
        return self._app(environ | {"SCRIPT_NAME": f"/{token}", "PATH_INFO": slash + rest}, start_guarded)

    def _refusal(self, request: Request, token: str) -> str | None:
        host = request.headers.get("Host")
        if host not in self._hosts:
            return f"The console answers only as {LOOPBACK} or localhost."
        # Another page may link to the console, and do nothing else.
        is_link = request.method == "GET" and request.headers.get("Sec-Fetch-Dest", "document") == "document"
        is_from_elsewhere = request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")
        if request.origin not in (None, f"http://{host}") or (is_from_elsewhere and not is_link):
            return "The console takes no requests from other pages."
        if not secrets.compare_digest(token.encode(), self._token.encode()):
            return "Open the whole address that `warifu console` printed. It changes at each start."
        return None
