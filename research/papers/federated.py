"""The InFeMo paper's comparison, on scikit-learn's digits. Two of ten gateways are ten times slower."""

from typing import Any

import numpy as np

from ...learning.federated import planning
from ...tables.encoding import encode_table
from ..comparison import Scenario
from .experiments import Budget, Results

METHODS: dict[str, dict[str, Any]] = {
    "InFeMo": {"strategy": "infemo"},
    "FedAvg, C = 0.5": {"strategy": "fedavg"},
    "FedAvg, C = 1": {"strategy": "fedavg", "fraction": 1.0},
    "CO-OP": {"strategy": "co-op"},
}
_EARLY_TARGETS = {"iid": 0.9, "dirichlet": 0.9, "two-classes": 0.7}
_TIME = _MERGES = 60


def compare(method: str, budget: Budget) -> Results:
    from sklearn.datasets import load_digits

    digits: Any = load_digits()
    table = encode_table(
        {f"x{number}": column for number, column in enumerate(digits.data.T)} | {"digit": digits.target}, "digit"
    )
    for split, target in _EARLY_TARGETS.items():
        trials: list[dict[str, float | None]] = []
        for seed in range(budget.trials):
            # FedAvg needs far longer than that time for those merges, and the others far more merges for that time.
            timed = METHODS[method]["strategy"] != "fedavg"
            options = planning.options(**METHODS[method], seed=seed, merges=None if timed else _MERGES)
            run = Scenario(table, 10, split, 2, 1.2 * _TIME if timed else None).run(options)
            in_time, in_merges = run.first(int(np.searchsorted(run.times, _TIME, "right"))), run.first(_MERGES)
            trials.append({
                "accuracy at time 60": 100 * in_time.score, "accuracy at 60 merges": 100 * in_merges.score,
                "time to 90, 90, 70%": run.time_to(target),
                "recall of slow classes": None if in_time.slow_recall is None else 100 * in_time.slow_recall,
            })  # fmt: skip
        for measure in trials[0]:
            if None not in (values := [trial[measure] for trial in trials]):
                yield split, measure, np.array(values)
