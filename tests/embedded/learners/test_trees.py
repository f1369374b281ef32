"""Boosted trees: against a search by brute force, scikit-learn and known truths, and with every option."""

import json

import numpy as np
import pandas as pd
import pytest
from cohorts import INPUTS, halves, people, train, without_others
from forests import leaf_numbers, rows_behind_leaves
from real_tables import FOR_EXACT_TREES, hist_gradient_boosting, score, splits, task_of
from samples import dataset
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score

from warifu.client import InputError, Model, estimators
from warifu.learning.learners.trees import learner as settings
from warifu.tables.explaining import forest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ON_BOTH = ["plain", pytest.param("secure", marks=pytest.mark.slow)]


def grown(client, table, target, protocol="plain", where="", **options):
    return train(client, table, target, where, protocol, learner="trees", **options)


@pytest.mark.parametrize("protocol", ["plain", "secure"])
def test_each_level_has_the_best_split_and_each_leaf_newtons_step(client, protocol):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(8, size=(300, 3)) + 0.25, columns=["a", "b", "c"])
    table["y"] = (table.a > 5) * table.b + np.sin(table.c) + random.normal(size=300)
    options = {"learner": "trees", "trees": 2, "depth": 3, "learning_rate": 0.2, "protocol": protocol}
    model = client.train(table, "y", **options).result()

    scores = np.full(300, table.y.mean())
    for _ in range(2):
        errors = table.y - scores
        leaves = np.zeros(300, int)

        def steps(leaves, errors=errors):
            sums, counts = (errors.groupby(leaves).transform(each) for each in ("sum", "count"))
            return sums / (counts + 3.5) * (counts >= 5)

        for _ in range(3):
            candidates = [2 * leaves + (table[name] > edge) for name in "abc" for edge in range(8)]
            leaves = max(candidates, key=lambda each, errors=errors: steps(each) @ errors)
        scores += 0.2 * steps(leaves)
    assert model.predict(table) == pytest.approx(scores, abs=3e-3)


@pytest.mark.slow
def test_defaults_match_scikit_learn_on_real_tables(plain):
    gaps = []
    for name in FOR_EXACT_TREES:
        pairs = list(splits(name, 3))
        ours = [score(plain(training, "target", learner="trees", task=task_of(test)), test) for training, test in pairs]
        gaps.append(
            np.mean(ours) - np.mean([score(hist_gradient_boosting(training), test) for training, test in pairs])
        )
    assert np.mean(gaps) >= 0
    assert min(gaps) >= -0.02


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Arrests", "deliveries"])
def test_defaults_on_shares_match_floats_on_real_tables(both, name):
    ((training, test),) = splits(name, 1)
    secure, plain = both(training, "target", learner="trees")
    assert score(secure, test) == pytest.approx(score(plain, test), abs=0.005)


@pytest.mark.parametrize("protocol", ON_BOTH)
def test_many_classes_match_scikit_learn_and_the_metrics_are_the_models(client, protocol):
    table, test = people(1500), people(3000, seed=1)
    model = grown(client, table, "grade", protocol, trees=30, depth=4)
    theirs = HistGradientBoostingClassifier().fit(table[INPUTS], table.grade)
    assert (model.predict(test) == test.grade).mean() > theirs.score(test[INPUTS], test.grade) - 0.01
    assert model.predict_proba(test).sum(1) == pytest.approx(1)
    assert model.metrics["train_accuracy"] == pytest.approx((model.predict(table) == table.grade).mean(), abs=2e-3)


@pytest.mark.slow
def test_rare_outcome_is_calibrated_on_shares(client):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=40_000)})
    table["y"] = (random.random(len(table)) < 0.001 * np.exp(table.x)).astype(int)
    model = client.train(table, "y", learner="trees", trees=30, depth=2).result()
    assert model.predict_proba(table)[:, 1].sum() == pytest.approx(table.y.sum(), rel=0.02)


@pytest.mark.parametrize("protocol", ON_BOTH)
def test_class_weights_find_the_rare_class_and_no_leaf_has_under_five_rows(client, protocol):
    table, test = (people(rows, seed).assign(ill=lambda each: each.value > 9) for rows, seed in [(800, 0), (4000, 1)])
    even, balanced = (
        grown(client, table, "ill", protocol, trees=15, **more) for more in ({}, {"class_weight": "balanced"})
    )
    scores = [balanced_accuracy_score(test.ill, model.predict(test)) for model in (even, balanced)]
    assert scores[1] > scores[0] + 0.1
    assert rows_behind_leaves(even, table).min() >= 5
    assert rows_behind_leaves(balanced, table).min() == 5


