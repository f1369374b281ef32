"""Federated jobs over real RabbitMQ and Redis, with every party its own process."""

import importlib
import json
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from samples import dataset
from servers import WARIFU, all_answer, init_cluster, serving, wait_until

from warifu.client import Model, connect
from warifu.csp_gateway.offers import Offer, Offers
from warifu.party.folders import read_folder

GATEWAYS = [f"gateway-{number}" for number in range(1, 11)]


@pytest.fixture(scope="module")
def ten(servers, tmp_path_factory):
    """The admin's profile, the processes, and a way to start one."""
    folder, digits = tmp_path_factory.mktemp("ten"), dataset("digits").sample(frac=1, random_state=0)
    init_cluster(folder, servers.rabbit_url, 3, 10, deadline_seconds=18, redis=servers.redis_url)
    for number, name in enumerate(GATEWAYS):
        digits[number::10].to_csv(data := folder / f"{name}.csv", index=False)
        Offers(read_folder(folder / name)).put("digits", Offer(data=str(data), target="target", plain_updates=True))
    with ExitStack() as stack:
        running = {}

        def start(name):
            running[name] = stack.enter_context(serving(folder / name))

        for name in ["coordinator", "worker-1", "worker-2", "worker-3", *GATEWAYS]:
            start(name)
        wait_until(lambda: all_answer(folder / "admin"), 120)
        yield folder / "admin", running, start


@pytest.mark.parametrize(
    ("strategy", "merges"),
    [("infemo", 15), *(pytest.param(*case, marks=pytest.mark.slow) for case in [("fedavg", 12), ("co-op", 40)])],
)
def test_ten_gateways_train(warifu, ten, tmp_path, strategy, merges):
    options = ["--strategy", strategy, "--merges", merges, "--out", "model", "--plot", "plot.png", "--json"]
    result = json.loads(warifu("--profile", ten[0], "federate", "digits", *options).stdout)
    assert result["metrics"]["held_out_rows"] == 357
    assert result["history"][0]["held_out_accuracy"] < 0.9 < result["metrics"]["held_out_accuracy"]
    assert (Model.load(tmp_path / "model").predict(dataset("digits")) == dataset("digits").target).mean() > 0.9
    versions = json.loads(warifu("--profile", ten[0], "job", "versions", result["job"], "--json").stdout)
    assert (versions["versions"][-1]["number"], sorted(versions["ages"])) == (merges, sorted(GATEWAYS))
    warifu("--profile", ten[0], "job", "fetch", result["job"], "--version", merges - 1, "--out", "older")
    assert Model.load(tmp_path / "older").report.steps == merges - 1


@pytest.mark.slow
def test_job_outlives_two_gateways_and_pauses_while_too_few_are_left(ten):
    profile, running, start = ten
    with connect(profile) as client:
        job = client.federate("digits", merges=10**5)

        def goes_on():
            step = job.status().step
            wait_until(lambda: job.status().step > step + 5, 60)

        goes_on()
        for name in GATEWAYS[:2]:
            running[name].kill()
        goes_on()
        for name in GATEWAYS[2:6]:
            running[name].kill()
        wait_until(lambda: job.status().note.startswith("Paused: it needs 5 gateways, and has no word from gateway-1,"))
        start("gateway-1")
        goes_on()
        assert not job.status().note
        job.cancel()


@pytest.mark.slow
def test_convolutional_example(warifu, profile, repository, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    for number, factory in enumerate(["first", "second", "third"], 1):
        offer = ["offer", profile.parent / f"gateway-{number}", "cnn", "--client", f"digits_cnn:{factory}"]
        subprocess.run([*WARIFU, *offer], cwd=repository / "examples", check=True, capture_output=True)
    result = json.loads(warifu("--profile", profile, "federate", "cnn", "--merges", 4, "--out", "cnn", "--json").stdout)
    assert result["metrics"]["held_out_accuracy"] > 0.9
    monkeypatch.syspath_prepend(repository / "examples")
    network, state = (
        importlib.import_module("digits_cnn").network(),
        importlib.import_module("safetensors.torch").load_file(tmp_path / "cnn"),
    )
    assert {n: (t.shape, t.dtype) for n, t in state.items()} == {
        n: (t.shape, t.dtype) for n, t in network.state_dict().items()
    }
    assert state["1.num_batches_tracked"] > 10
    network.load_state_dict(state)
    digits = dataset("digits")
    images = torch.tensor(digits.iloc[:, :64].to_numpy(np.float32).reshape(-1, 1, 8, 8) / 16)
    assert (network.eval()(images).argmax(1).numpy() == digits.target).mean() > 0.9


def test_offer_checks_what_it_is_given(warifu, profile, iris_csv):
    gateway = profile.parent / "gateway-1"
    assert "120 rows to train on" in warifu("offer", gateway, "iris", "--data", iris_csv, "--target", "target").stderr
    assert "at least 3" in warifu("--profile", profile, "federate", "iris", status=2).stderr
    for arguments, reason in [
        ([gateway, "x", "--data", iris_csv, "--target", "tarket"], "Did you mean"),
        ([gateway, "x", "--client", "nowhere:thing"], "MODULE:FACTORY"),
        ([gateway, "x", "--client", "os:getcwd"], "must return an object"),
        ([gateway, "../x", "--data", iris_csv, "--target", "target"], "cannot be a name"),
        ([profile, "x", "--client", "os:getcwd"], "not a gateway"),
    ]:
        assert reason in warifu("offer", *arguments, status=2).stderr
    warifu("offer", gateway, "iris", "--withdraw")
