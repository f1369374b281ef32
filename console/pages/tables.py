"""The pages that list, add and show tables."""

from flask import g, render_template, request

from ...learning.privacy.accounting import DEFAULT_EPSILON, epsilon_of
from ...schemas.errors import NotPermittedError
from ..forms.tables import COLUMNS
from ..tasks import Problem
from .common import page_of, reader, seat, seated_blueprint

blueprint = seated_blueprint("tables")

_SHORT_PAGE = 15
"""The rows of a list that has more below it."""


@blueprint.get("/tables")
def listing() -> str:
    page = page_of("tables", reader().data.list(), lambda item: f"{item.path} {item.owner}")
    return render_template("tables.html", page=page)


@blueprint.get("/add")
def add() -> str:
    review = g.task.outcome.shown if g.task and g.task.outcome else None
    return render_template("add.html", review=review, of_columns=COLUMNS)


@blueprint.get("/tables/<path:path>")
def table(path: str) -> str:
    client = reader()
    item = client.data.item(path)
    shown = {"item": item, "is_own": item.owner == seat().name}
    if shown["is_own"]:
        users = client.users.list()
        shown["others"] = [user.name for user in users if user.state == "active" and user.name != item.owner]
    if item.secret:
        try:
            card = client.data.card(path)
        except NotPermittedError as error:  # it is published, and its owner has now been asked for the card
            shown["sealed"] = Problem.of(error)
        else:
            facts = [column.facts() for column in card.columns]
            shown |= {"card": card, "columns": page_of("columns", facts, lambda each: str(each["name"]), _SHORT_PAGE)}
        grants = [grant for grant in client.grants.list() if grant.path == item.path]
        shown["grants"] = [(grant, client.grants.terms(grant)) for grant in grants]
    return render_template("table.html", **shown)


# The workers answer for these, so they load after the page, which must not wait for one that is away.


@blueprint.get("/budget/<path:path>")
def budget(path: str) -> str:
    return render_template("budget.html", budget=reader().data.budget(path), path=path, usual_epsilon=DEFAULT_EPSILON)


@blueprint.get("/uses/<path:path>")
def uses(path: str) -> str:
    charges = reader().data.history(path)[::-1]
    page = page_of("uses", charges, lambda charge: f"{charge.submitter} {charge.kind} {charge.purpose}", _SHORT_PAGE)
    return render_template("uses.html", page=page, epsilon_of=epsilon_of)


@blueprint.get("/columns")
def columns() -> str:
    """Return the columns of the tables that a job's form has ticked."""
    client = reader()
    cards = {path: client.data.card(path) for path in request.args.getlist("table")}
    return render_template("columns.html", cards=cards)
