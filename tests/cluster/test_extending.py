"""A new learner and a new kind of job each take one file and one line in a registry, and then work everywhere."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from samples import dataset
from servers import WARIFU, running_cluster

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
IRIS = dataset("iris").sample(frac=1, random_state=0).set_axis(["a", "b", "length", "width", "target"], axis=1)
TABLES = ["warifu://north/iris", "warifu://east/iris"]
PYTHON_API = """
import json, sys
from warifu.client import connect

with connect("rita") as rita, connect("north") as north, connect("east") as east:
    jobs = [
        rita.submit("mean", sys.argv[1:], column="width", exact=True),
        rita.train(sys.argv[1:], "target", learner="centroids", shrink=0.25, exact=True),
    ]
    facts = [north.inbox.request(entry.id).facts() for entry in north.inbox.list() if entry.kind == "consent"]
    for owner in (north, east):
        for entry in owner.inbox.list():
            if entry.kind == "consent":
                owner.inbox.approve(entry.id, exact=True)
    figures, model = (job.result(60) for job in jobs)
print(json.dumps({"facts": facts, "mean": figures.to_pandas()["mean"][0], "centroids": model.explain().table}))
"""


def add(package, folder, file, ending, new_ending):
    """Make the only two changes to the source: a new file, and its line in the registry."""
    shutil.copy(ROOT / "tests" / "support" / "toys" / file, package / "learning" / folder)
    registry = package / "learning" / folder / "registry.py"
    registry.write_text(registry.read_text().replace(ending, new_ending, 1))


@pytest.fixture(scope="module")
def extended(servers, tmp_path_factory):
    """A cluster with two owners and a researcher, all of which run a copy of the source with both toys added."""
    folder = tmp_path_factory.mktemp("extended")
    package = folder / "source" / "warifu"
    for name in tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values():
        shutil.copytree(ROOT / name, package / name)
    add(package, "learners", "centroids.py", '",\n]\n', '",\n    "centroids:Centroids",\n]\n')
    add(package, "programs", "mean.py", "= []", '= ["mean:Mean"]')

    def run(*command, status=0):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)
        assert done.returncode == status, done.stderr
        return done.stdout if status == 0 else done.stderr

    def warifu(user, *arguments, status=0):
        return run(*WARIFU, *(["--profile", user] if user else []), *arguments, status=status)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
        with running_cluster(folder / "cluster", servers.rabbit_url, workers=2, gateways=1) as admin:
            for name, role in (("north", "owner"), ("east", "owner"), ("rita", "researcher")):
                token = warifu(str(admin), "user", "invite", name, "--role", role).strip()
                warifu(None, "join", name, "--token", token)
            for owner, rows in (("north", IRIS[:90]), ("east", IRIS[90:])):
                rows.to_csv(folder / f"{owner}.csv", index=False)
                warifu(owner, "data", "add", f"{owner}.csv", "--as", f"{owner}/iris", "--secret")
                warifu(owner, "data", "share", f"{owner}/iris", "--with", "rita")
            yield SimpleNamespace(warifu=warifu, run=run)


def through_consent(warifu, *command):
    """Submit a job as the researcher and approve it as each owner. Return what an owner read, and the result."""
    job = warifu("rita", *command, "--exact", "--detach").strip()
    assert json.loads(warifu("rita", "job", "show", job, "--json"))["state"] == "awaiting-consent"
    request = warifu("north", "inbox")
    for owner in ("north", "east"):
        (entry,) = [each for each in json.loads(warifu(owner, "inbox", "--json")) if each["kind"] == "consent"]
        warifu(owner, "approve", entry["id"], "--exact")
    return request, json.loads(warifu("rita", "job", "wait", job, "--json"))


def test_new_job_through_the_command(extended):
    assert "Give the mean of a column" in extended.warifu(None, "--help")
    request, result = through_consent(extended.warifu, "mean", *TABLES, "--column", "length")
    assert "the mean of one column" in request
    assert "90 rows, from length\n" in request
    assert result["figures"] == [{"column": "length", "mean": pytest.approx(IRIS.length.mean(), abs=1e-3)}]
    in_floats = extended.warifu(None, "mean", "north.csv", "--column", "b", "--protocol", "plain")
    assert in_floats.split() == ["column", "mean", "b", f"{IRIS.b[:90].mean():.5g}"]


def test_new_learner_through_the_command(extended):
    assert "--shrink" in extended.warifu(None, "train", "--help")
    train = ["train", *TABLES, "--target", "target"]
    assert "--shrink is for --learner centroids" in extended.warifu("rita", *train, "--shrink", "0.1", status=2)
    request, result = through_consent(extended.warifu, *train, "--learner", "centroids")
    assert "centroids, shrunk by 0%" in request
    for label, means in IRIS.groupby("target").mean().iterrows():
        assert result["centroids"][label] == pytest.approx(means.to_dict(), abs=1e-3)

    extended.warifu("rita", "job", "wait", result["job"], "--out", "model")
    predictions = json.loads(extended.warifu(None, "predict", "model", "north.csv", "--json"))
    assert (IRIS.target[:90] == [row["prediction"] for row in predictions]).mean() > 0.8


def test_both_through_the_python_api(extended):
    outcome = json.loads(extended.run(sys.executable, "-P", "-c", PYTHON_API, *TABLES))
    described = {facts.get("statistic") or facts["model"] for facts in outcome["facts"]}
    assert described == {"the mean of one column", "centroids, shrunk by 25%"}
    assert outcome["mean"] == pytest.approx(IRIS.width.mean(), abs=1e-3)
    shrunk = 0.75 * IRIS.length[IRIS.target == "setosa"].mean() + 0.25 * IRIS.length.mean()
    assert outcome["centroids"]["setosa"]["length"] == pytest.approx(shrunk, abs=0.02)


def test_grant_for_training_does_not_cover_a_new_kind_of_job(extended):
    warifu = extended.warifu
    grant = json.loads(warifu("north", "grant", "add", "north/iris", "--to", "rita", "--json"))["id"]
    assert "needs --exact" in warifu("rita", "mean", TABLES[0], "--column", "a", status=2)
    job = warifu("rita", "mean", TABLES[0], "--column", "a", "--exact", "--detach").strip()
    assert json.loads(warifu("rita", "job", "show", job, "--json"))["state"] == "awaiting-consent"
    warifu("rita", "job", "cancel", job)
    warifu("north", "grant", "revoke", grant)
