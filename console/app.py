"""Puts the console's pages together."""

from pathlib import Path

import flask
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from ..party.service import log_unexpected
from ..schemas import showing
from ..schemas.errors import InputError, NotPermittedError, UnreachableError, WarifuError
from .forms.fields import for_console
from .pages import admin, building, home, inbox, jobs, sending, tables
from .pages.common import CONSOLE, Console, filled
from .seats import Seats
from .tasks import Problem, Tasks
from .uploads import MAX_UPLOAD_BYTES, MemoryRequest

_STATUSES = {InputError: 404, NotPermittedError: 403, UnreachableError: 503}


def create_app(seats: Seats) -> flask.Flask:
    """Return the application. It trusts every request, so it must stand behind a `Guard`."""
    folder = str(Path(__file__).resolve().parent)
    app = flask.Flask(__name__, root_path=folder, instance_path=folder)
    # A table may have 25,000 columns, with boxes to tick for each.
    app.config |= {"MAX_FORM_PARTS": 100_000, "MAX_FORM_MEMORY_SIZE": 8 << 20}
    app.request_class = MemoryRequest
    app.extensions[CONSOLE] = Console(seats, Tasks(seats))
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.globals |= {"filled": filled, "seats": seats, "for_console": for_console}
    app.jinja_env.globals |= {"max_upload_bytes": MAX_UPLOAD_BYTES, "titles": building.TITLES}
    app.jinja_env.filters |= {
        "when": lambda seconds: showing.when(seconds)[: -len(":00")],
        "size": showing.in_words,
        "cell": lambda value, name: showing.cell(name, value),
        "count": "{:,}".format,
    }

    app.register_blueprint(home.entrance)
    app.register_blueprint(sending.blueprint)
    for module in (home, tables, inbox, jobs, building, admin):
        app.register_blueprint(module.blueprint, url_prefix="/as/<user>")
    app.register_error_handler(Exception, _failure_page)
    return app


def _failure_page(error: Exception) -> ResponseReturnValue:
    """Say why a page cannot be shown. Flask's own log line would have the token."""
    if isinstance(error, WarifuError):
        problem, status = Problem.of(error), _STATUSES.get(type(error), 500)
    elif isinstance(error, HTTPException):
        problem, status = Problem(f"{error.name}.", "Go back to the overview."), error.code or 500
    else:
        log_unexpected(error)
        problem, status = Problem.unexpected(error), 500
    template = "problem.html" if "X-Part-Of-Page" in flask.request.headers else "failure.html"
    return flask.render_template(template, problem=problem, is_away=status == 503), status
