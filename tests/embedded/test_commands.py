"""The commands and the model file, on the embedded default."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from samples import dataset

from warifu.client import InputError, Model, connect

PLAIN = ["--target", "target", "--protocol", "plain"]


def plain_model(table, **settings):
    return connect().train(table, "target", protocol="plain", **settings).result()


def test_demo(warifu):
    done = warifu("demo")
    output = done.stdout
    assert "docs/tutorial.md" in done.stderr
    assert "What one worker holds" in output
    secure, plain = (float(line.split()[1].rstrip("%")) for line in output.splitlines()[-2:])
    assert secure > 95
    assert abs(secure - plain) <= 1


def test_train_reports_on_standard_output_and_talks_on_standard_error(warifu, iris_csv, tmp_path):
    settings = ["--target", "target", "--epochs", 30, "--workers", 2, "--test", iris_csv]
    outputs = ["--json", "--out", "model.safetensors", "--plot", "loss.png"]
    done = warifu("train", iris_csv, *settings, *outputs)
    result = json.loads(done.stdout)
    assert result.keys() >= {"job", "rows", "steps", "rounds", "train_seconds", "metrics"}
    assert result["metrics"]["test_accuracy"] == pytest.approx(result["metrics"]["train_accuracy"])
    assert "3 categories" in done.stderr
    assert "Step 30 of 30, loss" in done.stderr
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
    with safe_open(tmp_path / "model.safetensors", "numpy") as file:
        assert file.metadata()["format_version"] == "2"
        assert file.get_tensor("weights_0").shape == (4, 64)


def test_predict_matches_columns_by_name_and_keeps_the_order_of_rows(warifu, tmp_path):
    diabetes = dataset("diabetes")
    model = plain_model(diabetes)
    model.save(tmp_path / "model")
    shuffled = diabetes.iloc[::-1, ::-1].rename(columns=str.upper).assign(extra="x")
    shuffled.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    predicted = pd.read_csv(io.StringIO(warifu("predict", "model", "new.csv").stdout)).prediction
    assert predicted.to_numpy() == pytest.approx(model.predict(diabetes)[::-1])
    assert np.corrcoef(predicted, diabetes.target[::-1])[0, 1] > 0.7
    assert predicted.mean() == pytest.approx(diabetes.target.mean(), rel=0.02)
    diabetes.drop(columns="bmi").to_csv(tmp_path / "short.csv", index=False)
    assert "no column 'bmi'" in warifu("predict", "model", "short.csv", status=2).stderr


def test_labels_keep_their_spelling_but_never_act(warifu, tmp_path):
    labels = ["007", "-1", "Grüße, 世界", "=HYPERLINK(1)", "\x1b[31mred"]
    table = pd.DataFrame({"x\x1b[2J": np.repeat(range(5), 10), "target": np.repeat(labels, 10)})
    table.to_csv(tmp_path / "t.csv", index=False)
    assert "\x1b" not in warifu("train", "t.csv", *PLAIN, "--out", "model").stderr
    printed = [row["prediction"] for row in csv.DictReader(io.StringIO(warifu("predict", "model", "t.csv").stdout))]
    assert printed[::10] == [*labels[:3], "'=HYPERLINK(1)", labels[4]]
    in_json = [row["prediction"] for row in json.loads(warifu("predict", "model", "t.csv", "--json").stdout)]
    assert in_json[::10] == labels


@pytest.mark.parametrize("labels", [[3, 10], [True, False], ["3", "10"], [0.5, 1.5]])
def test_python_gets_labels_of_its_own_type(labels):
    table = pd.DataFrame({"x": np.repeat([0, 1], 10), "target": np.repeat(labels, 10)})
    predicted = plain_model(table).predict(table)[::10].tolist()
    assert [(type(label), label) for label in predicted] == [(type(label), label) for label in labels]


def test_unknown_category_missing_cell_and_absurd_number_get_an_answer_and_a_warning():
    model = plain_model({"x": [1, 2, 3, 4] * 3, "ward": list("aabb") * 3, "target": list("ppqq") * 3})
    with pytest.warns(UserWarning, match="row 2") as caught:
        probabilities = model.predict_proba({"x": [1e308, None], "ward": ["A", "c"]}, extrapolate=True)
    assert len(caught) == 2
    assert probabilities.sum(1) == pytest.approx(1)


def test_model_file_round_trips_and_a_damaged_one_is_refused(tmp_path):
    iris = dataset("iris")
    path = tmp_path / "model"
    model = plain_model(iris, hidden=(5, 4))
    model.save(path)
    assert np.array_equal(Model.load(path).predict_proba(iris), model.predict_proba(iris))
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    arrays = load_file(path)
    cases = [
        (arrays, metadata | {"format_version": "3"}, "Upgrade"),
        (arrays, {}, "not a warifu model"),
        (arrays | {"bias_0": np.zeros(2)}, metadata, "damaged"),
        (arrays | {"bias_0": arrays["bias_0"] * np.nan}, metadata, "damaged"),
    ]
    for tensors, card, message in cases:
        save_file(tensors, path, card)
        with pytest.raises(InputError, match=message):
            Model.load(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="damaged"):
        Model.load(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "absent.csv", "--target", "y"], "absent.csv cannot be read"),
        (["train", "IRIS"], "--target"),
        (["train", "IRIS", "--target", "target", "--workers", "11"], "2 to 10"),
        (["train", "IRIS", "--target", "target", "--detach"], "--profile"),
        (["train", "IRIS", *PLAIN, "--hidden", "many"], "--hidden"),
        (["train", "IRIS", *PLAIN, "--out", "no/such/folder/model"], "cannot be written"),
        (["train", "IRIS", *PLAIN, "--out", "IRIS"], "would be lost"),
        (["simulate", "IRIS", "--target", "target", "--hidden", "many"], "--hidden takes"),
        (["predict", "IRIS", "IRIS"], "not a warifu model"),
        (["status"], "--profile"),
        (["--profile", ".", "status"], "warifu init"),
        (["init", "c", "--broker", "localhost"], "amqp://"),
    ],
)
def test_bad_input_exits_with_2_and_a_sentence(warifu, iris_csv, arguments, message):
    done = warifu(*(iris_csv if argument == "IRIS" else argument for argument in arguments), status=2)
    assert message in done.stderr
    assert not done.stdout


def test_failed_job_exits_with_1_and_says_so_once(warifu, iris_csv):
    done = warifu("train", iris_csv, "--target", "target", "--learning-rate", 1000, status=1)
    assert done.stderr.count("Lower --learning-rate") == 1


def test_init_writes_private_folders_and_never_overwrites_keys(warifu, tmp_path):
    warifu("init", "c", "--workers", 2, "--gateways", 1, "--redis", "redis://secret@localhost")
    folders = sorted((tmp_path / "c").iterdir())
    assert [folder.name for folder in folders] == ["admin", "coordinator", "gateway-1", "worker-1", "worker-2"]
    assert all(path.stat().st_mode & 0o077 == 0 for folder in folders for path in [folder, *folder.iterdir()])
    assert [folder.name for folder in folders if "secret" in (folder / "settings.json").read_text()] == ["coordinator"]
    assert "not empty" in warifu("init", "c", status=2).stderr


@pytest.mark.slow
def test_simulate_compares_the_strategies(warifu, iris_csv, tmp_path):
    simulate = ["simulate", iris_csv, "--target", "target", "--gateways", 4, "--json"]
    runs = json.loads(warifu(*simulate, "--stragglers", 1, "--plot", "figure.png").stdout)
    assert [run["run"] for run in runs] == ["infemo", "fedavg", "co-op"]
    assert runs[0]["accuracy"] > 0.85
    assert runs[0]["merges"] > 3 * runs[1]["merges"]
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
    assert [run["merges"] for run in json.loads(warifu(*simulate, "--sweep", "--merges", 3).stdout)] == [3] * 6
    assert "--split" in warifu(*simulate, "--split", "odd", status=2).stderr
