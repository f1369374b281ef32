"""Work survives the death of a party, the broker or Redis. `benchmarks/random_faults.py` tries many more cases."""

import random

import pytest
from faults import CHECKPOINTED_BY, chaos

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(own_servers, tmp_path_factory):
    with chaos(tmp_path_factory.mktemp("faults")) as cluster:
        yield cluster


@pytest.mark.parametrize("victim", ["worker", "coordinator", "connection"])
def test_secure_job_resumes_from_its_checkpoint(cluster, victim):
    was_interrupted = cluster.secure_job(victim, random.Random(5), step=CHECKPOINTED_BY)
    assert was_interrupted


@pytest.mark.parametrize(
    ("victim", "activity"),
    [("coordinator", "upload"), ("gateway", "upload"), ("redis", "federated job"), ("rabbitmq", "federated job")],
)
def test_work_ends_as_if_unbroken(cluster, victim, activity):
    cluster.survive(victim, activity, seed=5)
