"""The papers' problems under the secure protocol, with warifu's own learners on the embedded default."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...client import Client, connect
from ...tables.explaining import centres
from . import obstacles
from .data_sets import DataSet
from .experiments import ERROR_SCALE, Budget, Result, Results, results_of
from .functions import FUZZY, HPSO_SETTINGS, sample
from .hpso_paper import FOLDS, HIDDEN, cluster_measures

_MIN_TRIALS = 2

_Trial = Callable[[Client, int], Mapping[str, float]]
"""Takes a client and a seed, and returns measures by name."""


def _run_trials(budget: Budget, trial: _Trial) -> list[Mapping[str, float]]:
    """Run a trial for each seed. Each is a job of its own, so a low effort runs fewer than the budget's trials."""
    count = max(_MIN_TRIALS, min(budget.trials, round(budget.effort / 2)))
    with connect() as client:
        return [trial(client, seed) for seed in range(count)]


def function(equation: int, budget: Budget) -> Results:
    """Yield the errors on one of the papers' functions, of the kind of model that its paper uses."""
    options: dict[str, Any]
    if equation in FUZZY:
        options = {"learner": "fuzzy", "steps": budget.steps(100, 200)}
    else:
        options = {**HPSO_SETTINGS, "hidden": HIDDEN, "activation": "sigmoid", "steps": budget.steps(500, 6000)}
        del options["particles"]

    def trial(client: Client, seed: int) -> dict[str, float]:
        learn, test = sample(equation, seed)
        metrics = client.train(learn, "y", test=test, seed=seed, **options).result().metrics
        return {"learn": metrics["train_rmse"] ** 2 * ERROR_SCALE, "test": metrics["test_rmse"] ** 2 * ERROR_SCALE}

    return results_of(equation, _run_trials(budget, trial))


def classes(data: DataSet, budget: Budget) -> Results:
    """Yield the percentage of rows that a network misclassifies, in training and in cross-validation."""
    table = data.columns() | {"label": data.labels}
    steps = budget.steps(100, 400)

    def trial(client: Client, seed: int) -> dict[str, float]:
        job = client.train(
            table, "label", folds=FOLDS, hidden=HIDDEN, activation="sigmoid", batch_size=64, steps=steps, seed=seed
        )
        metrics = job.result().metrics
        return {"learn": 100 - 100 * metrics["train_accuracy"], "test": 100 - 100 * metrics["cv_accuracy"]}

    return results_of(data.name, _run_trials(budget, trial))


def clusters(data: DataSet, gas: bool, budget: Budget) -> Results:
    """Yield the paper's measures for neural gas or for k-means."""
    learner = "neural-gas" if gas else "kmeans"

    def trial(client: Client, seed: int) -> dict[str, float]:
        job = client.train(
            data.columns(), learner=learner, clusters=data.classes, same_units=True, restarts=4, seed=seed
        )
        found = np.array([list(centre.values()) for centre in centres(job.result())])
        return cluster_measures(data, found, gas)

    return results_of(data.name, _run_trials(budget, trial))


def obstacle_avoidance(budget: Budget) -> Results:
    """Yield, for each scenario, 100 for a trial that succeeds and 0 for one that fails."""

    def trial(client: Client, seed: int) -> dict[str, float]:
        # The data is symmetric, so only the noise of the batches decides the side for a start aimed dead ahead.
        model = client.train(obstacles.training_table(), "steering", learner="fuzzy", steps=400, seed=seed).result()
        return {scenario: obstacles.drive(model.predict, scenario).succeeded for scenario in obstacles.SCENARIOS}

    trials = _run_trials(budget, trial)
    for scenario in obstacles.SCENARIOS:
        yield Result(scenario, "success", 100.0 * np.array([successes[scenario] for successes in trials]))
