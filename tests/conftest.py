"""The fixtures of all tests: servers, clusters, clients and the command."""

import os
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

import pytest
from across_workers import started_once
from command_line import run_command
from community import Community
from hypothesis import HealthCheck, settings
from requirements import unavailable
from samples import dataset
from servers import CORES, NoServersError, Servers, has_own_servers, real_servers, running_cluster

from warifu.client import connect

XDIST_WORKER = os.environ.get("PYTEST_XDIST_WORKER")

settings.register_profile(
    "quick", max_examples=12, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
os.environ.pop("WARIFU_PROFILE", None)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each server that a test starts compiles all its source
os.environ["OMP_NUM_THREADS"] = "1"  # the tests' processes already fill the cores, and idle BLAS threads spin
if CORES and XDIST_WORKER:
    # Embedded parties are threads, and passing the GIL between cores costs half as much again.
    worker_number = int(XDIST_WORKER.removeprefix("gw"))
    os.sched_setaffinity(0, [CORES[worker_number % len(CORES)]])


@pytest.fixture(scope="session")
def repository():
    """The root of the checkout."""
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory):
    """A temporary folder that all processes of this test run see."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if XDIST_WORKER else own


@pytest.fixture(scope="session")
def servers(common_folder, tmp_path_factory):
    """A real RabbitMQ and a real Redis, one of each for the whole run. Clusters keep apart on them by their ids."""

    @contextmanager
    def start():
        try:
            running = real_servers(tmp_path_factory.mktemp("servers"))
        except NoServersError as error:
            unavailable(str(error))
        with running as addresses:
            yield asdict(addresses)

    with started_once(common_folder / "servers.json", start) as addresses:
        yield Servers(**addresses)


@pytest.fixture(scope="session")
def own_servers():
    """Require the servers' programs, for tests that start, configure and kill RabbitMQ and Redis themselves."""
    if not has_own_servers():
        unavailable("Install rabbitmq-server and redis-server.")


@pytest.fixture(scope="session")
def profile(servers, common_folder, tmp_path_factory):
    """The admin's profile for a cluster on RabbitMQ, with every party its own process.

    Other tests use the same cluster at the same time. So leave its parties running, and choose names of your own.
    """

    @contextmanager
    def start():
        with running_cluster(tmp_path_factory.mktemp("cluster"), servers.rabbit_url, redis=servers.redis_url) as admin:
            yield str(admin)

    with started_once(common_folder / "cluster.json", start) as admin:
        yield Path(admin)


@pytest.fixture(scope="module")
def client():
    """A client on the embedded default."""
    with connect() as client:
        yield client


@pytest.fixture
def ann(community):
    return community.user(name="ann")


@pytest.fixture
def rex(community):
    return community.user("researcher", "rex")


@pytest.fixture
def plain(client):
    """A function that trains a job in floats, and returns the model."""

    def train(*arguments, **options):
        return client.train(*arguments, protocol="plain", **options).result()

    return train


@pytest.fixture
def both(client, plain):
    """A function that trains the same job on shares and in floats, and returns the two models."""

    def train(*arguments, **options):
        secure = client.train(*arguments, protocol="secure", **options).result()
        return [secure, plain(*arguments, **options)]

    return train


@pytest.fixture
def community(tmp_path):
    """An embedded cluster with several users, whose parties can be stopped."""
    with closing(Community(tmp_path / "community")) as community:
        yield community


@pytest.fixture(scope="session")
def iris_csv(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "iris.csv"
    dataset("iris").to_csv(path, index=False)
    return path


@pytest.fixture
def warifu(tmp_path):
    """A function that runs the command in `tmp_path`, and checks its exit status."""

    def run(*arguments, status=0):
        done = run_command(arguments, tmp_path)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
