"""Logistic regression against scikit-learn with the same penalty, in the user's units."""

import numpy as np
import pandas as pd
import pytest
from samples import dataset
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from warifu.learning.learners.linear import curvature
from warifu.learning.learners.registry import read_learner
from warifu.schemas.errors import WarifuError
from warifu.tables.explaining import coefficients

without_a_word = pytest.mark.filterwarnings("error::UserWarning")
may_be_separated = pytest.mark.filterwarnings("ignore:.*(collinear|separated)")
slow = pytest.mark.slow


def reference(x, y, **settings):
    return make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cg", tol=1e-9, **settings)).fit(x, y)


def reference_slopes(x, y, **settings):
    scaler, fitted = reference(x, y, **settings)
    return fitted.coef_ / scaler.scale_


def slopes(model):
    by_class = np.array([list(each["slopes"].values()) for each in coefficients(model).values()])
    return by_class[1:] if len(by_class) == 2 else by_class


def fit(client, x, y, **options):
    table = pd.DataFrame(x).add_prefix("x").assign(y=y)
    return client.train(table, "y", learner="linear", task="classification", **options).result()


def cohort(rows, prevalence):
    """Return three correlated columns, and an outcome with just this fraction of events."""
    random = np.random.default_rng(rows)
    x = random.normal(size=(rows, 3)) + random.normal(size=(rows, 1))
    risk = x @ [0.8, -0.5, 0] + random.logistic(size=rows)
    return x, (risk > np.quantile(risk, 1 - prevalence)).astype(int)


