"""The README's Compose commands, and the main flows inside those containers. Run them with `pytest -m containers`."""

import json
import subprocess
from functools import partial

import pytest

pytestmark = pytest.mark.containers

# Two scripts that run inside the containers.
STORE_A_FILE_AND_FEDERATE = """
import os, pathlib
from warifu.client import connect
with connect(os.environ["WARIFU_PROFILE"]) as client:
    content = os.urandom(5_000_000)
    pathlib.Path("notes").write_bytes(content)
    client.data.add("notes", "admin/notes")
    client.data.get("admin/notes", "again")
    assert pathlib.Path("again").read_bytes() == content
    client.data.delete("admin/notes")
    assert client.data.list() == ()
    print(client.federate("wine", merges=20, exact=True).result().metrics["held_out_accuracy"])
"""
OFFER_A_THIRD_OF_WINE = """
import subprocess, sys, numpy, sklearn.datasets
x, y = sklearn.datasets.load_wine(return_X_y=True)
header = ",".join([*(f"x{n}" for n in range(13)), "y"])
numpy.savetxt("/party/wine.csv", numpy.c_[x, y][int(sys.argv[1]) :: 3], "%g", ",", header=header, comments="")
subprocess.run("warifu offer /party wine --data /party/wine.csv --target y --allow-exact".split(), check=True)
"""


@pytest.fixture(scope="module")
def compose(repository):
    """A function that runs `docker compose` on a running cluster, which has the fourth worker of the example."""
    files = ["-f", "compose.yaml", "-f", "examples/compose.four-workers.yaml"]

    def run(*arguments):
        command = ["docker", "compose", "--project-name", "warifu-test", *files, *arguments]
        done = subprocess.run(command, cwd=repository, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    try:
        run("up", "--build", "--wait")
        yield run
    finally:
        run("down", "--volumes", "--timeout", "2")


@pytest.fixture
def producer(compose):
    """A function that runs a command in the producer's container, or without one the producer itself."""
    return partial(compose, "run", "--rm", "--no-deps", "producer")


def test_producer_trains_a_model_on_four_workers(producer):
    assert float(producer().split("Held-out accuracy: ")[1].split("%")[0]) > 90
    parties = json.loads(producer("warifu", "status", "--json"))
    assert sum(party["party"].startswith("worker") for party in parties) == 4


def test_pooled_job(producer):
    assert "Pooled in shares: 9" in producer("python", "/examples/three_hospitals.py")


def test_federated_job_and_data_flows(compose, producer):
    for number in (1, 2, 3):
        compose("exec", f"gateway-{number}", "python", "-c", OFFER_A_THIRD_OF_WINE, str(number - 1))
    assert float(producer("python", "-c", STORE_A_FILE_AND_FEDERATE)) > 0.85


def test_services_are_confined(compose):
    containers = compose("ps", "--quiet").split()
    inspected = json.loads(subprocess.run(["docker", "inspect", *containers], capture_output=True, check=True).stdout)
    services = {service["Config"]["Labels"]["com.docker.compose.service"]: service for service in inspected}
    assert len(services) == 10
    for name, service in services.items():
        assert service["Config"]["User"] not in ("", "root", "0")
        assert [mount["Name"] for mount in service["Mounts"]] == [f"warifu-test_{name}"]
        assert not service["HostConfig"]["PortBindings"]
        reaches_redis = "warifu-test_store" in service["NetworkSettings"]["Networks"]
        assert reaches_redis == (name in ("coordinator", "redis"))
        assert service["State"]["Health"]["Status"] == "healthy"
        assert service["HostConfig"]["RestartPolicy"]["Name"] == "unless-stopped"
