"""Runs a job's program at one server: a worker on its shares, or the dealer on shapes alone."""

from ...schemas.jobs import JobRecord
from ...sharing.engine import Engine
from ..privacy.gate import Gate
from .base import SecureProgram
from .inputs import Holdings, SharedInputs


def run_job(program: SecureProgram, job: JobRecord, engine: Engine, holdings: Holdings) -> None:
    """Run a program on a job's inputs, behind the gate of the job's release policy."""
    program.run(engine, SharedInputs(job.inputs, holdings), Gate(engine, job.release))
