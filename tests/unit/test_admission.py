"""What an altered client cannot get past the checks that the coordinator and each worker make."""

import pytest
from plans import planned, with_settings

from warifu.learning.programs.admission import check_job
from warifu.learning.programs.sdcd import Sdcd
from warifu.party.keys import new_id
from warifu.schemas.errors import InputError
from warifu.schemas.jobs import JobInputs, JobRecord, ReleasePolicy, TableUse

ROWS = 200


def job_of(program):
    use = TableUse(table=new_id(), version=b"", rows=ROWS, bound=16.0, columns=tuple(range(program.column_count)))
    return JobRecord(
        id=new_id(),
        submitter="rex",
        inputs=JobInputs(tables=(use,)),
        spec=program.spec(),
        release=ReleasePolicy(),
        description=b"",
    )


def checked(job):
    return check_job(job, {use.table: job.submitter for use in job.inputs.tables})


def regression(**options):
    return planned("regression", ROWS, 2, 1, **options)


@pytest.mark.parametrize("learner", ["mlp", "fuzzy"])
def test_each_protocol_trains_only_its_own_variant_of_a_model(learner):
    program = regression(learner=learner)
    assert checked(job_of(program)) == program
    with pytest.raises(InputError, match="Only the papers' protocol"):
        checked(with_settings(job_of(program), from_sdcd=True))
    with pytest.raises(InputError, match="trains its own learners"):
        checked(job_of(Sdcd(learner=program.learner)))


def test_linear_model_cannot_be_searched_for():
    job = with_settings(job_of(regression(learner="linear")), search="pso")
    with pytest.raises(InputError, match="not by a search"):
        checked(job)


def test_swarm_cannot_fly_for_longer_than_the_steps_that_an_owner_reads():
    job = job_of(regression(search="pso", iterations=300))
    assert checked(job).max_steps == 300
    with pytest.raises(InputError, match="multiple of its iterations"):
        checked(with_settings(job, steps=1))


@pytest.mark.parametrize(
    ("changes", "real_rows"), [({"batch_size": 5000}, ROWS), ({"batch_size": ROWS, "folds": 2}, 100)]
)
def test_owner_is_told_the_batch_that_really_runs(changes, real_rows):
    job = with_settings(job_of(regression(hidden=2)), **changes)
    program = checked(job)
    assert f"steps of {real_rows} rows" in program.describe(job).facts["training"]


@pytest.mark.parametrize("changes", [{"batch_size": -5}, {"hidden": (0,)}, {"no_such_setting": 1}])
def test_copy_of_a_record_is_validated(changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        regression().learner.replace(**changes)
