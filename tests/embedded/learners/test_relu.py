"""The default network against outside references: finite differences, SciPy and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from parties import compute
from plans import planned
from samples import dataset, folds
from scipy.optimize import approx_fprime
from scipy.special import expit, log_softmax, softmax
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, r2_score, roc_auc_score

from warifu.client import InputError, Model, WarifuError
from warifu.learning.federated.trainers import NetworkTrainer
from warifu.learning.learners.registry import read_learner, settings_of
from warifu.learning.learners.relu.rough_softmax import softmax_errors
from warifu.learning.learners.relu.staircase import staircase
from warifu.learning.privacy.planning import check_private
from warifu.tables.reading.options import Reading


def table_of(x, y):
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def planned_for(outputs, rows=300, features=3, **options):
    task = "regression" if outputs == 1 else "classification"
    return planned(task, rows, features, outputs, **options).learner


@pytest.mark.parametrize("outputs", [1, 2, 3, 9])
@pytest.mark.parametrize("hidden", [(5,), (4, 3, 4)])
def test_gradient_is_the_numerical_one(outputs, hidden):
    random = np.random.default_rng(0)
    network = planned_for(outputs, hidden=hidden)
    parameters = random.normal(0, 0.6, size=network.size)

    def loss(parameters, x, y):
        scores = network.predict(parameters, x)
        if outputs == 1:
            return np.square(scores - y).sum() / 2
        return -(y * (np.log(expit(scores)) if outputs == 2 else log_softmax(scores, -1))).sum()

    if outputs == 1:
        network.unpack_arrays(parameters)["reach"][:] = 1
    for _ in range(6):
        x = random.normal(size=(1, 3))
        y = np.eye(outputs)[random.integers(outputs, size=1)]
        expected = approx_fprime(parameters, loss, 1e-7, x, y)
        found = network.gradient(parameters, x, y).values
        # A softmax in training gives each row a weight near 1.
        weight = (found @ expected) / (expected @ expected)
        assert weight == pytest.approx(1, abs=0.02 if outputs > 2 else 1e-4)
        assert found == pytest.approx(weight * expected, abs=1e-4)


@pytest.mark.parametrize("classes", [3, 6, 7, 25])
def test_softmax_errors_on_shares_are_scipys_but_for_a_weight_near_one(classes):
    random = np.random.default_rng(0)
    scores = random.normal(size=(400, classes)) * random.choice([0, 0.01, 1, 1, 3, 400], size=(400, 1))
    y = np.eye(classes)[random.integers(classes, size=400)]
    found, _ = compute(softmax_errors, scores, y, bound=2048.0)
    expected = softmax(scores, -1) - y
    is_wrong = np.abs(expected).max(-1) > 0.1
    weights = (found * expected).sum(-1)[is_wrong] / np.square(expected).sum(-1)[is_wrong]
    assert np.abs(weights - 1).max() < 0.26
    assert weights.mean() == pytest.approx(1, abs=0.04)
    assert found[is_wrong] == pytest.approx(weights[:, None] * expected[is_wrong], abs=2e-3)
    assert np.abs(found[~is_wrong]).max() < 0.13


def test_staircase_on_shares_is_within_a_tenth_and_level_beyond_its_ends():
    x = np.r_[0, 2 ** np.linspace(-5, 20, 300), 2.0**26]
    found, _ = compute(lambda x: staircase(x, lambda middle: 2**20 / np.sqrt(middle), -5, 20), x, bound=2.0**26)
    assert found == pytest.approx(2**20 / np.sqrt(x.clip(2**-5, 2**20)), rel=0.11)


@pytest.mark.parametrize("seed", range(3))
def test_small_noisy_table_is_not_memorised(plain, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(3250, 15))
    y = x[:, 0] - 0.5 * x[:, 1] + random.logistic(size=len(x)) > 0
    table = table_of(x, y)
    metrics = plain(table[:250], "y", test=table[250:]).metrics
    reference = LogisticRegression().fit(x[:250], y[:250]).predict_proba(x[250:])[:, 1]
    assert metrics["test_auc"] > roc_auc_score(y[250:], reference) - 0.015
    assert metrics["test_log_loss"] < log_loss(y[250:], reference) + 0.02
    assert plain(table[:250], "y", decay=0).metrics["train_auc"] > 0.99


def test_small_noisy_table_of_four_classes_is_not_memorised(plain):
    random = np.random.default_rng(1)
    x = random.normal(size=(3200, 10))
    y = (x[:, :4] + random.gumbel(size=(len(x), 4))).argmax(1)
    table = table_of(x, y)
    reference = LogisticRegression().fit(x[:200], y[:200]).predict_proba(x[200:])
    found = plain(table[:200], "y").predict_proba(table[200:])
    assert log_loss(y[200:], found) < log_loss(y[200:], reference) + 0.02


def test_interaction_is_learned_from_a_small_table(plain):
    random = np.random.default_rng(0)
    x = random.normal(size=(2400, 6))
    log_odds = 3 * x[:, 0] * x[:, 1]
    table = table_of(x, log_odds + random.logistic(size=len(x)) > 0)
    best_possible = roc_auc_score(table.y[400:], log_odds[400:])
    assert plain(table[:400], "y", test=table[400:]).metrics["test_auc"] > best_possible - 0.05


def test_line_with_a_long_tail_is_followed(plain):
    random = np.random.default_rng(0)
    x = random.lognormal(0, 1.3, size=(2000, 2))
    y = 2 * x[:, 0] + random.normal(size=len(x))
    table = table_of(x, y)
    reference = LinearRegression().fit(x[:1500], y[:1500]).score(x[1500:], y[1500:])
    assert r2_score(y[1500:], plain(table[:1500], "y").predict(table[1500:])) > reference - 0.005


@pytest.mark.parametrize("protocol", ["plain", pytest.param("secure", marks=pytest.mark.slow)])
@pytest.mark.parametrize("columns", [1, 5])
def test_mistyped_row_spoils_neither_the_fit_nor_its_metrics(client, protocol, columns):
    random = np.random.default_rng(0)
    x = random.normal(size=(20_000, 5))
    y = x[:, 0] + x[:, 1] + random.normal(size=len(x))
    clean = LinearRegression().fit(x, y).score(x, y)
    x[3, :columns] = 900
    assert client.train(table_of(x, y), "y", protocol=protocol).result().metrics["train_r2"] > clean - 0.03


@pytest.mark.parametrize(
    ("farthest", "reach"), [(-40, 128), *(pytest.param(*each, marks=pytest.mark.slow) for each in [(0, 16), (9, 32)])]
)
def test_predictions_reach_a_few_times_the_farthest_target(both, farthest, reach):
    y = np.r_[farthest, np.random.default_rng(0).normal(size=2999)]
    table = table_of(y[:, None], y)
    for model in both(table, "y", steps=20, batch_size=64, hidden=2):
        predicted = model.predict({"x0": [-1e5, 1e5]}, extrapolate=True)
        assert predicted == pytest.approx(y.mean() + y.std() * np.array([-reach, reach]), rel=1e-3)


@pytest.mark.parametrize("protocol", ["plain", pytest.param("secure", marks=pytest.mark.slow)])
@pytest.mark.parametrize("classes", [2, 3])
def test_row_far_out_in_every_column_leaves_no_range(client, protocol, classes):
    x = np.random.default_rng(0).normal(size=(8000, 20))
    y = x[:, :classes].argmax(1)
    x[7] = 2000 * np.sign(x[7])
    assert client.train(table_of(x, y), "y", protocol=protocol).result().metrics["train_accuracy"] > 0.9


@pytest.mark.parametrize("protocol", ["plain", pytest.param("secure", marks=pytest.mark.slow)])
def test_row_that_holds_the_variance_of_a_long_table_leaves_no_range(client, protocol):
    x = np.random.default_rng(0).normal(size=(60_000, 60))
    y = x.sum(1) > 0
    x[7] = 2000
    model = client.train(table_of(x, y), "y", protocol=protocol, steps=150).result()
    assert model.metrics["train_accuracy"] > 0.95


def test_metrics_on_shares_are_those_of_the_returned_model(client):
    wine = dataset("wine")
    model = client.train(wine, "target", steps=8, hidden=3).result()
    errors = model.predict_proba(wine) - np.eye(3)[wine.target]
    assert model.metrics["train_loss"] == pytest.approx(np.square(errors).sum(1).mean(), abs=1e-3)

    arrays = model.arrays
    x = model.features(wine, Reading())
    units = np.maximum(x @ arrays["weights_0"] + arrays["bias_0"], 0)
    scores = units @ arrays["weights_1"] + arrays["bias_1"] + x @ arrays["weights_direct"]
    assert model.predict_proba(wine) == pytest.approx(softmax(scores, -1))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("breast_cancer", {"steps": 25, "hidden": 4, "class_weight": "balanced", "restarts": 2}),
        pytest.param("diabetes", {"steps": 25, "hidden": (4, 3), "folds": 2, "decay": 0.01}, marks=pytest.mark.slow),
        pytest.param("breast_cancer", {"patience": 20}, marks=pytest.mark.slow),
        pytest.param("diabetes", {}, marks=pytest.mark.slow),
        pytest.param("digits", {}, marks=pytest.mark.slow),
    ],
)
def test_shares_give_as_good_a_model_as_floats(both, name, settings):
    secure, plain = both(dataset(name), "target", **settings)
    for metric in {"train_loss", "train_auc", "cv_loss"} & set(plain.metrics):
        assert secure.metrics[metric] == pytest.approx(plain.metrics[metric], abs=0.03)


@pytest.mark.parametrize(
    "name", ["iris", *(pytest.param(n, marks=pytest.mark.slow) for n in ["breast_cancer", "diabetes"])]
)
def test_kept_model_answers_as_well_as_it_scored(client, name):
    table = dataset(name)
    model = client.train(table, "target", steps=10, hidden=3, keep_shared=True).result()
    predicted = model.predict(table)
    if name == "diabetes":
        assert r2_score(table.target, predicted) == pytest.approx(model.metrics["train_r2"], abs=1e-3)
    else:
        assert (predicted == table.target).mean() == pytest.approx(model.metrics["train_accuracy"], abs=0.01)


@pytest.mark.parametrize("name", ["iris", "breast_cancer", "diabetes"])
def test_model_file_predicts_as_the_model(plain, tmp_path, name):
    table = dataset(name)
    model = plain(table, "target", steps=10)
    model.save(tmp_path / "model")
    loaded = Model.load(tmp_path / "model")
    assert loaded.learner.activation == "relu"
    assert np.array_equal(loaded.predict(table), model.predict(table))


@pytest.mark.parametrize("protocol", ["plain", pytest.param("secure", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("rate", "remedy"), [(1e-5, "Raise"), (1e4, "Lower"), (1e300, "Lower")])
def test_absurd_rate_fails_and_says_which_way_to_change_it(client, protocol, rate, remedy):
    job = client.train(dataset("diabetes"), "target", learning_rate=rate, steps=6, hidden=4, protocol=protocol)
    with pytest.raises(WarifuError) as failure:
        job.result()
    assert failure.value.remedy.startswith(f"{remedy} `learning_rate`")


def test_settings_without_an_activation_mean_sigmoid_units():
    sigmoid = planned_for(3, activation="sigmoid")
    assert (sigmoid.steps, sigmoid.batch_size, sigmoid.learning_rate) == (400, 128, 0.5)
    stored = settings_of(sigmoid)
    del stored["activation"]
    assert read_learner(stored) == sigmoid


def test_relu_is_refused_where_only_sigmoid_units_train(client):
    network = planned_for(2)
    with pytest.raises(InputError, match="no private form"):
        check_private(network)
    with pytest.raises(InputError, match="sigmoid units only"):
        NetworkTrainer(network, np.zeros((20, 5)), np.zeros((0, 5)))
    with pytest.raises(InputError, match="do not fit"):
        network.replace(search="pso").check()
    with pytest.raises(InputError, match="sigmoid units"):
        client.train(dataset("iris"), "target", activation="relu", protocol="sdcd", warn=lambda _: None)


@pytest.mark.slow
def test_digits(plain):
    scores = [plain(train, "target", test=test).metrics["test_accuracy"] for train, test in folds("digits")]
    assert np.mean(scores) > 0.97


@pytest.mark.slow
def test_default_job_takes_few_rounds(client):
    random = np.random.default_rng(0)
    x = random.normal(size=(10_000, 30))
    assert client.train(table_of(x, x[:, 0] + random.logistic(size=len(x)) > 0), "y").result().report.rounds < 2700
