"""A quick part of the fault suite. `benchmarks/random_faults.py` runs all of it."""

import pytest
from faults import chaos


@pytest.fixture(scope="module")
def cluster(own_servers, tmp_path_factory):
    with chaos(tmp_path_factory.mktemp("faults")) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("victim", "activity"),
    [
        ("worker", "secure job"),
        ("coordinator", "upload"),
        pytest.param("gateway", "upload", marks=pytest.mark.slow),
        ("redis", "federated job"),
        pytest.param("connection", "secure job", marks=pytest.mark.slow),
        ("rabbitmq", "federated job"),
    ],
)
def test_work_ends_as_if_unbroken(cluster, victim, activity):
    cluster.survive(victim, activity, seed=5)
