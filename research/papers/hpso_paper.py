"""The HPSO paper's Tables IX, XI, XIII and XIV, run on the code of its own protocol, without a bus."""

from typing import NamedTuple

import numpy as np

from ...learning.sdcd.back_propagation import BackPropagationServer, BackPropagationWorker
from ...learning.sdcd.neural_gas import NeuralGasServer, NeuralGasWorker
from ...learning.sdcd.parties import SdcdServer, Together, opened
from ...learning.sdcd.shares import in_product, in_sum
from ...learning.sdcd.swarm import search
from .data_sets import DataSet
from .experiments import Budget, Result, Results, Rows, error_results, function_rows, results_of
from .figures import CLUSTERING_SAMPLES, FUNCTIONS_IX, THRESHOLDS

PARTICLES = 10
ITERATIONS = 10
HIDDEN = 10
FOLDS = 5


class Method(NamedTuple):
    """A row of the paper's tables."""

    servers: int
    """1 for the conventional method, which has the rows in the clear."""
    swarm: bool


METHODS = (Method(1, swarm=False), Method(3, swarm=False), Method(1, swarm=True), Method(3, swarm=True))
"""In the order of each table's rows."""


def table_ix(method: Method, budget: Budget) -> Results:
    """Yield the errors of networks that approximate Eqs. 24 to 27."""
    rows = function_rows(FUNCTIONS_IX, budget.trials)
    epochs = budget.steps(40, 10_000) if method.swarm else budget.steps(2000, 100_000)
    sums = _train_networks(rows, method, epochs * rows["learn"].length, threshold=0)
    for measure, part in rows.items():
        yield from error_results(FUNCTIONS_IX, measure, sums[measure]["error"] / part.length)


def table_xi(data: DataSet, method: Method, budget: Budget) -> Results:
    """Yield the percentage of rows that networks misclassify, in cross-validation."""
    rows = _folds(data, budget.trials)
    in_paper = 10_000 * rows["learn"].length
    # A swarm's step costs far more, and the more so the more inputs there are.
    at_effort_1 = 5000 // data.x.shape[1] + 100 if method.swarm else 40_000
    sums = _train_networks(rows, method, budget.steps(at_effort_1, in_paper), THRESHOLDS[data.name])
    for measure, part in rows.items():
        correct = sums[measure]["correct"].reshape(-1, FOLDS).mean(1)
        yield Result(data.name, measure, 100 - 100 * correct / part.length)


def clusters(data: DataSet, gas: bool, method: Method, budget: Budget) -> Results:
    """Yield Table XIII's measures for neural gas, or Table XIV's for k-means."""
    random = np.random.default_rng(0)
    x = np.stack([random.permutation(data.x) for _ in range(budget.trials)], -1)
    shares = in_sum(x, method.servers, random)
    no_targets = shares[:, :, :0]
    worker = NeuralGasWorker(shares, no_targets)
    server = NeuralGasServer(Together(worker), len(x), budget.trials, 0, data.classes, gas)
    samples = budget.steps(10_000, CLUSTERING_SAMPLES[data.name])
    if method.swarm:
        samples = max(1, samples // ITERATIONS)
    _train(server, method, samples, threshold=0)
    centres = worker.parameters["w"].sum(0)[:, :, 0]
    return results_of(data.name, [cluster_measures(data, centres[..., trial], gas) for trial in range(budget.trials)])


def cluster_measures(data: DataSet, centres: np.ndarray, gas: bool) -> dict[str, float]:
    """Return the impurity and the mean squared error of centres, as the paper's tables have them.

    The tables' "GP" is 100 less Eq. 28. Table XIV's error lacks Eq. 7's division by the number of centres.
    """
    distances = np.square(data.x[:, None] - centres).sum(-1)
    members = np.eye(len(centres))[distances.argmin(1)]
    class_counts = members.T @ np.eye(data.classes)[data.labels]
    error = distances.min(1).mean()
    return {
        "impurity": 100 - 100 * class_counts.max(1).sum() / len(data.x),
        "mse": error / len(centres) if gas else error,
    }


def _folds(data: DataSet, trials: int) -> dict[str, Rows]:
    """Return the "learn" and "test" rows of each trial's folds.

    Folds are of one size, so up to four rows of a trial are never tested.
    """
    table = np.column_stack([data.x, np.eye(data.classes)[data.labels]])
    fold_size = len(table) // FOLDS
    shuffles = [np.random.default_rng(trial).permutation(len(table)) for trial in range(trials)]
    # Each order starts with another fold, which is then the one that is tested.
    orders = np.array([np.roll(shuffle, -fold * fold_size) for shuffle in shuffles for fold in range(FOLDS)])
    tables = table[orders].transpose(1, 2, 0)
    return {"learn": Rows.split(tables[fold_size:], data.classes), "test": Rows.split(tables[:fold_size], data.classes)}


def _train(server: SdcdServer, method: Method, samples: int, threshold: float) -> None:
    if method.swarm:
        search(server, PARTICLES, ITERATIONS, samples, threshold)
    else:
        server.start(1)
        server.train(samples, threshold)


def _train_networks(
    rows: dict[str, Rows], method: Method, samples: int, threshold: float
) -> dict[str, dict[str, np.ndarray]]:
    """Train a network for each problem on the "learn" rows, and return the server's sums over each kind of rows."""
    learn = rows["learn"]
    shape = (learn.inputs.shape[1], HIDDEN, learn.targets.shape[1])
    rate = 0.5 if method.servers == 1 else 0.1

    def server_of(worker: BackPropagationWorker, length: int) -> BackPropagationServer:
        return BackPropagationServer(Together(worker), length, data_sets=learn.problems, seed=0, shape=shape, rate=rate)

    random = np.random.default_rng(0)
    input_shares = in_product(_with_constant(learn.inputs), method.servers, random)
    trained = BackPropagationWorker(input_shares, in_sum(learn.targets, method.servers, random))
    _train(server_of(trained, learn.length), method, samples, threshold)

    # The scoring is done by a single worker, which has the rows and the opened parameters in the clear.
    parameters = opened(BackPropagationWorker, trained.parameters)
    sums = {}
    for measure, part in rows.items():
        scorer = BackPropagationWorker(_with_constant(part.inputs)[None], part.targets[None])
        scorer.parameters = {name: values[None] for name, values in parameters.items()}
        sums[measure] = server_of(scorer, part.length).sums(0, part.length)
    return sums


def _with_constant(inputs: np.ndarray) -> np.ndarray:
    """Put a column of ones first, whose weights are the biases."""
    return np.insert(inputs, 0, 1, axis=1)
