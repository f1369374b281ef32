"""Least squares against numpy and scikit-learn, in the user's units."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from samples import dataset
from sklearn.linear_model import LinearRegression, Ridge

from warifu.schemas.errors import WarifuError
from warifu.tables.explaining import coefficients

pytestmark = pytest.mark.filterwarnings("error:.*(collinear|converge|rounding)")


def flat(reported):
    return np.array([reported["intercept"], *reported["slopes"].values()])


def slopes(model):
    return flat(coefficients(model)["y"])[1:]


def least_squares(x, y):
    """numpy's slopes, and their standard errors."""
    scale = x.std(0)
    standard = (x - x.mean(0)) / scale
    inverse = np.linalg.pinv(standard)
    found = inverse @ (y - y.mean())
    deviation = np.std(y - y.mean() - standard @ found)
    return found / scale, deviation * np.linalg.norm(inverse, axis=1) / scale


def as_table(x, y):
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def three_columns():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 3))
    return x, x @ [1, 2, 3] + random.normal(size=300)


def test_least_squares_on_correlated_columns(both):
    table = dataset("diabetes")
    table = table.assign(bmi=25 + 90 * table.bmi, s1=table.s1 * 1e3)
    fitted = LinearRegression().fit(table.drop(columns="target"), table.target)
    for model in both(table, "target", learner="linear"):
        assert flat(coefficients(model)["target"]) == pytest.approx(np.r_[fitted.intercept_, fitted.coef_], rel=0.01)
        assert model.predict(table) == pytest.approx(fitted.predict(table.drop(columns="target")), abs=0.1)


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
def test_wide_and_long_tables_fit_the_ring(client, rows, columns):
    x = np.random.default_rng(0).normal(size=(rows, columns))
    y = x[:, 0] + 0.3 * x[:, 1] * x[:, 2]
    model = client.train(as_table(x, y), "y", learner="linear").result()
    assert slopes(model) == pytest.approx(least_squares(x, y)[0], abs=1e-4)


def test_heavy_tails_in_a_large_table(client):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.lognormal(0, 3, (100_000, 3))).add_prefix("x")
    y = x @ [1, -2, 0.5] + random.normal(0, 1000, len(x))
    model = client.train(x.assign(y=y), "y", learner="linear").result()
    assert flat(coefficients(model)["y"])[1:] == pytest.approx(LinearRegression().fit(x, y).coef_, rel=1e-3)


def test_a_year_and_its_square(client):
    random = np.random.default_rng(0)
    year = random.integers(2000, 2025, 300)
    x = np.c_[year, year**2]
    y = 0.05 * (year - 2012) ** 2 + random.normal(0, 0.1, 300)
    model = client.train(as_table(x, y), "y", learner="linear", folds=3).result()
    assert slopes(model) == pytest.approx(least_squares(x, y)[0], rel=1e-3)
    assert model.metrics["cv_r2"] == pytest.approx(0.998, abs=0.001)


@pytest.mark.parametrize("keep_shared", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_one_value_that_dwarfs_the_other_rows_is_named(client, keep_shared):
    x, y = three_columns()
    x[0, 0] = y[0] = 1e7
    with pytest.raises(WarifuError, match="'x0' and 'y' are so extreme"):
        client.train(as_table(x, y), "y", learner="linear", keep_shared=keep_shared).result()


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 24))])
def test_with_outliers_and_nearly_collinear_columns_it_is_right_or_names_a_column(client, seed):
    random = np.random.default_rng(seed)
    rows = random.integers(100, 2000)
    x = random.normal(size=(rows, 4))
    if seed % 3 != 0:
        x[:, 1] = x[:, 0] + x[:, 1] * 10 ** random.uniform(-7, -1)
    far = 10 ** random.uniform(2, 9) * (seed % 3 != 1)
    place = random.choice(["cause", "feature", "target"])
    x[0, 2] += far * (place == "cause")
    y = x @ random.normal(size=4) + random.normal(size=rows) * 10 ** random.uniform(-1, 1)
    x[0, 2] += far * (place == "feature")
    y[0] += far * (place == "target")
    try:
        model = client.train(as_table(x, y), "y", learner="linear").result()
    except WarifuError as error:
        model, message = None, str(error)
    if model is None:
        assert re.search("'(x0|x1|x2|y)'", message)
        assert far > 1e3 or np.std(x[:, 1] - x[:, 0]) < 2e-3
    else:
        expected, errors = least_squares(x, y)
        assert (np.abs(slopes(model) - expected) <= np.maximum(0.01 * np.abs(expected), 0.25 * errors)).all()


