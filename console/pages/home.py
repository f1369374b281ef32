"""The entrance, the page on which a newcomer joins, the overview and the log."""

import flask
from flask import render_template, url_for
from flask.typing import ResponseReturnValue

from ..practice import HOSPITALS, RESEARCHER
from .common import console, page_of, reader, seat, seated_blueprint, take_seat

entrance = flask.Blueprint("entrance", __name__)
blueprint = seated_blueprint("home")

_SHOWN = 5


@entrance.get("/")
def enter() -> ResponseReturnValue:
    seats = console().seats
    if not seats.are_ready:
        return render_template("working.html", heading="Setting up a practice consortium")
    if not seats.by_name:
        return flask.redirect(url_for(".join"))
    return flask.redirect(url_for("home.overview", user=next(iter(seats.by_name))))


@entrance.get("/join")
def join() -> str:
    take_seat(None)
    return render_template("join.html")


@blueprint.get("/")
def overview() -> str:
    client = reader()
    items = client.data.list()
    own = [item for item in items if item.secret and item.owner == seat().name]
    return render_template(
        "overview.html",
        questions=[entry for entry in client.inbox.list() if entry.kind != "notice"],
        jobs=client.jobs(),
        tables=sum(item.secret for item in items),
        own=own,
        shown=_SHOWN,
        researcher=RESEARCHER,
        hospitals=HOSPITALS,
    )


@blueprint.get("/log")
def log() -> str:
    events = reader().log()[::-1]
    page = page_of(
        "events", events, lambda event: f"{event.actor} {event.action} {event.subject} {event.refusal or ''}"
    )
    return render_template("log.html", page=page)
