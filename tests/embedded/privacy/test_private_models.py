"""What private models are worth, beside scikit-learn's, and what their results say of themselves."""

import json

import numpy as np
import pandas as pd
import pytest
from patients import patients
from samples import dataset
from sklearn.cluster import KMeans as ReferenceKMeans
from sklearn.datasets import make_blobs
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score, precision_score, r2_score, recall_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from warifu.client import InputError, Model, estimators

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def reference(table, target):
    return make_pipeline(StandardScaler(), LogisticRegression()).fit(table.drop(columns=target), table[target])


@pytest.mark.slow
@pytest.mark.parametrize(("learner", "max_gap"), [("linear", 0.015), ("mlp", 0.025)])
def test_breast_cancer_on_shares_is_near_the_exact_fit(client, learner, max_gap):
    gaps = []
    for seed in range(5):
        training, test = train_test_split(dataset("breast_cancer"), test_size=0.2, random_state=seed)
        exact = reference(training, "target").predict_proba(test.drop(columns="target"))[:, 1]
        model = client.train(training, "target", learner=learner, epsilon=3).result()
        private = model.predict_proba(test, extrapolate=True)[:, 1]
        gaps.append(roc_auc_score(test.target, exact) - roc_auc_score(test.target, private))
    assert np.mean(gaps) < max_gap


@pytest.mark.parametrize("protocol", ["plain", pytest.param("secure", marks=pytest.mark.slow)])
def test_with_many_rows_probabilities_and_metrics_are_scikit_learns(client, protocol):
    table = patients(20_000)
    model = client.train(table, "ill", learner="linear", epsilon=8, protocol=protocol).result()
    risks = model.predict_proba(table)[:, 1]
    exact = reference(table, "ill").predict_proba(table.drop(columns="ill"))[:, 1]
    assert np.abs(risks - exact).mean() < 0.01
    is_ill, predicted = table.ill == "yes", risks > 0.5
    expected = {
        "auc": roc_auc_score(is_ill, risks),
        "accuracy": accuracy_score(is_ill, predicted),
        "recall": recall_score(is_ill, predicted),
        "precision": precision_score(is_ill, predicted),
    }
    assert {name: model.metrics[f"train_{name}"] for name in expected} == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("protocol", ["plain", pytest.param("secure", marks=pytest.mark.slow)])
def test_least_squares_and_kmeans_come_near_scikit_learns(client, protocol):
    table = patients(8000).drop(columns="ill")
    table["y"] = 50 + 10 * table.m0 - 5 * table.m1 + 8 * table.pop("m7")
    model = client.train(table, "y", learner="linear", epsilon=8, protocol=protocol).result()
    slopes = list(model.explain().facts["coefficients"]["y"]["slopes"].values())
    assert slopes == pytest.approx(LinearRegression().fit(table.drop(columns="y"), table.y).coef_, abs=1.2)
    assert model.metrics["train_r2"] == pytest.approx(r2_score(table.y, model.predict(table)), abs=0.05)

    x = StandardScaler().fit_transform(make_blobs(4000, 4, centers=10 * np.eye(4), random_state=0)[0])
    model = client.train(pd.DataFrame(x), learner="kmeans", clusters=4, epsilon=8, protocol=protocol).result()
    centres = pd.DataFrame(model.explain().facts["centres"]).to_numpy()
    inertia = np.square(x[:, None] - centres).sum(-1).min(1).sum()
    assert inertia < 1.2 * ReferenceKMeans(4, n_init=3, random_state=0).fit(x).inertia_
    assert model.report.shares == pytest.approx([0.25] * 4, abs=0.02)


@pytest.mark.slow
def test_stated_error_is_that_of_the_noise(plain):
    table = patients(400)
    models = [plain(table, "ill", learner="linear", steps=2, epsilon=3) for _ in range(60)]
    errors = [model.metrics["train_accuracy"] - (model.predict(table) == table.ill).mean() for model in models]
    assert np.std(errors) == pytest.approx(
        np.mean([model.metrics["train_accuracy_error"] for model in models]), rel=0.5
    )


def test_tiny_table_gets_a_warning_and_no_figure_that_is_all_noise(plain):
    model = plain(patients(20), "ill", epsilon=0.1)
    assert model.metrics == {}
    assert "too few rows" in model.report.warnings[0]


def test_result_and_model_file_state_the_guarantee_and_hold_no_exact_figure(warifu, tmp_path):
    table = patients(200)
    table.to_csv(tmp_path / "t.csv", index=False)
    train = ["train", "t.csv", "--target", "ill", "--protocol", "plain", "--steps", 20]
    assert json.loads(warifu(*train, "--json").stdout)["privacy"] is None
    result = json.loads(warifu(*train, "--epsilon", 1.5, "--out", "model", "--json").stdout)
    assert (result["privacy"], result["losses"]) == ({"epsilon": 1.5, "delta": 1e-6}, [])
    model = Model.load(tmp_path / "model")
    assert model.privacy.epsilon == 1.5
    assert all((column.origin * 32) % 1 == (column.unit * 32) % 1 == 0 for column in model.encoding.inputs)
    assert "ε = 1.5, δ = 1e-06" in warifu(*train, "--epsilon", 1.5).stdout


def test_seed_fixes_no_noise(plain):
    first, second = (plain(patients(), "ill", epsilon=3, seed=1).parameters for _ in range(2))
    assert np.abs(first - second).max() > 0.01


@pytest.mark.parametrize(
    "options",
    [
        {"learner": "fuzzy"},
        {"learner": "neural-gas", "clusters": 2},
        {"folds": 3},
        {"patience": 2},
        {"stop_at": 0.1},
        {"search": "pso"},
        {"restarts": 2},
        {"class_weight": "balanced"},
        {"hidden": (4, 4)},
        {"protocol": "sdcd"},
    ],
)
def test_what_has_no_private_form_says_that_it_needs_exact(client, options):
    with pytest.raises(InputError, match="needs `exact`"):
        client.train(patients(), "ill", epsilon=3, **options)


def test_estimators_take_an_epsilon():
    table = patients(2000)
    x = table.drop(columns="ill").to_numpy()
    fitted = estimators.LogisticRegression(epsilon=3, protocol="plain").fit(x, table.ill)
    assert fitted.model_.privacy.epsilon == 3
    assert fitted.coef_[0] == pytest.approx([1, 1, 0, 0, 0, 0, 0, 0], abs=0.6)
    assert estimators.KMeans(3, epsilon=3, protocol="plain").fit(x).cluster_centers_.shape == (3, 8)
    assert estimators.MLPRegressor(epsilon=3, protocol="plain").fit(x, x[:, 0]).score(x, x[:, 0]) > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["linear", "mlp"])
def test_federated_job_is_private_by_default_and_near_the_pooled_fit(sites, learner):
    table = patients(6000).sort_values("m0")
    for number, start in enumerate(range(0, 6000, 2000), 1):
        sites.offer(number, "task", data=str(sites.file(table[start : start + 2000])), target="ill")
    job = sites.admin.federate("task", learner=learner, sites_differ="m0")
    model = job.result(120)
    exact = reference(table, "ill").predict_proba(table.drop(columns="ill"))[:, 1]
    assert roc_auc_score(table.ill, model.predict_proba(table)[:, 1]) > roc_auc_score(table.ill, exact) - 0.02
    assert (model.privacy.epsilon, list(job.history)) == (3, [40])
    assert model.metrics["held_out_accuracy"] == pytest.approx((model.predict(table) == table.ill).mean(), abs=0.05)
