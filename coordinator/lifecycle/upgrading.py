"""Ends the jobs that an earlier version of warifu left unfinished, whose format this version cannot run."""

from ...schemas.errors import WarifuError
from ..stores.jobs import JobStore
from .jobs import JobLifecycle


def fail_outdated_jobs(jobs: JobStore, job_lifecycle: JobLifecycle) -> None:
    """Fail each unfinished job that a migration has marked, and ask its submitter to submit it again.

    Each job ends in a transaction of its own, and the mark stays. So a start that is interrupted leaves the rest to
    the next one. The workers need not be told, because their checkpoints expire.
    """
    error = WarifuError("warifu was upgraded before this job had finished.", remedy="Submit the job again.")
    for job_id in jobs.outdated():
        job_lifecycle.fail(job_id, error)
