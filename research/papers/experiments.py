"""The papers' experiments on their own party code, without a bus. Trials and folds lie along one array axis."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...learning.sdcd.back_propagation import BackPropagation, BackPropagationWorker
from ...learning.sdcd.fuzzy import Fuzzy, FuzzyWorker
from ...learning.sdcd.neural_gas import NeuralGas, NeuralGasWorker
from ...learning.sdcd.parties import SdcdServer, SdcdWorker, Together, opened
from ...learning.sdcd.shares import in_product, in_sum
from ...learning.sdcd.swarm import search
from . import obstacles
from .data_sets import DataSet
from .figures import CLUSTERING_SAMPLES, FUNCTIONS_IV, FUNCTIONS_IX, THRESHOLDS
from .functions import FUZZY, sample

Results = Iterator[tuple[int | str, str, np.ndarray]]
"""A column of the table, a measure, and its value in each trial."""
Rows = tuple[np.ndarray, np.ndarray]
"""Inputs and targets, as [rows, columns, data sets]."""

PARTICLES, ITERATIONS, HIDDEN, FOLDS = 10, 10, 10, 5


@dataclass(frozen=True)
class Budget:
    trials: int
    effort: float

    def of(self, reduced: int, papers: int) -> int:
        return max(1, min(papers, round(reduced * self.effort)))


def _train(server: SdcdServer, swarm: bool, samples: int, threshold: float) -> None:
    if swarm:
        search(server, PARTICLES, ITERATIONS, samples, threshold)
    else:
        server.start(1)
        server.train(samples, threshold)


def _in_the_clear(trained: SdcdWorker, rows: Rows) -> Together:
    """One server with other rows, and the opened parameters."""
    worker = type(trained)(rows[0][None], rows[1][None])
    worker.parameters = {name: each[None] for name, each in opened(type(trained), trained.parameters).items()}
    return Together(worker)


def _network(
    learn: Rows, test: Rows, servers: int, swarm: bool, samples: int, threshold: float
) -> dict[str, dict[str, np.ndarray]]:
    random, ((_, inputs, count), outputs) = np.random.default_rng(0), (learn[0].shape, learn[1].shape[1])
    learn, test = ((np.insert(x, 0, 1, 1), d) for x, d in (learn, test))
    server = partial(
        BackPropagation, data_sets=count, seed=0, shape=(inputs, HIDDEN, outputs), rate=0.5 if servers == 1 else 0.1
    )
    worker = BackPropagationWorker(in_product(learn[0], servers, random), in_sum(learn[1], servers, random))
    _train(server(Together(worker), len(learn[0])), swarm, samples, threshold)
    return {
        name: server(_in_the_clear(worker, rows), len(rows[0])).sums(0, len(rows[0]))
        for name, rows in (("learn", learn), ("test", test))
    }


def _function_rows(equations: tuple[int, ...], trials: int) -> list[Rows]:
    samples = [sample(equation, trial) for equation in equations for trial in range(trials)]
    tables = [np.array([list(each[part].values()) for each in samples]).T for part in (0, 1)]
    return [(table[:, :-1], table[:, -1:]) for table in tables]


def table_ix(servers: int, swarm: bool, budget: Budget) -> Results:
    learn, test = _function_rows(FUNCTIONS_IX, budget.trials)
    epochs = budget.of(40, 10_000) if swarm else budget.of(2000, 100_000)
    for (measure, sums), rows in zip(
        _network(learn, test, servers, swarm, 100 * epochs, 0).items(), (learn, test), strict=True
    ):
        yield from zip(FUNCTIONS_IX, [measure] * 4, sums["error"].reshape(4, -1) / len(rows[0]) * 1e4, strict=True)


def table_xi(data: DataSet, servers: int, swarm: bool, budget: Budget) -> Results:
    """Folds are of one size, so up to four rows of a trial are never tested."""
    size, table = len(data.x) // FOLDS, np.column_stack([data.x, np.eye(data.classes)[data.labels]])
    orders = [np.random.default_rng(trial).permutation(len(table)) for trial in range(budget.trials)]
    rotated = table[np.array([np.roll(order, -fold * size) for order in orders for fold in range(FOLDS)])].transpose(
        1, 2, 0
    )
    learn, test = ((each[:, : -data.classes], each[:, -data.classes :]) for each in (rotated[size:], rotated[:size]))
    papers = 10_000 * len(learn[0])
    samples = budget.of(20_000 // data.x.shape[1] // 4 + 100, papers) if swarm else budget.of(40_000, papers)
    sums = _network(learn, test, servers, swarm, samples, THRESHOLDS[data.name])
    for measure, rows in (("learn", learn), ("test", test)):
        yield data.name, measure, 100 - 100 * sums[measure]["correct"].reshape(-1, FOLDS).mean(1) / len(rows[0])


def cluster_measures(data: DataSet, centres: np.ndarray, gas: bool) -> dict[str, float]:
    """The tables' GP is 100 less Eq. 28. Table XIV's MSE lacks Eq. 7's division by the number of vectors."""
    distances = np.square(data.x[:, None] - centres).sum(-1)
    counts = np.eye(len(centres))[distances.argmin(1)].T @ np.eye(data.classes)[data.labels]
    return {
        "impurity": 100 - 100 * counts.max(1).sum() / len(data.x),
        "mse": distances.min(1).mean() / (len(centres) if gas else 1),
    }


