"""The pages that list a user's jobs, follow one, and show and hand out its result."""

import io

import flask
from flask import render_template
from flask.typing import ResponseReturnValue

from ...schemas.errors import UnreachableError, WarifuError
from ...schemas.jobs import JobState, JobStatus
from .. import results
from ..tasks import Problem
from .building import TITLES
from .common import page_of, reader, seat, seated_blueprint

blueprint = seated_blueprint("jobs")

_PICTURE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; sandbox"


@blueprint.get("/jobs")
def listing() -> str:
    return render_template("jobs.html", page=page_of("jobs", reader().jobs(), job_words))


def job_words(job: JobStatus) -> str:
    """Return what a search for jobs looks through."""
    return f"{job.id} {TITLES.get(job.learner, job.learner)} {job.state} {job.submitter}"


@blueprint.get("/jobs/<job_id>")
def job(job_id: str) -> str:
    handle = reader().handle(job_id)
    status = handle.status()
    shown = problem = None
    if status.state is JobState.DONE:
        try:
            shown = results.view_of(seat().result_of(status.id))
        except UnreachableError:
            raise
        except WarifuError as error:  # the job has ended well, and its result says why there are no figures
            problem = Problem.of(error)
    return render_template("job.html", job=status, asked=handle.record(), result=shown, problem=problem)


@blueprint.get("/jobs/<job_id>/progress")
def progress(job_id: str) -> str:
    return render_template("progress.html", job=reader().handle(job_id).status())


@blueprint.get("/jobs/<job_id>/pictures/<int:part>/<int:number>")
def picture(job_id: str, part: int, number: int) -> ResponseReturnValue:
    try:
        found = results.view_of(seat().result_of(job_id)).parts[part].pictures[number]
    except IndexError:
        flask.abort(404)
    return flask.Response(found.draw(), mimetype=found.type, headers={"Content-Security-Policy": _PICTURE_POLICY})


@blueprint.get("/jobs/<job_id>/download/<ending>")
def download(job_id: str, ending: str) -> ResponseReturnValue:
    found = results.view_of(seat().result_of(job_id)).downloads.get(ending) or flask.abort(404)
    content = io.BytesIO(found.content())
    return flask.send_file(content, "application/octet-stream", as_attachment=True, download_name=f"{job_id}.{ending}")
