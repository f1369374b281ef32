"""Federated jobs over real RabbitMQ and Redis, with every party its own process."""

import importlib
import json

import numpy as np
import pytest
from command_line import run_command
from gateway_offers import offer
from samples import dataset
from servers import init_cluster, serving, serving_all, wait_until

from warifu.client import Model, connect

pytestmark = pytest.mark.slow

GATEWAYS = [f"gateway-{number}" for number in range(1, 11)]


@pytest.fixture(scope="module")
def ten_gateways(servers, tmp_path_factory):
    """The folder of a cluster whose ten gateways each offer a tenth of the digits."""
    folder = tmp_path_factory.mktemp("ten")
    init_cluster(folder, servers.rabbit_url, 3, 10, deadline_seconds=18, redis=servers.redis_url)
    digits = dataset("digits").sample(frac=1, random_state=0)
    for place, name in enumerate(GATEWAYS):
        table = folder / f"{name}.csv"
        digits[place::10].to_csv(table, index=False)
        offer(folder / name, "digits", data=str(table), target="target", plain_updates=True, allow_exact=True)
    return folder


@pytest.fixture(scope="module")
def processes(ten_gateways):
    """That cluster's running parties, by name."""
    with serving_all(ten_gateways) as processes:
        yield processes


@pytest.mark.usefixtures("processes")
@pytest.mark.parametrize(("strategy", "merges"), [("infemo", 15), ("fedavg", 12), ("co-op", 40)])
def test_ten_gateways_train(warifu, ten_gateways, tmp_path, strategy, merges):
    as_admin = ["--profile", ten_gateways / "admin"]
    options = ["--exact", "--strategy", strategy, "--merges", merges, "--out", "model", "--plot", "plot.png", "--json"]
    result = json.loads(warifu(*as_admin, "federate", "digits", *options).stdout)
    assert result["metrics"]["held_out_rows"] == 357
    assert result["history"][0]["held_out_accuracy"] < 0.9 < result["metrics"]["held_out_accuracy"]
    digits = dataset("digits")
    assert (Model.load(tmp_path / "model").predict(digits) == digits.target).mean() > 0.9

    versions = json.loads(warifu(*as_admin, "job", "versions", result["job"], "--json").stdout)
    assert versions["versions"][-1]["number"] == merges
    assert sorted(versions["ages"]) == sorted(GATEWAYS)
    warifu(*as_admin, "job", "fetch", result["job"], "--version", merges - 1, "--out", "older")
    assert Model.load(tmp_path / "older").report.steps == merges - 1


def test_job_outlives_two_gateways_and_pauses_while_too_few_are_left(ten_gateways, processes):
    with connect(ten_gateways / "admin") as client:
        job = client.federate("digits", merges=10**5, exact=True)

        def wait_for_more_merges():
            step = job.status().step
            wait_until(lambda: job.status().step > step + 5, 60)

        wait_for_more_merges()
        for name in GATEWAYS[:2]:
            processes[name].kill()
        wait_for_more_merges()
        for name in GATEWAYS[2:6]:
            processes[name].kill()
        wait_until(lambda: job.status().note.startswith("Paused: it needs 5 gateways, and has no word from gateway-1,"))
        with serving(ten_gateways / "gateway-1"):
            wait_for_more_merges()
            assert not job.status().note
            job.cancel()


def test_convolutional_example(warifu, profile, repository, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    examples = repository / "examples"
    for number, factory in enumerate(["first", "second", "third"], 1):
        gateway = profile.parent / f"gateway-{number}"
        run_command(
            ["offer", gateway, "cnn", "--client", f"digits_cnn:{factory}", "--allow-exact"], examples
        ).check_returncode()
    result = json.loads(
        warifu("--profile", profile, "federate", "cnn", "--exact", "--merges", 4, "--out", "cnn", "--json").stdout
    )
    assert result["metrics"]["held_out_accuracy"] > 0.9

    def layout(state):
        return {name: (tensor.shape, tensor.dtype) for name, tensor in state.items()}

    monkeypatch.syspath_prepend(examples)
    network = importlib.import_module("digits_cnn").network()
    state = importlib.import_module("safetensors.torch").load_file(tmp_path / "cnn")
    assert layout(state) == layout(network.state_dict())
    assert state["1.num_batches_tracked"] > 10
    network.load_state_dict(state)
    digits = dataset("digits")
    images = torch.tensor(digits.iloc[:, :64].to_numpy(np.float32).reshape(-1, 1, 8, 8) / 16)
    assert (network.eval()(images).argmax(1).numpy() == digits.target).mean() > 0.9


def test_table_on_offer_trains_once_three_gateways_have_it(warifu, profile, iris_csv):
    gateways = [profile.parent / f"gateway-{number}" for number in (1, 2, 3)]
    offered = warifu("offer", gateways[0], "iris", "--data", iris_csv, "--target", "target")
    assert "120 rows to train on" in offered.stderr
    assert "at least 3" in warifu("--profile", profile, "federate", "iris", status=2).stderr
    for gateway in gateways[1:]:
        offer(gateway, "iris", data=str(iris_csv), target="target")
    result = json.loads(warifu("--profile", profile, "federate", "iris", "--merges", 3, "--json").stdout)
    assert (result["rows"], result["privacy"]["epsilon"]) == (3 * 120, 3)
    (job,) = json.loads(warifu("offer", gateways[0], "iris", "--history", "--json").stdout)
    assert (job["job"], job["epsilon"]) == (result["job"], 3)
    warifu("offer", gateways[0], "iris", "--withdraw")
    assert "at least 3" in warifu("--profile", profile, "federate", "iris", status=2).stderr


def test_offer_checks_what_it_is_given(warifu, iris_csv):
    warifu("init", "cluster", "--workers", 2, "--gateways", 1)
    gateway = "cluster/gateway-1"
    for arguments, reason in [
        ([gateway, "x", "--data", iris_csv, "--target", "tarket"], "Did you mean"),
        ([gateway, "x", "--client", "nowhere:thing"], "MODULE:FACTORY"),
        ([gateway, "x", "--client", "os:getcwd"], "must return an object"),
        ([gateway, "../x", "--data", iris_csv, "--target", "target"], "cannot be a name"),
        (["cluster/admin", "x", "--client", "os:getcwd"], "not a gateway"),
    ]:
        assert reason in warifu("offer", *arguments, status=2).stderr