@pytest.mark.parametrize("protocol", ON_BOTH)
def test_filter_gives_the_cohorts_model_and_its_folds_and_patience(client, protocol):
    table, test = people(3000), people(3000, seed=1).query("age >= 68")
    cohort = table.query("age >= 68")
    options = {"trees": 25, "depth": 4}
    model = grown(client, halves(table), "value", protocol, "age >= 68", **options)
    alone = grown(client, cohort, "value", **options)
    assert r2_score(test.value, model.predict(test)) == pytest.approx(
        r2_score(test.value, alone.predict(test)), abs=0.02
    )
    assert model.metrics["train_r2"] == pytest.approx(r2_score(cohort.value, model.predict(cohort)), abs=2e-3)
    assert rows_behind_leaves(model, cohort).min() == 5

    options = {"trees": 60, "depth": 3, "learning_rate": 0.8, "folds": 2, "patience": 3}
    stopped = grown(client, halves(table), "value", protocol, "age >= 68", **options)
    assert stopped.report.steps < 60
    assert stopped.metrics["cv_r2"] == pytest.approx(r2_score(test.value, stopped.predict(test)), abs=0.15)


@pytest.mark.parametrize("protocol", ON_BOTH)
@pytest.mark.parametrize("age", [30, 68, 77])
def test_filter_gives_the_thresholds_of_the_cohort_by_itself(client, protocol, age):
    table = people(1500)
    options = {"trees": 4, "depth": 3, "bins": 16}
    model = grown(client, halves(table), "value", protocol, f"age >= {age}", **options)
    alone = grown(client, table.query(f"age >= {age}"), "value", **options)
    found, expected = (forest(each).thresholds() for each in (model, alone))
    assert found.keys() == expected.keys()
    for column in expected:
        assert found[column] == pytest.approx(expected[column], abs=0.01)


@pytest.mark.parametrize("protocol", ON_BOTH)
def test_folds_estimate_the_test_score_and_leave_the_model_alone(client, protocol):
    table, test = people(1500), people(5000, seed=1)
    options = {"trees": 12, "depth": 3}
    model = grown(client, table, "ill", protocol, folds=3, **options)
    auc = roc_auc_score(test.ill, model.predict_proba(test)[:, 1])
    assert model.metrics["cv_auc"] == pytest.approx(auc, abs=3 * model.metrics["cv_auc_error"])
    assert model.metrics["cv_auc"] < model.metrics["train_auc"]
    if protocol == "plain":
        assert np.array_equal(model.parameters, grown(client, table, "ill", **options).parameters)


@pytest.mark.parametrize("protocol", ON_BOTH)
def test_patience_returns_the_best_trees_and_a_threshold_stops_them(client, protocol):
    table = people(400)
    model = grown(client, table, "ill", protocol, learning_rate=1, depth=4, patience=4)
    assert model.report.steps < 30
    assert model.arrays["leaves"].any((1, 2)).sum() == model.report.steps - 4
    model = grown(client, table, "value", protocol, stop_at=2.0, depth=3)
    assert 1.7 < model.metrics["train_rmse"] ** 2 <= 2


@pytest.mark.parametrize("protocol", ON_BOTH)
def test_effects_are_in_the_users_units_also_across_pooled_tables(client, protocol, tmp_path):
    random = np.random.default_rng(0)
    rows = 2000
    table = pd.DataFrame(
        {
            "age": random.integers(40, 60, rows),
            "dose": np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows)),
            "ward": random.choice(["east", "north", "west"], rows),
            "noise": random.normal(size=rows),
        }
    )
    truth = 100 + 10 * (table.age > 50) + 6 * table.dose.isna() - 4 * (table.ward == "west")
    table["y"] = truth + random.normal(0, 0.3, rows)
    # The sites have their own scalings, which round equal ages apart.
    sites = [table[table.noise + table.age / 20 < 2.5], table[table.noise + table.age / 20 >= 2.5]]
    options = {"trees": 30, "depth": 3, "sites_differ": list(table), "protocol": protocol}
    client.train(sites, "y", learner="trees", **options).result().save(tmp_path / "model")
    model = Model.load(tmp_path / "model")
    assert np.abs(model.predict(table) - truth).max() < 0.7

    age, dose, ward, noise = forest(model).effects()
    assert [each.column for each in (age, dose, ward, noise)] == list(table)[:-1]
    assert noise.importance < 0.001
    assert forest(model).questions()[0][0][0] == "age ≤ 50.5"
    assert age.thresholds[np.diff(age.scores["y"]).argmax()] == 50.5
    assert np.ptp(age.scores["y"]) == pytest.approx(10, abs=0.2)
    assert (dose.values[-1], dose.scores["y"][-1] - dose.scores["y"][0]) == ("missing", pytest.approx(6, abs=0.3))
    assert np.array(ward.scores["y"]) - ward.scores["y"][0] == pytest.approx([0, 0, -4], abs=0.2)
    assert np.mean(ward.scores["y"]) == pytest.approx(table.y.mean(), abs=0.3)


