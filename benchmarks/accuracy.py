"""Test accuracy with default settings over 5 folds: secure, plain and scikit-learn.

WARIFU_TEST_DATA may name a folder with bcw.csv and sonar.csv.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from warifu.client import connect

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from samples import available, folds


def mean_and_error(values: list[float], factor: float = 1, digits: int = 2) -> str:
    scaled = factor * np.array(values)
    return f"{scaled.mean():.{digits}f} ± {scaled.std(ddof=1) / np.sqrt(len(scaled)):.{digits}f}"


def networks() -> None:
    for name in available("iris", "wine", "digits", "bcw", "diabetes"):
        metric, peer = ("r2", Ridge()) if name == "diabetes" else ("accuracy", MLPClassifier(random_state=0))
        scores: dict[str, list[float]] = {"secure": [], "plain": [], "scikit-learn": []}
        with connect() as client:
            for train, test in folds(name):
                for protocol in ("secure", "plain"):
                    model = client.train(train, "target", test=test, protocol=protocol).result()
                    scores[protocol].append(model.metrics[f"test_{metric}"])
                fitted = make_pipeline(StandardScaler(), peer).fit(train.drop(columns="target"), train.target)
                scores["scikit-learn"].append(fitted.score(test.drop(columns="target"), test.target))
        figures = ", ".join(f"{who} {mean_and_error(values, 100, 1)}" for who, values in scores.items())
        print(f"{name}, {metric} in %: {figures}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    networks()
