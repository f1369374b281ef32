"""scikit-learn's tools, and ONNX."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from samples import dataset
from sklearn import cluster, datasets
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from warifu.client import estimators
from warifu.tables.onnx_export import to_onnx


# On shares two fits differ by their rounding, which the checks of repeatability do not allow.
@parametrize_with_checks([getattr(estimators, name)(protocol="plain") for name in estimators.__all__])
@pytest.mark.slow
def test_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


@pytest.mark.slow
def test_secure_estimators_in_scikit_learns_tools():
    x, y = datasets.load_wine(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), estimators.MLPClassifier(6, epochs=25, workers=2))
    assert cross_val_score(pipeline, x, y, cv=3).mean() > 0.93
    search = GridSearchCV(estimators.LogisticRegression(epochs=30, workers=2), {"C": [1e-3, 1]}, cv=2).fit(x, y)
    assert search.best_params_ == {"C": 1}
    x, y = datasets.load_diabetes(return_X_y=True)
    for regressor in (estimators.MLPRegressor(6, epochs=20), estimators.FuzzyRegressor(8, epochs=15)):
        assert regressor.fit(x, y).score(x, y) > 0.4


@pytest.mark.parametrize("kind", [estimators.KMeans, estimators.NeuralGas])
def test_clusterers_measure_distance_in_the_columns_as_given(kind):
    x = datasets.load_wine().data
    ours, theirs = kind(3).fit(x), cluster.KMeans(3, n_init=10, random_state=0).fit(x)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-3)
    assert np.array_equal(ours.predict(x), ours.transform(x).argmin(1))


def mixed_table():
    table = dataset("diabetes")[["age", "bmi", "s5", "target"]]
    table = table.assign(bmi=table.bmi.where(table.index % 9 > 0) * 1e200, site=1, country="JP")
    return table.assign(ward=np.array(["east", "wëst", "north"])[table.index % 3])


@pytest.mark.filterwarnings("ignore:.*did not occur", "ignore:.*is missing")
@pytest.mark.parametrize("target", ["number", "text", "integer", "boolean"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"hidden": (5, 4)},
        {"hidden": (5, 4), "activation": "sigmoid"},
        {"learner": "linear"},
        {"learner": "fuzzy"},
        {"learner": "trees", "trees": 20},
        {"learner": "trees", "trees": 20, "epsilon": 20},
        {"learner": "kmeans", "clusters": 3},
    ],
)
def test_onnx_predicts_as_we_do(plain, settings, target):
    table = mixed_table()
    thirds = pd.qcut(table.target, 3, labels=False)
    table["target"] = {
        "number": table.target,
        "text": "grade " + thirds.astype(str),
        "integer": 5 * thirds,
        "boolean": thirds > 0,
    }[target]
    model = plain(table, "target", **settings)
    exported = to_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported)
    columns = {name: json.loads(names) for name, names in session.get_modelmeta().custom_metadata_map.items()}
    table.loc[0, ["ward", "age"]], table.loc[1, "s5"] = ["unseen", np.nan], 1e5
    feed = {
        "numbers": table[columns["numbers"]].to_numpy(float),
        "categories": table[columns["categories"]].to_numpy(object),
    }
    (predicted,) = session.run(["prediction"], feed)
    expected = model.predict(table, extrapolate=True)
    if model.encoding.task == "classification":
        (probabilities,) = session.run(["probabilities"], feed)
        assert probabilities == pytest.approx(model.predict_proba(table, extrapolate=True), abs=1e-9)
    assert predicted.tolist() == (
        pytest.approx(expected, rel=1e-6) if expected.dtype.kind == "f" else expected.tolist()
    )


def test_export_command(warifu, iris_csv, tmp_path):
    warifu("train", iris_csv, "--target", "target", "--learner", "fuzzy", "--protocol", "plain", "--out", "model")
    warifu("export", "model", "--onnx", "model.onnx")
    iris = dataset("iris")
    feed = {"numbers": iris.drop(columns="target").to_numpy()}
    assert (
        onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["prediction"], feed)[0] == iris.target
    ).mean() > 0.95


def test_clusterer_takes_numpy_integers_and_names_its_outputs():
    x = np.random.default_rng(0).normal(size=(60, 2))
    clusterer = estimators.KMeans(n_clusters=np.int64(2), protocol="plain").set_output(transform="pandas")
    assert list(clusterer.fit_transform(x).columns) == ["kmeans0", "kmeans1"]
