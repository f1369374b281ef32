"""Learners with exact settings, for tests that have a table's size but no table."""

from warifu.learning.columns import TableShape
from warifu.learning.programs.registry import program_of
from warifu.learning.programs.train import Train
from warifu.schemas.jobs import ReleasePolicy


def planned(task, rows, features, outputs, **options):
    """Return the training program that a user with these options would get."""
    return Train.plan(Train.parse_options(options), TableShape(task, rows, features, outputs), ReleasePolicy())


def with_settings(job, **changes):
    """Return a training job with some of its learner's settings changed, as an altered client could."""
    program = program_of(job.spec)
    return job.replace(spec=program.replace(learner=program.learner.replace(**changes)).spec())