def test_a_sum_of_other_columns_is_refused_without_a_penalty_and_named_with_one(client):
    x, y = three_columns()
    x = np.c_[x, x[:, 0] + x[:, 1]]
    with pytest.raises(WarifuError, match="'x0', 'x1' and 'x3'"):
        client.train(as_table(x, y), "y", learner="linear").result()
    with pytest.warns(UserWarning, match="'x0', 'x1' and 'x3'"):
        model = client.train(as_table(x, y), "y", learner="linear", decay=0.01).result()
    expected = Ridge(0.01 * len(x)).fit(x / x.std(0), y).coef_ / x.std(0)
    assert slopes(model) == pytest.approx(expected, rel=1e-3)


def spectra(rows, columns):
    """Return rows that differ by ever less in each further direction, and a target."""
    random = np.random.default_rng(0)
    sizes = np.geomspace(1, 1e-4, rows)
    x = (random.normal(size=(rows, rows)) * sizes) @ random.normal(size=(rows, columns))
    return x, x[:, :5].sum(1) + random.normal(size=rows)


@pytest.mark.parametrize(
    ("rows", "columns", "decay"), [(40, 130, 0.01), pytest.param(200, 900, 0.001, marks=pytest.mark.slow)]
)
def test_more_features_than_rows_give_scikit_learns_ridge(client, rows, columns, decay):
    x, y = spectra(rows, columns)
    with pytest.warns(UserWarning, match="determine 'x0', 'x1'"):
        model = client.train(as_table(x, y), "y", learner="linear", decay=decay).result()
    expected = Ridge(decay * rows).fit(x / x.std(0), y).coef_
    assert slopes(model) * x.std(0) == pytest.approx(expected, abs=0.01 * np.abs(expected).max())


def test_more_features_than_rows_are_refused_without_a_penalty_unless_they_are_constant(plain):
    x, y = spectra(40, 130)
    with pytest.raises(WarifuError, match=r"determine 'x0', 'x1', .* and 124 more"):
        plain(as_table(x, y), "y", learner="linear")
    x[:, 3:] = 1
    assert slopes(plain(as_table(x, y), "y", learner="linear"))[:3] == pytest.approx(
        least_squares(x[:, :3], y)[0], rel=1e-3
    )


def test_a_heavy_penalty_converges(client):
    x, y = three_columns()
    model = client.train(as_table(x, y), "y", learner="linear", decay=100).result()
    assert slopes(model) == pytest.approx(Ridge(100 * len(x)).fit(x / x.std(0), y).coef_ / x.std(0), abs=1e-4)


def test_categories_pass_without_a_word_unless_two_columns_say_the_same(client):
    random = np.random.default_rng(0)
    table = pd.DataFrame({f"c{levels}": random.choice(list("abcdefghijkl"[:levels]), 500) for levels in (2, 3, 12)})
    indicators = pd.get_dummies(table).astype(float)
    table["y"] = indicators @ random.normal(size=17) + random.normal(size=500)
    model = client.train(table, "y", learner="linear").result()
    assert slopes(model) == pytest.approx(LinearRegression().fit(indicators, table.y).coef_, abs=2e-3)
    with pytest.warns(UserWarning, match="determine 'c2 is a', 'c2 is b', 'copy is A' and 'copy is B',"):
        client.train(table.assign(copy=table.c2.str.upper()), "y", learner="linear").result()


def test_an_exact_fit_says_how_well_it_knows_a_slope_of_zero(client):
    x, _ = three_columns()
    with pytest.warns(UserWarning, match="rounding limits the slope of 'x2'"):
        model = client.train(as_table(x, x @ [1, 2, 0]), "y", learner="linear").result()
    assert slopes(model) == pytest.approx([1, 2, 0], abs=1e-4)
