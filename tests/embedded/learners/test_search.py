"""Swarms, restarts, stopping and folds: many models in the rounds of one, and nothing opened but bits."""

from unittest.mock import Mock

import numpy as np
import pytest
from plans import planned
from samples import dataset
from scipy.special import expit
from sklearn.linear_model import LinearRegression

from warifu.client import InputError
from warifu.learning.privacy.gate import Gate
from warifu.learning.training.folds import Folds
from warifu.learning.training.stacking import InputTable, cell_bound
from warifu.research.papers.functions import HPSO_SETTINGS, PAPERS_ERRORS, sample
from warifu.schemas.jobs import ReleasePolicy
from warifu.sharing.engine import PlainEngine
from warifu.sharing.ring import Shared, blank
from warifu.sharing.runtime.dealer import DealerEngine
from warifu.tables.reading.options import Reading

IRIS = dataset("iris")


def rounds_a_step(client, **settings):
    short, longer = (client.train(IRIS, "target", steps=steps, hidden=4, **settings).result() for steps in (6, 10))
    return (longer.report.rounds - short.report.rounds) / (longer.report.steps - short.report.steps)


@pytest.mark.parametrize(
    ("settings", "rounds"),
    [
        ({"search": "hpso", "iterations": 1, "particles": 1}, 11),
        ({"search": "hpso", "iterations": 1, "particles": 10}, 11),
        ({"restarts": 10}, 12),  # so many hidden units take the sigmoid for large arrays
        ({"folds": 5}, 11),
    ],
)
def test_many_models_take_the_rounds_of_one(client, settings, rounds):
    assert rounds_a_step(client, activation="sigmoid", **settings) == rounds


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"restarts": 10}, {"folds": 5}])
def test_many_relu_networks_take_the_rounds_of_one(client, settings):
    # A large comparison takes one more round, to deal fewer bytes.
    assert rounds_a_step(client, **settings) <= rounds_a_step(client) + 1


@pytest.mark.parametrize(
    "settings",
    [
        {"search": "hpso", "iterations": 3, "particles": 4, "steps": 20},
        {"search": "pso", "iterations": 8},
        {"search": "hpso", "iterations": 3, "particles": 3, "learner": "kmeans", "clusters": 3},
        {"search": "hpso", "iterations": 2, "particles": 3, "learner": "neural-gas", "clusters": 3},
        {"search": "pso", "iterations": 15, "learner": "kmeans", "clusters": 3},
    ],
)
def test_secure_swarm_matches_plain(both, settings):
    secure, plain = both(IRIS, "target", **settings)
    assert secure.metrics == pytest.approx(plain.metrics, abs=0.01)
    assert np.abs(secure.parameters - plain.parameters).max() < (1e-3 if "clusters" in settings else 0.05)


def test_pso_follows_equation_8(plain):
    """An independent swarm in plain loops, from the same random draws."""
    model = plain(IRIS, "target", search="pso", iterations=12, particles=4, hidden=1)
    x, y = model.features(IRIS, Reading()), np.eye(3)[np.repeat(range(3), 50)]
    learner = model.learner
    random = np.random.RandomState(0)

    def loss(parameters):
        return np.square(expit(learner.predict(parameters, x)) - y).sum()

    positions = learner.initial_parameters(Folds(PlainEngine(), x, [np.arange(150)]), 4, random)[0]
    bests, velocities = positions.copy(), np.zeros_like(positions)
    for _ in range(12):
        leader, (own, social) = min(bests, key=loss).copy(), random.uniform(size=(2, *positions.shape))
        for k in range(4):
            velocities[k] = 0.7 * velocities[k] + 1.4 * (
                own[k] * (bests[k] - positions[k]) + social[k] * (leader - positions[k])
            )
            positions[k] += velocities[k]
            bests[k] = min(bests[k], positions[k], key=loss)
    assert model.parameters == pytest.approx(min(bests, key=loss))


@pytest.mark.slow
def test_hpso_reaches_the_papers_error(plain):
    table, test = sample(24, 0)
    assert (
        plain(table, "y", test=test, search="hpso", **HPSO_SETTINGS).metrics["test_rmse"] ** 2 * 1e4 < PAPERS_ERRORS[24]
    )
    assert plain(IRIS, "target", search="hpso", folds=5, particles=5).metrics["cv_accuracy"] > 1 - 0.0597


