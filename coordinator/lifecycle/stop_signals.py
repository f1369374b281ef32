"""How a thread that runs a job learns that it should stop."""

import threading


class StopSignals:
    """An event for each running job, and one for its current attempt.

    Whoever ends a job sets them and the runner watches them, so neither needs to know the other.
    """

    def __init__(self) -> None:
        self._jobs: dict[str, threading.Event] = {}
        self._attempts: dict[str, threading.Event] = {}

    def running_jobs(self) -> list[str]:
        """Return the ids of the jobs that a thread is working on."""
        return list(self._jobs)

    def watch_job(self, job_id: str) -> threading.Event:
        """Return the event that is set when the job has ended, or the coordinator is stopping."""
        return self._jobs.setdefault(job_id, threading.Event())

    def unwatch_job(self, job_id: str) -> None:
        del self._jobs[job_id]

    def watch_attempt(self, job_id: str) -> threading.Event:
        """Return a new event, which is set when the job's current attempt should be given up."""
        interrupted = threading.Event()
        self._attempts[job_id] = interrupted
        return interrupted

    def unwatch_attempt(self, job_id: str) -> None:
        del self._attempts[job_id]

    def stop_job(self, job_id: str) -> None:
        """Stop the work on a job, if there is any."""
        for event in (self._jobs.get(job_id), self._attempts.get(job_id)):
            if event:
                event.set()

    def interrupt_attempts(self) -> None:
        """Give up every current attempt. Their jobs go on with new ones."""
        for interrupted in list(self._attempts.values()):
            interrupted.set()
