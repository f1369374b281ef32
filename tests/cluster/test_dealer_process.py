"""The dealer's own process: it is reused, replaced and stopped, and it never outlives the coordinator."""

import json
import os
import signal
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import pytest
from faults import CHECKPOINTED_BY
from samples import dataset
from servers import edit_settings, free_ports, init_cluster, serving_all, wait_until

from warifu.client import connect
from warifu.coordinator.running.dealers import in_process
from warifu.coordinator.running.dealers.in_process import ProcessDealers
from warifu.coordinator.running.dealers.messages import Ended, Failure
from warifu.local.serving import DEALER_COMMAND
from warifu.local.setup import init_cluster as write_cluster
from warifu.party.channel import AbandonedError
from warifu.party.folders import read_folder
from warifu.party.keys import new_id
from warifu.schemas.errors import InputError, RangeError, UnreachableError, WarifuError
from warifu.schemas.wording import for_command_line, phrase, worded

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
IRIS = dataset("iris")
ENDLESS_STEPS = 10**6


def runs(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def dealers_on(broker, folder, command=DEALER_COMMAND):
    write_cluster(folder, workers=2, gateways=1, broker=broker)
    dealers = ProcessDealers(read_folder(folder / "coordinator"), command, count=1)
    dealers.start()
    return closing(dealers)


@pytest.mark.parametrize("kind", [WarifuError, InputError, RangeError, UnreachableError, AbandonedError])
def test_error_crosses_the_pipe_with_its_kind_and_words(kind):
    error = kind("It went wrong.", field="learning_rate", remedy=phrase("Lower {learning_rate}."))
    arrived = Ended.unpack(Ended(failure=Failure.of(error)).pack()).failure.error()
    assert type(arrived) is kind
    assert arrived.field == "learning_rate"
    assert worded(arrived.message, for_command_line) == "It went wrong. Lower --learning-rate."


def test_text_of_a_foreign_error_stays_behind():
    assert b"a share" not in Failure.of(ValueError("a share")).pack()


def test_process_serves_one_attempt_after_another(servers, tmp_path):
    with dealers_on(servers.rabbit_url, tmp_path) as dealers:
        started_with = dealers.process_ids()
        for _ in range(2):
            with dealers.engage(new_id(), threading.Event()):
                pass
        assert len(started_with) == 1
        assert dealers.process_ids() == started_with
    assert dealers.process_ids() == []


@pytest.mark.slow
def test_dealer_names_a_broker_that_it_cannot_reach(tmp_path):
    (port,) = free_ports(1)
    with (
        dealers_on(f"amqp://guest:guest@127.0.0.1:{port}/%2F", tmp_path) as dealers,
        pytest.raises(UnreachableError, match=f"RabbitMQ at 127.0.0.1:{port} cannot be reached"),
        dealers.engage(new_id(), threading.Event()),
    ):
        pass


@pytest.mark.parametrize(
    ("program", "abandoned", "error", "text"),
    [
        ("raise SystemExit(7)", False, UnreachableError, "exited with status 7"),
        ("import sys; sys.stdin.buffer.read()", False, UnreachableError, "was silent"),
        ("import sys; sys.stdin.buffer.read()", True, AbandonedError, "was stopped"),
    ],
)
def test_dealer_that_fails_or_hangs_is_ended(tmp_path, monkeypatch, program, abandoned, error, text):
    stop = threading.Event()
    write_cluster(tmp_path, workers=2, gateways=1, broker="amqp://127.0.0.1")
    if abandoned:
        stop.set()
        monkeypatch.setattr(in_process, "_STOP_SECONDS", 0)
    elif text == "was silent":
        monkeypatch.setattr(in_process, "_MIN_PATIENCE_SECONDS", 0)
        edit_settings(tmp_path / "coordinator", deadline_seconds=0.01)
    with closing(ProcessDealers(read_folder(tmp_path / "coordinator"), [sys.executable, "-c", program], 1)) as dealers:
        with pytest.raises(error, match=text), dealers.engage(new_id(), stop):
            pass
        assert dealers.process_ids() == []


@pytest.fixture
def cluster(servers, tmp_path):
    folder = tmp_path / "cluster"
    (port,) = free_ports(1)
    init_cluster(folder, servers.rabbit_url, workers=2, gateways=1)
    edit_settings(folder / "coordinator", metrics=str(port))

    def dealers():
        """Return the dealers' process ids, as the metrics give them."""
        with urlopen(f"http://127.0.0.1:{port}/metrics") as page:
            lines = page.read().decode().splitlines()
        memory = [line for line in lines if line.startswith("warifu_child_process_resident_memory_bytes{")]
        return {int(line.split('"')[1]) for line in memory}

    def log():
        return [json.loads(line) for line in (folder / "coordinator.log").read_text().splitlines()]

    with serving_all(folder) as parties, connect(folder / "admin") as client:
        wait_until(lambda: "is ready" in str(log()))
        yield SimpleNamespace(client=client, coordinator=parties["coordinator"], dealers=dealers, log=log)


@on_linux
@pytest.mark.slow
def test_job_resumes_in_a_new_dealer(cluster):
    killed = cluster.dealers()
    job = cluster.client.train(IRIS, "target", steps=1000, hidden=4)
    wait_until(lambda: job.status().step >= 2 * CHECKPOINTED_BY, 120)
    for pid in killed:
        os.kill(pid, signal.SIGKILL)

    assert job.result(180).metrics["train_accuracy"] > 0.95
    assert len(cluster.dealers() - killed) == 2
    assert any("dealer exited with status -9" in entry["message"] for entry in cluster.log())
    attempts = [entry for entry in cluster.log() if "keys" in entry]
    assert len({attempt["keys"] for attempt in attempts}) == len(attempts)
    assert attempts[-1]["resumed_at"]


@on_linux
@pytest.mark.slow
def test_dealers_stop_with_their_jobs_and_die_with_the_coordinator(cluster):
    def two_running_jobs():
        jobs = [cluster.client.train(IRIS, "target", steps=ENDLESS_STEPS, hidden=4) for _ in range(2)]
        wait_until(lambda: all(job.status().step for job in jobs), 120)
        return jobs

    dealers = cluster.dealers()
    assert len(dealers) == 2
    for job in two_running_jobs():
        job.cancel()
    two_running_jobs()
    assert cluster.dealers() == dealers

    cluster.coordinator.kill()
    wait_until(lambda: not any(map(runs, dealers)), what="the dealers to exit")
