"""The commands for a model that stays in shares, on a cluster and on the embedded default."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from samples import dataset

from warifu.client import InputError, Model, connect

IRIS = dataset("iris")


@pytest.mark.parametrize("where", ["embedded", "cluster"])
def test_commands(warifu, request, iris_csv, tmp_path, where):
    on = ["--profile", request.getfixturevalue("profile")] if where == "cluster" else []
    done = warifu(
        *on, "train", iris_csv, "--target", "target", "--steps", 40, "--keep-shared", "--out", "model", "--json"
    )
    assert load_file(tmp_path / "model") == {}
    predicted = pd.read_csv(io.StringIO(warifu(*on, "predict", "model", iris_csv).stdout))
    assert list(predicted.columns) == ["prediction"]
    assert np.mean(predicted.prediction == IRIS.target) > 0.95
    with pytest.raises(InputError, match="`profile`"):
        Model.load(tmp_path / "model").predict(IRIS)
    assert "stays in shares" in warifu("export", "model", "--onnx", "m.onnx", status=2).stderr
    warifu(*on or ["--profile", "model.cluster/admin"], "job", "forget", json.loads(done.stdout)["job"])
    assert "forgotten" in warifu(*on, "predict", "model", iris_csv, status=1).stderr


def test_interrupted_runs_do_not_resume_inside_a_later_command(warifu, iris_csv, tmp_path):
    warifu("train", iris_csv, "--target", "target", "--steps", 40, "--keep-shared", "--out", "model")
    profile = tmp_path / "model.cluster" / "admin"
    with connect(profile) as client:
        for _ in range(2):
            client.train(IRIS, "target", steps=1_000_000, keep_shared=True)
    assert len(warifu("predict", "model", iris_csv).stdout.splitlines()) == 1 + len(IRIS)
    with connect(profile) as client:
        assert sorted(job.state for job in client.jobs()) == ["cancelled", "cancelled", "done", "done"]
