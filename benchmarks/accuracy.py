"""Accuracy on public data and on the papers' functions. Secure runs go over a real RabbitMQ, with Q = 3.

    python benchmarks/accuracy.py networks clusters fuzzy hpso-functions hpso-classes

Seeds count from 0. Settings were chosen on seeds from 100. WARIFU_TEST_DATA may name a folder with bcw.csv
and sonar.csv.
"""

import argparse
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from warifu.client import Client, Model, connect

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from samples import available, dataset, folds
from servers import private_rabbit, running_cluster

from warifu.research.papers.functions import FUZZY, HPSO, HPSO_SETTINGS, sample


@dataclass(frozen=True)
class Runs:
    plain: int
    secure: int


Fit = Callable[..., Model]
"""Takes a seed, and any further settings."""


def mean_and_error(values: Sequence[float], digits: int = 2) -> str:
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1) / np.sqrt(len(values)):.{digits}f}"


def compare(name: str, fit: Fit, measure: Callable[[Model], float], runs: Runs, digits: int = 2) -> None:
    """All seeds in floats, and the first few on shares as well."""
    plain = [measure(fit(seed, protocol="plain")) for seed in range(runs.plain)]
    print(f"{name}: plain {mean_and_error(plain, digits)}, worst {max(plain):.{digits}f}", flush=True)
    for seed in range(min(runs.secure, runs.plain)):
        model = fit(seed)
        figures = f"secure {measure(model):.{digits}f}, plain {plain[seed]:.{digits}f}"
        print(f"  seed {seed}: {figures}, {model.report.train_seconds:.1f} s", flush=True)


def networks(client: Client, _: Runs) -> None:
    for name in available("iris", "wine", "digits", "bcw", "diabetes"):
        metric, peer = ("r2", Ridge()) if name == "diabetes" else ("accuracy", MLPClassifier(random_state=0))
        scores: dict[str, list[float]] = {"secure": [], "plain": [], "scikit-learn": []}
        for train, test in folds(name):
            for protocol in ("secure", "plain"):
                model = client.train(train, "target", test=test, protocol=protocol).result()
                scores[protocol].append(100 * model.metrics[f"test_{metric}"])
            fitted = make_pipeline(StandardScaler(), peer).fit(train.drop(columns="target"), train.target)
            scores["scikit-learn"].append(100 * fitted.score(test.drop(columns="target"), test.target))
        figures = ", ".join(f"{who} {mean_and_error(values, 1)}" for who, values in scores.items())
        print(f"{name}, {metric} in %: {figures}", flush=True)


def on_table(client: Client, name: str, seed: int, **settings: Any) -> Model:
    return client.train(dataset(name), "target", seed=seed, **settings).result()


def on_function(client: Client, equation: int, seed: int, **settings: Any) -> Model:
    train, test = sample(equation, seed)
    return client.train(train, "y", test=test, seed=seed, **settings).result()


def squared_error(model: Model) -> float:
    return model.metrics["test_rmse"] ** 2 * 1e4


def error_rate(model: Model) -> float:
    return 100 - 100 * model.metrics["cv_accuracy"]


def clusters(client: Client, runs: Runs) -> None:
    for name in available("iris", "wine", "sonar", "bcw"):
        x, count = scale(dataset(name).drop(columns="target")), dataset(name).target.nunique()
        best = KMeans(count, n_init=10, random_state=0).fit(x).inertia_ / len(x)
        for learner in ("kmeans", "neural-gas"):
            fit, label = partial(on_table, client, name, learner=learner, clusters=count), f"{name}, {learner}"
            excess = partial(lambda best, model: 100 * (model.metrics["train_loss"] / best - 1), best)
            compare(f"{label}, inertia over scikit-learn's in %", fit, excess, runs, 3)


def fuzzy(client: Client, runs: Runs) -> None:
    for equation in FUZZY:
        fit = partial(on_function, client, equation, learner="fuzzy")
        compare(f"Eq. {equation}, test error x 1e4", fit, squared_error, runs)


def hpso_functions(client: Client, runs: Runs) -> None:
    # HPSO trains each particle and its best, for ten iterations. The restarts get as many networks and steps.
    equal_work = {key: value for key, value in HPSO_SETTINGS.items() if key != "particles"}
    equal_work |= {"restarts": 2 * HPSO_SETTINGS["particles"], "steps": 10 * HPSO_SETTINGS["steps"], "hidden": 10}
    for equation in HPSO:
        fit = partial(on_function, client, equation)
        compare(f"Eq. {equation}, HPSO", partial(fit, search="hpso", **HPSO_SETTINGS), squared_error, runs)
        compare(f"Eq. {equation}, restarts", partial(fit, **equal_work), squared_error, Runs(runs.plain, 0))


def hpso_classes(client: Client, runs: Runs) -> None:
    for name in available("iris", "wine", "sonar", "bcw"):
        fit = partial(on_table, client, name, folds=5)
        compare(f"{name}, HPSO, error in %", partial(fit, search="hpso", particles=5), error_rate, runs)
        equal_work = {"restarts": 10, "steps": 1000, "hidden": 10, "batch_size": 32, "decay": 0.5 / len(dataset(name))}
        compare(f"{name}, restarts", partial(fit, **equal_work), error_rate, Runs(runs.plain, 0))


def main() -> None:
    parts = {
        part.__name__.replace("_", "-"): part for part in (networks, clusters, fuzzy, hpso_functions, hpso_classes)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--plain-runs", type=int, default=20)
    parser.add_argument("--secure-runs", type=int, default=1, help="how many seeds to run on shares too")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with (
        tempfile.TemporaryDirectory() as scratch,
        private_rabbit(Path(scratch) / "rabbit") as broker,
        running_cluster(Path(scratch) / "cluster", broker) as profile,
        connect(profile) as client,
    ):
        for part in options.parts:
            parts[part](client, Runs(options.plain_runs, options.secure_runs))


if __name__ == "__main__":
    main()