def clusters(data: DataSet, gas: bool, servers: int, swarm: bool, budget: Budget) -> Results:
    random, papers = np.random.default_rng(0), CLUSTERING_SAMPLES[data.name]
    x = np.stack([random.permutation(data.x) for _ in range(budget.trials)], -1)
    worker, samples = NeuralGasWorker(shares := in_sum(x, servers, random), shares[:, :, :0]), budget.of(10_000, papers)
    server = NeuralGas(Together(worker), len(x), budget.trials, 0, data.classes, gas)
    _train(server, swarm, max(1, samples // ITERATIONS) if swarm else samples, 0)
    measures = [
        cluster_measures(data, centres, gas) for centres in np.moveaxis(worker.parameters["w"].sum(0)[:, :, 0], -1, 0)
    ]
    return ((data.name, name, np.array([each[name] for each in measures])) for name in measures[0])


def _fuzzy(learn: Rows, domains: np.ndarray, servers: int, epochs: int, threshold: float, **rates: float) -> SdcdWorker:
    random = np.random.default_rng(0)
    worker = FuzzyWorker(in_sum(learn[0], servers, random), in_sum(learn[1], servers, random))
    _train(Fuzzy(Together(worker), len(learn[0]), 0, domains, **rates), False, epochs * len(learn[0]), threshold)
    return worker


def _infer(worker: SdcdWorker, x: np.ndarray, data_set: int) -> np.ndarray:
    a, b, c = (opened(FuzzyWorker, worker.parameters)[name][..., 0, data_set] for name in "abc")
    strengths = np.exp(-0.5 * np.square((x[:, None] - a) / b).sum(-1))
    return strengths @ c / strengths.sum(1)


def table_iv(servers: int, budget: Budget) -> Results:
    learn, test = _function_rows(FUNCTIONS_IV, budget.trials)
    lows = np.repeat([FUZZY[equation][0] for equation in FUNCTIONS_IV], budget.trials) * np.ones((4, 1))
    epochs = budget.of({1: 150, 3: 100}.get(servers, 50), 50_000)
    # Only a long run can get to the table's 0.10, and a short one is spared computing E.
    worker = _fuzzy(learn, np.stack([lows, np.ones_like(lows)]), servers, epochs, 1e-5 * (epochs > 1000))
    for measure, (x, d) in (("learn", learn), ("test", test)):
        errors = [np.square(_infer(worker, x[..., each], each) - d[:, 0, each]).mean() for each in range(x.shape[-1])]
        yield from zip(FUNCTIONS_IV, [measure] * 4, np.reshape(errors, (4, -1)) * 1e4, strict=True)


def scenarios(servers: int, budget: Budget) -> Results:
    """The fuzzy paper's Table V."""
    table, random = np.column_stack(list(obstacles.training_table().values())), np.random.default_rng(0)
    rows = np.stack([random.permutation(table) for _ in range(budget.trials)], -1)
    epochs, domains = (
        budget.of(150, 5000 if servers == 1 else 1000),
        obstacles.DOMAINS[..., None].repeat(budget.trials, -1),
    )
    worker = _fuzzy((rows[:, :-1], rows[:, -1:]), domains, servers, epochs, 0, rate=0.05, pace=0.02, spread=0.0)

    def steer(trial: int, seen: dict[str, np.ndarray]) -> np.ndarray:
        return _infer(worker, np.column_stack(list(seen.values())), trial)

    for scenario in obstacles.SCENARIOS:
        yield (
            scenario,
            "success",
            100.0 * np.array([obstacles.succeeds(partial(steer, trial), scenario) for trial in range(budget.trials)]),
        )
