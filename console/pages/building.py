"""The pages on which a researcher chooses a kind of job, and builds it."""

import flask
from flask import render_template, request

from ...learning.learners.registry import learners
from ...learning.statistics.registry import STATISTICS
from ...schemas.catalogue import SCHEME
from ...schemas.jobs import JobState
from ...schemas.showing import when
from ..practice import TASK
from .common import filled, reader, seat, seated_blueprint

blueprint = seated_blueprint("building")

KINDS = {
    "study": ("Study", "Several analyses, which each owner approves once, in one report."),
    "describe": ("Table 1", "Describe a cohort, overall and by group."),
    "glm": ("Regression", "Linear, logistic or Poisson, with intervals."),
    "survival": ("Survival curves", "Kaplan-Meier curves, and the log-rank test."),
    "cox": ("Cox model", "Hazard ratios, with their intervals."),
    "train": ("Model", "Train boosted trees, a network, a linear model, fuzzy rules or clusters."),
    "evaluate": ("Validation", "Test a model on a cohort, overall and at each site."),
    "federate": ("Federated model", "Train where the data lives, at the gateways that offer a task."),
}
TITLES = {kind: title for kind, (title, _) in KINDS.items()} | {
    "mlp": "Neural network",
    "linear": "Linear model",
    "trees": "Boosted trees",
    "fuzzy": "Fuzzy rules",
    "kmeans": "k-means",
    "neural-gas": "Neural gas",
    "predict": "Predictions",
    "infemo": "Federated model",
    "fedavg": "Federated model",
    "co-op": "Federated model",
}
"""What the console calls each kind of job."""


@blueprint.get("/new")
def choose() -> str:
    return render_template("choose.html", kinds=KINDS)


@blueprint.get("/new/<kind>")
def build(kind: str) -> str:
    title, summary = KINDS.get(kind) or flask.abort(404)
    client = reader()
    tables = [(SCHEME + item.path, item.path) for item in client.data.list() if item.secret]
    models = [
        (job.id, f"{TITLES.get(job.learner, job.learner)}, {when(job.submitted_at)}")
        for job in client.jobs()
        if job.state is JobState.DONE and (job.learner in learners() or job.is_federated)
    ]
    values = {"tables": [SCHEME + path for path in request.args.getlist("table")]}
    if kind == "federate" and seat().is_practice:
        values["task"] = [TASK]
    offered = {"tables": tables, "join": tables, "left_join": tables, "trained": models}
    if kind == "train":
        offered["learner"] = [(name, TITLES.get(name, name)) for name in learners()]
    form = filled(kind, values, **offered)
    return render_template("build.html", form=form, title=title, summary=summary, analyses=list(STATISTICS))
