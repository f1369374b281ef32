"""The network: its accuracy with default settings, its failures, and its form with sigmoid units."""

import numpy as np
import pandas as pd
import pytest
from plans import planned
from samples import available, dataset, folds
from scipy.optimize import approx_fprime
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from warifu.client import InputError, WarifuError, connect


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("hidden", [(3,), (4, 2, 3)])
def test_gradient_is_the_numerical_one(task, hidden):
    random = np.random.default_rng(0)
    outputs = 3 if task == "classification" else 1
    network = planned(task, 6, 2, outputs, hidden=hidden, activation="sigmoid").learner
    x = random.normal(size=(6, 2))
    y = np.eye(3)[random.integers(3, size=6)][:, :outputs]
    parameters = random.normal(size=network.size)

    def loss(parameters):
        sums = network.predict(parameters, x)
        return (np.logaddexp(0, sums) - y * sums).sum() if task == "classification" else np.square(sums - y).sum() / 2

    assert network.gradient(parameters, x, y).values == pytest.approx(approx_fprime(parameters, loss), abs=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", available("iris", "wine", "digits", "bcw", "diabetes"))
@pytest.mark.slow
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
    [("digits", {}), ("diabetes", {}), ("wine", {"hidden": (8, 8), "steps": 60})],
)
@pytest.mark.slow
def test_secure_training_matches_plain(client, name, settings):
    train, test = next(folds(name))
    secure, plain = (
        client.train(train, "target", test=test, protocol=p, activation="sigmoid", **settings).result()
        for p in ("secure", "plain")
    )
    assert secure.metrics == pytest.approx(plain.metrics, abs=0.01, rel=0.002)
    assert np.abs(secure.parameters - plain.parameters).max() < 0.05
    if not settings:
        assert secure.report.rounds <= 13 * secure.report.steps


@pytest.mark.parametrize("workers", [2, 10])
def test_any_number_of_workers_gives_the_same_model(workers):
    with connect(workers=workers) as client:
        secure, plain = (
            client.train(dataset("iris"), "target", steps=25, hidden=5, activation="sigmoid", protocol=p).result()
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
@pytest.mark.parametrize(
    ("name", "rate", "remedy"),
    [
        *((name, rate, "Raise") for name in ("iris", "diabetes") for rate in (1e-12, 1e-5)),
        *((name, rate, "Lower") for name in ("iris", "diabetes") for rate in (1e3, 1e6, 1e300)),
        ("iris", 30, "Lower"),
        ("diabetes", 3, "Lower"),
        ("diabetes", 30, "Lower"),
    ],
)
def test_absurd_rate_fails_and_says_which_way_to_change_it(client, protocol, name, rate, remedy):
    job = client.train(
        dataset(name), "target", learning_rate=rate, steps=40, hidden=8, activation="sigmoid", protocol=protocol
    )
    with pytest.raises(WarifuError) as failure:
        job.result()
    assert failure.value.remedy.startswith(f"{remedy} `learning_rate`")


@pytest.mark.parametrize("protocol", ["secure", "plain"])
@pytest.mark.parametrize(
    ("name", "rate", "metric", "least"), [("iris", 3, "accuracy", 0.9), ("diabetes", 0.12, "r2", 0.4)]
)
def test_bold_rate_that_works_gives_its_model(client, protocol, name, rate, metric, least):
    job = client.train(
        dataset(name), "target", learning_rate=rate, steps=40, hidden=8, activation="sigmoid", protocol=protocol
    )
    assert job.result().metrics[f"train_{metric}"] > least


def test_outlier_and_extreme_units_train_like_plain(client):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"huge": random.normal(size=3000) * 1e300, "tiny": random.normal(size=3000) * 1e-300})
    table["spike"] = np.r_[1e4, random.normal(size=2999)]
    table["y"] = table.huge / 1e200 + table.tiny * 1e300 * 1e100
    secure, plain = (
        client.train(table, "y", steps=100, hidden=8, activation="sigmoid", protocol=p).result()
        for p in ("secure", "plain")
    )
    assert secure.metrics["train_r2"] > 0.95
    assert secure.predict(table) == pytest.approx(plain.predict(table), abs=2e98)


@pytest.mark.parametrize(
    ("settings", "field", "words"),
    [
        ({"hidden": 0}, "hidden", "`hidden` cannot be 0"),
        ({"hidden": (4096, 4096)}, None, "parameters"),
        ({"activation": "tanh"}, "activation", "`activation` cannot be 'tanh'"),
        ({"activation": "relu", "learner": "linear"}, "activation", "is for `learner` mlp"),
        ({"activation": "relu", "search": "pso"}, "activation", "trains only `activation='sigmoid'`"),
        ({"activation": "relu", "epsilon": 3}, "activation", "has no private form"),
        ({"epochs": 0}, "epochs", "`epochs` cannot be 0"),
        ({"epochs": 10**9}, "epochs", "Lower `epochs`"),
        ({"epochs": 2, "steps": 2}, "steps", "not both"),
        ({"batch_size": -1}, "batch_size", "`batch_size` cannot be -1"),
        ({"learning_rate": float("nan")}, "learning_rate", "`learning_rate` cannot be nan"),
        ({"seed": -1}, "seed", "`seed` cannot be -1"),
        ({"learner": "forest"}, "learner", "`learner` cannot be 'forest'"),
        ({"protocol": "open"}, "protocol", "`protocol` must be"),
        ({"width": 3}, "width", "`width` cannot be 3"),
    ],
)
def test_bad_settings_are_named(client, settings, field, words):
    with pytest.raises(InputError, match=words) as refusal:
        client.train(dataset("iris"), "target", **settings)
    assert refusal.value.field == field
