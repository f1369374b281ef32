"""The inbox, and the page on which an officer decides a request."""

from flask import render_template

from ...schemas.errors import BadMessageError
from ..tasks import Problem
from .common import page_of, reader, seated_blueprint

blueprint = seated_blueprint("inbox")

_HEADINGS = {
    "from": "Who asks",
    "purpose": "What for",
    "pooled": "With which other rows",
    "result": "What they get",
    "budget": "What it costs",
}


@blueprint.get("/inbox")
def listing() -> str:
    entries = sorted(reader().inbox.list(), key=lambda entry: (entry.kind == "notice", -entry.created_at))
    return render_template("inbox.html", page=page_of("entries", entries, lambda entry: entry.text))


@blueprint.get("/inbox/<entry_id>/kind")
def kind(entry_id: str) -> str:
    """Return whether a request is exact, by its signed job. That takes several questions, so a list loads it later."""
    return render_template("kind.html", is_exact=reader().inbox.request(entry_id).is_exact)


@blueprint.get("/inbox/<entry_id>")
def entry(entry_id: str) -> str:
    client = reader()
    found = client.inbox.entry(entry_id)
    if found.kind != "consent":
        return render_template("entry.html", entry=found)
    try:
        job = client.inbox.request(found.id)
        facts = job.facts()
    except BadMessageError as error:
        return render_template("entry.html", entry=found, invalid=Problem.of(error))
    cautions = [facts.pop(name) for name in list(facts) if name.startswith("caution")]
    privacy = facts.pop("privacy")
    headed = {_HEADINGS.get(name) or _heading(name): text for name, text in facts.items()}
    return render_template("entry.html", entry=found, job=job, privacy=privacy, cautions=cautions, facts=headed)


def _heading(name: str) -> str:
    return f"What it reads of {name}" if "/" in name else name.capitalize()
