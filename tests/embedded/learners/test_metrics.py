"""Metrics against scikit-learn's, class weights, and folds that leave the returned model alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from community import train_exactly
from samples import dataset
from sklearn import metrics as reference
from sklearn.utils.class_weight import compute_class_weight

from warifu.client import InputError
from warifu.client.jobs.releases import open_release
from warifu.learning.programs.train import Train
from warifu.learning.training.class_weights import class_weights
from warifu.learning.training.folds import Folds
from warifu.party.keys import digest
from warifu.schemas import control
from warifu.sharing.engine import PlainEngine

QUICK = {"steps": 40, "hidden": 4}


def patients(rows, intercept, seed=0):
    """Return three measures, and an event that follows a logistic model of two of them."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "c"])
    log_odds = intercept + 1.5 * table.a - table.b
    return table.assign(event=np.where(log_odds + random.logistic(size=rows) > 0, "yes", "no"))


def expected(model, table, positive="yes"):
    """Return scikit-learn's metrics on the model's own predictions."""
    is_event = table.event == positive
    risks = model.predict_proba(table)[:, list(model.classes).index(positive)]
    predicted = model.predict(table) == positive
    return {
        "auc": reference.roc_auc_score(is_event, risks),
        "log_loss": reference.log_loss(is_event, risks),
        "recall": reference.recall_score(is_event, predicted),
        "precision": reference.precision_score(is_event, predicted, zero_division=0),
    }


def shown(model, prefix):
    return {name: model.metrics[f"{prefix}_{name}"] for name in ("auc", "log_loss", "recall", "precision")}


@pytest.mark.parametrize(
    "settings",
    [
        QUICK | {"positive": "no"},
        pytest.param({"learner": "linear"}, marks=pytest.mark.slow),
        {"learner": "fuzzy", "rules": 6, "steps": 20},
    ],
)
def test_two_classes_get_scikit_learns_metrics_on_all_rows(client, settings):
    train, test = patients(1500, -1), patients(300, -1, seed=1)
    model = client.train(train, "event", test=test, **settings).result()
    positive = settings.get("positive", "yes")
    assert model.report.positive == positive
    assert shown(model, "train") == pytest.approx(expected(model, train, positive), abs=0.003)
    assert shown(model, "test") == pytest.approx(expected(model, test, positive))


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"learner": "linear"}, {"steps": 300, "hidden": 4, "class_weight": "balanced"}])
def test_metrics_hold_at_a_prevalence_of_two_in_a_thousand(client, settings):
    table = patients(20_000, -7.8)
    model = client.train(table, "event", **settings).result()
    assert shown(model, "train") == pytest.approx(expected(model, table), abs=0.001)
    assert model.metrics["train_log_loss"] == pytest.approx(expected(model, table)["log_loss"], rel=0.005)


@pytest.mark.slow
def test_cross_validated_metrics_are_those_of_models_that_left_each_fold_out(client, plain):
    table = patients(600, -1)
    folds = [table.iloc[rows] for rows in np.array_split(np.random.RandomState(0).permutation(600), 3)]
    by_fold = [expected(plain(table.drop(fold.index), "event", learner="linear"), fold) for fold in folds]
    model = client.train(table, "event", learner="linear", folds=3).result()
    assert shown(model, "cv") == pytest.approx(pd.DataFrame(by_fold).mean().to_dict(), abs=0.01)
    assert 0.01 < model.metrics["cv_auc_error"] < 0.03


def test_error_is_on_all_rows_or_is_labelled_as_a_samples(plain):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=30_000)})
    table["y"] = table.x + random.standard_t(5, 30_000)

    def rmse(model):
        return reference.root_mean_squared_error(table.y, model.predict(table))

    whole = plain(table, "y", **QUICK)
    assert whole.metrics["train_rmse"] == pytest.approx(rmse(whole))
    assert "train_sample_rows" not in whole.metrics
    sampled = plain(table, "y", steps=100, hidden=64)
    assert 4096 <= sampled.metrics["train_sample_rows"] < 30_000
    assert abs(sampled.metrics["train_rmse"] - rmse(sampled)) < 3 * sampled.metrics["train_rmse_error"] < 0.1


def test_servers_do_not_learn_the_event_and_another_machine_does(client):
    table = patients(200, 0)
    usual = client.train(table, "event", protocol="plain", **QUICK)
    named = client.train(table, "event", positive="No", **QUICK)
    assert usual.program.spec() == named.program.spec()
    collected = client.job(named.id).result()
    assert collected.report.positive == "no"
    assert collected.metrics == named.result().metrics
    assert collected.metrics["train_recall"] == pytest.approx(expected(collected, table, "no")["recall"], abs=0.011)


def test_label_that_is_not_text_can_be_the_event(plain):
    table = patients(100, 0)
    assert plain(table.assign(event=table.event == "yes"), "event", positive=False, **QUICK).report.positive == "False"


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("breast_cancer", {"positive": "maybe"}, "has no class 'maybe'"),
        ("iris", {"positive": "setosa"}, "two classes"),
        ("diabetes", {"class_weight": "balanced"}, "target of classes"),
    ],
)
def test_options_that_do_not_fit_the_target_are_refused_before_the_job(client, name, settings, words):
    with pytest.raises(InputError, match=words):
        client.train(dataset(name), "target", **settings)


