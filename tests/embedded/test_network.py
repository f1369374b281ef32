"""The MLP: its gradient, its accuracy with default settings, and its failures."""

import numpy as np
import pandas as pd
import pytest
from samples import available, dataset, folds
from scipy.optimize import approx_fprime
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from warifu.client import InputError, WarifuError, connect
from warifu.learning.defaults import settle
from warifu.learning.learners.registry import learner_for
from warifu.learning.options import Options


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("hidden", [(3,), (4, 2, 3)])
def test_gradient_is_the_numerical_one(task, hidden):
    random, outputs = np.random.default_rng(0), 3 if task == "classification" else 1
    network = learner_for(settle(Options(hidden=hidden), task, 6, 2, outputs))
    x, y = random.normal(size=(6, 2)), np.eye(3)[random.integers(3, size=6)][:, :outputs]
    parameters = random.normal(size=network.decaying().shape)

    def loss(parameters):
        sums = network.answer(parameters, x)
        return (np.logaddexp(0, sums) - y * sums).sum() if task == "classification" else np.square(sums - y).sum() / 2

    assert network.gradient(parameters, x, y)[0] == pytest.approx(approx_fprime(parameters, loss), abs=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", available("iris", "wine", "digits", "bcw", "diabetes"))
def test_defaults_keep_up_with_scikit_learn(client, name):
    metric, peer, margin = (
        ("r2", Ridge(), 0.03) if name == "diabetes" else ("accuracy", MLPClassifier(random_state=0), 0.02)
    )
    ours, theirs = [], []
    for train, test in folds(name):
        ours.append(client.train(train, "target", test=test, protocol="plain").result().metrics[f"test_{metric}"])
        fitted = make_pipeline(StandardScaler(), peer).fit(train.drop(columns="target"), train.target)
        theirs.append(fitted.score(test.drop(columns="target"), test.target))
    assert np.mean(ours) >= np.mean(theirs) - margin


@pytest.mark.parametrize(
    ("name", "settings"),
    [pytest.param("digits", {}, marks=pytest.mark.slow), ("diabetes", {}), ("wine", {"hidden": (8, 8), "steps": 60})],
)
def test_secure_training_matches_plain(client, name, settings):
    train, test = next(folds(name))
    secure, plain = (
        client.train(train, "target", test=test, protocol=p, **settings).result() for p in ("secure", "plain")
    )
    assert secure.metrics == pytest.approx(plain.metrics, abs=0.01, rel=0.002)
    assert np.abs(secure.parameters - plain.parameters).max() < 0.05
    if not settings:
        assert secure.report.rounds <= 12 * secure.report.steps


@pytest.mark.parametrize("workers", [2, 10])
def test_any_number_of_workers_gives_the_same_model(workers):
    with connect(workers=workers) as client:
        secure, plain = (
            client.train(dataset("iris"), "target", steps=25, hidden=5, protocol=p).result()
            for p in ("secure", "plain")
        )
    assert np.abs(secure.parameters - plain.parameters).max() < 5e-3


def test_reported_metrics_are_those_of_the_returned_model(client):
    wine = dataset("wine")
    model = client.train(wine, "target", steps=4, hidden=3).result()
    assert 0.4 < model.metrics["train_accuracy"] < 1
    assert model.metrics["train_accuracy"] == pytest.approx((model.predict(wine) == wine.target).mean())
    assert model.metrics["train_largest_class"] == pytest.approx(71 / 178)


@pytest.mark.parametrize("protocol", ["secure", "plain"])
@pytest.mark.parametrize("name", ["iris", "diabetes"])
@pytest.mark.parametrize("rate", [1e-12, 1e-5, 3, 30, 1e3, 1e6, 1e300])
def test_absurd_rate_gives_a_sound_model_or_says_what_to_change(client, protocol, name, rate):
    try:
        model = client.train(
            dataset(name), "target", learning_rate=rate, steps=40, hidden=8, protocol=protocol
        ).result()
    except WarifuError as error:
        outcome = str(error)
    else:
        sound = model.metrics.get("train_accuracy", 0) > 0.9 or model.metrics.get("train_r2", 0) > 0.4
        outcome = "sound" if sound else f"garbage: {model.metrics}"
    assert outcome == "sound" or outcome.count("--learning-rate") == 1


def test_extreme_outlier_and_extreme_units_train_like_plain(client):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"huge": random.normal(size=3000) * 1e300, "tiny": random.normal(size=3000) * 1e-300})
    table["spike"] = np.r_[1e9, random.normal(size=2999)]
    table["y"] = table.huge / 1e200 + table.tiny * 1e300 * 1e100
    secure, plain = (client.train(table, "y", steps=100, hidden=8, protocol=p).result() for p in ("secure", "plain"))
    assert secure.metrics["train_r2"] > 0.95
    assert secure.predict(table) == pytest.approx(plain.predict(table), abs=2e98)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"hidden": 0}, "--hidden"),
        ({"hidden": (4096, 4096)}, "parameters"),
        ({"epochs": 0}, "--epochs"),
        ({"epochs": 10**9}, "--epochs"),
        ({"epochs": 2, "steps": 2}, "not both"),
        ({"batch_size": -1}, "--batch-size"),
        ({"learning_rate": float("nan")}, "--learning-rate"),
        ({"seed": -1}, "--seed"),
        ({"learner": "forest"}, "--learner"),
        ({"protocol": "open"}, "--protocol"),
        ({"depth": 3}, "--depth"),
    ],
)
def test_bad_settings_are_named(client, settings, named):
    with pytest.raises(InputError, match=named):
        client.train(dataset("iris"), "target", **settings)
