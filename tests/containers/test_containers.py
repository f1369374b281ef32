"""The README's Compose commands, and the main flows inside those containers. Run them with `pytest -m containers`."""

import json
import subprocess

import pytest

pytestmark = pytest.mark.containers

FLOWS = """
import os, pathlib
from warifu.client import connect
with connect(os.environ["WARIFU_PROFILE"]) as client:
    pathlib.Path("notes").write_bytes(content := os.urandom(5_000_000))
    client.data.add("notes", "admin/notes")
    client.data.get("admin/notes", "again")
    assert pathlib.Path("again").read_bytes() == content
    client.data.delete("admin/notes")
    assert client.data.list() == ()
    print(client.federate("wine", merges=20).result().metrics["held_out_accuracy"])
"""
OFFER = """
import subprocess, sys, numpy, sklearn.datasets
x, y = sklearn.datasets.load_wine(return_X_y=True)
header = ",".join([*(f"x{n}" for n in range(13)), "y"])
numpy.savetxt("/party/wine.csv", numpy.c_[x, y][int(sys.argv[1]) :: 3], "%g", ",", header=header, comments="")
subprocess.run("warifu offer /party wine --data /party/wine.csv --target y".split(), check=True)
"""


@pytest.fixture(scope="module")
def compose(repository):
    """With a fourth worker, as the docs describe."""
    files = ["-f", "compose.yaml", "-f", "examples/compose.four-workers.yaml"]

    def run(*arguments, status=0):
        command = ["docker", "compose", "--project-name", "warifu-test", *files, *arguments]
        done = subprocess.run(command, cwd=repository, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == status, done.stderr[-3000:]
        return done.stdout

    try:
        run("up", "--build", "--wait")
        yield run
    finally:
        run("down", "--volumes", "--timeout", "2")


def test_producer_trains_a_model_on_four_workers(compose):
    assert float(compose("run", "--rm", "--no-deps", "producer").split("Held-out accuracy: ")[1].split("%")[0]) > 90
    parties = json.loads(compose("run", "--rm", "--no-deps", "producer", "warifu", "status", "--json"))
    assert sum(party["party"].startswith("worker") for party in parties) == 4


def test_pooled_job(compose):
    assert "Pooled in shares: 9" in compose(
        "run", "--rm", "--no-deps", "producer", "python", "/examples/three_hospitals.py"
    )


def test_federated_job_and_data_flows(compose):
    for number in (1, 2, 3):
        compose("exec", f"gateway-{number}", "python", "-c", OFFER, str(number - 1))
    assert float(compose("run", "--rm", "--no-deps", "producer", "python", "-c", FLOWS)) > 0.85


def test_services_are_confined(compose):
    inspected = subprocess.run(
        ["docker", "inspect", *compose("ps", "--quiet").split()], capture_output=True, check=True
    )
    services = {each["Config"]["Labels"]["com.docker.compose.service"]: each for each in json.loads(inspected.stdout)}
    assert len(services) == 10
    for name, service in services.items():
        assert service["Config"]["User"] not in ("", "root", "0")
        assert [mount["Name"] for mount in service["Mounts"]] == [f"warifu-test_{name}"]
        assert not service["HostConfig"]["PortBindings"]
        assert ("warifu-test_store" in service["NetworkSettings"]["Networks"]) == (name in ("coordinator", "redis"))
        assert (service["State"]["Health"]["Status"], service["HostConfig"]["RestartPolicy"]["Name"]) == (
            "healthy",
            "unless-stopped",
        )
