"""The pages of the users, the parties' health and the queue."""

from flask import render_template

from .common import page_of, reader, seated_blueprint
from .jobs import job_words

blueprint = seated_blueprint("admin")


@blueprint.get("/users")
def users() -> str:
    client = reader()
    everyone = client.users.list()
    page = page_of("users", everyone, lambda user: f"{user.name} {user.role} {user.state}")
    removable = [user.name for user in everyone if user.role != "admin" and user.state != "removed"]
    return render_template("users.html", page=page, fingerprint=client.users.fingerprint, removable=removable)


@blueprint.get("/health")
def health() -> str:
    return render_template("health.html", status=reader().connection.status())


@blueprint.get("/queue")
def queue() -> str:
    return render_template("jobs.html", page=page_of("jobs", reader().jobs(everyone=True), job_words), is_queue=True)
