"""Work survives faults of a party, the broker or Redis. `benchmarks/random_faults.py` tries many more cases."""

import random

import pytest
from faults import CHECKPOINTED_BY, activities

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture(scope="module")
def cluster(own_servers, tmp_path_factory):
    with activities(tmp_path_factory.mktemp("faults")) as cluster:
        yield cluster


@pytest.mark.parametrize("fault", ["killed worker", "killed coordinator", "cut-off worker", "silenced worker"])
def test_secure_job_resumes_from_its_checkpoint(cluster, fault):
    was_interrupted = cluster.secure_job(fault, random.Random(5), step=CHECKPOINTED_BY)
    assert was_interrupted


@pytest.mark.parametrize(
    ("fault", "activity"),
    [
        ("killed coordinator", "upload"),
        ("killed gateway", "upload"),
        ("killed redis", "federated_job"),
        ("killed rabbitmq", "federated_job"),
        ("stopped worker", "private_job"),
        ("alarmed rabbitmq", "private_join"),
        ("silenced client", "study"),
    ],
)
def test_work_ends_as_if_unbroken(cluster, fault, activity):
    assert not cluster.survive(fault, activity, seed=5)


def test_restored_coordinator_gets_no_second_noisy_answer(cluster):
    cluster.survive("restored coordinator", "private_trees", seed=5)
