"""Linear and logistic regression against scikit-learn, in the user's units."""

import json

import numpy as np
import pandas as pd
import pytest
from samples import dataset
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import StandardScaler

from warifu.tables.explaining import coefficients


def flat(reported):
    return np.array([reported["intercept"], *reported["slopes"].values()])


def logistic(x, y):
    """scikit-learn's fit on standardised columns, brought back to the columns as given."""
    scaler = StandardScaler().fit(x)
    fitted = LogisticRegression(tol=1e-10, max_iter=5000).fit(scaler.transform(x), y)
    slopes = fitted.coef_[0] / scaler.scale_
    return np.r_[fitted.intercept_[0] - slopes @ scaler.mean_, slopes]


def test_least_squares_on_correlated_columns(both):
    table = dataset("diabetes")
    table = table.assign(bmi=25 + 90 * table.bmi, s1=table.s1 * 1e3)
    fitted = LinearRegression().fit(table.drop(columns="target"), table.target)
    for model in both(table, "target", learner="linear"):
        assert flat(coefficients(model)["target"]) == pytest.approx(np.r_[fitted.intercept_, fitted.coef_], rel=0.02)
        assert model.predict(table) == pytest.approx(fitted.predict(table.drop(columns="target")), abs=0.1)


@pytest.mark.parametrize("name", ["breast_cancer", "iris"])
def test_logistic_regression(both, name):
    table = dataset(name)
    x = table.drop(columns="target")
    secure, plain = both(table, "target", learner="linear")
    for label, reported in zip(plain.classes, coefficients(plain).values(), strict=True):
        assert flat(reported) == pytest.approx(logistic(x, table.target == label), rel=2e-3, abs=2e-3)
    assert np.abs(secure.parameters - plain.parameters).max() < 0.03
    assert secure.metrics["train_accuracy"] == pytest.approx(plain.metrics["train_accuracy"], abs=0.01)


def test_batches_of_a_large_table_converge_well_inside_the_standard_error(plain):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(100_000, 4)) + 2 * random.normal(size=(100_000, 1))).add_prefix("x")
    signal = x @ [1, -1, 0.5, 0]
    label = signal + random.logistic(size=len(x)) > 0
    found = flat(coefficients(plain(x.assign(y=label), "y", learner="linear"))["True"])
    assert found == pytest.approx(logistic(x, label), abs=0.005)  # the standard error is 0.008


def test_command_reports_slopes_for_numbers_categories_and_missing_cells(warifu, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"dose": random.uniform(100, 900, 200), "ward": random.choice(["a", "b"], 200), "site": 1})
    table["stay"] = 2 + 0.01 * table.dose + 3 * (table.ward == "b")
    table.to_csv(tmp_path / "t.csv", index=False)
    command = ["train", "t.csv", "--target", "stay", "--learner", "linear"]
    slopes = json.loads(warifu(*command, "--json").stdout)["coefficients"]["stay"]["slopes"]
    assert (slopes["dose"], slopes["ward is b"] - slopes["ward is a"], slopes["site"]) == pytest.approx(
        (0.01, 3, 0), rel=1e-3
    )
    assert "(intercept)" in warifu(*command, "--protocol", "plain").stdout


@pytest.mark.parametrize(("rows", "columns"), [(4000, 16), pytest.param(1000, 300, marks=pytest.mark.slow)])
def test_wide_and_long_tables_fit_the_ring(both, rows, columns):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, columns))).add_prefix("x")
    for y in (x.x0 + 0.3 * x.x1 * x.x2, x.x0 + x.x1 * x.x2 > 1.7):
        secure, plain = both(x.assign(y=y), "y", learner="linear", steps=30)
        assert secure.metrics == pytest.approx(plain.metrics, abs=0.01)


def test_heavy_tails_in_a_large_table(client):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.lognormal(0, 3, (100_000, 3))).add_prefix("x")
    y = x @ [1, -2, 0.5] + random.normal(0, 1000, len(x))
    model = client.train(x.assign(y=y), "y", learner="linear").result()
    assert flat(coefficients(model)["y"])[1:] == pytest.approx(LinearRegression().fit(x, y).coef_, rel=1e-3)
