import os
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from community import Community
from hypothesis import HealthCheck, settings
from samples import dataset
from servers import CORES, WARIFU, NoServersError, has_own_servers, real_servers, running_cluster

from warifu.client import connect

settings.register_profile(
    "quick", max_examples=12, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
os.environ.pop("WARIFU_PROFILE", None)
os.environ["OMP_NUM_THREADS"] = "1"  # the tests' processes already fill the cores, and idle BLAS threads spin
if CORES and (worker := os.environ.get("PYTEST_XDIST_WORKER")):
    # Embedded parties are threads, and passing the GIL between cores costs half as much again.
    os.sched_setaffinity(0, [CORES[int(worker.removeprefix("gw")) % len(CORES)]])


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """A real RabbitMQ and a real Redis."""
    try:
        starting = real_servers(tmp_path_factory.mktemp("servers"))
    except NoServersError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    with starting as started:
        yield started


@pytest.fixture(scope="session")
def profile(servers, tmp_path_factory):
    """The admin's profile for a cluster on RabbitMQ, with every party its own process."""
    with running_cluster(tmp_path_factory.mktemp("cluster"), servers.rabbit_url, redis=servers.redis_url) as admin:
        yield admin


@pytest.fixture(scope="module")
def client():
    """On the embedded default."""
    with connect() as client:
        yield client


@pytest.fixture
def both(client):
    """Trains the same job on shares and in floats."""
    return lambda *arguments, **settings: [
        client.train(*arguments, protocol=protocol, **settings).result() for protocol in ("secure", "plain")
    ]


@pytest.fixture
def plain(client):
    return lambda *arguments, **settings: client.train(*arguments, protocol="plain", **settings).result()


@pytest.fixture(scope="session")
def iris_csv(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "iris.csv"
    dataset("iris").to_csv(path, index=False)
    return path


@pytest.fixture
def warifu(tmp_path):
    """Runs the command in an empty folder, and checks its exit status."""

    def run(*arguments, status=0):
        done = subprocess.run(
            [*WARIFU, *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True, timeout=200
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parent.parent


@pytest.fixture
def community(tmp_path):
    with closing(Community(tmp_path / "community")) as community:
        yield community


@pytest.fixture(scope="session")
def own_servers():
    """For tests that start, configure and kill RabbitMQ and Redis themselves."""
    if not has_own_servers():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install rabbitmq-server and redis-server.")