@pytest.mark.parametrize("protocol", ON_BOTH)
def test_far_values_change_nothing_in_a_file_and_are_named_in_a_pool(client, protocol):
    table = people(600)
    table.loc[10:99, "a"] = np.nan
    spoilt = table.assign(a=np.r_[1e9, -1e8, table.a[2:]])
    clean, model = (grown(client, each, "value", protocol, trees=10, depth=4) for each in (table, spoilt))
    assert model.metrics["train_r2"] == pytest.approx(clean.metrics["train_r2"], abs=0.03)
    assert model.metrics["train_r2"] == pytest.approx(r2_score(table.value, model.predict(spoilt)), abs=1e-3)
    with pytest.raises(InputError, match="'a'"):
        grown(client, halves(spoilt), "value", protocol, sites_differ=["a"])


def test_long_tail_gets_thresholds_but_none_among_the_outermost_rows(plain):
    random = np.random.default_rng(0)
    x = random.lognormal(0, 1.3, 3000)
    model = plain({"x": x, "y": x + random.normal(size=len(x))}, "y", learner="trees")
    thresholds = forest(model).thresholds()["x"]
    assert np.sort(x)[4] < min(thresholds) < np.quantile(x, 0.99) < max(thresholds) < np.sort(x)[-5]
    assert model.metrics["train_r2"] > 0.8


@pytest.mark.parametrize("protocol", ON_BOTH)
@pytest.mark.parametrize("columns", [["ward"], ["ward", "same"], ["size"]])
def test_smallest_tables_and_those_without_a_split_train(client, protocol, columns):
    table = pd.DataFrame(
        {"ward": ["a", "b"] * 6, "same": 1, "size": [1.5] * 9 + [2.5] * 3, "y": np.arange(12) % 2 + 0.5}
    )
    model = client.train(table[[*columns, "y"]], "y", learner="trees", trees=20, task="regression", protocol=protocol)
    expected = table.y if "ward" in columns else np.ones(12)
    assert model.result().predict(table) == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
def test_kept_trees_answer_and_are_evaluated_as_open_ones(client):
    table = people(400).drop(columns=without_others("ill"))
    options = {"learner": "trees", "trees": 5, "depth": 3}
    kept = client.train(table, "ill", keep_shared=True, **options).result()
    opened = client.train(table, "ill", **options).result()
    assert kept.parameters is None
    assert (kept.predict(table) == opened.predict(table)).mean() > 0.98
    auc = roc_auc_score(table.ill, opened.predict_proba(table)[:, 1])
    assert client.evaluate(opened, table).result().metrics["auc"] == pytest.approx(auc, abs=2e-3)
    assert client.evaluate(kept, table).result().metrics["auc"] == pytest.approx(auc, abs=0.01)
    assert client.evaluate(opened, table, epsilon=50).result().metrics["auc"] == pytest.approx(auc, abs=0.03)


@pytest.mark.parametrize("protocol", ON_BOTH)
def test_table_that_is_too_large_is_sampled_and_the_model_says_so(client, monkeypatch, protocol):
    monkeypatch.setattr(settings, "MAX_ROWS", 500)
    table = people(3001).sort_values("value")
    model = grown(client, table, "value", protocol, trees=20, depth=3)
    assert "a random sample of 500 of the 3,001 rows" in model.report.warnings[0]
    assert model.metrics["train_r2"] > 0.5