def test_threshold_stops_at_the_same_step_as_plain_and_is_in_the_users_units(both):
    secure, plain = both(
        dataset("diabetes"), "target", stop_at=3100, hidden=4, learning_rate=0.005, activation="sigmoid"
    )
    assert 10 < secure.report.steps == plain.report.steps < 400
    assert 2900 < secure.metrics["train_rmse"] ** 2 < 3100


def test_patience_stops_and_returns_the_best_model_seen(both, plain):
    random = np.random.default_rng(0)
    noisy = {f"x{n}": random.normal(size=80) for n in range(20)}
    noisy["y"] = noisy["x0"] + random.normal(size=80) > 0
    secure, same = both(noisy, "y", patience=3, hidden=8, activation="sigmoid")
    assert secure.report.steps == same.report.steps < 200
    assert np.abs(secure.parameters - same.parameters).max() < 0.01
    # Had it kept the last model, the loss would be the last one reported.
    assert secure.metrics["train_loss"] > 1.5 * secure.report.losses[-1][1]


def test_folds_are_scored_on_rows_that_their_model_never_saw(both, plain):
    secure, same = both(dataset("wine"), "target", folds=3, steps=40, hidden=6, activation="sigmoid")
    assert secure.metrics == pytest.approx(same.metrics, abs=0.01)
    assert secure.metrics["cv_accuracy"] > 0.95
    random = np.random.default_rng(0)
    noise = {f"x{n}": random.normal(size=120) for n in range(30)} | {"y": random.integers(2, size=120)}
    metrics = plain(noise, "y", folds=4, activation="sigmoid").metrics
    assert metrics["train_accuracy"] == 1
    assert metrics["cv_accuracy"] < 0.65


def test_cross_validated_error_is_that_of_separate_fits(plain):
    table = dataset("diabetes")
    x, errors = table.drop(columns="target"), []
    for rows in np.array_split(np.random.RandomState(0).permutation(len(table)), 4):
        fitted = LinearRegression().fit(x.drop(rows), table.target.drop(rows))
        errors += list(fitted.predict(x.iloc[rows]) - table.target.iloc[rows])
    metrics = plain(table, "target", learner="linear", folds=4).metrics
    assert metrics["cv_rmse"] == pytest.approx(np.sqrt(np.square(errors).mean()), rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"particles": 5}, "needs `search='pso'`"),
        ({"search": "hpso", "learner": "fuzzy"}, "`search` is for"),
        ({"search": "pso", "epochs": 3}, "no steps"),
        ({"folds": 1}, "`folds`"),
        ({"search": "hpso", "particles": 100, "hidden": 2000}, "fewer restarts or particles"),
    ],
)
def test_bad_combinations_are_named(plain, settings, message):
    with pytest.raises(InputError, match=message):
        plain(IRIS, "target", **settings)


@pytest.mark.parametrize(("rows", "features"), [(10_000_000, 20), (40_000, 600)])
@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("classification", {"folds": 2, "patience": 1}),
        ("regression", {"search": "hpso", "iterations": 1, "particles": 2}),
        ("regression", {"learner": "fuzzy", "rules": 3}),
        ("clustering", {"learner": "kmeans", "clusters": 3}),
        ("clustering", {"learner": "neural-gas", "clusters": 3}),
    ],
)
@pytest.mark.slow
def test_bounds_of_the_largest_tables_fit_the_ring(rows, features, task, settings):
    """The dealer needs no data, so it can go through a job on a table that no test could hold."""
    link = Mock()
    outputs = {"classification": 3, "regression": 1, "clustering": 0}[task]
    program = planned(task, rows, features, outputs, steps=1, **settings)
    table = Shared(blank((rows, features + outputs)), cell_bound(rows))
    engine = DealerEngine([bytes(32)] * 2, bytes(32), link)
    inputs = Mock(tables=lambda: [InputTable(table)], constant=lambda name, shape: None)
    program.run(engine, inputs, Gate(engine, ReleasePolicy()))
    dealt_by_circuit = []
    for name, arguments, _ in link.mock_calls:
        if name == "make_room":
            dealt_by_circuit.append(0)
        elif name == "send_corrections":
            dealt_by_circuit[-1] += len(arguments[1])
    assert 0 < max(dealt_by_circuit) < 100 << 20


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("regression", {"learner": "fuzzy", "stop_at": 0.1, "restarts": 6}),
        ("clustering", {"learner": "kmeans", "clusters": 64, "search": "hpso"}),
    ],
)
def test_default_batch_shrinks_to_fit_the_limit(task, settings):
    assert 16 < planned(task, 5000, 4, int(task == "regression"), **settings).learner.batch_size < 128