def grades(rows, classes):
    """Return ordered classes. Neighbours are easily confused, which makes the classes' slopes depend on each other."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 3))
    severity = x @ [1.5, 1, 0] + random.logistic(size=rows)
    return x, pd.qcut(severity, classes, labels=False)


@pytest.mark.parametrize(
    ("rows", "prevalence"),
    [
        (2000, 0.001),
        pytest.param(500, 0.5, marks=slow),
        pytest.param(20_000, 0.1, marks=slow),
        pytest.param(100_000, 0.001, marks=slow),
    ],
)
@without_a_word
def test_slopes_are_right_however_rare_the_outcome(client, rows, prevalence):
    x, y = cohort(rows, prevalence)
    model = fit(client, x, y)
    assert slopes(model) == pytest.approx(reference_slopes(x, y), abs=1e-3)
    assert model.report.steps < 16


@without_a_word
def test_an_ordinary_table_takes_two_steps_and_no_search(client):
    random = np.random.default_rng(0)
    x = random.normal(size=(5000, 20))
    y = x @ random.normal(0, 0.3, 20) + random.logistic(size=5000) > 0
    model = fit(client, x, y, protocol="plain")
    assert model.report.steps == 2
    assert slopes(model) == pytest.approx(reference_slopes(x, y), abs=1e-4)


@pytest.mark.parametrize(
    ("rows", "columns", "classes", "options"),
    [
        (40, 130, 2, {}),
        (60, 200, 3, {"protocol": "plain", "folds": 3}),
        pytest.param(60, 200, 3, {}, marks=slow),
        pytest.param(300, 999, 2, {}, marks=slow),
    ],
)
def test_more_features_than_rows_give_scikit_learns_slopes_and_a_warning(client, rows, columns, classes, options):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1))
    y = pd.qcut(x[:, :10].sum(1) + random.logistic(size=rows), classes, labels=False)
    with pytest.warns(UserWarning, match="determine 'x0', 'x1'|more features than rows") as warnings:
        model = fit(client, x, y, **options)
    assert len(warnings) == 2
    assert slopes(model) == pytest.approx(reference_slopes(x, y), abs=1e-3)


@may_be_separated
@pytest.mark.parametrize("name", ["iris", pytest.param("breast_cancer", marks=slow)])
def test_real_tables_give_scikit_learns_probabilities(client, name):
    table = dataset(name)
    x = table.drop(columns="target")
    model = client.train(table, "target", learner="linear").result()
    expected = reference(x, table.target).predict_proba(x)
    assert model.predict_proba(table) == pytest.approx(expected, abs=1e-3)
    truth = pd.get_dummies(table.target).to_numpy()
    assert model.metrics["train_loss"] == pytest.approx(np.square(expected - truth).sum(1).mean(), abs=1e-3)


@pytest.mark.parametrize("protocol", ["plain", pytest.param("secure", marks=slow)])
@pytest.mark.parametrize("limits", [[], ["_MAX_FULL_CELLS"], ["_MAX_FULL_CELLS", "_MAX_BLOCK_CELLS"]])
@without_a_word
def test_multinomial_slopes_are_the_same_with_less_of_the_hessian(client, monkeypatch, protocol, limits):
    for limit in limits:
        monkeypatch.setattr(curvature, limit, 0)
    x, y = grades(400, 4)
    assert slopes(fit(client, x, y, protocol=protocol)) == pytest.approx(reference_slopes(x, y), abs=2e-3)


@may_be_separated
@pytest.mark.parametrize("classes", [5, 12])
def test_steps_that_overshoot_on_heavy_tails_are_taken_back(client, classes):
    for seed in range(2):
        random = np.random.default_rng(seed)
        x = random.lognormal(0, 2, (1500, 4))
        severity = x @ random.normal(size=4) + random.logistic(size=len(x))
        y = np.digitize(severity, np.quantile(severity, np.linspace(0.2, 0.9, classes - 1) ** 3))
        found = slopes(fit(client, x, y, protocol="plain"))
        assert found * x.std(0) == pytest.approx(reference_slopes(x, y) * x.std(0), abs=0.02)


@slow
def test_balanced_classes(client):
    x, y = cohort(1000, 0.03)
    model = fit(client, x, y, class_weight="balanced")
    assert slopes(model) == pytest.approx(reference_slopes(x, y, class_weight="balanced"), abs=1e-3)


@pytest.mark.parametrize("protocol", ["plain", pytest.param("secure", marks=slow)])
@without_a_word
def test_without_a_penalty_a_year_and_its_square_are_told_apart(client, protocol):
    random = np.random.default_rng(0)
    year = random.integers(1990, 2025, 1000)
    y = random.random(1000) < expit(0.01 * (year - 2007) ** 2 - 1)
    _, square = reference_slopes(np.c_[year - 2007, (year - 2007) ** 2], y, C=np.inf)[0]
    x = np.c_[year, year**2]
    assert slopes(fit(client, x, y, decay=0, protocol=protocol))[0, 1] == pytest.approx(square, rel=0.01)
    with pytest.warns(UserWarning, match="determine 'x0' and 'x1'"):
        fit(client, x, y, protocol=protocol)


def exposure_without_events(labels):
    x, y = cohort(1000, 0.2)
    is_exposed = (y == 0) & (np.arange(1000) % 10 == 0)
    return pd.DataFrame({"age": x[:, 0], "exposed": np.where(is_exposed, labels[1], labels[0]), "y": y})


@pytest.mark.parametrize(
    ("labels", "named", "options"),
    [
        ([0, 1], "by 'exposed':", {"protocol": "plain"}),
        pytest.param([0, 1], "by 'exposed':", {"keep_shared": True}, marks=slow),
        (["never", "ever"], "by 'exposed is ever'", {"protocol": "plain"}),
        ([np.resize(["a", "b", "c"], 1000), "d"], "by 'exposed is d':", {"protocol": "plain"}),
    ],
)
def test_a_group_without_events_is_named(client, labels, named, options):
    with pytest.warns(UserWarning, match=f"separated, or nearly so, {named}"):
        client.train(exposure_without_events(labels), "y", learner="linear", **options).result()


def test_one_separated_row_is_found_in_a_long_table(client):
    x, y = cohort(50_000, 0.3)
    is_exposed = np.arange(len(y)) == y.argmin()
    with pytest.warns(UserWarning, match="separated, or nearly so, by 'x3':"):
        fit(client, np.c_[x, is_exposed], y, protocol="plain")


@pytest.mark.parametrize("protocol", ["plain", pytest.param("secure", marks=slow)])
def test_separation_without_a_penalty_has_no_answer(client, protocol):
    table = exposure_without_events([0, 1])
    for separated, name in [(table, "exposed"), (table.assign(y=table.age > 0), "age")]:
        with pytest.raises(WarifuError, match=f"separated, or nearly so, by '{name}'"):
            client.train(separated, "y", learner="linear", decay=0, protocol=protocol).result()


@without_a_word
@slow
def test_categories_pass_without_a_word(client):
    x, y = cohort(600, 0.3)
    table = pd.DataFrame({"age": x[:, 0], "sex": np.resize(["f", "m"], 600), "ward": np.resize(list("abcde"), 600)})
    client.train(table.assign(y=y), "y", learner="linear").result()


@may_be_separated
@slow
def test_many_columns_of_categories_fit_the_ring(client):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.choice(["no", "yes"], (800, 70))).add_prefix("c")
    indicators = pd.get_dummies(table).astype(float)
    y = indicators @ random.normal(0, 0.2, 140) + random.logistic(size=800) > 0
    model = client.train(table.assign(y=y), "y", learner="linear").result()
    expected = LogisticRegression(solver="newton-cg", tol=1e-9).fit(indicators, y).coef_
    assert slopes(model) == pytest.approx(expected, abs=1e-3)


def test_too_few_steps_are_an_error_unless_the_user_chose_them(client, monkeypatch):
    x, y = cohort(500, 0.05)
    with pytest.warns(UserWarning, match="stopped before it converged"):
        assert fit(client, x, y, steps=2, protocol="plain").report.steps == 2
    monkeypatch.setattr("warifu.learning.learners.linear.logistic._EXACT_STEPS", 2)
    with pytest.raises(WarifuError, match=r"did not converge.*'x0'"):
        fit(client, x, y, protocol="plain")


def test_an_owner_reads_that_every_step_takes_all_rows(client):
    learner = fit(client, *cohort(500, 0.5), protocol="plain").learner
    assert (learner.max_steps, learner.replace(batch_size=10).min_batch_rows) == (50, 500)


@pytest.mark.parametrize("table", [cohort(20_000, 0.5), grades(2000, 3)], ids=["two", "three"])
def test_a_batch_size_asks_for_descent_which_says_that_it_is_unchecked(client, table):
    with pytest.warns(UserWarning, match="does not check"):
        model = fit(client, *table, batch_size=1000, protocol="plain")
    assert model.report.steps == 300
    assert slopes(model) == pytest.approx(reference_slopes(*table), abs=0.01)


@pytest.mark.parametrize("protocol", ["plain", pytest.param("secure", marks=slow)])
def test_descent_on_a_long_table_survives_columns_that_its_sample_misses(client, protocol):
    x, y = cohort(150_000, 0.5)
    rare = np.eye(len(y), 8)
    with pytest.warns(UserWarning, match="does not check"):
        model = fit(client, np.c_[x, rare], y, batch_size=4096, protocol=protocol)
    assert slopes(model)[:, :3] == pytest.approx(reference_slopes(x, y), abs=0.01)
    assert model.metrics["train_sample_rows"] == 16_384


def test_stored_settings_without_the_new_fields_mean_each_class_against_the_rest():
    learner = read_learner({"learner": "linear", "task": "classification", "rows": 9, "features": 1, "outputs": 3})
    scores = np.array([2.0, 0, -1])
    assert learner.probabilities(scores) == pytest.approx(expit(scores) / expit(scores).sum())
