"""The same problems under the secure protocol, with warifu's own learners on the embedded default."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...client import Client, Model, connect
from ...tables.explaining import centres
from . import obstacles
from .data_sets import DataSet
from .experiments import FOLDS, HIDDEN, Budget, Results, cluster_measures
from .functions import FUZZY, HPSO_SETTINGS, sample

MAX_TRIALS = 2
"""At an effort of 1. Each is a job of its own."""


def _trials(budget: Budget, trial: Callable[[Client, int], Mapping[Any, float]]) -> dict[Any, np.ndarray]:
    with connect() as client:
        results = [trial(client, seed) for seed in range(max(MAX_TRIALS, min(budget.trials, round(budget.effort / 2))))]
    return {name: np.array([each[name] for each in results]) for name in results[0]}


def function(equation: int, budget: Budget) -> Results:
    network = {name: value for name, value in HPSO_SETTINGS.items() if name != "particles"}
    settings: dict[str, Any] = (
        {"learner": "fuzzy", "steps": budget.of(100, 200)}
        if equation in FUZZY
        else network | {"hidden": HIDDEN, "steps": budget.of(500, 6000)}
    )

    def trial(client: Client, seed: int) -> dict[str, float]:
        learn, test = sample(equation, seed)
        metrics = client.train(learn, "y", test=test, seed=seed, **settings).result().metrics
        return {"learn": metrics["train_rmse"] ** 2 * 1e4, "test": metrics["test_rmse"] ** 2 * 1e4}

    return ((equation, measure, values) for measure, values in _trials(budget, trial).items())


def classes(data: DataSet, budget: Budget) -> Results:
    def trial(client: Client, seed: int) -> dict[str, float]:
        table, steps = data.columns() | {"label": data.labels}, budget.of(100, 400)
        metrics = (
            client.train(table, "label", folds=FOLDS, hidden=HIDDEN, batch_size=64, steps=steps, seed=seed)
            .result()
            .metrics
        )
        return {"learn": 100 - 100 * metrics["train_accuracy"], "test": 100 - 100 * metrics["cv_accuracy"]}

    return ((data.name, measure, values) for measure, values in _trials(budget, trial).items())


def clusters(data: DataSet, gas: bool, budget: Budget) -> Results:
    def trial(client: Client, seed: int) -> dict[str, float]:
        learner = "neural-gas" if gas else "kmeans"
        model = client.train(
            data.columns(), learner=learner, clusters=data.classes, same_units=True, restarts=4, seed=seed
        ).result()
        return cluster_measures(data, np.array([list(centre.values()) for centre in centres(model)]), gas)

    return ((data.name, measure, values) for measure, values in _trials(budget, trial).items())


def _steering(client: Client, seed: int) -> Model:
    # The data is symmetric, so only the noise of the batches decides the side for a start aimed dead ahead.
    return client.train(obstacles.training_table(), "steering", learner="fuzzy", steps=400, seed=seed).result()


def scenarios(budget: Budget) -> Results:
    def trial(client: Client, seed: int) -> dict[str, float]:
        model = _steering(client, seed)
        return {scenario: 100.0 * obstacles.succeeds(model.predict, scenario) for scenario in obstacles.SCENARIOS}

    return ((scenario, "success", values) for scenario, values in _trials(budget, trial).items())
