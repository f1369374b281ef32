"""The commands against real RabbitMQ, with every party its own process."""

import json
import os
import subprocess
import sys
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
from samples import dataset
from servers import edit_settings, free_ports, init_cluster, serving_all, wait_until

from warifu.client import Model, WarifuError, connect

ENDLESS_STEPS = 10**6


def test_status_lists_every_party(warifu, profile):
    parties = json.loads(warifu("--profile", profile, "status", "--json").stdout)
    assert len(parties) == 7
    for party in parties:
        assert party["answers"]
        assert party["version"]
        assert party["queue_depth"] >= 0


def test_train_and_predict(warifu, profile, iris_csv, tmp_path):
    train = ["train", iris_csv, "--target", "target", "--epochs", 100, "--activation", "sigmoid", "--json"]
    result = json.loads(warifu("--profile", profile, *train, "--out", "secure").stdout)
    assert result["rows"] == 150
    assert result["steps"] == 100
    assert 12 * 100 < result["rounds"] <= 13 * 100
    assert result["metrics"]["train_accuracy"] > 0.95

    warifu(*train, "--protocol", "plain", "--out", "plain")
    secure = Model.load(tmp_path / "secure")
    plain = Model.load(tmp_path / "plain")
    assert np.abs(secure.predict_proba(iris_csv) - plain.predict_proba(iris_csv)).max() < 0.01

    warifu("predict", "secure", iris_csv, "--out", "labels.csv")
    assert (pd.read_csv(tmp_path / "labels.csv").prediction == dataset("iris").target).mean() > 0.95


def test_detached_job_is_collected_later(warifu, profile, iris_csv, tmp_path):
    def ask(*arguments):
        return json.loads(warifu("--profile", profile, *arguments, "--json").stdout)

    submit = ["train", iris_csv, "--target", "target", "--steps", 30, "--detach"]
    earlier_job = ask(*submit)["job"]
    job = ask(*submit)["job"]
    assert ask("job", "wait", job, "--out", "model")["steps"] == 30
    assert ask("job", "show", job).items() >= {"state": "done", "step": 30}.items()
    newest_first = [listed["id"] for listed in ask("job", "list")]
    assert newest_first.index(job) < newest_first.index(earlier_job)
    assert list(Model.load(tmp_path / "model").classes) == ["setosa", "versicolor", "virginica"]
    assert "already ended" in warifu("--profile", profile, "job", "cancel", job, status=1).stderr
    assert "job list" in warifu("--profile", profile, "job", "show", "0" * 16, status=2).stderr


@pytest.mark.slow
def test_cancelled_jobs_free_the_cluster(profile):
    with connect(profile) as client:
        endless = [client.train(dataset("iris"), "target", steps=ENDLESS_STEPS) for _ in range(3)]
        wait_until(lambda: endless[0].status().step, 120)  # other tests' jobs may be ahead
        assert endless[2].status().state == "queued"
        with pytest.raises(TimeoutError):
            endless[0].result(timeout=0.1)
        assert [job.cancel().state for job in endless] == ["cancelled"] * 3
        with pytest.raises(WarifuError, match="cancelled"):
            endless[0].result()
        assert client.train(dataset("iris"), "target", steps=20).result(timeout=120).report.steps == 20


@pytest.mark.slow
def test_table_of_many_chunks_arrives_whole(profile):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60_000, 30))).add_prefix("x")
    table["y"] = table.x0 - table.x29
    with connect(profile) as client:
        secure = client.train(table, "y", steps=40, hidden=8, activation="sigmoid").result()
        plain = client.train(table, "y", steps=40, hidden=8, activation="sigmoid", protocol="plain").result()
    assert np.abs(secure.parameters - plain.parameters).max() < 5e-3


@pytest.mark.slow
def test_producer_example(profile, repository, tmp_path):
    environment = os.environ | {"WARIFU_PROFILE": str(profile)}
    command = [sys.executable, repository / "examples" / "producer.py"]
    output = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert float(output.split("Held-out accuracy: ")[1].split("%")[0]) > 90


def test_serving_a_folder_twice_is_refused(warifu, profile):
    assert "already" in warifu("serve", profile.parent / "worker-1", status=2).stderr


@pytest.mark.slow
def test_missing_parties_are_named_and_sigterm_stops_one_cleanly(warifu, servers, tmp_path):
    cluster = tmp_path / "cluster"
    admin = cluster / "admin"
    (metrics_port,) = free_ports(1)
    init_cluster(cluster, servers.rabbit_url, workers=2, gateways=2, deadline_seconds=2)
    edit_settings(admin, deadline_seconds=6)
    edit_settings(cluster / "coordinator", metrics=str(metrics_port))
    with serving_all(cluster) as running, connect(admin) as client:
        job = client.train(dataset("iris"), "target", steps=ENDLESS_STEPS, hidden=8)
        wait_until(lambda: job.status().step)
        with urlopen(f"http://127.0.0.1:{metrics_port}/metrics") as metrics:
            assert b"warifu_jobs_running 1.0" in metrics.read()

        for name in ("gateway-1", "worker-2"):
            running[name].kill()
        wait_until(lambda: "worker-2" in job.status().note)
        assert "worker-2, gateway-1" in warifu("--profile", admin, "status", status=1).stderr
        with pytest.raises(WarifuError, match="No answer from worker-2"):
            client.train(dataset("iris"), "target")
        with pytest.raises(WarifuError, match=r"failed\. No answer from worker-2"):
            job.result(90)

        for name in ("worker-1", "coordinator", "gateway-2"):
            running[name].terminate()
            assert running[name].wait(15) == 0

    log = [json.loads(line) for line in (cluster / "coordinator.log").read_text().splitlines()]
    assert {entry["party"] for entry in log} == {"coordinator"}
    failures = [entry for entry in log if entry.get("job") == job.id and "failed" in entry["message"]]
    assert [entry["level"] for entry in failures] == ["warning"]


@pytest.mark.parametrize(
    "options",
    [
        "--learner kmeans --clusters 3 --steps 10",
        "--learner neural-gas --clusters 3 --steps 10 --search hpso --iterations 2 --particles 3",
        pytest.param("--learner linear --steps 40 --folds 3", marks=pytest.mark.slow),
        "--learner fuzzy --rules 5 --steps 30 --stop-at 0.25",
        "--search pso --iterations 10 --patience 20",
        pytest.param("--learner trees --trees 5 --depth 2", marks=pytest.mark.slow),
    ],
)
def test_every_learner_matches_its_plain_run(warifu, profile, iris_csv, options):
    train = ["train", iris_csv, "--target", "target", "--json", *options.split()]
    secure = json.loads(warifu("--profile", profile, *train).stdout)
    plain = json.loads(warifu(*train, "--protocol", "plain").stdout)
    assert secure["steps"] == plain["steps"]
    assert secure["metrics"] == pytest.approx(plain["metrics"], abs=0.01)
