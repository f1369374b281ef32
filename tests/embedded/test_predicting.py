"""What `predict` prints and refuses, and the files that training writes."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from warifu.client import InputError, Model


@pytest.fixture(scope="module")
def patients():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"dose": random.uniform(10, 60, 2000).round(1), "weight": random.normal(75, 10, 2000).round(1)}
    )
    table["response"] = 2 * table.dose + random.normal(size=len(table))
    table["died"] = np.where(random.random(len(table)) < expit(table.dose / 10 - 6), "yes", "no")
    return table


@pytest.fixture
def risk_model(plain, patients, tmp_path):
    model = plain(patients, "died", learner="linear", ignore=["response"])
    model.save(tmp_path / "risk")
    return model


@pytest.fixture
def dose_model(plain, patients, tmp_path):
    model = plain(patients, "response", learner="linear", ignore=["died"])
    model.save(tmp_path / "dose")
    return model


def rows_of(output):
    return list(csv.DictReader(io.StringIO(output, newline="")))


def test_each_class_has_its_own_probability(warifu, risk_model, patients, tmp_path):
    patients.to_csv(tmp_path / "new.csv", index=False)
    printed = pd.read_csv(io.StringIO(warifu("predict", "risk", "new.csv").stdout))
    assert list(printed.columns) == ["prediction", "probability", "probability_no", "probability_yes"]
    x = patients[["dose", "weight"]]
    reference = LogisticRegression(C=np.inf, tol=1e-9).fit(x, patients.died).predict_proba(x)[:, 1]
    assert printed.probability_yes.to_numpy() == pytest.approx(reference, abs=0.005)
    assert roc_auc_score(patients.died == "yes", printed.probability_yes) > 0.75


def test_program_predicts_without_loading_pandas(dose_model, tmp_path):
    (tmp_path / "new.csv").write_text("dose,weight\n10,75\n")
    program = "import atexit, sys; atexit.register(lambda: print('pandas' in sys.modules))\n"
    program += "from warifu.cli.__main__ import run; run()"
    command = [sys.executable, "-c", program, "predict", "dose", "new.csv"]
    _header, predicted, loaded = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert float(predicted) == pytest.approx(20, abs=0.5)
    assert loaded == "False"


def test_kept_columns_come_back_as_written_but_never_act(warifu, dose_model, tmp_path):
    (tmp_path / "new.csv").write_text('id,=note,dose,weight\n007,=1+1,10,75\n008,"a,b",50.0,75\n')
    arguments = ["predict", "dose", "new.csv", "--keep", "id", "--keep", "=note", "--keep", "dose"]
    rows = rows_of(warifu(*arguments).stdout)
    assert [(row["id"], row["'=note"], row["dose"]) for row in rows] == [("007", "'=1+1", "10"), ("008", "a,b", "50.0")]
    assert [float(row["prediction"]) for row in rows] == pytest.approx([20, 100], abs=0.5)
    assert json.loads(warifu(*arguments, "--json").stdout)[0]["=note"] == "=1+1"
    assert "'missing'" in warifu("predict", "dose", "new.csv", "--keep", "missing", status=2).stderr


def test_kept_column_cannot_hide_a_prediction(dose_model):
    with pytest.raises(InputError, match="have a column of that name"):
        dose_model.predict_table({"dose": [10], "weight": [75], "prediction": [1]}, keep=["prediction"])


def test_empty_row_keeps_later_predictions_on_the_right_line(warifu, dose_model, tmp_path):
    (tmp_path / "new.csv").write_text("dose,weight\n10,75\n,\n50,75\n,\n")
    done = warifu("predict", "dose", "new.csv")
    predictions = [float(row["prediction"]) for row in rows_of(done.stdout)]
    assert len(predictions) == 3
    assert predictions[::2] == pytest.approx([20, 100], abs=0.5)
    assert "row 3" in done.stderr


def test_carriage_return_in_a_label_starts_no_line(warifu, plain, tmp_path):
    table = pd.DataFrame({"x": [0, 1, 2, 50, 51, 52], "y": ["b\r=2+2"] * 3 + ["ok"] * 3})
    plain(table, "y").save(tmp_path / "model")
    table[["x"]].to_csv(tmp_path / "new.csv", index=False)
    warifu("predict", "model", "new.csv", "--out", "out.csv")
    assert [row["prediction"] for row in rows_of((tmp_path / "out.csv").read_bytes().decode())] == table.y.tolist()


def test_value_far_from_all_training_rows_stops_unless_it_is_explained(warifu, dose_model, tmp_path):
    (tmp_path / "new.csv").write_text("dose,weight\n30,75\n-999,75\n")
    refusal = warifu("predict", "dose", "new.csv", status=2).stderr
    assert all(part in refusal for part in ("row 3", "'dose'", "-999", "--missing", "--extrapolate"))
    for option, expected in ((["--missing=-999"], 70), (["--extrapolate"], -1998)):
        _, second = rows_of(warifu("predict", "dose", "new.csv", *option).stdout)
        assert float(second["prediction"]) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    "settings", [{}, {"learner": "fuzzy"}, {"learner": "kmeans", "clusters": 2, "same_units": True}]
)
def test_heavy_tails_are_not_taken_for_mistakes(plain, settings):
    random = np.random.default_rng(0)
    claims = pd.DataFrame({"claim": random.lognormal(8, 1.5, 6000), "age": random.normal(50, 10, 6000)})
    claims["y"] = claims.age + random.normal(size=len(claims))
    model = plain(claims[:3000], "y", steps=100, **settings)
    assert len(model.predict(claims)) == len(claims)
    with pytest.raises(InputError, match="column 'age'"):
        model.predict(claims[:2].assign(age=[50, 9999]))


def test_code_among_the_test_rows_does_not_spoil_the_metrics(plain, patients):
    held_out = patients[:50].copy()
    held_out.loc[3, "dose"] = -999
    with pytest.raises(InputError, match=r"row 4, column 'dose'.*far outside"):
        plain(patients[50:], "response", learner="linear", test=held_out)


@pytest.mark.parametrize("change", ["a weight", "the scaling", "the checksum's absence", "the version too"])
def test_altered_model_file_is_refused(dose_model, tmp_path, change):
    path = tmp_path / "dose"
    arrays = load_file(path)
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    if change == "the scaling":
        metadata["model"] = metadata["model"].replace('"exponent":6', '"exponent":7')
    elif change == "the checksum's absence":
        del metadata["checksum"]
    else:
        arrays["weights_0"][0] += 1e-3
    if change == "the version too":
        metadata["format_version"] = "1"
    save_file(arrays, path, metadata)
    with pytest.raises(InputError, match="damaged"):
        Model.load(path)


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        (["--out", "same", "--plot", "./same"], "two outputs"),
        (["--out", "x" * 300], "cannot be written"),
        (["--out", "dangling"], "cannot be written"),
    ],
)
def test_output_that_would_be_lost_is_refused_before_training(warifu, iris_csv, tmp_path, outputs, cause):
    (tmp_path / "dangling").symlink_to("no/such/folder")
    refusal = warifu("train", iris_csv, "--target", "target", *outputs, status=2).stderr
    assert cause in refusal
    assert "Read 150 rows" not in refusal
