"""Measures accuracy on public data and on the papers' functions. Secure runs go over a real RabbitMQ, with Q = 3.

    python benchmarks/accuracy.py networks clusters fuzzy hpso-functions hpso-classes

Seeds count from 0. Settings were chosen on seeds from 100. WARIFU_TEST_DATA may name a folder with bcw.csv
and sonar.csv.
"""

import argparse
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from warifu.client import Client, Model, connect
from warifu.research.papers.functions import FUZZY, HPSO, HPSO_SETTINGS, sample

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "support"))
from samples import available, dataset, folds
from servers import private_rabbit, running_cluster

Fit = Callable[..., Model]
"""Takes a seed and any further options, and returns the trained model."""


@dataclass(frozen=True)
class Runs:
    """How many seeds to train in floats, and how many of those also on shares."""

    plain: int
    secure: int


def fit_table(client: Client, name: str, seed: int, **options: object) -> Model:
    return client.train(dataset(name), "target", seed=seed, **options).result()


def fit_function(client: Client, equation: int, seed: int, **options: object) -> Model:
    train, test = sample(equation, seed)
    return client.train(train, "y", test=test, seed=seed, **options).result()


def squared_error(model: Model) -> float:
    """Return the test error times 1e4, as the papers print it."""
    return model.metrics["test_rmse"] ** 2 * 1e4


def error_rate(model: Model) -> float:
    """Return the cross-validated error in percent."""
    return 100 - 100 * model.metrics["cv_accuracy"]


def excess_inertia(reference: float, model: Model) -> float:
    """Return by how many percent the mean squared distance to the centres exceeds a reference."""
    return 100 * (model.metrics["train_loss"] / reference - 1)


def mean_and_error(values: Sequence[float], digits: int) -> str:
    standard_error = np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{np.mean(values):.{digits}f} ± {standard_error:.{digits}f}"


def compare(name: str, fit: Fit, measure: Callable[[Model], float], runs: Runs, digits: int = 2) -> None:
    """Print a measure over all seeds in floats, and for the first few on shares as well."""
    plain = [measure(fit(seed, protocol="plain")) for seed in range(runs.plain)]
    print(f"{name}: plain {mean_and_error(plain, digits)}, worst {max(plain):.{digits}f}", flush=True)
    for seed in range(min(runs.secure, runs.plain)):
        model = fit(seed)
        figures = f"secure {measure(model):.{digits}f}, plain {plain[seed]:.{digits}f}"
        print(f"  seed {seed}: {figures}, {model.report.train_seconds:.1f} s", flush=True)


def networks(client: Client, _runs: Runs) -> None:
    """Compare the default network with scikit-learn, over five folds."""
    for name in available("iris", "wine", "digits", "bcw", "diabetes"):
        if name == "diabetes":
            metric = "r2"
            peer = Ridge()
        else:
            metric = "accuracy"
            peer = MLPClassifier(random_state=0)
        scores = defaultdict(list)
        for train, test in folds(name):
            for protocol in ("secure", "plain"):
                model = client.train(train, "target", test=test, protocol=protocol).result()
                scores[protocol].append(100 * model.metrics[f"test_{metric}"])
            fitted = make_pipeline(StandardScaler(), peer).fit(train.drop(columns="target"), train.target)
            scores["scikit-learn"].append(100 * fitted.score(test.drop(columns="target"), test.target))
        figures = ", ".join(f"{who} {mean_and_error(values, 1)}" for who, values in scores.items())
        print(f"{name}, {metric} in %: {figures}", flush=True)


def clusters(client: Client, runs: Runs) -> None:
    """Compare k-means and neural gas with scikit-learn's best of ten starts."""
    for name in available("iris", "wine", "sonar", "bcw"):
        table = dataset(name)
        count = table.target.nunique()
        peer = KMeans(count, n_init=10, random_state=0).fit(scale(table.drop(columns="target")))
        measure = partial(excess_inertia, peer.inertia_ / len(table))
        for learner in ("kmeans", "neural-gas"):
            fit = partial(fit_table, client, name, learner=learner, clusters=count)
            compare(f"{name}, {learner}, inertia over scikit-learn's in %", fit, measure, runs, digits=3)


def fuzzy(client: Client, runs: Runs) -> None:
    """Measure the default fuzzy system on the fuzzy paper's functions."""
    for equation in FUZZY:
        fit = partial(fit_function, client, equation, learner="fuzzy")
        compare(f"Eq. {equation}, test error x 1e4", fit, squared_error, runs)


def hpso_functions(client: Client, runs: Runs) -> None:
    """Compare HPSO with restarts on the HPSO paper's functions."""
    # HPSO trains each particle and its best, for ten iterations. The restarts get as many networks and steps.
    equal_work = dict(HPSO_SETTINGS, hidden=10, activation="sigmoid")
    equal_work["restarts"] = 2 * equal_work.pop("particles")
    equal_work["steps"] *= 10
    for equation in HPSO:
        fit = partial(fit_function, client, equation)
        compare(f"Eq. {equation}, HPSO", partial(fit, search="hpso", **HPSO_SETTINGS), squared_error, runs)
        compare(f"Eq. {equation}, restarts", partial(fit, **equal_work), squared_error, replace(runs, secure=0))


def hpso_classes(client: Client, runs: Runs) -> None:
    """Compare HPSO with restarts on the HPSO paper's data sets."""
    for name in available("iris", "wine", "sonar", "bcw"):
        fit = partial(fit_table, client, name, folds=5)
        compare(f"{name}, HPSO, error in %", partial(fit, search="hpso", particles=5), error_rate, runs)
        equal_work = {"restarts": 10, "steps": 1000, "hidden": 10, "batch_size": 32, "decay": 0.5 / len(dataset(name))}
        compare(
            f"{name}, restarts", partial(fit, activation="sigmoid", **equal_work), error_rate, replace(runs, secure=0)
        )


PARTS = {
    "networks": networks,
    "clusters": clusters,
    "fuzzy": fuzzy,
    "hpso-functions": hpso_functions,
    "hpso-classes": hpso_classes,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=list(PARTS))
    parser.add_argument("--plain-runs", type=int, default=20)
    parser.add_argument("--secure-runs", type=int, default=1, help="how many seeds to run on shares too")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    runs = Runs(arguments.plain_runs, arguments.secure_runs)
    warnings.simplefilter("ignore")
    with (
        tempfile.TemporaryDirectory() as scratch,
        private_rabbit(Path(scratch) / "rabbit") as broker,
        running_cluster(Path(scratch) / "cluster", broker) as profile,
        connect(profile) as client,
    ):
        for part in arguments.parts:
            PARTS[part](client, runs)


if __name__ == "__main__":
    main()