def test_wide_table_gets_fewer_bins_or_is_refused_at_once(plain):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 1400))).add_prefix("x")
    assert plain(table.iloc[:, :200], "x0", learner="trees", trees=1).learner.bins == 16
    with pytest.raises(InputError, match=r"among 4,198 splits.*Leave columns out"):
        plain(table, "x0", learner="trees")
    with pytest.raises(InputError, match=r"among 6,170 splits.*lower `bins`"):
        plain(table.iloc[:, :200], "x0", learner="trees", bins=32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 3}, "take no `epochs`"),
        ({"bins": 10}, "must be 4, 8"),
        ({"depth": 9}, "depth"),
        ({"learning_rate": 2}, "at most 1"),
        ({"hidden": 4}, "is for `learner` mlp"),
        ({"trees": 5000, "depth": 8}, "Lower `trees` or `depth`"),
        ({"epsilon": 3, "bins": 8}, "exact"),
        ({"epsilon": 3, "trees": 1001}, "at most 1,000 trees"),
    ],
)
def test_settings_that_trees_cannot_have_are_named(plain, options, message):
    with pytest.raises(InputError, match=message):
        plain(dataset("iris"), "target", learner="trees", **options)


def test_prediction_adds_up_the_leaves_that_the_file_describes(plain):
    table = dataset("wine")
    model = plain(table, "target", learner="trees", trees=7)
    leaves = model.arrays["leaves"][np.arange(7)[:, None], np.arange(3), leaf_numbers(model, table)]
    odds = np.exp(leaves.sum(1) + model.arrays["bias"])
    assert model.predict_proba(table) == pytest.approx(odds / odds.sum(1, keepdims=True))


def test_estimators_take_missing_cells_and_give_importances():
    table = people(500)
    x = table[INPUTS].mask(np.random.default_rng(0).random((500, 4)) < 0.1).assign(same=1.0)
    fitted = estimators.GradientBoostingClassifier(20, max_depth=3, protocol="plain").fit(x, table.ill)
    assert fitted.score(x, table.ill) > 0.7
    assert fitted.feature_importances_.sum() == pytest.approx(1)
    assert (fitted.feature_importances_.argmax(), fitted.feature_importances_[-1]) == (1, 0)


def test_commands_show_importance_effects_and_plots(warifu, tmp_path):
    table = people(300).drop(columns=["ill", "value"]).rename(columns={"a": "$a_{$"})
    table.assign(day=pd.date_range("2020-01-01", periods=300).date).to_csv(tmp_path / "rows.csv", index=False)
    options = ["--learner", "trees", "--trees", "10", "--protocol", "plain", "--out", "model", "--plot", "all.png"]
    trained = json.loads(warifu("train", "rows.csv", "--target", "grade", *options, "--json").stdout)
    assert next(iter(trained["importance"])) == "$a_{$"
    assert min(trained["thresholds"]["age"]) > 20
    assert (tmp_path / "all.png").read_bytes().startswith(b"\x89PNG")
    shown = warifu("effects", "model", "--all").stdout
    assert "Tree 10, top: " in shown
    assert "$a_{$, importance" in shown


def test_second_cluster_of_far_values_is_split_too(plain):
    random = np.random.default_rng(0)
    x = np.where(random.random(1000) < 0.3, random.uniform(1000, 3000, 1000), random.uniform(0, 0.5, 1000))
    table = pd.DataFrame({"x": x, "y": np.where(x > 2000, "high", "low")})
    assert (plain(table, "y", learner="trees").predict(table) == table.y).mean() > 0.98


@pytest.mark.slow
def test_column_with_two_long_tails_is_binned_on_shares(client):
    random = np.random.default_rng(0)
    x = random.choice([-1, 1], 20_000) * random.lognormal(0, 3, 20_000)
    table = pd.DataFrame({"x": x, "y": np.sign(x - 5)})
    model = client.train(table, "y", learner="trees", trees=1, depth=1, task="regression", learning_rate=1).result()
    assert np.mean(np.sign(model.predict(table)) == table.y) > 0.98


def test_effect_of_a_category_has_its_blank_cells(plain):
    kinds = np.random.default_rng(0).choice(["a", "b", None], 600)
    table = pd.DataFrame({"kind": kinds, "y": 4.0 * pd.isna(kinds) + np.linspace(0, 0.1, 600)})
    (effect,) = forest(plain(table, "y", learner="trees")).effects()
    assert effect.values == ("a", "b", "missing or rare")
    assert effect.scores["y"] == pytest.approx([0.05, 0.05, 4.05], abs=0.1)


def test_rate_that_would_overshoot_with_many_classes_is_refused(plain):
    table = pd.DataFrame({"x": np.arange(90) + 0.5, "y": list("abc") * 30})
    with pytest.raises(InputError, match="overshoots"):
        plain(table, "y", learner="trees", learning_rate=0.8)
