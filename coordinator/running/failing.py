"""What both kinds of runner do with an error that ends a job."""

import logging
import threading

from ...party.service import log_unexpected
from ...schemas.refusals import Refusal
from ..lifecycle.jobs import JobLifecycle

log = logging.getLogger(__name__)


def fail_unless_stopped(job_lifecycle: JobLifecycle, job_id: str, stopped: threading.Event, error: Exception) -> None:
    """Log an error and fail the job with it. A job that was stopped is left alone, since that may be the cause."""
    log_unexpected(error)
    if not stopped.is_set():
        log.warning("Job %s failed. %s", job_id, Refusal.of(error).text, extra={"job": job_id})
        job_lifecycle.fail(job_id, error)
