"""Takes every form, and leads the browser on when its task has ended. No reload can send a form again."""

import time
from urllib.parse import urlsplit

import flask
from flask import g, request, url_for
from flask.typing import ResponseReturnValue

from ...schemas.errors import WarifuError
from ..forms import FORMS
from ..forms.base import Form
from ..tasks import Task
from .common import command_line, console, take_seat

blueprint = flask.Blueprint("sending", __name__)

_PROMPT_SECONDS = 1.5
"""How long a browser waits for a task before it is shown that the work goes on."""
_SLOW_SECONDS = 5


def _form(name: str) -> Form:
    take_seat(request.args.get("user"))
    if name not in FORMS or (g.seat is None) != (name == "join"):
        flask.abort(404)
    return FORMS[name]


@blueprint.post("/send/<name>")
def send(name: str) -> ResponseReturnValue:
    form = _form(name)
    back = urlsplit(request.form.get("back", ""))
    if back.scheme or back.netloc or not back.path.startswith(f"{request.script_root}/"):
        flask.abort(400)
    task = console().tasks.start(form, g.seat, request.form, request.files, back.path)
    return flask.redirect(url_for(".task", task_id=task.id), 303)


@blueprint.post("/command/<name>")
def command(name: str) -> ResponseReturnValue:
    return flask.Response(command_line(_form(name), request.form), mimetype="text/plain")


@blueprint.get("/tasks/<task_id>")
def task(task_id: str) -> ResponseReturnValue:
    found = console().tasks.get(task_id) or flask.abort(404)
    g.seat = found.seat
    if not found.ended.wait(_PROMPT_SECONDS):
        return flask.render_template("working.html", heading="Working on it", delay=_why_slow(found))
    if found.outcome and found.outcome.page:
        return flask.redirect(url_for(found.outcome.page, task=task_id, **found.outcome.arguments), 303)
    return flask.redirect(f"{found.back}?task={task_id}", 303)


def _why_slow(task: Task) -> str:
    """Return what keeps a slow task waiting, if that is a part of the cluster."""
    if not task.seat or time.monotonic() - task.began_at < _SLOW_SECONDS:
        return ""
    try:
        silent = [party.party for party in task.seat.reader().status() if not party.answers]
    except WarifuError as error:
        return error.cause
    return f"No answer from {', '.join(silent)}." if silent else ""