def test_kept_model_has_the_same_metrics_but_gives_no_probabilities_for_a_test(client, plain):
    table = patients(400, -1)
    kept = client.train(table, "event", test=table, keep_shared=True, **QUICK).result()
    assert shown(kept, "train") == pytest.approx(expected(plain(table, "event", **QUICK), table), abs=0.01)
    assert kept.metrics["test_recall"] == pytest.approx(kept.metrics["train_recall"], abs=0.01)
    assert "test_auc" not in kept.metrics


def test_others_tables_give_the_figures_but_none_that_rests_on_a_few_rows(community):
    owner, rex = community.user(), community.user("researcher")

    def job_on(*frames, **settings):
        tables = [community.table(owner, frame, rex) for frame in frames]
        return train_exactly(rex, [owner], tables, "event", **settings)

    sites = [patients(300, -1), patients(200, 0, seed=1)]
    model = job_on(*sites, **QUICK).result()
    assert shown(model, "train") == pytest.approx(expected(model, pd.concat(sites)), abs=0.006)

    # Three of the events stand out, and no other row can be predicted as one.
    few = pd.DataFrame({"a": np.r_[7, 8, 9, np.tile([0, 0.5, 1, 1.5, 2], 20)], "event": ["yes"] * 8 + ["no"] * 95})
    job = job_on(few, learner="linear")
    model = job.result()
    assert (model.predict(few) == "yes").sum() == 3
    assert {"train_auc", "train_recall", "train_precision"} & set(model.metrics) == {"train_auc"}
    report = rex.connection.ask(control.ShowJob(job=job.id, with_job=True, releases_after=0), control.JobReport)
    released = open_release(rex.connection.keyring, digest(report.job.content), report.releases[-1]).values
    assert not released["train_pooled_hits"].any()
    assert max(values.size for name, values in released.items() if name.startswith("train_")) == 2


def test_class_weights_are_scikit_learns():
    labels = np.random.default_rng(0).choice(3, 9000, p=[0.9, 0.098, 0.002])
    folds = [np.arange(9000), np.arange(5000)]
    weights = np.asarray(class_weights(Folds(PlainEngine(), np.eye(3)[labels], folds), 3))
    for fold, found in zip(folds, weights, strict=True):
        assert found.ravel() == pytest.approx(compute_class_weight("balanced", classes=np.arange(3), y=labels[fold]))


@pytest.mark.parametrize("settings", [{}, {"patience": 5}, pytest.param({"restarts": 3}, marks=pytest.mark.slow)])
def test_balanced_network_finds_a_rare_class(plain, settings):
    train, test = patients(6000, -6), patients(20_000, -6, seed=1)
    assert plain(train, "event", test=test, hidden=8, **settings).metrics["test_recall"] < 0.1
    balanced = plain(train, "event", test=test, hidden=8, class_weight="balanced", **settings).metrics
    assert min(balanced["test_recall"], balanced["test_accuracy"]) > 0.65


def test_balanced_network_on_shares_is_the_plain_one(both):
    secure, plain = both(
        patients(1000, -4), "event", class_weight="balanced", restarts=2, activation="sigmoid", **QUICK
    )
    assert np.abs(secure.parameters - plain.parameters).max() < 0.02


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("iris", {"steps": 30}),
        ("iris", {"steps": 30, "restarts": 3, "class_weight": "balanced"}),
        ("wine", {"patience": 2}),
        ("diabetes", {"stop_at": 3000}),
        ("wine", {"search": "pso", "iterations": 5}),
        ("iris", {"search": "hpso", "iterations": 2, "steps": 5}),
        ("iris", {"hidden": 2000, "steps": 3, "learning_rate": 0.001, "activation": "sigmoid"}),
        ("diabetes", {"steps": 20, "restarts": 2}),
        ("breast_cancer", {"learner": "linear"}),
        ("diabetes", {"learner": "linear"}),
        ("wine", {"learner": "fuzzy", "steps": 20, "restarts": 2}),
        ("iris", {"learner": "fuzzy", "steps": 20, "stop_at": 0.15}),
        pytest.param("digits", {"learner": "kmeans", "clusters": 64, "steps": 5}, marks=pytest.mark.slow),
        ("wine", {"learner": "neural-gas", "clusters": 3, "search": "hpso", "iterations": 2}),
    ],
)
def test_folds_do_not_change_the_model(plain, name, settings):
    alone, validated = (plain(dataset(name), "target", folds=folds, **settings) for folds in (None, 4))
    assert np.array_equal(alone.parameters, validated.parameters)
    assert alone.report.steps == validated.report.steps
    assert "cv_loss" in validated.metrics


def test_warnings_reach_the_caller_and_the_report(client, monkeypatch):
    read = Train.read
    monkeypatch.setattr(Train, "read", lambda *arguments: replace(read(*arguments), warnings=("Take care.",)))
    heard = []
    job = client.train(dataset("iris"), "target", warn=heard.append, **QUICK)
    assert list(job.result().report.warnings) == heard == ["Take care."]
    with pytest.warns(UserWarning, match="Take care"):
        assert client.job(job.id).result().report.warnings == ("Take care.",)
