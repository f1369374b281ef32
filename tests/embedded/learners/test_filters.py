"""Training with a filter gives what training on the cohort alone does."""

import json

import numpy as np
import pandas as pd
import pytest
from cohorts import INPUTS, halves, people, train
from scipy.stats import norm
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from warifu.client import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ON_BOTH = ["plain", pytest.param("secure", marks=pytest.mark.slow)]


@pytest.mark.parametrize("protocol", ["plain", "secure"])
def test_logistic_regression_is_scikit_learns_on_the_cohort(client, protocol):
    table = people(1501)
    cohort = table.query("age >= 75")
    model = train(client, halves(table), "ill", "age >= 75", protocol, learner="linear")
    reference = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-9)).fit(cohort[INPUTS], cohort.ill)
    risks = reference.predict_proba(cohort[INPUTS])[:, 1]
    assert model.predict_proba(cohort)[:, 1] == pytest.approx(risks, abs=5e-4)
    assert model.report.rows == len(cohort)
    assert model.metrics["train_auc"] == pytest.approx(roc_auc_score(cohort.ill, risks), abs=2e-3)


@pytest.mark.parametrize("protocol", ON_BOTH)
@pytest.mark.parametrize(
    ("where", "target", "options", "reference"),
    [
        ("age >= 88", "value", {}, lambda rows: LinearRegression()),
        ("value > 7 and grade != 'low'", "value", {"decay": 0.1}, lambda rows: Ridge(0.1 * rows)),
        ("age < 45", "grade", {}, lambda rows: LogisticRegression(tol=1e-9)),
        ("grade != 'mid'", "grade", {}, lambda rows: LogisticRegression(tol=1e-9)),
        (
            "age >= 75",
            "ill",
            {"decay": 0.05, "class_weight": "balanced"},
            lambda rows: LogisticRegression(C=20 / rows, class_weight="balanced", tol=1e-9),
        ),
    ],
)
def test_other_linear_fits_are_scikit_learns(client, protocol, where, target, options, reference):
    table = people(5000)
    cohort = table.query(where)
    model = train(client, halves(table), target, where, protocol, learner="linear", **options)
    fitted = make_pipeline(StandardScaler(), reference(len(cohort))).fit(cohort[INPUTS], cohort[target])
    if target == "value":
        assert model.predict(cohort) == pytest.approx(fitted.predict(cohort[INPUTS]), abs=2e-3)
        assert model.metrics["train_r2"] == pytest.approx(fitted.score(cohort[INPUTS], cohort.value), abs=1e-3)
    else:
        assert model.predict_proba(cohort) == pytest.approx(fitted.predict_proba(cohort[INPUTS]), abs=1e-3)


@pytest.mark.parametrize("protocol", ON_BOTH)
def test_gaps_categories_and_constant_columns_are_as_in_the_filtered_file(client, protocol):
    table = people(2000).assign(sex=["F", "M"] * 1000, year=np.arange(2000) // 7 % 5 + 2010.0)
    table.loc[::9, "a"] = np.nan
    where = "sex == 'F' and year == 2012 and b > -1"
    model, alone = (
        train(client, data, "ill", where, used, learner="linear", ignore=["b"])
        for data, used in ((halves(table), protocol), (table, "plain"))
    )
    cohort = table.query(where)
    assert model.report.rows == alone.report.rows == len(cohort)
    assert model.predict_proba(cohort) == pytest.approx(alone.predict_proba(cohort), abs=1e-3)
    assert model.report.warnings == ("'year' has one value throughout the cohort, so it has no effect.",)


@pytest.mark.parametrize("part", [pytest.param(0.1, marks=pytest.mark.slow), 0.01])
@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("ill", {}),
        ("value", {"activation": "sigmoid"}),
        pytest.param("value", {}, marks=pytest.mark.slow),
        pytest.param("ill", {"learner": "fuzzy"}, marks=pytest.mark.slow),
    ],
)
def test_learner_on_batches_is_as_good_as_on_the_filtered_table(client, part, target, options):
    table = people(20_000)
    where = f"age >= {round(60 + 12 * norm.isf(part))}"
    test = people(4000, seed=1, oldest=2 * part)
    model, alone = (train(client, data, target, where, test=test, **options) for data in (halves(table), table))
    name = "test_auc" if target == "ill" else "test_r2"
    assert model.metrics[name] > alone.metrics[name] - 0.025
    tested = test.query(where)
    if target == "value":
        assert model.metrics[name] == pytest.approx(r2_score(tested.value, model.predict(tested)))


