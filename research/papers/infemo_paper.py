"""The InFeMo paper's comparison of merge strategies, simulated on scikit-learn's digits."""

from typing import cast

import numpy as np

from ...learning.federated.options import FederatedOptions
from ...tables.encoding import EncodedTable, encode_table
from ..comparison import Run, Scenario
from .experiments import Budget, Result, Results

METHODS: dict[str, dict[str, object]] = {
    "InFeMo": {"strategy": "infemo"},
    "FedAvg, C = 0.5": {"strategy": "fedavg"},
    "FedAvg, C = 1": {"strategy": "fedavg", "fraction": 1.0},
    "CO-OP": {"strategy": "co-op"},
}
"""The options of each row of the table."""

_GATEWAYS = 10
_STRAGGLERS = 2
_EARLY_ACCURACIES = {"iid": 0.9, "dirichlet": 0.9, "two-classes": 0.7}
"""For each split of the rows, the accuracy whose time of arrival is reported."""
_TIME = 60
_MERGES = 60


def compare(method: str, budget: Budget) -> Results:
    """Yield one method's accuracy and speed on each split. A measure that some trial lacks is left out."""
    table = _digits()
    for split, early_accuracy in _EARLY_ACCURACIES.items():
        trials = [_measures(_run(table, split, method, seed), early_accuracy) for seed in range(budget.trials)]
        for measure in trials[0]:
            values = [trial[measure] for trial in trials]
            if None not in values:
                yield Result(split, measure, np.array(values))


def _digits() -> EncodedTable:
    from sklearn.datasets import load_digits

    pixels, digits = cast(tuple[np.ndarray, np.ndarray], load_digits(return_X_y=True))
    columns = {f"x{number}": column for number, column in enumerate(pixels.T)}
    return encode_table(columns | {"digit": digits}, "digit")


def _run(table: EncodedTable, split: str, method: str, seed: int) -> Run:
    """Simulate until both the time and the merges are reached.

    FedAvg reaches the time long before the merges, and the other strategies the merges long before the time.
    No run ends in a mean of its versions, which is no part of the paper's strategies.
    """
    if METHODS[method]["strategy"] == "fedavg":
        options = FederatedOptions.checked(**METHODS[method], seed=seed, merges=_MERGES)
        return Scenario(table, _GATEWAYS, split, _STRAGGLERS, time=None, settles=False).run(options)
    options = FederatedOptions.checked(**METHODS[method], seed=seed)
    return Scenario(table, _GATEWAYS, split, _STRAGGLERS, time=1.2 * _TIME).run(options)


def _measures(run: Run, early_accuracy: float) -> dict[str, float | None]:
    merges_in_time = int(np.searchsorted(run.times, _TIME, "right"))
    in_time = run.first(merges_in_time)
    slow_recall = in_time.slow_recall
    return {
        "accuracy at time 60": 100 * in_time.score,
        "accuracy at 60 merges": 100 * run.first(_MERGES).score,
        "time to 90, 90, 70%": run.time_to(early_accuracy),
        "recall of slow classes": None if slow_recall is None else 100 * slow_recall,
    }
