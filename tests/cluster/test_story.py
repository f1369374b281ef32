"""Several users at the command line, over real RabbitMQ."""

import json
import os
import re
import subprocess
import sys
from functools import partial

import pytest
from samples import dataset

TARGET = "kind\x1b[2J"
"""A column's name that would clear the terminal if it were printed as it is."""


@pytest.mark.slow
def test_three_hospitals_example(profile, repository):
    command = [sys.executable, repository / "examples" / "three_hospitals.py"]
    environment = os.environ | {"WARIFU_PROFILE": str(profile)}
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    private, pooled, concatenated = map(float, re.findall(r"([\d.]+)%", output))
    assert "ε = 3" in output
    assert private > 85
    assert pooled > 95
    assert abs(pooled - concatenated) <= 1


@pytest.mark.slow
def test_an_owner_and_a_researcher_from_invitation_to_removal(warifu, profile, tmp_path):
    admin, ann, rex = (partial(warifu, "--profile", folder) for folder in (profile, "ann", "rex"))
    dataset("iris").rename(columns={"target": TARGET}).to_csv(tmp_path / "iris.csv", index=False)

    enrol(warifu, admin)
    assert re.search(r"rex +researcher +active +[0-9a-f]{4} ", ann("user", "list").stdout)
    add_items(ann)
    open_items_to_rex(ann, rex)
    assert (tmp_path / "copy.csv").read_bytes() == (tmp_path / "iris.csv").read_bytes()
    train_with_consent_and_under_a_grant(ann, rex)
    use_a_space_and_delete(ann, rex)
    assert re.search(r"rex +get +ann/iris +coordinator +ann/iris is a secret table", ann("log").stdout)

    admin("user", "remove", "rex")
    rex("data", "list", status=3)
    admin("user", "remove", "ann", "--purge")


def value(user, *arguments):
    """Return what a user's command prints with --json."""
    return json.loads(user(*arguments, "--json").stdout)


def enrol(warifu, admin):
    for name, role in (("ann", "owner"), ("rex", "researcher")):
        token = admin("user", "invite", name, "--role", role).stdout.strip()
        warifu("join", name, "--token", token)
    assert "has been used" in warifu("join", "thief", "--token", token, status=3).stderr


def add_items(ann):
    assert "only as shares" in ann("data", "add", "iris.csv", "--as", "ann/iris", "--secret").stderr
    assert "Nothing was sent" in ann("data", "add", "iris.csv", "--as", "ann/copy.csv", status=2).stderr
    added = ann("data", "add", "iris.csv", "--as", "ann/copy.csv", "--readable").stderr
    assert "coordinator can read it" in added
    assert "same content is in ann/iris" in added
    assert "--replace" in ann("data", "add", "iris.csv", "--as", "ann/copy.csv", "--readable", status=2).stderr
    ann("data", "add", "iris.csv", "--as", "../x", "--readable", status=2)
    ann("data", "get", "ann/" + "x" * 2000, status=2)


def open_items_to_rex(ann, rex):
    ann("data", "share", "ann/iris", "--with", "rex")
    ann("data", "publish", "ann/copy.csv")
    assert re.search(r"ann/copy.csv +file .* everyone\nann/iris +secret table", rex("data", "list").stdout)
    assert value(rex, "data", "columns", "ann/iris")[-1]["categories"] == ["setosa", "versicolor", "virginica"]
    rex("data", "get", "ann/iris", status=3)
    rex("data", "get", "ann/copy.csv")
    assert value(rex, "data", "suggest")[0]["path"] == "ann/copy.csv"


def train_with_consent_and_under_a_grant(ann, rex):
    train = ["train", "warifu://ann/iris", "--target", TARGET, "--steps", 40]
    job = value(rex, *train, "--exact", "--purpose", "A thesis", "--detach")["job"]
    assert value(rex, "job", "show", job)["state"] == "awaiting-consent"
    prompt = ann("inbox").stdout
    assert "can work out rows" in " ".join(prompt.split())
    assert "A thesis" in prompt
    assert "to predict kind\\x1b[2J from" in prompt
    entry = value(ann, "inbox")[0]["id"][:6]
    assert "--exact" in ann("approve", entry, status=2).stderr
    ann("approve", entry, "--exact")
    assert value(rex, "job", "wait", job[:6], "--plot", "loss.png")["metrics"]["train_accuracy"] > 0.9

    grant = ann("grant", "add", "ann/iris", "--to", "rex", "--jobs", 1, "--learner", "mlp").stdout.strip()
    assert value(rex, *train)["privacy"] == {"epsilon": 3, "delta": 1e-6}
    assert value(ann, "data", "budget", "ann/iris", "--set", 10) == {"total": 10, "spent": 3}
    history = value(ann, "data", "history", "ann/iris")
    assert [(each["submitter"], each["exact"], each["epsilon"]) for each in history] == [
        ("rex", True, None),
        ("rex", False, 3),
    ]
    assert re.search(rf"{grant} +ann/iris +ann +rex +1 +1 .* learners mlp", ann("grant", "list").stdout)
    ann("grant", "revoke", grant[:6])


def use_a_space_and_delete(ann, rex):
    ann("space", "create", "lab", "--with", "rex")
    assert value(rex, "always", "accept-additions", "--space", "lab") == [{"step": "accept-additions", "space": "lab"}]
    assert value(ann, "data", "add", "iris.csv", "--as", "lab/iris.csv", "--readable")["waiting"] == []
    assert "--yes" in ann("data", "delete", "ann/iris", status=2).stderr
    assert value(ann, "data", "delete", "ann/iris", "--yes")["duplicates"] == ["ann/copy.csv", "lab/iris.csv"]