@pytest.mark.parametrize("protocol", ON_BOTH)
@pytest.mark.parametrize("learner", ["kmeans", "neural-gas"])
def test_clusters_are_those_of_the_cohort(client, protocol, learner):
    table = people(3000)
    cohort = table.query("age >= 80")
    model = train(client, halves(table), None, "age >= 80", protocol, learner=learner, clusters=3)
    best = KMeans(3, n_init=10, random_state=0).fit(scale(cohort[INPUTS])).inertia_
    assert model.metrics["train_loss"] * len(cohort) == pytest.approx(best, rel=0.04)
    assert np.array(model.report.shares) * len(cohort) == pytest.approx(np.bincount(model.predict(cohort)), abs=0.01)


def test_folds_do_not_reward_a_network_that_memorises(client):
    table = people(3000).assign(ill=np.random.default_rng(1).integers(2, size=3000))
    metrics = train(client, halves(table), "ill", "age >= 80", decay=0, folds=3).metrics
    assert metrics["train_auc"] > 0.8
    assert metrics["cv_auc"] < 0.62
    assert "cv_sample_rows" not in metrics


def test_threshold_is_in_the_targets_own_units(client):
    table = people(3000).assign(value=lambda rows: np.where(rows.age >= 80, rows.a, 50 * rows.value))
    model = train(client, halves(table), "value", "age >= 80", activation="sigmoid", stop_at=0.01)
    assert 0.001 < model.metrics["train_rmse"] ** 2 < 0.0105
    assert model.report.steps < model.learner.steps


@pytest.mark.parametrize(
    ("where", "options", "message"),
    [
        ("age > 500", {}, "cohort is empty"),
        ("age > 92", {"folds": 10}, "at least 10 rows, and the cohort has fewer"),
        ("ill == 1", {}, "only one class"),
        ("ill + 0 > 0.5", {"learner": "linear"}, "only one class"),
        ("weight > 3", {}, "no column 'weight'"),
    ],
)
def test_cohort_that_cannot_be_trained_on_is_named(client, where, options, message):
    with pytest.raises(InputError, match=message):
        train(client, halves(people(1000)), "ill", where, **options)


def test_column_that_a_far_value_outside_the_cohort_has_squeezed_is_refused(client):
    table = people(1000)
    table.loc[3, ["age", "a"]] = 0, 1e5
    with pytest.raises(InputError, match="'a' lie so close together"):
        train(client, halves(table), "value", "age > 0", learner="linear")
    assert train(client, table, "value", "a < 100", learner="linear").report.rows == 999


def test_command_filters_a_file_before_it_is_encoded(warifu, tmp_path):
    table = people(400).assign(born=pd.date_range("2001-01-01", periods=400))
    table.to_csv(tmp_path / "people.csv", index=False)
    command = ["train", "people.csv", "--target", "ill", "--columns", "a,b", "--protocol", "plain", "--where"]
    done = warifu(*command, "age >= 60 and born < '2001-12-01'", "--json")
    assert json.loads(done.stdout)["rows"] == len(table.query("age >= 60 and born < '2001-12-01'"))
    assert "of its 400 rows do not pass the filter" in done.stderr
    assert "The cohort is empty" in warifu(*command, "age > 500", status=2).stderr
    assert "In --where" in warifu(*command, "age >", status=2).stderr


def test_test_rows_are_all_scored_only_if_they_lack_what_the_filter_names(client):
    table, warnings = people(300).assign(visits=lambda each: each.index % 9), []
    options = {"learner": "linear", "ignore": ["visits"], "warn": warnings.append}
    train(client, table, "value", "visits > 2", test=table.drop(columns="visits"), **options)
    assert "All test rows are scored" in warnings[0]
    with pytest.raises(InputError, match="visits"):
        train(client, table, "value", "visits > 2", test=table.assign(visits=["few", "many"] * 150), **options)
